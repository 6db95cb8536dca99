//! `lifecycle.max_deletions_per_minute`, over a sliding minute.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Budget {
    spent: VecDeque<Instant>,
    in_flight: usize,
}

impl Budget {
    pub fn has_room(&mut self, limit: u32, now: Instant) -> bool {
        while self
            .spent
            .pop_front_if(|spent| now >= *spent + WINDOW)
            .is_some()
        {}
        self.spent.len() + self.in_flight < limit as usize
    }

    pub fn begin(&mut self) {
        self.in_flight += 1;
    }

    /// A request that got no clear answer counts: it may have deleted the Node.
    pub fn end(&mut self, may_have_deleted: bool, now: Instant) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.spent.extend(may_have_deleted.then_some(now));
    }

    pub fn grows_at(&self) -> Option<Instant> {
        self.spent.front().map(|spent| *spent + WINDOW)
    }
}
