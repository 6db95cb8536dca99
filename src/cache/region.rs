//! What has been read of one region. Whoever asks gets a fact that is fresh enough, or `Miss::Wait`
//! and a place in the queue.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::guests::{CachedGuest, Guests};
use super::listings::Listings;
use super::membership::Membership;
use super::mute::MuteHosts;
use super::offline::{OfflineHosts, OfflineReply};
use super::probe::{ProbeResult, VmidProbe};
use super::query::{Answer, Query};
use super::queue::{Askers, Lane, Queue};
use super::reading::{GuestId, LONGEST_PAUSE, Miss, Need, Reading};
use super::scan::ScanState;
use super::search::{Depth, Known, Search};
use crate::model::{
    Failure, FailureKind, GuestAddress, GuestConfig, HaGroups, Host, Kind, Listing, LiveStatus,
    ManagerStatus, Place, Region, VmId,
};

/// Checked on each poll, which makes it a little under a minute.
const MINUTE: Duration = Duration::from_secs(50);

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

/// Who is to be looked up again after an answer.
pub struct Woken {
    pub askers: Askers,
    /// The start of the poll whose listing this was.
    pub poll: Option<Instant>,
}

/// Reading.
impl RegionCache {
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
                self.queue.want(Query::Status(place), lane, need);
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

/// Polling, and taking answers.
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

    /// True if none of its old URLs is left, so that it may be another Proxmox cluster now.
    pub(super) fn set_urls(&mut self, urls: &[String]) -> bool {
        let moved = self.urls != urls && !self.urls.iter().any(|url| urls.contains(url));
        self.urls = urls.to_vec();
        if moved {
            self.listings.seen_hosts.clear();
            self.probes.clear();
            self.ha_groups = None;
        }
        moved
    }

    pub(super) fn begin_poll(&mut self, with_labels: bool, now: Instant) {
        self.poll = now;
        self.unserved_poll.get_or_insert(now);
        self.listings.quorum_failure = None;
        self.probes
            .retain(|_, (answered, _)| now < *answered + LONGEST_PAUSE);
        let need = Need::own(now);
        let listing = Query::Listing { ask_quorum: false };
        self.queue.want(listing, Lane::Cluster, need.since(now));
        if self.listings.membership().is_none() {
            return;
        }
        self.queue.want(Query::RetryFailedUrl, Lane::Slow, need);
        for host in self.mute_hosts.due_for_a_try(now) {
            if let Some(guest) = self.guests.iter().find(|it| it.row.place.host == *host) {
                self.queue
                    .want(Query::Config(guest.row.place.clone()), Lane::Slow, need);
            }
        }
        if let Some(ha) = self.ha_groups.as_ref().filter(|_| with_labels) {
            // With `features.ha_group`, no Node can join until there is a first answer.
            let may_pass =
                |why: &Failure| why.kind != FailureKind::Forbidden && now < self.created + MINUTE;
            if now >= ha.asked + MINUTE || ha.value.as_ref().is_err_and(may_pass) {
                self.queue.want(Query::HaGroups, Lane::Cluster, need);
            }
        }
        if now >= self.addresses_forgotten + MINUTE {
            self.addresses_forgotten = now;
            self.forget_oldest_addresses();
        }
    }

    /// One guest a minute is asked again, however many there are.
    fn forget_oldest_addresses(&mut self) {
        let asked = |it: &CachedGuest| Some((it.addresses.as_ref()?.asked, it.row.place.vmid));
        if let Some((_, vmid)) = self.guests.iter().filter_map(asked).min() {
            self.guests.update(vmid, |guest| guest.addresses = None);
        }
    }

    pub(super) fn take(&mut self, query: &Query, answer: Answer, now: Instant) -> Option<Woken> {
        let flight = self.queue.land(query, now)?;
        let (asked, mut askers, mut poll) = (flight.asked, flight.askers, None);
        let is_silence = |failure: &Failure| failure.kind == FailureKind::Unreachable;
        match answer {
            Answer::Listing(Err(failure)) if *query == (Query::Listing { ask_quorum: true }) => {
                self.listings.quorum_failure = Some(failure);
            }
            Answer::Listing(listing) => {
                self.take_listing(listing, asked, now, &mut askers);
                poll = self.unserved_poll.take_if(|poll| asked >= *poll);
            }
            Answer::HaGroups(groups) => {
                let last_good = self.ha_groups.take().and_then(|last| last.value.ok());
                let value = groups.or_else(|failure| last_good.ok_or(failure));
                self.ha_groups = Some(Reading { asked, value });
            }
            Answer::ManagerStatus(value) => {
                let value = value.map(Arc::new);
                self.manager_status = Some(Reading { asked, value });
            }
            Answer::RetriedUrl => {}
            Answer::Config(place, value) => {
                let is_failing = self
                    .mute_hosts
                    .is_failing(&place, value.is_err(), asked, now);
                let failure = value
                    .as_ref()
                    .err()
                    .filter(|it| is_failing || is_silence(it));
                self.note_host(&place, failure, asked, now, &mut askers);
                self.store(&place, |guest| {
                    if let Ok(config) = &value {
                        guest.last_uuid = config.uuid;
                    }
                    guest.same_process_at = None;
                    guest.config = Some(Reading { asked, value })
                });
                for scan in self.search.scans() {
                    scan.tick_off(&place, asked, &mut askers);
                }
            }
            Answer::Status(place, value) => {
                self.offline_hosts.note(&place, &value, asked, now);
                let failure = value.as_ref().err().filter(|it| is_silence(it));
                self.note_host(&place, failure, asked, now, &mut askers);
                self.store(&place, |guest| {
                    guest.status = Some(Reading { asked, value })
                });
            }
            Answer::Addresses(place, value) => {
                self.store(&place, |guest| {
                    guest.addresses = Some(Reading { asked, value })
                });
            }
            Answer::Probe(probe, value) => {
                self.probes.insert(probe, (now, Reading { asked, value }));
            }
        }
        Some(Woken { askers, poll })
    }

    fn store(&mut self, place: &Place, change: impl FnOnce(&mut CachedGuest)) {
        if self
            .guests
            .get(place.vmid)
            .is_some_and(|it| it.row.place == *place)
        {
            self.guests.update(place.vmid, change);
        }
    }

    fn take_listing(
        &mut self,
        listing: Result<Listing, Failure>,
        asked: Instant,
        now: Instant,
        woken: &mut Askers,
    ) {
        let had_failed = self.listings.membership().is_none();
        let previous = self.listings.asked();
        let membership = |it: Listing| (Membership::of(&it), it.guests);
        let (value, rows) = match listing.map(membership) {
            Ok((membership, rows)) => (Ok(membership), rows),
            Err(failure) => (Err(failure), Vec::new()),
        };
        // Another URL may lead somewhere else, and a host that seemed mute may have been behind
        // the URL that failed.
        let other_url = self.listings.take(Reading { asked, value });
        let Some(membership) = self.listings.membership() else {
            return;
        };
        let hosts = membership.hosts.keys();
        let offline = Vec::from_iter(hosts.filter(|it| membership.is_offline(it)).cloned());
        let previous = previous.filter(|_| self.listings.changed < Some(asked));
        self.guests.take_listing(rows, previous, now);
        if other_url {
            self.guests.distrust_readings(now);
        }
        if other_url || had_failed {
            self.mute_hosts.clear();
        }
        for host in &offline {
            self.mute_hosts.remove(host);
            self.abandon(host, woken);
        }
    }

    /// `failure` is one that the whole host is to blame for.
    fn note_host(
        &mut self,
        place: &Place,
        failure: Option<&Failure>,
        asked: Instant,
        now: Instant,
        woken: &mut Askers,
    ) {
        let is_current = self
            .guests
            .get(place.vmid)
            .is_some_and(|it| asked >= it.changed);
        match failure {
            Some(failure) if is_current => {
                self.mute_hosts.add(&place.host, failure, asked, now);
                self.abandon(&place.host, woken);
            }
            Some(_) => {}
            None => self.mute_hosts.remove(&place.host),
        }
    }

    fn abandon(&mut self, host: &Host, woken: &mut Askers) {
        woken.append(&mut self.queue.abandon(host));
        for scan in self.search.scans() {
            scan.skip_host(host, woken);
        }
    }
}
