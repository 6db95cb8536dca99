//! What is known of one region. A reader gets a fact that is fresh enough, or `Reason::Pending`
//! and a place in the queue; it is examined again when the answer is in.

mod answers;
mod sweep;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

pub use sweep::{Depth, Progress};

use super::guests::{Guests, Known, Reading};
use super::inquiry::{Inquiry, Testimony};
use super::overview::Overview;
use super::queue::{Lane, Queue, Urgency, Want};
use super::{GuestId, Query, Reason};
use crate::model::{
    Failure, FailureKind, GuestAddress, GuestConfig, HaGroups, Host, Kind, LiveStatus, NodeName,
    Place, Quorum, Region, Url, VmId,
};
use sweep::Sweep;

/// Checked on each pass, which makes it a little under a minute.
const HA_INTERVAL: Duration = Duration::from_secs(50);

/// Who reads, and how old a fact may be.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub node: &'a NodeName,
    pub urgency: Urgency,
    pub since: Option<Instant>,
    pub now: Instant,
}

impl<'a> Reader<'a> {
    pub fn since(self, since: impl Into<Option<Instant>>) -> Self {
        Self {
            since: since.into(),
            ..self
        }
    }

    fn want(self, lane: Lane) -> Want<'a> {
        Want {
            lane,
            urgency: self.urgency,
            since: self.since,
            asker: Some(self.node),
        }
    }
}

/// A host that is listed as online and does not answer.
struct MuteHost {
    failure: Failure,
    retry_at: Instant,
}

/// Configs that a host has failed to give, one straight after another.
struct Streak {
    first: VmId,
    began: Instant,
    ended: Instant,
}

pub struct Survey {
    pub region: Region,
    urls: Vec<String>,
    pub queue: Queue,
    pub guests: Guests,
    pub seen_hosts: BTreeSet<Host>,
    sweeps: [Sweep; 2],
    listing: Option<Reading<Overview>>,
    /// Kept apart, as a host that cannot tell of quorum may still give a listing.
    quorum_failure: Option<Failure>,
    last_url: Option<Url>,
    /// The last good answer outlives a failure.
    ha_groups: Option<Reading<HaGroups>>,
    mute_hosts: BTreeMap<Host, MuteHost>,
    streaks: BTreeMap<Host, Streak>,
    testimonies: HashMap<Inquiry, (Instant, Reading<Box<Testimony>>)>,
    /// When the latest pass began. What failed before is tried again.
    pass: Instant,
    /// The earliest pass whose listing has not come yet.
    unserved_pass: Option<Instant>,
}

impl Survey {
    pub fn new(region: Region, now: Instant) -> Self {
        Self {
            region,
            urls: Vec::new(),
            queue: Queue::default(),
            guests: Guests::default(),
            seen_hosts: BTreeSet::new(),
            sweeps: Default::default(),
            listing: None,
            quorum_failure: None,
            last_url: None,
            ha_groups: None,
            mute_hosts: BTreeMap::new(),
            streaks: BTreeMap::new(),
            testimonies: HashMap::new(),
            pass: now,
            unserved_pass: None,
        }
    }

    /// True if none of its old URLs is left, so that it may be another Proxmox cluster now.
    pub fn set_urls(&mut self, urls: &[String]) -> bool {
        let moved = self.urls != urls && !self.urls.iter().any(|url| urls.contains(url));
        self.urls = urls.to_vec();
        if moved {
            self.seen_hosts.clear();
            self.testimonies.clear();
            self.ha_groups = None;
        }
        moved
    }

    pub fn id(&self, vmid: VmId) -> GuestId {
        GuestId(self.region.clone(), vmid)
    }

    pub fn begin_pass(&mut self, with_labels: bool, now: Instant) {
        let previous = std::mem::replace(&mut self.pass, now);
        self.unserved_pass.get_or_insert(now);
        self.quorum_failure = None;
        self.testimonies
            .retain(|_, (answered, _)| *answered >= previous);
        let want = |lane, since| Want {
            lane,
            urgency: Urgency::Now,
            since,
            asker: None,
        };
        self.queue.want(
            Query::Listing { ask_quorum: false },
            want(Lane::Cluster, Some(now)),
            now,
        );
        if self.last_overview().is_none() {
            return;
        }
        self.queue
            .want(Query::RetryFailedUrl, want(Lane::Slow, None), now);
        for (host, _) in self
            .mute_hosts
            .iter()
            .filter(|(_, mute)| now >= mute.retry_at)
        {
            if let Some(known) = self
                .guests
                .iter()
                .find(|known| known.row.place.host == *host)
            {
                self.queue.want(
                    Query::Config(known.row.place.clone()),
                    want(Lane::Slow, None),
                    now,
                );
            }
        }
        if let Some(ha) = self.ha_groups.as_ref().filter(|_| with_labels) {
            let is_due = now >= ha.asked + HA_INTERVAL;
            // With `features.ha_group`, no Node can join until there is a first answer.
            let may_pass = |failure: &Failure| failure.kind != FailureKind::Forbidden;
            if is_due || ha.value.as_ref().is_err_and(may_pass) {
                self.queue
                    .want(Query::HaGroups, want(Lane::Cluster, None), now);
            }
            if is_due {
                self.forget_oldest_addresses();
            }
        }
    }

    /// One guest a minute is asked again, however many there are.
    fn forget_oldest_addresses(&mut self) {
        let asked = |known: &Known| Some((known.addresses.as_ref()?.asked, known.row.place.vmid));
        if let Some((_, vmid)) = self.guests.iter().filter_map(asked).min() {
            self.guests.update(vmid, |known| known.addresses = None);
        }
    }

    pub fn last_overview(&self) -> Option<&Overview> {
        self.listing.as_ref()?.value.as_ref().ok()
    }

    pub fn listed_at(&self) -> Option<Instant> {
        self.listing.as_ref().map(|listing| listing.asked)
    }

    /// A region that is known to fail is not waited for: the next pass tries it again.
    pub fn overview(&mut self, reader: Reader<'_>, ask_quorum: bool) -> Result<&Overview, Reason> {
        match &self.listing {
            Some(Reading {
                value: Err(failure),
                ..
            }) => Err(Reason::Region(self.region.clone(), failure.clone())),
            Some(Reading {
                asked,
                value: Ok(overview),
            }) if Some(*asked) >= reader.since
                && !(ask_quorum && overview.quorum == Quorum::NotAsked) =>
            {
                Ok(overview)
            }
            _ => {
                if let Some(failure) = self.quorum_failure.clone().filter(|_| ask_quorum) {
                    return Err(Reason::Region(self.region.clone(), failure));
                }
                let want = Want {
                    urgency: Urgency::Now,
                    ..reader.want(Lane::Cluster)
                };
                self.queue
                    .want(Query::Listing { ask_quorum }, want, reader.now);
                Err(Reason::Pending)
            }
        }
    }

    pub fn ha_groups(&mut self, reader: Reader<'_>) -> Option<&Result<HaGroups, Failure>> {
        if self.ha_groups.is_none() {
            self.queue.want(
                Query::HaGroups,
                reader.since(None).want(Lane::Cluster),
                reader.now,
            );
        }
        self.ha_groups.as_ref().map(|reading| &reading.value)
    }

    pub fn config(&mut self, vmid: VmId, reader: Reader<'_>) -> Result<GuestConfig, Reason> {
        self.read(vmid, reader, Query::Config, |known| &known.config)
    }

    pub fn status(&mut self, vmid: VmId, reader: Reader<'_>) -> Result<LiveStatus, Reason> {
        // Finish one Node before starting on the next.
        let urgency = if reader.urgency == Urgency::Joining {
            Urgency::Now
        } else {
            Urgency::Joining
        };
        self.read(vmid, Reader { urgency, ..reader }, Query::Status, |known| {
            &known.status
        })
    }

    pub fn addresses(
        &mut self,
        vmid: VmId,
        reader: Reader<'_>,
    ) -> Result<Vec<GuestAddress>, Reason> {
        self.read(vmid, reader, Query::Addresses, |known| &known.addresses)
    }

    fn read<T: Clone>(
        &mut self,
        vmid: VmId,
        reader: Reader<'_>,
        query: fn(Place) -> Query,
        reading: fn(&Known) -> &Option<Reading<T>>,
    ) -> Result<T, Reason> {
        let known = self
            .guests
            .get(vmid)
            .ok_or_else(|| Reason::NotListed(self.id(vmid)))?;
        let place = &known.row.place;
        self.check_host(place)?;
        let query = query(place.clone());
        let of_agent = matches!(query, Query::Addresses(_));
        let since = reader.since.max(Some(known.changed));
        // A guest without an agent fails for good, so its reader says when to try again.
        let usable = |reading: &&Reading<T>| {
            self.is_fresh(reading, since) || (of_agent && Some(reading.asked) >= since)
        };
        if let Some(reading) = reading(known).as_ref().filter(usable) {
            return reading
                .value
                .clone()
                .map_err(|why| Reason::Unreadable(self.id(vmid), why));
        }
        let lane = if of_agent {
            Lane::Slow
        } else {
            Lane::Host(place.host.clone())
        };
        self.queue
            .want(query, reader.since(since).want(lane), reader.now);
        Err(Reason::Pending)
    }

    fn is_fresh<T>(&self, reading: &Reading<T>, since: Option<Instant>) -> bool {
        Some(reading.asked) >= since && (reading.value.is_ok() || reading.asked >= self.pass)
    }

    fn check_host(&self, place: &Place) -> Result<(), Reason> {
        if self
            .last_overview()
            .is_some_and(|overview| overview.is_offline(&place.host))
        {
            return Err(Reason::HostOffline(self.id(place.vmid), place.host.clone()));
        }
        match self.mute_hosts.get(&place.host) {
            Some(mute) => Err(Reason::Unreadable(
                self.id(place.vmid),
                mute.failure.clone(),
            )),
            None => Ok(()),
        }
    }

    /// A VM that is listed as running on a host that is not offline, and whose UUID is not known.
    pub fn first_unread_vm(&self) -> Option<VmId> {
        let overview = self.last_overview()?;
        let unread = self.guests.iter().find(|known| {
            let Known { row, config, .. } = known;
            row.running
                && row.place.kind == Kind::Vm
                && known.last_uuid.is_none()
                && config.as_ref().is_none_or(|config| config.value.is_err())
                && !overview.is_offline(&row.place.host)
        });
        unread.map(|known| known.row.place.vmid)
    }

    pub fn is_stalled(&self, vmid: VmId, now: Instant) -> bool {
        self.guests
            .get(vmid)
            .is_some_and(|known| self.queue.is_stalled(&known.row.place.host, now))
    }

    /// The testimony, and when it was given.
    pub fn testimony(
        &mut self,
        inquiry: Inquiry,
        reader: Reader<'_>,
    ) -> Result<(Box<Testimony>, Instant), Reason> {
        match self.testimonies.get(&inquiry) {
            Some((answered, reading)) if Some(reading.asked) >= reader.since => {
                let failed = |why| Reason::Unreadable(self.id(inquiry.vmid), why);
                Ok((reading.value.clone().map_err(failed)?, *answered))
            }
            _ => {
                let want = Want {
                    urgency: Urgency::Now,
                    ..reader.want(Lane::Inquiry)
                };
                self.queue.want(Query::Inquiry(inquiry), want, reader.now);
                Err(Reason::Pending)
            }
        }
    }
}
