//! Reading the config of every guest, so that the index by UUID is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::query::Query;
use super::queue::{Askers, Lane, Queue};
use super::reading::Need;
use crate::model::{Host, Place, VmId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScanState {
    #[default]
    Done,
    /// Only answers that are overdue are missing.
    Stalled,
    Busy,
}

/// The guests of a listing from this time on, with configs from that time on.
#[derive(Clone, Copy, Default)]
pub struct Cover {
    pub listing: Option<Instant>,
    pub configs: Option<Instant>,
}

impl Cover {
    pub fn includes(self, other: Self) -> bool {
        self.listing >= other.listing && self.configs >= other.configs
    }
}

/// One scan serves every Node that waits for it.
#[derive(Default)]
pub struct Scan {
    pub done: Cover,
    pub target: Cover,
    remaining: BTreeMap<Host, BTreeSet<VmId>>,
    askers: Askers,
}

impl Scan {
    pub fn start(
        &mut self,
        target: Cover,
        unread: Vec<(Place, Option<Instant>)>,
        need: Need<'_>,
        queue: &mut Queue,
    ) {
        self.target = target;
        self.remaining.clear();
        for (place, since) in unread {
            let host = place.host.clone();
            self.remaining
                .entry(host.clone())
                .or_default()
                .insert(place.vmid);
            queue.want(
                Query::Config(place),
                Lane::Host(host),
                Need {
                    node: None,
                    since,
                    ..need
                },
            );
        }
    }

    pub fn state(&self, queue: &Queue, now: Instant) -> ScanState {
        let of = |host| match queue.is_stalled(host, now) {
            true => ScanState::Stalled,
            false => ScanState::Busy,
        };
        self.remaining.keys().map(of).max().unwrap_or_default()
    }

    pub fn left(&self) -> usize {
        self.remaining.values().map(BTreeSet::len).sum()
    }

    pub fn wait(&mut self, need: Need<'_>, queue: &Queue) -> ScanState {
        let state = self.state(queue, need.now);
        match state {
            ScanState::Done => self.done = self.target,
            _ => self.askers.extend(need.node.cloned()),
        }
        state
    }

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
