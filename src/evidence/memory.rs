//! What is remembered of one Node between lookups. Losing it only makes the controller wait.

use std::time::{Duration, Instant};

use super::absence::{Absence, deletable_home};
use super::conclude::{Trail, conclude};
use super::heartbeat::{Heartbeat, HeartbeatWatch};
use super::lookup::{Lookup, Wishes};
use super::pace::Pace;
use super::power::Power;
use super::presence::{Conclusion, Presence};
use super::stop::{Awaited, DeletionRule, Stop};
use crate::cache::{Cache, RegionCache};
use crate::config::Config;
use crate::model::{Host, NodeView, Nodes, Ready};

/// Longer than any proof should take.
const OVERDUE: Duration = Duration::from_secs(120);

/// Statistics that have not moved in two polls stand still.
const STATISTICS_STALL: Duration = Duration::from_secs(25);

pub struct NodeMemory {
    pace: Pace,
    heartbeat: Option<Box<HeartbeatWatch>>,
    trail: Trail,
    last: Option<Conclusion>,
    awaited: Option<Awaited>,
}

impl NodeMemory {
    pub fn new(now: Instant) -> Self {
        Self {
            pace: Pace::new(now),
            heartbeat: None,
            trail: Trail::default(),
            last: None,
            awaited: Some(Awaited::Answer),
        }
    }

    /// Concludes from what the cache has, or has it ask for what is missing. It never blocks.
    pub fn look_up(
        &mut self,
        node: &NodeView,
        nodes: &Nodes,
        config: &Config,
        cache: &mut Cache,
        now: Instant,
    ) -> Wishes {
        let is_stale = self.pace.live_since < self.pace.fresh_since;
        let mut lookup = Lookup {
            node,
            config,
            cache,
            pace: &mut self.pace,
            heartbeat: self.heartbeat.as_deref(),
            now,
            wishes: Wishes::default(),
            met: Vec::new(),
        };
        self.trail.awaits_agent = false;
        let last = self.last.as_ref().map(|it| &it.presence);
        let outcome = conclude(&mut lookup, nodes, &mut self.trail, last);
        let Lookup {
            mut wishes, met, ..
        } = lookup;
        let (presence, stopped_by) = match outcome {
            Err(Stop::Wait(awaited)) => {
                self.awaited = Some(awaited);
                self.pace.waiting_since.get_or_insert(now);
                return wishes;
            }
            Err(Stop::Unknown(reason, rule)) => {
                self.pace.stopped_since = None;
                (Presence::Unknown(reason), Some(rule))
            }
            Ok(gone @ Presence::Gone(_)) => (gone, None),
            Ok(present) => (present, Some(DeletionRule::Gone)),
        };
        if stopped_by.is_some() {
            self.discard_proof();
        }
        if self.last.as_ref().is_none_or(|it| it.presence != presence) {
            // Facts that were read at a slow pace can only confirm the last conclusion.
            self.pace.stir(now);
            if is_stale {
                self.pace.live_since = self.pace.fresh_since;
                self.awaited = Some(Awaited::Answer);
                wishes.wake_at = Some(now);
                return wishes;
            }
        }
        self.awaited = None;
        self.pace.waiting_since = None;
        self.pace.is_proving = false;
        self.last = Some(Conclusion {
            presence,
            met,
            stopped_by,
            unmanaged: None,
        });
        wishes
    }

    /// What the latest lookup came to. Only this may be acted on.
    pub fn conclusion(&self) -> Result<&Conclusion, Awaited> {
        match (self.awaited, &self.last) {
            (None, Some(conclusion)) => Ok(conclusion),
            (awaited, _) => Err(awaited.unwrap_or(Awaited::Answer)),
        }
    }

    /// The last conclusion about this machine, though a new lookup may be under way.
    pub fn last_conclusion(&self) -> Option<&Conclusion> {
        self.last.as_ref()
    }

    /// What it waits for, be that only the guest's agent.
    pub fn awaited(&self) -> Option<Awaited> {
        let agent = self.trail.awaits_agent.then_some(Awaited::Answer);
        self.conclusion().err().or(agent)
    }

    /// Whether a silent Node has waited too long to hear what became of its guest.
    pub fn is_overdue(&self, node: &NodeView, config: &Config, now: Instant) -> bool {
        self.pace
            .waiting_since
            .is_some_and(|since| now >= since + OVERDUE)
            && node.ready == Ready::Unknown
            && !node.is_uninitialized()
            && deletable_home(node, config).is_ok()
    }

    pub fn seen(&self) -> Instant {
        self.pace.seen
    }

    /// For a change that may bear on the Node, such as a new config.
    pub fn stir(&mut self, now: Instant) {
        self.pace.stir(now);
    }

    /// An administrator says that this host is powered off.
    pub fn confirm_down(&mut self, host: &Host) {
        self.trail.host.confirmed = Some(host.clone());
    }

    pub fn discard_proof(&mut self) {
        self.trail.absence = Absence::Unproven;
    }

    pub fn node_changed(&mut self, old: &NodeView, new: &NodeView, now: Instant) {
        self.pace.stir(now);
        let joined_again = new.is_uninitialized() && !old.is_uninitialized();
        if old.system_uuid != new.system_uuid || joined_again {
            *self = Self::new(now);
        } else if old.ready != new.ready {
            self.heartbeat = None;
            self.discard_proof();
            match new.is_ready() {
                true => self.pace.stopped_since = None,
                false => self.pace.refresh(now),
            }
        }
        if old.home() != new.home() {
            self.discard_proof();
        }
        // An older listing may have the guest on another host, which would end the drain at once.
        if new.drain.is_some() && old.drain != new.drain {
            self.pace.refresh(now);
        }
    }

    /// The listing of the poll that began then has come.
    pub fn polled(&mut self, region: &RegionCache, poll: Instant) {
        let runs_on = match self.last.as_ref().map(|it| &it.presence) {
            Some(Presence::Present(guest)) if guest.power == Power::Running => {
                let cached = region.guests.get(guest.place.vmid);
                let since = poll.checked_sub(STATISTICS_STALL).unwrap_or(poll);
                guest.region == region.name
                    && cached.is_some_and(|it| it.is_same_process_since(since))
            }
            _ => false,
        };
        self.pace.polled(poll, runs_on);
        if let Some(changed) = region.listings.changed {
            self.pace.stir(changed);
        }
    }

    pub fn heartbeat_read(&mut self, heartbeat: Heartbeat, asked: Instant, now: Instant) {
        let watch = HeartbeatWatch::after(self.heartbeat.as_deref(), heartbeat, asked, now);
        self.heartbeat = Some(Box::new(watch));
    }
}
