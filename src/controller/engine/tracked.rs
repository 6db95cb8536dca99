//! What the engine keeps for each Node.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::said::Said;
use crate::evidence::NodeMemory;
use crate::plan::State;

/// Enough for an initialisation with a conflict on every other write.
const WRITES_WITHOUT_PAUSE: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Tracked {
    pub memory: NodeMemory,
    pub said: Said,
    /// When to look at it again though nothing has happened.
    pub alarm: Option<Instant>,
    pub state: State,
    pub writing: bool,
    /// Writes in close succession, whether they failed or somebody undid them.
    writes: u32,
    pub next_write: Instant,
}

impl Tracked {
    pub fn new(now: Instant) -> Self {
        Self {
            memory: NodeMemory::new(now),
            said: Said::default(),
            alarm: None,
            state: State::Unknown,
            writing: false,
            writes: 0,
            next_write: now,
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
