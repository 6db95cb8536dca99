//! What has been read of one region.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::guests::{CachedGuest, Guests};
use super::hosts::{OfflineHost, SlowHosts};
use super::listings::Listings;
use super::query::{ProbeResult, VmidProbe};
use super::queue::Queue;
use super::reading::{GuestId, Miss, Reading};
use super::search::Search;
use crate::model::{HaGroups, Host, ManagerStatus, Place, Region, VmId};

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

    pub(super) fn guest(&self, vmid: VmId) -> Result<&CachedGuest, Miss> {
        self.guests
            .get(vmid)
            .ok_or_else(|| Miss::NotListed(self.id(vmid)))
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
