//! Trouble with the API server, said once however many requests meet it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::{info, warn};

use super::error::ApiError;
use crate::sync::lock;

pub struct Health {
    /// By the kind of request that met it.
    problems: Mutex<BTreeMap<String, ApiError>>,
    events_are_refused: AtomicBool,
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
            events_are_refused: AtomicBool::new(false),
            publish: Box::new(publish),
        }
    }

    pub(super) fn failed(&self, source: impl Display, error: &ApiError) {
        let mut problems = lock(&self.problems);
        let is_same = |known: &ApiError| match error {
            ApiError::Forbidden(_) => known == error,
            _ => known.summary() == error.summary(),
        };
        if !problems.values().any(is_same) {
            warn!("{error}; trying again until it works");
        }
        problems.insert(source.to_string(), error.clone());
        (self.publish)(Some(error.summary()));
    }

    pub(super) fn worked(&self, source: impl Display) {
        let mut problems = lock(&self.problems);
        if problems.remove(&source.to_string()).is_some() {
            if problems.is_empty() {
                info!("the API server answers again");
            }
            (self.publish)(problems.values().next().map(ApiError::summary));
        }
    }

    pub(super) fn is_failing(&self, source: impl Display) -> bool {
        lock(&self.problems).contains_key(&source.to_string())
    }

    /// Events are optional, so a refusal is said, and counts as no trouble.
    pub(super) fn event_answered(&self, refusal: Option<&ApiError>) {
        let was_refused = self
            .events_are_refused
            .swap(refusal.is_some(), Ordering::Relaxed);
        if let (Some(error), false) = (refusal, was_refused) {
            warn!("Nodes get no Events, and all else goes on: {error}");
        }
    }

    /// Forgets the trouble of requests that are no longer made.
    pub fn keep_only(&self, source: &'static str) {
        let mut problems = lock(&self.problems);
        problems.retain(|known, _| known == source);
        (self.publish)(problems.values().next().map(ApiError::summary));
    }
}
