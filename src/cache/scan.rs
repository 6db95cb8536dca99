//! Reading the configs of many guests, so that the index by UUID is whole.

use std::collections::BTreeMap;
use std::time::Instant;

use super::query::Query;
use super::queue::{Askers, Lane, Queue};
use super::reading::{Need, Priority};
use crate::model::{Host, Place, VmId};

/// So many configs are simply read, at once: that is quicker than any way of saving them.
pub const FEW: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScanState {
    #[default]
    Done,
    /// Only answers that are overdue are missing.
    Stalled,
    Busy,
}

/// One scan serves every Node that waits for it, and is finished before the next begins.
#[derive(Default)]
pub struct Scan {
    /// The time that the one under way is good for, and that the last finished one was.
    pub target: Option<Instant>,
    pub done: Option<Instant>,
    /// Each guest with the time from which an answer counts.
    remaining: BTreeMap<Host, BTreeMap<VmId, Instant>>,
    askers: Askers,
}

impl Scan {
    pub fn start(
        &mut self,
        target: Option<Instant>,
        unread: Vec<(Place, Instant)>,
        need: Need<'_>,
        queue: &mut Queue,
    ) {
        let priority = if unread.len() <= FEW {
            need.priority
        } else {
            Priority::Scan
        };
        self.target = target;
        self.remaining.clear();
        for (place, since) in unread {
            let host = place.host.clone();
            self.remaining
                .entry(host.clone())
                .or_default()
                .insert(place.vmid, since);
            let need = Need {
                node: None,
                priority,
                ..need.since(since)
            };
            queue.want(Query::Config(place), Lane::Host(host), need);
        }
    }

    /// Reads the guests that have come since this scan began. A joining Node's own is likely among
    /// them, and too new to have a name in the listing.
    pub fn overtake(&self, mut unread: Vec<(Place, Instant)>, need: Need<'_>, queue: &mut Queue) {
        unread.retain(|(at, _)| {
            self.remaining
                .get(&at.host)
                .is_none_or(|it| !it.contains_key(&at.vmid))
        });
        for (place, since) in unread.into_iter().take(FEW) {
            let lane = Lane::Host(place.host.clone());
            queue.want(Query::Config(place), lane, need.since(since));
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
        self.remaining.values().map(BTreeMap::len).sum()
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
            && guests.get(&place.vmid).is_some_and(|since| asked >= *since)
        {
            guests.remove(&place.vmid);
            if guests.is_empty() {
                self.skip_host(&place.host, woken);
            }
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
