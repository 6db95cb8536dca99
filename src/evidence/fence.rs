//! Rules 1 to 4: must HA's watchdog have reset this offline host?
//!
//! That HA has "fenced" a host only means that it took the host's lock, and a lock that nobody held
//! is taken at once. The proof is that the host was armed when it vanished.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lookup::Lookup;
use super::obstacle::Obstacle;
use super::stop::Stop;
use crate::cache::{GuestId, Miss};
use crate::model::{Host, LrmStatus, ManagerStatus, VmId};

/// An armed host resets 70 s after it last had quorum. This is how long HA itself waits.
const PERIOD: Duration = Duration::from_secs(120);
/// The manager writes every 10 s.
const MANAGER_SILENCE: Duration = Duration::from_secs(30);
/// If the lost host was the manager, HA needs 200 s. Until then, what it has not done is no lack.
const PATIENCE: Duration = Duration::from_secs(240);
/// Only by coming back can a host arm itself.
const UNARMED_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Fenced {
    resource: VmId,
    /// `None` while no host can take it.
    recovered_on: Option<Host>,
    period: Duration,
    pub due: Instant,
    pub last_word: Option<u64>,
}

impl fmt::Display for Fenced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (resource, seconds) = (self.resource, self.period.as_secs());
        write!(
            f,
            "it vanished with its watchdog armed for HA guest {resource}, "
        )?;
        match &self.recovered_on {
            Some(host) => write!(f, "HA has recovered that guest on {host}")?,
            None => write!(f, "HA has released that guest for recovery")?,
        }
        write!(
            f,
            ", and hosts with quorum have heard nothing from it for {seconds} s"
        )
    }
}

/// An unbroken run of readings with quorum, in which a host was offline with the same last word.
pub struct Loss {
    host: Host,
    last_word: LrmStatus,
    since: Instant,
    /// When the latest reading was asked for, and the manager's timestamp in it.
    read: (Instant, Option<u64>),
    /// The timestamp has changed since then.
    manager_worked: Option<Instant>,
}

impl Loss {
    pub fn prove(
        loss: &mut Option<Box<Self>>,
        lookup: &mut Lookup,
        guest: &GuestId,
        host: &Host,
    ) -> Result<Fenced, Halt> {
        let now = lookup.now;
        loss.take_if(|it| it.host != *host);
        if loss
            .as_ref()
            .is_some_and(|it| !it.last_word.is_armed() && now < it.read.0 + UNARMED_INTERVAL)
        {
            return Err(Obstacle::NotArmed.into());
        }
        let (asked, status) = read(lookup, guest, host).inspect_err(|halt| {
            loss.take_if(|_| !halt.is_wait());
        })?;
        let last_word = status
            .hosts
            .get(host)
            .map(|it| it.lrm.clone())
            .unwrap_or_default();
        loss.take_if(|it| it.last_word != last_word);
        let loss = loss.get_or_insert_with(|| {
            let (host, read) = (host.clone(), (asked, status.timestamp));
            Box::new(Self {
                host,
                last_word,
                since: now,
                read,
                manager_worked: None,
            })
        });
        let (before, timestamp) = std::mem::replace(&mut loss.read, (asked, status.timestamp));
        if timestamp != status.timestamp {
            loss.manager_worked = Some(before);
        }
        loss.conclude(lookup, guest, &status)
    }

    fn conclude(
        &self,
        lookup: &mut Lookup,
        guest: &GuestId,
        status: &ManagerStatus,
    ) -> Result<Fenced, Halt> {
        let now = lookup.now;
        if !self.last_word.is_armed() {
            return Err(Obstacle::NotArmed.into());
        }
        let period = lookup
            .out_of_service_after()
            .map_or(PERIOD, |it| it.max(PERIOD));
        let due = self.since.checked_add(period).ok_or(Halt::NotYet)?;
        if now < due {
            lookup.wake_at(due);
            return Err(Halt::NotYet);
        }
        if lookup.pace.live_since < due {
            return Err(lookup.read_all_again().into());
        }
        let lacking = |obstacle: Obstacle| match now < self.since + PATIENCE {
            true => Halt::NotYet,
            false => obstacle.into(),
        };
        if self
            .manager_worked
            .is_none_or(|worked| now > worked + MANAGER_SILENCE)
        {
            return Err(lacking(Obstacle::NoManager));
        }
        let (resource, recovered_on) = self
            .recovered(status)
            .ok_or_else(|| lacking(Obstacle::NotRecovered))?;
        if status.resources.contains_key(&guest.1) {
            return Err(Obstacle::HaGuest.into());
        }
        let last_word = self.last_word.timestamp;
        Ok(Fenced {
            resource,
            recovered_on,
            period,
            due,
            last_word,
        })
    }

    /// Rule 3: a resource that the host was running, and that HA would now start elsewhere. So
    /// Proxmox itself relies on the reset.
    fn recovered(&self, status: &ManagerStatus) -> Option<(VmId, Option<Host>)> {
        status
            .hosts
            .get(&self.host)
            .filter(|it| &*it.state == "unknown")?;
        self.last_word.started.iter().find_map(|vmid| {
            let resource = status.resources.get(vmid)?;
            let moved_to = Some(resource.host.clone()).filter(|it| *it != self.host);
            (moved_to.is_some() || &*resource.state == "recovery").then_some((*vmid, moved_to))
        })
    }
}

/// One reading that satisfies rule 1, and when it was asked for.
fn read(
    lookup: &mut Lookup,
    GuestId(region, _): &GuestId,
    host: &Host,
) -> Result<(Instant, Arc<ManagerStatus>), Halt> {
    let need = lookup.fresh();
    let cache = lookup.cache.region(region)?;
    if !cache.listings.is_quorate(Some(host)) {
        return Err(Obstacle::NoMajority.into());
    }
    let reading = cache.manager_status(need)?;
    let status = reading.value.map_err(Obstacle::Unreadable)?;
    // Behind a load balancer, this may be another host than the one that gave the listing.
    let members = cache.listings.membership();
    let answered = status.quorate_host.as_ref().zip(members);
    if answered.is_none_or(|(host, members)| members.is_offline(host)) {
        return Err(Obstacle::NoMajority.into());
    }
    if status.disarmed {
        return Err(Obstacle::Disarmed.into());
    }
    Ok((reading.asked, status))
}

/// How the rules for an offline host end short of a proof.
pub enum Halt {
    /// There is nothing to say: the clock runs, or nobody has asked for the taint.
    NotYet,
    Obstacle(Obstacle),
    Stop(Stop),
}

impl Halt {
    pub fn is_wait(&self) -> bool {
        matches!(self, Self::Stop(Stop::Wait(_)))
    }
}

impl From<Obstacle> for Halt {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(obstacle)
    }
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl From<Miss> for Halt {
    fn from(miss: Miss) -> Self {
        Self::Stop(miss.into())
    }
}
