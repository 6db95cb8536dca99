//! Which configs have to be read before it can be said that no guest has a certain UUID.

use std::time::{Duration, Instant};

use super::guests::{CachedGuest, Guests};
use super::listings::Listings;
use super::mute::MuteHosts;
use super::query::Query;
use super::queue::{Lane, Queue};
use super::reading::{Need, Priority};
use super::scan::{FEW, Scan, ScanState};
use crate::model::Kind;

/// Statistics come every 10 s, so by then an uptime has grown or stands still.
const STATISTICS_WAIT: Duration = Duration::from_secs(20);
const STATISTICS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only what has been read already.
    Index,
    /// Also the guests that are new, or whose row has changed.
    Changed,
    /// Also every guest not known to be the same since then: a reused VMID keeps its old row for
    /// a while.
    All { since: Instant },
}

/// What a search goes by.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub guests: &'a Guests,
    pub listings: &'a Listings,
    pub mute_hosts: &'a MuteHosts,
    /// What failed before this time is tried again.
    pub retry_since: Instant,
}

impl<'a> Known<'a> {
    fn scannable(self) -> impl Iterator<Item = &'a CachedGuest> {
        self.guests.iter().filter(move |CachedGuest { row, .. }| {
            // A container has no UUID, so its config can only add a name that the row lacks.
            (row.place.kind == Kind::Vm || row.name.is_none())
                && !self.listings.is_offline(&row.place.host)
                && self.mute_hosts.failure(&row.place.host).is_none()
        })
    }
}

/// Two scans, so that a Node that needs the quick one does not wait for the long one.
#[derive(Default)]
pub struct Search {
    changed: Scan,
    all: Scan,
}

impl Search {
    pub fn run(
        &mut self,
        depth: Depth,
        known: Known,
        need: Need<'_>,
        queue: &mut Queue,
    ) -> ScanState {
        match depth {
            Depth::Index => ScanState::Done,
            Depth::Changed => self.scan_changed(known, need, queue),
            Depth::All { since } => match self.scan_changed(known, need, queue) {
                ScanState::Busy => ScanState::Busy,
                state => state.max(self.scan_all(since, known, need, queue)),
            },
        }
    }

    pub fn left(&self) -> usize {
        self.changed.left().max(self.all.left())
    }

    pub fn scans(&mut self) -> [&mut Scan; 2] {
        [&mut self.changed, &mut self.all]
    }

    fn scan_changed(&mut self, known: Known, need: Need<'_>, queue: &mut Queue) -> ScanState {
        let scan = &mut self.changed;
        if scan.done >= need.since {
            return ScanState::Done;
        }
        let is_busy = scan.state(queue, need.now) == ScanState::Busy;
        if scan.target < need.since && (!is_busy || need.priority == Priority::Join) {
            let is_unread = |it: &&CachedGuest| {
                let config = it.config.as_ref();
                !config.is_some_and(|config| config.is_fresh(Some(it.changed), known.retry_since))
            };
            let unread = known.scannable().filter(is_unread);
            let unread = Vec::from_iter(unread.map(|it| (it.row.place.clone(), it.changed)));
            match is_busy {
                true => scan.overtake(unread, need, queue),
                false => scan.start(known.listings.asked(), unread, need, queue),
            }
        }
        scan.wait(need, queue)
    }

    /// What it leaves to read only ever shrinks: a guest that has come since is the other scan's.
    fn scan_all(
        &mut self,
        since: Instant,
        known: Known,
        need: Need<'_>,
        queue: &mut Queue,
    ) -> ScanState {
        let scan = &mut self.all;
        let is_busy = scan.state(queue, need.now) == ScanState::Busy;
        if is_busy && scan.target <= Some(since) {
            return scan.wait(need, queue);
        }
        let is_large = known.guests.iter().nth(FEW).is_some();
        let is_unread = |it: &&CachedGuest| {
            it.config.as_ref().map_or(it.changed, |config| config.asked) < since
                && !(is_large && it.is_same_process_since(since))
        };
        let unread = Vec::from_iter(known.scannable().filter(is_unread));
        if unread.is_empty() {
            return ScanState::Done;
        }
        let mut running = unread.iter().filter_map(|it| it.running_config_read());
        let listed = known.listings.asked();
        if running.nth(FEW).is_some() && listed < Some(since + STATISTICS_WAIT) {
            let need = need.since(need.now.checked_sub(STATISTICS_INTERVAL));
            if listed < need.since {
                queue.want(Query::Listing { ask_quorum: false }, Lane::Cluster, need);
            }
            return ScanState::Busy;
        }
        if !is_busy {
            let unread = unread
                .iter()
                .map(|it| (it.row.place.clone(), since.max(it.changed)));
            scan.start(Some(since), unread.collect(), need, queue);
        }
        scan.wait(need, queue)
    }
}
