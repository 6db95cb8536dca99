//! What is remembered of one Node between lookups. All of it changes here, and nowhere else.

use std::time::{Duration, Instant};

use super::absence::deletable_home;
use super::conclude::conclude;
use super::freshness::{Fresh, Freshness, Reread};
use super::heartbeat::{Heartbeat, HeartbeatWatch};
use super::lookup::{Lookup, Notes, Remembered, Wishes};
use super::power::Power;
use super::presence::{Conclusion, Presence};
use super::progress::{Departure, LastFound, Progress};
use super::stop::{Awaited, Stop};
use crate::cache::{Cache, RegionCache};
use crate::config::Config;
use crate::model::{Host, NodeView, Nodes, Ready, Region};

/// Longer than any proof should take.
const OVERDUE: Duration = Duration::from_secs(120);
/// Statistics that have not moved in two polls stand still.
const STATISTICS_STALL: Duration = Duration::from_secs(25);

pub struct NodeMemory {
    known: Remembered,
    progress: Option<Progress>,
    departure: Option<Departure>,
    matches_nothing: bool,
    awaits_agent: bool,
    last: Option<Conclusion>,
    awaited: Option<Awaited>,
}

impl NodeMemory {
    pub fn new(now: Instant) -> Self {
        Self {
            known: Remembered {
                freshness: Freshness::new(now),
                heartbeat: None,
                last_found: LastFound::default(),
                confirmed_down: None,
                is_ending: false,
            },
            progress: None,
            departure: None,
            matches_nothing: false,
            awaits_agent: false,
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
        let mut lookup = Lookup {
            node,
            nodes,
            config,
            cache,
            memory: &self.known,
            now,
            notes: Notes {
                progress: self.progress.take(),
                departure: self.departure,
                ..Notes::default()
            },
        };
        let outcome = conclude(&mut lookup, self.last.as_ref());
        let mut wishes = self.take_notes(lookup.notes, cache, now);
        let freshness = &mut self.known.freshness;
        self.awaited = match outcome {
            Ok(conclusion) => self.take_conclusion(conclusion, now),
            Err(Stop::Wait(awaited)) => {
                freshness.waiting_since.get_or_insert(now);
                self.awaited = Some(awaited);
                return wishes;
            }
            Err(_) => {
                freshness.waiting_since.get_or_insert(now);
                freshness.read_again(now);
                self.known.is_ending = true;
                Some(Awaited::Answer)
            }
        };
        wishes.wake_at = self.awaited.map(|_| now).or(wishes.wake_at);
        wishes
    }

    fn take_notes(&mut self, notes: Notes, cache: &mut Cache, now: Instant) -> Wishes {
        notes.wants.queue_in(cache);
        (self.progress, self.departure) = (notes.progress, notes.departure);
        (self.matches_nothing, self.awaits_agent) = (notes.matches_nothing, notes.awaits_agent);
        if let Some(url) = notes.found_through {
            let LastFound { at, through } = &mut self.known.last_found;
            *at = Some(now);
            if !through.contains(&url) {
                through.reserve_exact(1);
                through.push(url);
            }
        }
        notes.wishes
    }

    /// Gives what is awaited, if the conclusion is new and rests on facts that were read too rarely.
    fn take_conclusion(&mut self, new: Conclusion, now: Instant) -> Option<Awaited> {
        let freshness = &mut self.known.freshness;
        if (self.last.as_ref()).is_none_or(|last| last.presence != new.presence) {
            let is_allowed = freshness.allows_a_change();
            freshness.note_change(now);
            if !is_allowed {
                return Some(Awaited::Answer);
            }
        }
        freshness.waiting_since = None;
        self.known.is_ending = false;
        self.last = Some(new);
        None
    }

    /// What the latest lookup came to. Only this may be acted on.
    pub fn conclusion(&self) -> Option<&Conclusion> {
        self.last.as_ref().filter(|_| self.awaited.is_none())
    }

    /// The last conclusion about this machine, though a new lookup may be under way.
    pub fn last_conclusion(&self) -> Option<&Conclusion> {
        self.last.as_ref()
    }

    /// What it waits for, be that only the guest's agent.
    pub fn awaited(&self) -> Option<Awaited> {
        (self.awaited).or(self.awaits_agent.then_some(Awaited::Answer))
    }

    /// Whether a silent Node has waited too long to hear what became of its guest.
    pub fn is_overdue(&self, node: &NodeView, config: &Config, now: Instant) -> bool {
        (self.known.freshness.waiting_since).is_some_and(|since| now >= since + OVERDUE)
            && node.ready == Ready::Unknown
            && !node.is_uninitialized()
            && deletable_home(node, config).is_ok()
    }

    pub fn first_seen(&self) -> Instant {
        self.known.freshness.since(Fresh::FirstSight)
    }

    pub fn config_changed(&mut self, now: Instant) {
        self.known.freshness.note_change(now);
    }

    /// An administrator says that this host is powered off.
    pub fn confirm_down(&mut self, region: &Region, host: &Host) {
        self.known.confirmed_down = Some(Box::new((region.clone(), host.clone())));
    }

    /// The proof that its guest is gone has to begin anew.
    pub fn discard_proof(&mut self) {
        (self.progress).take_if(|it| matches!(it, Progress::Absent { .. }));
    }

    pub fn node_changed(&mut self, old: &NodeView, new: &NodeView, now: Instant) {
        let joined_again = new.is_uninitialized() && !old.is_uninitialized();
        if old.system_uuid != new.system_uuid || joined_again {
            return *self = Self::new(now);
        }
        self.known.freshness.note_change(now);
        let ready_changed = old.ready != new.ready;
        if ready_changed {
            self.known.heartbeat = None;
            (self.progress).take_if(|it| new.is_ready() && matches!(it, Progress::Stopped(_)));
        }
        if ready_changed || old.home() != new.home() {
            self.discard_proof();
        }
        // An older listing may have the guest on another host, which would end a new drain at once.
        let has_new_drain = new.drain.is_some() && old.drain != new.drain;
        if (ready_changed && !new.is_ready()) || has_new_drain {
            self.known.freshness.read_again(now);
        }
    }

    /// The listing of the poll that began then has come.
    pub fn polled(&mut self, region: &RegionCache, poll: Instant) {
        let since = poll.checked_sub(STATISTICS_STALL).unwrap_or(poll);
        let reread = match self.last.as_ref().map(|it| &it.presence) {
            _ if matches!(self.progress, Some(Progress::Stopped(_))) => Reread::OnEveryPoll,
            Some(Presence::Present(guest))
                if guest.power == Power::Running
                    && guest.region == region.name
                    && (region.guests.get(guest.place.vmid))
                        .is_some_and(|it| it.is_same_process_since(since)) =>
            {
                Reread::Never
            }
            _ => Reread::EverMoreRarely,
        };
        let freshness = &mut self.known.freshness;
        freshness.polled(poll, reread, self.matches_nothing);
        if let Some(changed) = region.listings.changed {
            freshness.note_change(changed);
        }
    }

    pub fn heartbeat_read(&mut self, heartbeat: Heartbeat, asked: Instant, now: Instant) {
        let watch = HeartbeatWatch::after(self.known.heartbeat.as_deref(), heartbeat, asked, now);
        self.known.heartbeat = Some(Box::new(watch));
    }
}
