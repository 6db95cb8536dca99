//! Reading a region without changing it. Whoever asks gets a fact that is fresh enough, or
//! `Miss::Wait` and a note of what is wanted.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::guests::CachedGuest;
use super::hosts::OfflineReply;
use super::query::{ProbeResult, Query, VmidProbe};
use super::reading::{Miss, Need, Priority, Reading};
use super::region::RegionCache;
use super::wants::{Want, Wants};
use crate::model::{
    Failure, GuestAddress, GuestConfig, HaGroups, LiveStatus, ManagerStatus, Membership, Place,
    VmId,
};

pub struct Reader<'a, 'w> {
    pub region: &'a RegionCache,
    pub wants: &'w mut Wants,
}

impl<'a> Reader<'a, '_> {
    pub fn membership(&mut self, need: Need<'_>, ask_quorum: bool) -> Result<&'a Membership, Miss> {
        let Some(listed) = self.region.listings.get(need.since, ask_quorum) else {
            return self.wait_for(Want::Answer(Query::Listing { ask_quorum }), need);
        };
        listed.map_err(|why| Miss::Region(self.region.name.clone(), why.clone()))
    }

    /// It waits only for the first answer.
    pub fn ha_groups(&mut self, need: Need<'_>) -> Result<&'a Result<HaGroups, Failure>, Miss> {
        match &self.region.ha_groups {
            Some(reading) => Ok(&reading.value),
            None => self.wait_for(Want::Answer(Query::HaGroups), need.since(None)),
        }
    }

    pub fn manager_status(&mut self, need: Need<'_>) -> Result<Reading<Arc<ManagerStatus>>, Miss> {
        match &self.region.manager_status {
            Some(reading) if Some(reading.asked) >= need.since => Ok(reading.clone()),
            _ => self.wait_for(Want::Answer(Query::ManagerStatus), need),
        }
    }

    /// The result, and the time from its question to its answer.
    pub fn probe(
        &mut self,
        probe: VmidProbe,
        need: Need<'_>,
    ) -> Result<(Box<ProbeResult>, Range<Instant>), Miss> {
        match self.region.probes.get(&probe) {
            Some((answered, Reading { asked, value })) if Some(*asked) >= need.since => {
                let failed = |why| Miss::Unreadable(self.region.id(probe.vmid), why);
                Ok((value.clone().map_err(failed)?, *asked..*answered))
            }
            _ => self.wait_for(Want::Answer(Query::Probe(probe)), need),
        }
    }

    /// The only question that is put to an offline host. `absence` changes when it has been back.
    pub fn ask_offline_host(
        &mut self,
        vmid: VmId,
        absence: Option<u64>,
        need: Need<'_>,
    ) -> Result<OfflineReply, Miss> {
        let guest = self.region.guest(vmid)?;
        let (place, since) = (&guest.row.place, need.since.max(Some(guest.changed)));
        let host = self.region.offline_hosts.get(&place.host);
        match host.and_then(|it| it.reply(vmid, absence, since)) {
            Some(reply) => Ok(reply),
            None => self.wait_for(
                Want::OfflineReply(place.clone(), absence),
                need.since(since),
            ),
        }
    }

    pub fn config(&mut self, vmid: VmId, need: Need<'_>) -> Result<GuestConfig, Miss> {
        self.read(vmid, need, Query::Config, |guest| &guest.config_read)?;
        let config = self.region.guest(vmid)?.last_config();
        config.cloned().ok_or(Miss::Wait)
    }

    pub fn status(&mut self, vmid: VmId, need: Need<'_>) -> Result<LiveStatus, Miss> {
        self.read(vmid, need, Query::Status, |guest| &guest.status)
    }

    pub fn addresses(&mut self, vmid: VmId, mut need: Need<'_>) -> Result<Vec<GuestAddress>, Miss> {
        let guest = self.region.guest(vmid)?;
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
        let addresses = self.region.guest(vmid)?.addresses.as_ref();
        self.config(vmid, need.since(addresses.map(|it| it.asked)))
    }

    fn read<T: Clone>(
        &mut self,
        vmid: VmId,
        need: Need<'_>,
        query: fn(Place) -> Query,
        reading: fn(&CachedGuest) -> &Option<Reading<T>>,
    ) -> Result<T, Miss> {
        let guest = self.region.guest(vmid)?;
        self.region.check_host(&guest.row.place)?;
        let need = need.since(need.since.max(Some(guest.changed)));
        match reading(guest) {
            Some(Reading { asked, value })
                if Some(*asked) >= need.since && (value.is_ok() || *asked >= need.retry_since) =>
            {
                value
                    .clone()
                    .map_err(|why| Miss::Unreadable(self.region.id(vmid), why))
            }
            _ => self.wait_for(Want::Answer(query(guest.row.place.clone())), need),
        }
    }

    pub(super) fn want(&mut self, want: Want, need: Need<'_>) {
        self.wants.note(&self.region.name, want, need);
    }

    pub(super) fn wait_for<T>(&mut self, want: Want, need: Need<'_>) -> Result<T, Miss> {
        self.want(want, need);
        Err(Miss::Wait)
    }
}
