//! How old a fact may be, for one Node. A state that holds still is read ever more rarely.

use std::time::{Duration, Instant};

use crate::cache::{LONGEST_PAUSE, POLL};

/// Between the two readings that call a guest gone.
pub const BETWEEN_READINGS: Duration = Duration::from_secs(5);
/// How old the second of them may be when the Node is deleted, and a guest's status when it joins.
pub const READING_LASTS: Duration = Duration::from_secs(10);
/// How old an offline host's answer, or its silence, may be when a Node is freed.
pub const REPLY_LASTS: Duration = Duration::from_secs(30);

/// For this long after any change, a guest in doubt is read on every poll.
const AFTER_A_CHANGE: Duration = Duration::from_secs(120);
const FIRST_SEARCH_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(30 * 60);

/// What a lookup asks of a fact's age. Beyond that, the cache drops whatever it had read of a guest
/// before that guest's row changed.
#[derive(Clone, Copy)]
pub enum Fresh {
    /// As new as the last poll. For listings and HA's status.
    Poll,
    /// The same after a change, and then ever older, up to five minutes. For a guest that something
    /// hangs on. A conclusion changes only when this is as new as `Poll`.
    Live,
    /// From when the Node was first seen, or was last searched for in vain. For other configs.
    Search,
    /// From when the Node was first seen as the machine that it now is.
    FirstSight,
    Since(Instant),
}

/// When the facts that are `Fresh::Live` are next read, once nothing has changed for a while.
#[derive(Clone, Copy, PartialEq)]
pub enum Reread {
    OnEveryPoll,
    EverMoreRarely,
    /// The listing alone shows that the guest runs as it did.
    Never,
}

/// The time behind each `Fresh`. No poll moves one while a lookup waits, so what that has read stays
/// good until it is done.
pub struct Freshness {
    poll: Instant,
    live: Instant,
    search: Instant,
    first_sight: Instant,
    search_pause: Duration,
    /// When the Node, the config, its region's hosts or the conclusion last changed.
    changed: Instant,
    /// Since when every lookup has ended in a wait.
    pub waiting_since: Option<Instant>,
}

impl Freshness {
    pub fn new(now: Instant) -> Self {
        Self {
            poll: now,
            live: now,
            search: now,
            first_sight: now,
            search_pause: FIRST_SEARCH_PAUSE,
            changed: now,
            waiting_since: None,
        }
    }

    /// An answer to a question that was put before this time will not do.
    pub fn since(&self, fresh: Fresh) -> Instant {
        match fresh {
            Fresh::Poll => self.poll,
            Fresh::Live => self.live,
            Fresh::Search => self.search,
            Fresh::FirstSight => self.first_sight,
            Fresh::Since(time) => time,
        }
    }

    /// Whether a proof may end now: the listing and the guest were read after its last step, and at
    /// most one poll ago.
    pub fn ends_a_proof(&self, last_step: Instant, now: Instant) -> bool {
        self.live >= last_step && now <= self.live + POLL
    }

    /// Whether a conclusion may change: what was read rarely can only confirm the last one.
    pub fn allows_a_change(&self) -> bool {
        self.live >= self.poll
    }

    /// Whether a lookup that begins now would go by facts from before the latest poll.
    pub fn has_missed_a_poll(&self, now: Instant) -> bool {
        self.waiting_since.is_none() && now > self.poll + POLL
    }

    pub fn has_just_changed(&self, now: Instant) -> bool {
        now < self.changed + AFTER_A_CHANGE
    }

    /// Nothing that was read before now will do.
    pub fn read_again(&mut self, now: Instant) {
        (self.poll, self.live) = (now, now);
    }

    /// Something changed then, so what was read rarely will no longer do.
    pub fn note_change(&mut self, at: Instant) {
        if at > self.changed {
            (self.changed, self.live) = (at, self.poll);
        }
    }

    /// The listing of the poll that began then has come.
    pub fn polled(&mut self, poll: Instant, reread: Reread, matches_nothing: bool) {
        if self.waiting_since.is_some() {
            return;
        }
        self.poll = self.poll.max(poll);
        let still_for = (self.live).saturating_duration_since(self.changed + AFTER_A_CHANGE);
        let is_due = match reread {
            Reread::OnEveryPoll => true,
            Reread::EverMoreRarely => poll >= self.live + still_for.min(LONGEST_PAUSE),
            Reread::Never => false,
        };
        if is_due || self.has_just_changed(poll) {
            self.live = self.poll;
        }
        if matches_nothing && self.poll >= self.search + self.search_pause {
            self.search = self.poll;
            self.search_pause = (self.search_pause * 2).min(LONGEST_SEARCH_PAUSE);
        }
    }
}
