//! What Proxmox said of a region, from whoever asked: a command, or the leader's cache.

use std::collections::{BTreeMap, BTreeSet};

use crate::cache::{Cache, RegionCache};
use crate::model::{
    GuestConfig, Host, HostState, Listing, LiveStatus, ManagerStatus, Membership, Place, Region,
    Row, Uuid, VmId,
};

#[derive(Clone, Debug)]
pub struct RegionFacts {
    pub name: Region,
    /// Every member.
    pub hosts: BTreeMap<Host, HostState>,
    pub maintenance: BTreeSet<Host>,
    pub has_quorum: bool,
    pub guests: BTreeMap<VmId, GuestFacts>,
    /// Set where an unarmed watchdog is worth a warning.
    pub ha: Option<ManagerStatus>,
}

#[derive(Clone, Debug)]
pub struct GuestFacts {
    pub place: Place,
    pub name: Option<Box<str>>,
    pub power: Power,
    pub ha_managed: bool,
    /// `None` while it is unread.
    pub config: Option<ConfigFacts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    /// By its own host's word.
    Stopped,
    /// The listing does not show it running, but the listing lags.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct ConfigFacts {
    pub uuid: Option<Uuid>,
    pub template: bool,
    pub onboot: bool,
}

impl RegionFacts {
    /// With no config read yet.
    pub fn listed(name: Region, listing: &Listing) -> Self {
        Self::new(name, &listing.membership, listing.guests.iter())
    }

    /// Each region whose last listing succeeded.
    pub fn cached(cache: &Cache) -> Vec<Self> {
        let of = |region: &RegionCache| {
            let rows = region.guests.iter().map(|guest| &guest.row);
            let mut facts = Self::new(region.name.clone(), region.listings.membership()?, rows);
            for guest in region.guests.iter() {
                // Going offline changes every row of a host, and none can be read again.
                let config = match region.listings.is_offline(&guest.row.place.host) {
                    true => guest.last_config(),
                    false => guest.current_config(),
                };
                if let Some(config) = config {
                    facts.learn_config(guest.row.place.vmid, config);
                }
            }
            Some(facts)
        };
        cache.iter().filter_map(of).collect()
    }

    fn new<'a>(name: Region, members: &Membership, rows: impl Iterator<Item = &'a Row>) -> Self {
        let guest = |row: &Row| GuestFacts {
            place: row.place.clone(),
            name: row.name.clone(),
            power: match row.running {
                true => Power::Running,
                false => Power::Unknown,
            },
            ha_managed: row.ha_managed,
            config: None,
        };
        Self {
            name,
            hosts: members.hosts.clone(),
            maintenance: members.maintenance.clone(),
            has_quorum: members.has_quorum(),
            guests: rows.map(|row| (row.place.vmid, guest(row))).collect(),
            ha: None,
        }
    }

    pub fn learn_config(&mut self, vmid: VmId, config: &GuestConfig) {
        if let Some(guest) = self.guests.get_mut(&vmid) {
            guest.name = config.name.clone().or(guest.name.take());
            guest.config = Some(ConfigFacts {
                uuid: config.uuid,
                template: config.template,
                onboot: config.onboot,
            });
        }
    }

    pub fn learn_status(&mut self, vmid: VmId, status: &LiveStatus) {
        if let Some(guest) = self.guests.get_mut(&vmid) {
            guest.power = match status.running {
                true => Power::Running,
                false => Power::Stopped,
            };
        }
    }

    pub fn state_of(&self, host: &str) -> HostState {
        self.hosts.get(host).copied().unwrap_or(HostState::Offline)
    }

    /// A host that publishes no statistics shows none of its guests as running.
    pub fn may_run(&self, guest: &GuestFacts) -> bool {
        match self.state_of(&guest.place.host) {
            HostState::Online => guest.power == Power::Running,
            HostState::Unknown => guest.power != Power::Stopped,
            HostState::Offline => false,
        }
    }
}
