//! Logs: the journal's own protocol under systemd, readable lines anywhere else.
//!
//! The event fields `node`, `region` and `vmid` are for filtering the journal. They are no part of
//! the text, so a message names its subject itself. Spans are not recorded.

use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use tracing::field::{Field, Value, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::model::text::escape;

const JOURNAL_FIELDS: [&str; 3] = ["node", "region", "vmid"];

/// Starts logging. `verbosity` is `--v`, on Kubernetes' scale, where 4 is the first debug level.
pub fn init(verbosity: u8) {
    let level = if verbosity >= 4 {
        Level::DEBUG
    } else {
        Level::INFO
    };
    // Libraries may log requests, and with them secrets.
    let only_ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let sink = journal().map_or(Sink::Stderr, Sink::Journal);
    let subscriber = tracing_subscriber::registry().with(only_ours).with(sink);
    // This fails only when logging has been started already.
    let _ = tracing::subscriber::set_global_default(subscriber);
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

enum Sink {
    Journal(tracing_journald::Layer),
    Stderr,
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for Sink {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.is_event()
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut entry = Entry::default();
        event.record(&mut entry);
        let metadata = event.metadata();
        match self {
            // The journal's layer sends values as they are, so it is given an escaped copy.
            Self::Journal(journal) => {
                let fields = metadata.fields();
                let Some(message) = fields.field("message") else {
                    return;
                };
                let mut values = [(&message, None::<&dyn Value>); 1 + JOURNAL_FIELDS.len()];
                let [text, rest @ ..] = &mut values;
                text.1 = Some(&entry.text);
                for (slot, (field, value)) in rest.iter_mut().zip(&entry.fields) {
                    *slot = (field, Some(value));
                }
                journal.on_event(&Event::new(metadata, &fields.value_set(&values)), context);
            }
            Self::Stderr => {
                let time = jiff::Zoned::now().strftime("%F %T%.3f");
                let line = format!("{time} {:<5} {}\n", metadata.level(), entry.text);
                // A closed stderr leaves nowhere to complain.
                let _ = io::stderr().write_all(line.as_bytes());
            }
        }
    }
}

/// An event's values, escaped.
#[derive(Default)]
struct Entry {
    text: String,
    fields: Vec<(Field, String)>,
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        let value = escape(value);
        match field.name() {
            "message" => self.text.insert_str(0, &value),
            name if JOURNAL_FIELDS.contains(&name) => self.fields.push((field.clone(), value)),
            name => {
                let _ = write!(self.text, " {name}={value}");
            }
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
