//! How fresh the facts about one Node have to be.

use std::time::{Duration, Instant};

const FIRST_SCAN_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_SCAN_PAUSE: Duration = Duration::from_secs(30 * 60);

pub struct Pace {
    /// When the Node was first seen as the machine that it now is.
    pub seen: Instant,
    /// A lookup uses facts read from this time on. It holds still while one waits.
    pub fresh_since: Instant,
    /// Since when every lookup has ended in a wait.
    pub waiting_since: Option<Instant>,
    /// Since when every reading has shown its guest stopped, with no lock.
    pub stopped_since: Option<Instant>,
    /// For a Node that matches nothing: configs from before this are read again.
    pub scan_since: Instant,
    scan_pause: Duration,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            seen: now,
            fresh_since: now,
            waiting_since: None,
            stopped_since: None,
            scan_since: now,
            scan_pause: FIRST_SCAN_PAUSE,
        }
    }

    pub fn refresh(&mut self, now: Instant) {
        self.fresh_since = now;
    }

    pub fn polled(&mut self, poll: Instant) {
        if self.waiting_since.is_none() {
            self.fresh_since = self.fresh_since.max(poll);
        }
    }

    /// What was read goes out of date, ever more slowly.
    pub fn matched_nothing(&mut self) {
        if self.fresh_since >= self.scan_since + self.scan_pause {
            self.scan_since = self.fresh_since;
            self.scan_pause = (self.scan_pause * 2).min(LONGEST_SCAN_PAUSE);
        }
    }
}
