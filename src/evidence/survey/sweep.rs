//! The search: reading the config of every guest, so that the index by UUID is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{Reader, Survey};
use crate::evidence::Query;
use crate::evidence::queue::{Askers, Lane, Urgency, Want};
use crate::model::{Host, Kind, Place, VmId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The guests that are new, or whose row has changed.
    Changed,
    /// Every guest not read since then: a reused VMID keeps its old row for a while.
    All { since: Instant },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    Done,
    /// Only answers that are overdue are missing.
    Stalled,
    Busy,
}

/// The guests of a listing from this time on, with configs from that time on.
#[derive(Clone, Copy, Default)]
struct Cover {
    listing: Option<Instant>,
    configs: Option<Instant>,
}

impl Cover {
    fn includes(self, other: Self) -> bool {
        self.listing >= other.listing && self.configs >= other.configs
    }
}

/// One search serves every Node that waits for it.
#[derive(Default)]
pub struct Sweep {
    done: Cover,
    target: Cover,
    remaining: BTreeMap<Host, BTreeSet<VmId>>,
    askers: Askers,
}

impl Sweep {
    pub fn tick_off(&mut self, place: &Place, asked: Instant, woken: &mut Askers) {
        if let Some(guests) = self.remaining.get_mut(&place.host)
            && Some(asked) >= self.target.configs
            && guests.remove(&place.vmid)
            && guests.is_empty()
        {
            self.skip_host(&place.host, woken);
        }
    }

    pub fn skip_host(&mut self, host: &Host, woken: &mut Askers) {
        self.remaining.remove(host);
        if self.remaining.is_empty() {
            self.done = self.target;
            woken.append(&mut self.askers);
        }
    }
}

impl Survey {
    pub fn search(&mut self, depth: Depth, reader: Reader<'_>) -> Progress {
        // Two sweeps, so that a Node that needs the quick one does not wait for the long one.
        let (which, configs, urgency) = match depth {
            Depth::Changed => (0, None, reader.urgency),
            Depth::All { since } => (1, Some(since), Urgency::Search),
        };
        let need = Cover {
            listing: reader.since,
            configs,
        };
        if self.sweeps[which].done.includes(need) {
            return Progress::Done;
        }
        let mut sweep = std::mem::take(&mut self.sweeps[which]);
        if !sweep.target.includes(need) && self.progress(&sweep, reader.now) != Progress::Busy {
            sweep.target = Cover {
                listing: self.listed_at(),
                configs: configs.max(sweep.target.configs),
            };
            sweep.remaining.clear();
            for (place, since) in self.unread(sweep.target.configs) {
                sweep
                    .remaining
                    .entry(place.host.clone())
                    .or_default()
                    .insert(place.vmid);
                let want = Want {
                    lane: Lane::Host(place.host.clone()),
                    urgency,
                    since,
                    asker: None,
                };
                self.queue.want(Query::Config(place), want, reader.now);
            }
        }
        let progress = self.progress(&sweep, reader.now);
        if progress == Progress::Done {
            sweep.done = sweep.target;
        } else {
            sweep.askers.insert(reader.node.clone());
        }
        self.sweeps[which] = sweep;
        progress
    }

    fn progress(&self, sweep: &Sweep, now: Instant) -> Progress {
        let of = |host| {
            if self.queue.is_stalled(host, now) {
                Progress::Stalled
            } else {
                Progress::Busy
            }
        };
        sweep.remaining.keys().map(of).max().unwrap_or_default()
    }

    fn unread(&self, since: Option<Instant>) -> Vec<(Place, Option<Instant>)> {
        let mut unread = Vec::new();
        for known in self.guests.iter() {
            let since = since.max(Some(known.changed));
            // A container has no UUID, so its config can only add a name that the row lacks.
            let may_tell = known.row.place.kind == Kind::Vm || known.row.name.is_none();
            let fresh = known
                .config
                .as_ref()
                .is_some_and(|config| self.is_fresh(config, since));
            if may_tell && !fresh && self.check_host(&known.row.place).is_ok() {
                unread.push((known.row.place.clone(), since));
            }
        }
        unread
    }
}
