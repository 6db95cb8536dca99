//! Logs: the journal's own protocol under systemd, readable lines anywhere else.
//!
//! A thread of its own writes them, so that a reader that has stopped costs lines and nothing
//! else. The fields `node`, `region` and `vmid` are for filtering the journal. They are no part of
//! the text, so a message names its subject itself.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::model::text::escape;
use crate::sync::lock;

const MOST_WAITING: usize = 1000;
const PATIENCE: Duration = Duration::from_millis(200);

/// The first entry is being written.
static QUEUE: Mutex<VecDeque<LogEntry>> = Mutex::new(VecDeque::new());
static QUEUE_CHANGED: Condvar = Condvar::new();

/// Starts logging. `verbosity` is `--v`, on Kubernetes' scale, where 4 is the first debug level.
pub fn init(verbosity: u8) {
    let level = if verbosity >= 4 {
        Level::DEBUG
    } else {
        Level::INFO
    };
    // Libraries may log requests, and with them secrets.
    let only_ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let subscriber = tracing_subscriber::registry().with(only_ours).with(Enqueue);
    // This fails only when logging has been started already.
    if tracing::subscriber::set_global_default(subscriber).is_ok() {
        std::thread::spawn(|| match journal() {
            Some(journal) => {
                let journal = tracing_subscriber::registry().with(journal);
                tracing::subscriber::with_default(journal, || write_all(to_journal))
            }
            None => write_all(to_stderr),
        });
    }
}

/// Waits a moment for what has been logged to be written.
pub fn flush() {
    drop(QUEUE_CHANGED.wait_timeout_while(lock(&QUEUE), PATIENCE, |queue| !queue.is_empty()));
}

struct Enqueue;

impl<S: Subscriber> Layer<S> for Enqueue {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry = LogEntry::new(*event.metadata().level());
        event.record(&mut entry);
        let mut queue = lock(&QUEUE);
        let was_idle = queue.is_empty();
        if queue.len() > MOST_WAITING {
            queue.pop_back();
            entry = LogEntry::new(Level::WARN);
            entry.text = "lines of this log were dropped here, as nothing was reading it".into();
        }
        queue.push_back(entry);
        drop(queue);
        QUEUE_CHANGED.notify_all();
        // While the reader keeps up, a line is out before whatever follows it.
        if was_idle {
            flush();
        }
    }
}

fn write_all(write: fn(LogEntry)) {
    loop {
        let queue = QUEUE_CHANGED.wait_while(lock(&QUEUE), |queue| queue.is_empty());
        let next = queue
            .unwrap_or_else(PoisonError::into_inner)
            .front()
            .cloned();
        next.into_iter().for_each(write);
        lock(&QUEUE).pop_front();
        QUEUE_CHANGED.notify_all();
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
#[derive(Clone)]
struct LogEntry {
    time: jiff::Zoned,
    level: Level,
    text: String,
    node: Option<String>,
    region: Option<String>,
    vmid: Option<String>,
}

impl LogEntry {
    fn new(level: Level) -> Self {
        Self {
            time: jiff::Zoned::now(),
            level,
            text: String::new(),
            node: None,
            region: None,
            vmid: None,
        }
    }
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
