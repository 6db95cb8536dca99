//! How one request stands.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::model::{Problem, SigningRequest};

pub const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));

pub struct RequestProgress {
    pub uid: Box<str>,
    pub seen: Instant,
    /// Since when something has been wrong with it.
    pub doubted: Option<Instant>,
    /// Its approval is under way or done, which the watch may not show yet.
    pub sent: bool,
    /// Why its approval failed, and when to try again.
    pub failed: Option<(Problem, Instant)>,
    retries: Backoff,
}

impl RequestProgress {
    pub fn new(request: &SigningRequest, now: Instant) -> Self {
        Self {
            uid: request.uid.clone(),
            seen: now,
            doubted: None,
            sent: false,
            failed: None,
            retries: RETRIES,
        }
    }

    pub fn fail(&mut self, problem: Problem, now: Instant) {
        self.sent = false;
        self.failed = Some((problem, now + self.retries.pause()));
    }
}
