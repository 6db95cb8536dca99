//! Must HA's watchdog have reset this offline host?
//!
//! That HA has "fenced" a host only means that it took the host's lock, and a lock that nobody held
//! is taken at once. The proof is that the host was armed when it vanished.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::freshness::Fresh;
use super::lookup::Lookup;
use super::obstacle::Obstacle;
use super::progress::{Loss, Progress};
use super::reason::Reason;
use super::stop::Stop;
use crate::cache::GuestId;
use crate::model::{Host, ManagerStatus, VmId};

/// An armed host resets 70 s after it last had quorum. This is how long HA itself waits.
const PERIOD: Duration = Duration::from_secs(120);
/// The manager writes every 10 s.
const MANAGER_SILENCE: Duration = Duration::from_secs(30);
/// If the lost host was the manager, HA needs 200 s. Until then, what it has not done is no lack.
const PATIENCE: Duration = Duration::from_secs(240);
/// Only by coming back can a host arm itself.
const UNARMED_INTERVAL: Duration = Duration::from_secs(60);

/// A guest that the listing has on an offline host.
#[derive(Clone, Debug, PartialEq)]
pub struct Stranded {
    pub guest: GuestId,
    pub host: Host,
}

impl Stranded {
    /// Without an obstacle there is nothing to say: the clock runs, or nobody wants the taint.
    pub fn held_back(&self, obstacle: impl Into<Option<Obstacle>>) -> Stop {
        Reason::HostOffline(self.guest.clone(), self.host.clone(), obstacle.into()).into()
    }
}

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
        let recovery = match &self.recovered_on {
            Some(host) => format!("recovered that guest on {host}"),
            None => "released that guest for recovery".into(),
        };
        write!(
            f,
            "it vanished with its watchdog armed for HA guest {resource}, HA has {recovery}, and \
             hosts with quorum have heard nothing from it for {seconds} s"
        )
    }
}

pub fn prove(lookup: &mut Lookup, stranded: &Stranded) -> Result<Fenced, Stop> {
    let (loss, status) = observe(lookup, stranded)?;
    let period = lookup.out_of_service_after().unwrap_or(PERIOD).max(PERIOD);
    let due = loss.since.checked_add(period);
    let due = (due.filter(|due| lookup.has_come(*due))).ok_or_else(|| stranded.held_back(None))?;
    if lookup.since(Fresh::Poll) < due {
        return Err(Stop::ReadAgain);
    }
    let now = lookup.now;
    let lacks = |obstacle| stranded.held_back((now >= loss.since + PATIENCE).then_some(obstacle));
    if (loss.manager_worked).is_none_or(|worked| now > worked + MANAGER_SILENCE) {
        return Err(lacks(Obstacle::NoManager));
    }
    let (resource, recovered_on) =
        recovered(&loss, &status).ok_or_else(|| lacks(Obstacle::NotRecovered))?;
    if status.resources.contains_key(&stranded.guest.1) {
        return Err(stranded.held_back(Obstacle::HaGuest));
    }
    Ok(Fenced {
        resource,
        recovered_on,
        period,
        due,
        last_word: loss.last_word.timestamp,
    })
}

/// Adds a reading to the host's loss, or begins that anew. Fails unless the host was armed.
pub fn observe(
    lookup: &mut Lookup,
    stranded: &Stranded,
) -> Result<(Loss, Arc<ManagerStatus>), Stop> {
    let (now, host) = (lookup.now, &stranded.host);
    let before = match &lookup.notes.progress {
        Some(Progress::HostLost(loss)) if loss.host == *host => Some(Loss::clone(loss)),
        _ => None,
    };
    let is_idle = |it: &Loss| !it.last_word.is_armed() && now < it.read.0 + UNARMED_INTERVAL;
    if before.as_ref().is_some_and(is_idle) {
        return Err(stranded.held_back(Obstacle::NotArmed));
    }
    let reading = read(lookup, stranded);
    (lookup.notes.progress).take_if(|_| matches!(reading, Err(Stop::Unknown(..))));
    let (asked, status) = reading?;
    let last_word = status.hosts.get(host).map(|it| it.lrm.clone());
    let last_word = last_word.unwrap_or_default();
    let before = before.filter(|it| it.last_word == last_word);
    let loss = Loss {
        host: host.clone(),
        last_word,
        since: before.as_ref().map_or(now, |it| it.since),
        read: (asked, status.timestamp),
        manager_worked: before.and_then(|it| match it.read {
            (then, timestamp) if timestamp != status.timestamp => Some(then),
            _ => it.manager_worked,
        }),
    };
    lookup.notes.progress = Some(Progress::HostLost(Box::new(loss.clone())));
    match loss.last_word.is_armed() {
        true => Ok((loss, status)),
        false => Err(stranded.held_back(Obstacle::NotArmed)),
    }
}

/// A resource that the host was running, and that HA would now start elsewhere. So Proxmox itself
/// relies on the reset.
fn recovered(loss: &Loss, status: &ManagerStatus) -> Option<(VmId, Option<Host>)> {
    (status.hosts.get(&loss.host)).filter(|it| &*it.state == "unknown")?;
    loss.last_word.started.iter().find_map(|vmid| {
        let resource = status.resources.get(vmid)?;
        let moved_to = Some(resource.host.clone()).filter(|it| *it != loss.host);
        (moved_to.is_some() || &*resource.state == "recovery").then_some((*vmid, moved_to))
    })
}

/// HA's status by a host that sees most of the others, and when it was asked for.
fn read(lookup: &mut Lookup, stranded: &Stranded) -> Result<(Instant, Arc<ManagerStatus>), Stop> {
    let (region, need) = (&stranded.guest.0, lookup.need(Fresh::Poll));
    if !lookup.is_quorate(region, Some(&stranded.host)) {
        return Err(stranded.held_back(Obstacle::NoMajority));
    }
    let mut reader = lookup.read(region)?;
    let reading = reader.manager_status(need)?;
    // Behind a load balancer, this may be another host than the one that gave the listing.
    let membership = reader.region.listings.membership();
    let is_member = |host: &Host| membership.is_some_and(|it| !it.is_offline(host));
    Err(stranded.held_back(match reading.value {
        Err(why) => Obstacle::Unreadable(why),
        Ok(it) if !it.quorate_host.as_ref().is_some_and(is_member) => Obstacle::NoMajority,
        Ok(it) if it.disarmed => Obstacle::Disarmed,
        Ok(status) => return Ok((reading.asked, status)),
    }))
}
