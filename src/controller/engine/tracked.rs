//! What the engine keeps for each Node.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::said::SaidOfNode;
use crate::evidence::NodeMemory;
use crate::model::{Drain, Host, NodeView};
use crate::plan::{Ages, State};

/// Enough for an initialisation with a conflict on every other write.
const WRITES_WITHOUT_PAUSE: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Tracked {
    pub memory: NodeMemory,
    pub said: SaidOfNode,
    /// When to look at it again though nothing has happened.
    pub alarm: Option<Instant>,
    pub state: State,
    pub writing: bool,
    pub is_set_aside: bool,
    drain_since: Option<Instant>,
    maintenance_since: Option<(Host, Instant)>,
    not_ready_since: Option<Instant>,
    /// Writes in close succession, whether they failed or somebody undid them.
    writes: u32,
    pub next_write: Instant,
}

impl Tracked {
    pub fn new(now: Instant) -> Self {
        Self {
            memory: NodeMemory::new(now),
            said: SaidOfNode::default(),
            alarm: None,
            state: State::Unknown,
            writing: false,
            is_set_aside: false,
            drain_since: None,
            maintenance_since: None,
            not_ready_since: None,
            writes: 0,
            next_write: now,
        }
    }

    pub fn node_changed(&mut self, old: &NodeView, new: &NodeView, now: Instant) {
        self.memory.node_changed(old, new, now);
        self.is_set_aside = false;
        let began = |drain: &Drain| (drain.cause, drain.since);
        if old.drain.as_deref().map(began) != new.drain.as_deref().map(began) {
            self.drain_since = None;
        }
    }

    /// Starts and ends the clocks of [`Ages`], after a lookup.
    pub fn note_ages(&mut self, node: &NodeView, now: Instant) {
        let since = |holds: bool, old: Option<Instant>| holds.then(|| old.unwrap_or(now));
        self.drain_since = since(node.drain.is_some(), self.drain_since);
        self.not_ready_since = since(!node.is_ready(), self.not_ready_since);
        if let Some(guest) = self.memory.last_conclusion().and_then(|it| it.guest()) {
            let host = &guest.place.host;
            let old = self.maintenance_since.take().filter(|(its, _)| its == host);
            let began = since(guest.host_in_maintenance, old.map(|(_, since)| since));
            self.maintenance_since = began.map(|began| (host.clone(), began));
        }
    }

    pub fn ages(&self, now: Instant) -> Ages {
        let age = |since: Option<Instant>| since.map_or(Duration::ZERO, |it| now - it);
        Ages {
            drain: age(self.drain_since),
            maintenance: age(self.maintenance_since.as_ref().map(|(_, since)| *since)),
            not_ready: age(self.not_ready_since),
        }
    }

    pub fn set_state(&mut self, state: State, counts: &mut BTreeMap<State, usize>) {
        counts.entry(self.state).and_modify(|count| *count -= 1);
        *counts.entry(state).or_default() += 1;
        self.state = state;
    }

    pub fn begin_write(&mut self, now: Instant) {
        if now >= self.next_write + LONGEST_PAUSE {
            self.writes = 0;
        }
        self.writing = true;
    }

    pub fn end_write(&mut self, failed: bool, now: Instant) {
        self.writing = false;
        self.writes =
            self.writes
                .saturating_add(1)
                .max(if failed { WRITES_WITHOUT_PAUSE } else { 0 });
        let pause = match self.writes.checked_sub(WRITES_WITHOUT_PAUSE) {
            Some(excess) => (FIRST_PAUSE * 2_u32.pow(excess.min(10))).min(LONGEST_PAUSE),
            None => Duration::ZERO,
        };
        self.next_write = now + pause;
    }

    pub fn has_long_failed(&self) -> bool {
        self.writes >= WRITES_WITHOUT_PAUSE + 7
    }
}
