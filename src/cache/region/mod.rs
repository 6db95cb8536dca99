//! What has been read of one region. Whoever asks gets a fact that is fresh enough, or `Miss::Wait`
//! and a place in the queue.

mod answers;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use answers::Woken;

use super::guests::{CachedGuest, Guests};
use super::listings::Listings;
use super::mute::MuteHosts;
use super::offline::{OfflineHosts, OfflineReply};
use super::probe::{ProbeResult, VmidProbe};
use super::query::Query;
use super::queue::{Lane, Queue};
use super::reading::{GuestId, Miss, Need, Priority, Reading};
use super::scan::ScanState;
use super::search::{Depth, Known, Search};
use crate::model::{
    Failure, GuestAddress, GuestConfig, HaGroups, Kind, LiveStatus, ManagerStatus, Membership,
    Place, Region, VmId,
};

pub struct RegionCache {
    pub name: Region,
    pub listings: Listings,
    pub guests: Guests,
    pub(super) queue: Queue,
    urls: Vec<String>,
    mute_hosts: MuteHosts,
    offline_hosts: OfflineHosts,
    manager_status: Option<Reading<Arc<ManagerStatus>>>,
    search: Search,
    /// The last good answer outlives a failure.
    ha_groups: Option<Reading<HaGroups>>,
    created: Instant,
    addresses_forgotten: Instant,
    /// Each with the time of its answer.
    probes: HashMap<VmidProbe, (Instant, Reading<Box<ProbeResult>>)>,
    /// When the latest poll began. A scan tries again what failed before.
    poll: Instant,
    /// The earliest poll whose listing has not come yet.
    unserved_poll: Option<Instant>,
}

impl RegionCache {
    pub(super) fn new(name: Region, now: Instant) -> Self {
        Self {
            name,
            listings: Listings::default(),
            guests: Guests::default(),
            queue: Queue::default(),
            urls: Vec::new(),
            mute_hosts: MuteHosts::default(),
            offline_hosts: OfflineHosts::default(),
            manager_status: None,
            search: Search::default(),
            created: now,
            addresses_forgotten: now,
            ha_groups: None,
            probes: HashMap::new(),
            poll: now,
            unserved_poll: None,
        }
    }

    pub fn id(&self, vmid: VmId) -> GuestId {
        GuestId(self.name.clone(), vmid)
    }

    pub fn membership(&mut self, need: Need<'_>, ask_quorum: bool) -> Result<&Membership, Miss> {
        match self.listings.get(need.since, ask_quorum) {
            Some(it) => it.map_err(|why| Miss::Region(self.name.clone(), why.clone())),
            None => {
                self.queue
                    .want(Query::Listing { ask_quorum }, Lane::Cluster, need);
                Err(Miss::Wait)
            }
        }
    }

    /// `None` until the first answer.
    pub fn ha_groups(&mut self, need: Need<'_>) -> Option<&Result<HaGroups, Failure>> {
        if self.ha_groups.is_none() {
            self.queue
                .want(Query::HaGroups, Lane::Cluster, need.since(None));
        }
        self.ha_groups.as_ref().map(|reading| &reading.value)
    }

    pub fn manager_status(&mut self, need: Need<'_>) -> Result<Reading<Arc<ManagerStatus>>, Miss> {
        let fresh = self
            .manager_status
            .clone()
            .filter(|it| Some(it.asked) >= need.since);
        fresh.ok_or_else(|| {
            self.queue.want(Query::ManagerStatus, Lane::Cluster, need);
            Miss::Wait
        })
    }

    /// The only question that is put to an offline host. `absence` changes when it has been back.
    pub fn ask_offline_host(
        &mut self,
        vmid: VmId,
        absence: Option<u64>,
        need: Need<'_>,
    ) -> Result<OfflineReply, Miss> {
        let guest = self
            .guests
            .get(vmid)
            .ok_or_else(|| Miss::NotListed(self.id(vmid)))?;
        let need = need.since(need.since.max(Some(guest.changed)));
        self.offline_hosts
            .reply(guest, absence, need)
            .ok_or_else(|| {
                let place = guest.row.place.clone();
                let lane = Lane::Host(place.host.clone());
                self.queue.want(Query::StatusAtEveryUrl(place), lane, need);
                Miss::Wait
            })
    }

    pub fn config(&mut self, vmid: VmId, need: Need<'_>) -> Result<GuestConfig, Miss> {
        self.read(vmid, need, Query::Config, |guest| &guest.config)
    }

    pub fn status(&mut self, vmid: VmId, need: Need<'_>) -> Result<LiveStatus, Miss> {
        self.read(vmid, need, Query::Status, |guest| &guest.status)
    }

    pub fn addresses(&mut self, vmid: VmId, need: Need<'_>) -> Result<Vec<GuestAddress>, Miss> {
        self.read(vmid, need, Query::Addresses, |guest| &guest.addresses)
    }

    /// The result, and the time from its question to its answer.
    pub fn probe(
        &mut self,
        probe: VmidProbe,
        need: Need<'_>,
    ) -> Result<(Box<ProbeResult>, Range<Instant>), Miss> {
        match self.probes.get(&probe) {
            Some((answered, reading)) if Some(reading.asked) >= need.since => {
                let failed = |why| Miss::Unreadable(self.id(probe.vmid), why);
                Ok((
                    reading.value.clone().map_err(failed)?,
                    reading.asked..*answered,
                ))
            }
            _ => {
                self.queue.want(Query::Probe(probe), Lane::Probe, need);
                Err(Miss::Wait)
            }
        }
    }

    pub fn scan(&mut self, depth: Depth, need: Need<'_>) -> ScanState {
        let known = Known {
            guests: &self.guests,
            listings: &self.listings,
            mute_hosts: &self.mute_hosts,
            retry_since: self.poll,
        };
        self.search.run(depth, known, need, &mut self.queue)
    }

    /// `Ok` once every guest's UUID is known as of some time after `since`, and after its row changed.
    pub fn search(&mut self, since: Option<Instant>, need: Need<'_>) -> Result<(), Miss> {
        match self.scan(
            since.map_or(Depth::Changed, |since| Depth::All { since }),
            need,
        ) {
            ScanState::Done => Ok(()),
            _ => Err(Miss::Wait),
        }
    }

    /// Whether every config that can be read was, at most `max_age` ago. If not, they are asked for.
    pub(super) fn read_all_configs(&mut self, max_age: Duration, now: Instant) -> bool {
        let older_than = |age| {
            let need = Need {
                priority: Priority::Scan,
                // A failure is tried again sooner.
                retry_since: now.checked_sub(age / 10).unwrap_or(self.created),
                ..Need::own(now).since(now.checked_sub(age))
            };
            let unread = self.guests.iter().filter(|it| {
                let is_fresh = |config: &Reading<_>| {
                    config.is_fresh(need.since.max(Some(it.changed)), need.retry_since)
                };
                !it.config.as_ref().is_some_and(is_fresh) && self.check_host(&it.row.place).is_ok()
            });
            Vec::from_iter(unread.map(|it| (it.row.place.vmid, need)))
        };
        if older_than(max_age).is_empty() {
            return self.listings.asked().is_some();
        }
        // Else the next would be too old by the time that these are read.
        for (vmid, need) in older_than(max_age / 2) {
            let _ = self.config(vmid, need);
        }
        false
    }

    pub fn left_to_scan(&self) -> usize {
        self.search.left()
    }

    /// A VM that is listed as running on a host that is not offline, and whose UUID is not known.
    pub fn first_unread_vm(&self) -> Option<VmId> {
        let membership = self.listings.membership()?;
        let unread = self.guests.iter().find(|guest| {
            let CachedGuest { row, config, .. } = guest;
            row.running
                && row.place.kind == Kind::Vm
                && guest.last_uuid.is_none()
                && config.as_ref().is_none_or(|config| config.value.is_err())
                && !membership.is_offline(&row.place.host)
        });
        unread.map(|guest| guest.row.place.vmid)
    }

    pub fn is_stalled(&self, vmid: VmId, now: Instant) -> bool {
        let guest = self.guests.get(vmid);
        guest.is_some_and(|guest| self.queue.is_stalled(&guest.row.place.host, now))
    }

    fn read<T: Clone>(
        &mut self,
        vmid: VmId,
        need: Need<'_>,
        query: fn(Place) -> Query,
        reading: fn(&CachedGuest) -> &Option<Reading<T>>,
    ) -> Result<T, Miss> {
        let guest = self
            .guests
            .get(vmid)
            .ok_or_else(|| Miss::NotListed(self.id(vmid)))?;
        let place = &guest.row.place;
        self.check_host(place)?;
        let query = query(place.clone());
        let of_agent = matches!(query, Query::Addresses(_));
        let since = need.since.max(Some(guest.changed));
        // A guest without an agent fails for good, so the caller says when to try again.
        let retry_since = if of_agent {
            guest.changed
        } else {
            need.retry_since
        };
        let usable = |it: &&Reading<T>| it.is_fresh(since, retry_since);
        if let Some(reading) = reading(guest).as_ref().filter(usable) {
            return reading
                .value
                .clone()
                .map_err(|why| Miss::Unreadable(self.id(vmid), why));
        }
        let lane = if of_agent {
            Lane::Slow
        } else {
            Lane::Host(place.host.clone())
        };
        self.queue.want(query, lane, need.since(since));
        Err(Miss::Wait)
    }

    fn check_host(&self, Place { host, vmid, .. }: &Place) -> Result<(), Miss> {
        if self.listings.is_offline(host) {
            return Err(Miss::HostOffline(self.id(*vmid), host.clone()));
        }
        let failure = self.mute_hosts.failure(host);
        failure.map_or(Ok(()), |why| {
            Err(Miss::Unreadable(self.id(*vmid), why.clone()))
        })
    }
}
