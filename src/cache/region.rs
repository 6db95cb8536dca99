//! What has been read of one region. Whoever asks gets a fact that is fresh enough, or `Miss::Wait`
//! and a place in the queue.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::guests::{CachedGuest, Guests};
use super::hosts::{OfflineHost, OfflineReply, SlowHosts};
use super::listings::Listings;
use super::query::{ProbeResult, Query, VmidProbe};
use super::queue::Queue;
use super::reading::{GuestId, Miss, Need, Priority, Reading};
use super::search::Search;
use crate::model::{
    Failure, GuestAddress, GuestConfig, HaGroups, Host, LiveStatus, ManagerStatus, Membership,
    Place, Region, VmId,
};

pub struct RegionCache {
    pub name: Region,
    pub listings: Listings,
    pub guests: Guests,
    pub(super) queue: Queue,
    pub(super) search: Search,
    pub(super) urls: Vec<String>,
    pub(super) slow_hosts: SlowHosts,
    pub(super) offline_hosts: BTreeMap<Host, OfflineHost>,
    pub(super) manager_status: Option<Reading<Arc<ManagerStatus>>>,
    /// The last good answer outlives a failure.
    pub(super) ha_groups: Option<Reading<HaGroups>>,
    /// Each with the time of its answer.
    pub(super) probes: HashMap<VmidProbe, (Instant, Reading<Box<ProbeResult>>)>,
    pub(super) created: Instant,
    pub(super) addresses_forgotten: Instant,
    /// When the latest poll began. A search tries again what failed before.
    pub(super) poll: Instant,
    /// The earliest poll whose listing has not come yet.
    pub(super) unserved_poll: Option<Instant>,
}

impl RegionCache {
    pub(super) fn new(name: Region, now: Instant) -> Self {
        Self {
            name,
            listings: Listings::default(),
            guests: Guests::default(),
            queue: Queue::default(),
            search: Search::default(),
            urls: Vec::new(),
            slow_hosts: SlowHosts::default(),
            offline_hosts: BTreeMap::new(),
            manager_status: None,
            ha_groups: None,
            probes: HashMap::new(),
            created: now,
            addresses_forgotten: now,
            poll: now,
            unserved_poll: None,
        }
    }

    pub fn id(&self, vmid: VmId) -> GuestId {
        GuestId(self.name.clone(), vmid)
    }

    pub fn membership(&mut self, need: Need<'_>, ask_quorum: bool) -> Result<&Membership, Miss> {
        let Some(listed) = self.listings.get(need.since, ask_quorum) else {
            return self.queue.wait_for(Query::Listing { ask_quorum }, need);
        };
        listed.map_err(|why| Miss::Region(self.name.clone(), why.clone()))
    }

    /// `None` until the first answer.
    pub fn ha_groups(&mut self, need: Need<'_>) -> Option<&Result<HaGroups, Failure>> {
        if self.ha_groups.is_none() {
            self.queue.want(Query::HaGroups, need.since(None));
        }
        self.ha_groups.as_ref().map(|reading| &reading.value)
    }

    pub fn manager_status(&mut self, need: Need<'_>) -> Result<Reading<Arc<ManagerStatus>>, Miss> {
        match &self.manager_status {
            Some(reading) if Some(reading.asked) >= need.since => Ok(reading.clone()),
            _ => self.queue.wait_for(Query::ManagerStatus, need),
        }
    }

    /// The result, and the time from its question to its answer.
    pub fn probe(
        &mut self,
        probe: VmidProbe,
        need: Need<'_>,
    ) -> Result<(Box<ProbeResult>, Range<Instant>), Miss> {
        match self.probes.get(&probe) {
            Some((answered, Reading { asked, value })) if Some(*asked) >= need.since => {
                let failed = |why| Miss::Unreadable(self.id(probe.vmid), why);
                Ok((value.clone().map_err(failed)?, *asked..*answered))
            }
            _ => self.queue.wait_for(Query::Probe(probe), need),
        }
    }

    /// The only question that is put to an offline host. `absence` changes when it has been back.
    pub fn ask_offline_host(
        &mut self,
        vmid: VmId,
        absence: Option<u64>,
        need: Need<'_>,
    ) -> Result<OfflineReply, Miss> {
        let guest = self.guest(vmid)?;
        let (place, since) = (guest.row.place.clone(), need.since.max(Some(guest.changed)));
        let host = self.offline_hosts.entry(place.host.clone()).or_default();
        match host.reply(vmid, absence, since) {
            Some(reply) => Ok(reply),
            None => self
                .queue
                .wait_for(Query::StatusAtEveryUrl(place), need.since(since)),
        }
    }

    pub fn config(&mut self, vmid: VmId, need: Need<'_>) -> Result<GuestConfig, Miss> {
        self.read(vmid, need, Query::Config, |guest| &guest.config_read)?;
        self.guest(vmid)?.last_config().cloned().ok_or(Miss::Wait)
    }

    pub fn status(&mut self, vmid: VmId, need: Need<'_>) -> Result<LiveStatus, Miss> {
        self.read(vmid, need, Query::Status, |guest| &guest.status)
    }

    pub fn addresses(&mut self, vmid: VmId, mut need: Need<'_>) -> Result<Vec<GuestAddress>, Miss> {
        let guest = self.guest(vmid)?;
        // A guest without an agent fails for good, so the caller says when to try again.
        need.retry_since = guest.changed;
        // An agent that took seconds to fail is likely to again, so the others go first.
        if guest.addresses.as_ref().is_some_and(|it| it.value.is_err()) {
            need.priority = Priority::Upkeep;
        }
        self.read(vmid, need, Query::Addresses, |guest| &guest.addresses)
    }

    /// The config, as of no earlier than the agent's last answer.
    pub fn config_after_addresses(
        &mut self,
        vmid: VmId,
        need: Need<'_>,
    ) -> Result<GuestConfig, Miss> {
        let asked = self.guest(vmid)?.addresses.as_ref().map(|it| it.asked);
        self.config(vmid, need.since(asked))
    }

    fn guest(&self, vmid: VmId) -> Result<&CachedGuest, Miss> {
        self.guests
            .get(vmid)
            .ok_or_else(|| Miss::NotListed(self.id(vmid)))
    }

    fn read<T: Clone>(
        &mut self,
        vmid: VmId,
        need: Need<'_>,
        query: fn(Place) -> Query,
        reading: fn(&CachedGuest) -> &Option<Reading<T>>,
    ) -> Result<T, Miss> {
        let guest = self.guest(vmid)?;
        self.check_host(&guest.row.place)?;
        let need = need.since(need.since.max(Some(guest.changed)));
        match reading(guest) {
            Some(Reading { asked, value })
                if Some(*asked) >= need.since && (value.is_ok() || *asked >= need.retry_since) =>
            {
                value
                    .clone()
                    .map_err(|why| Miss::Unreadable(self.id(vmid), why))
            }
            _ => self.queue.wait_for(query(guest.row.place.clone()), need),
        }
    }

    /// Whether the last try to read its config failed, or its host is not even asked.
    pub fn fails_to_read(&self, guest: &CachedGuest) -> bool {
        guest
            .config_read
            .as_ref()
            .is_some_and(|it| it.value.is_err())
            || self.check_host(&guest.row.place).is_err()
            || self.listings.membership().is_none()
    }

    pub(super) fn check_host(&self, Place { host, vmid, .. }: &Place) -> Result<(), Miss> {
        if self.listings.is_offline(host) {
            return Err(Miss::HostOffline(self.id(*vmid), host.clone()));
        }
        match self.slow_hosts.failure(host) {
            Some(why) => Err(Miss::Unreadable(self.id(*vmid), why.clone())),
            None => Ok(()),
        }
    }
}
