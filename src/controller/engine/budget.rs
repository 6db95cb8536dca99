//! `lifecycle.max_deletions_per_minute`, over a sliding minute.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::task::Outcome;

const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Budget {
    spent: VecDeque<Spent>,
    in_flight: usize,
}

struct Spent {
    at: Instant,
    /// The Node's UID, if the request got no clear answer.
    in_doubt: Option<Box<str>>,
}

impl Budget {
    pub fn has_room(&mut self, limit: u32, now: Instant) -> bool {
        while self
            .spent
            .pop_front_if(|spent| now >= spent.at + WINDOW)
            .is_some()
        {}
        self.spent.len() + self.in_flight < limit as usize
    }

    /// Trying the same Node again takes no more room.
    pub fn has_room_for(&mut self, uid: &str, limit: u32, now: Instant) -> bool {
        self.has_room(limit, now) || self.spent.iter().any(|spent| spent.is_doubt_about(uid))
    }

    pub fn begin(&mut self) {
        self.in_flight += 1;
    }

    /// A request that got no clear answer counts: it may have deleted the Node.
    pub fn end(&mut self, uid: &str, outcome: &Outcome, now: Instant) {
        self.in_flight = self.in_flight.saturating_sub(1);
        let in_doubt = match outcome {
            Outcome::Failed(_) => Some(uid.into()),
            Outcome::Deleted => None,
            _ => return,
        };
        self.spent.retain(|spent| !spent.is_doubt_about(uid));
        self.spent.push_back(Spent { at: now, in_doubt });
    }

    pub fn grows_at(&self) -> Option<Instant> {
        self.spent.front().map(|spent| spent.at + WINDOW)
    }
}

impl Spent {
    fn is_doubt_about(&self, uid: &str) -> bool {
        self.in_doubt.as_deref() == Some(uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_in_doubt_leaves_room_for_that_very_node_alone() {
        let (mut budget, now) = (Budget::default(), Instant::now());
        budget.begin();
        budget.end("uid-1", &Outcome::Failed("no reply".into()), now);
        assert!(budget.has_room_for("uid-1", 1, now));
        assert!(!budget.has_room_for("uid-2", 1, now));
        assert!(budget.has_room_for("uid-2", 1, now + WINDOW));
    }
}
