//! Trouble with the API server, said once however many requests meet it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;

use tracing::{info, warn};

use super::error::ApiError;
use crate::model::Said;
use crate::sync::lock;

pub struct Health {
    /// Each in a few words, by the kind of request that met it.
    problems: Mutex<BTreeMap<String, &'static str>>,
    said: Mutex<Said>,
    publish: Box<dyn Fn(Option<&'static str>) + Send + Sync>,
}

/// For a client whose trouble is no part of the status line.
impl Default for Health {
    fn default() -> Self {
        Self::new(|_| {})
    }
}

impl Health {
    /// `publish` hears the problem in a few words, or that there is none.
    pub fn new(publish: impl Fn(Option<&'static str>) + Send + Sync + 'static) -> Self {
        Self {
            problems: Mutex::default(),
            said: Mutex::default(),
            publish: Box::new(publish),
        }
    }

    pub(super) fn failed(&self, source: impl Display, error: &ApiError) {
        let topic = match error {
            ApiError::Forbidden(missing) => &missing.what,
            _ => error.summary(),
        };
        if lock(&self.said).is_news(topic, ()) {
            warn!("{error}; trying again until it works");
        }
        lock(&self.problems).insert(source.to_string(), error.summary());
        (self.publish)(Some(error.summary()));
    }

    pub(super) fn worked(&self, source: impl Display) {
        let mut problems = lock(&self.problems);
        if problems.remove(&source.to_string()).is_some() {
            if problems.is_empty() {
                lock(&self.said).clear();
                info!("the API server answers again");
            }
            (self.publish)(problems.values().next().copied());
        }
    }

    pub(super) fn is_failing(&self, source: impl Display) -> bool {
        lock(&self.problems).contains_key(&source.to_string())
    }

    /// Events are optional, so a refusal is said, and counts as no trouble.
    pub(super) fn event_refused(&self, error: &ApiError) {
        if lock(&self.said).is_news("Events", ()) {
            warn!("Nodes get no Events, and all else goes on: {error}");
        }
    }

    /// Forgets the trouble of requests that are no longer made.
    pub fn keep_only(&self, source: &'static str) {
        let mut problems = lock(&self.problems);
        problems.retain(|known, _| known == source);
        if problems.is_empty() {
            lock(&self.said).clear();
        }
        (self.publish)(problems.values().next().copied());
    }
}
