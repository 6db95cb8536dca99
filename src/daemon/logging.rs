//! Logs: the journal's own protocol under systemd, readable lines anywhere else.
//!
//! A thread of its own writes them, so that a reader that has stopped costs lines and nothing
//! else. The fields `node`, `region` and `vmid` are for filtering the journal. They are no part of
//! the text, so a message names its subject itself.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::model::text::escape;

const MOST_WAITING: usize = 1000;
const PATIENCE: Duration = Duration::from_millis(200);

/// Starts logging. `verbosity` is `--v`, on Kubernetes' scale, where 4 is the first debug level.
pub fn init(verbosity: u8) {
    let level = match verbosity {
        4.. => Level::DEBUG,
        _ => Level::INFO,
    };
    // Libraries may log requests, and with them secrets.
    let only_ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let (jobs, waiting) = mpsc::sync_channel(MOST_WAITING);
    let has_dropped = AtomicBool::new(false);
    let subscriber = tracing_subscriber::registry()
        .with(only_ours)
        .with(Queue { jobs, has_dropped });
    // This fails only when logging has been started already.
    if tracing::subscriber::set_global_default(subscriber).is_ok() {
        std::thread::spawn(|| match journal() {
            Some(journal) => {
                let journal = tracing_subscriber::registry().with(journal);
                tracing::subscriber::with_default(journal, || write_all(waiting, to_journal))
            }
            None => write_all(waiting, to_stderr),
        });
    }
}

/// Waits a moment for what has been logged, if anything, to be written.
pub fn flush() {
    let jobs = |log: &Dispatch| Some(log.downcast_ref::<Queue>()?.jobs.clone());
    if let Some(jobs) = tracing::dispatcher::get_default(jobs) {
        let (done, wait) = mpsc::sync_channel(1);
        let _ = jobs.try_send(Job::Confirm(done));
        let _ = wait.recv_timeout(PATIENCE);
    }
}

/// tracing-journald sends each entry itself, and blocks while journald does not read. So no
/// non-blocking writer can be put in front of it, and the queue is our own.
struct Queue {
    jobs: SyncSender<Job>,
    has_dropped: AtomicBool,
}

enum Job {
    Write(Box<LogEntry>),
    Confirm(SyncSender<()>),
}

impl<S: Subscriber> Layer<S> for Queue {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry = LogEntry {
            time: jiff::Zoned::now(),
            level: *event.metadata().level(),
            text: String::new(),
            node: None,
            region: None,
            vmid: None,
        };
        event.record(&mut entry);
        if self.has_dropped.load(Ordering::Relaxed) {
            entry.text += " (lines before this were dropped, as nothing was reading the log)";
        }
        let queued = self.jobs.try_send(Job::Write(entry.into()));
        self.has_dropped.store(queued.is_err(), Ordering::Relaxed);
    }
}

fn write_all(waiting: Receiver<Job>, write: fn(LogEntry)) {
    for job in waiting {
        match job {
            Job::Write(entry) => write(*entry),
            Job::Confirm(done) => _ = done.send(()),
        }
    }
}

fn to_stderr(entry: LogEntry) {
    let (level, text) = (entry.level, entry.text);
    let time = entry.time.strftime("%F %T%.3f");
    // A closed stderr leaves nowhere to complain.
    let _ = io::stderr().write_all(format!("{time} {level:<5} {text}\n").as_bytes());
}

fn to_journal(entry: LogEntry) {
    let (node, region, vmid, text) = (entry.node, entry.region, entry.vmid, entry.text);
    match entry.level {
        Level::ERROR => tracing::error!(node, region, vmid, "{text}"),
        Level::WARN => tracing::warn!(node, region, vmid, "{text}"),
        Level::INFO => tracing::info!(node, region, vmid, "{text}"),
        _ => tracing::debug!(node, region, vmid, "{text}"),
    }
}

/// The journal, if stderr leads there. `JOURNAL_STREAM` alone does not tell: terminals inherit it.
fn journal() -> Option<tracing_journald::Layer> {
    let stream = std::env::var("JOURNAL_STREAM").ok()?;
    let stderr = File::from(io::stderr().as_fd().try_clone_to_owned().ok()?);
    let stderr = stderr.metadata().ok()?;
    if stream != format!("{}:{}", stderr.dev(), stderr.ino()) {
        return None;
    }
    let priorities = PriorityMappings {
        info: Priority::Informational,
        debug: Priority::Debug,
        ..PriorityMappings::new()
    };
    let layer = tracing_journald::layer().ok()?;
    Some(
        layer
            .with_field_prefix(None)
            .with_priority_mappings(priorities),
    )
}

/// An event's values, escaped.
struct LogEntry {
    time: jiff::Zoned,
    level: Level,
    text: String,
    node: Option<String>,
    region: Option<String>,
    vmid: Option<String>,
}

impl Visit for LogEntry {
    fn record_str(&mut self, field: &Field, value: &str) {
        let value = escape(value);
        match field.name() {
            "message" => self.text.insert_str(0, &value),
            "node" => self.node = Some(value),
            "region" => self.region = Some(value),
            "vmid" => self.vmid = Some(value),
            name => self.text += &format!(" {name}={value}"),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
