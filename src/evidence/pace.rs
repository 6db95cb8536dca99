//! How fresh the facts about one Node have to be. A state that holds still is read ever more rarely.

use std::time::{Duration, Instant};

use crate::cache::LONGEST_PAUSE;

/// For this long after any change, a guest in doubt is read on every poll.
const ALERT: Duration = Duration::from_secs(120);
const FIRST_SCAN_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_SCAN_PAUSE: Duration = Duration::from_secs(30 * 60);

/// No poll moves these times while a lookup waits, so what it has read stays good until it is done.
pub struct Pace {
    /// When the Node was first seen as the machine that it now is.
    pub seen: Instant,
    /// A lookup uses a listing from this time on.
    pub fresh_since: Instant,
    /// And what was asked about single guests from this time on, which may be earlier.
    pub live_since: Instant,
    /// For a Node that matches nothing: configs from before this are read again.
    pub scan_since: Instant,
    scan_pause: Duration,
    /// When the Node, its region's hosts or the conclusion last changed.
    changed: Instant,
    /// Since when every lookup has ended in a wait.
    pub waiting_since: Option<Instant>,
    /// It is on the last steps to a deletion or the out-of-service taint.
    pub is_proving: bool,
    /// Since when every reading has shown its guest stopped, with no lock.
    pub stopped_since: Option<Instant>,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            seen: now,
            fresh_since: now,
            live_since: now,
            scan_since: now,
            scan_pause: FIRST_SCAN_PAUSE,
            changed: now,
            waiting_since: None,
            is_proving: false,
            stopped_since: None,
        }
    }

    /// Nothing that was read before now will do.
    pub fn refresh(&mut self, now: Instant) {
        self.fresh_since = now;
        self.live_since = now;
    }

    /// Something changed then, so what was read at a slow pace will no longer do.
    pub fn stir(&mut self, at: Instant) {
        if at > self.changed {
            self.changed = at;
            self.live_since = self.fresh_since;
        }
    }

    pub fn is_alert(&self, now: Instant) -> bool {
        now < self.changed + ALERT
    }

    /// `runs_on` if the listing alone shows that its guest runs as it did.
    pub fn polled(&mut self, poll: Instant, runs_on: bool) {
        if self.waiting_since.is_some() {
            return;
        }
        self.fresh_since = self.fresh_since.max(poll);
        let pause = self
            .live_since
            .saturating_duration_since(self.changed + ALERT);
        let is_due = !runs_on && poll >= self.live_since + pause.min(LONGEST_PAUSE);
        if is_due || self.is_alert(poll) {
            self.live_since = self.fresh_since;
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
