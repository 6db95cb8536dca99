//! Has the Node's machine moved to another Proxmox cluster? Its kubelet never notices a
//! `qm remote-migrate`, and the cluster that it left calls its guest gone or stopped.

use std::time::{Duration, Instant};

use super::absence;
use super::confirm::check_no_namesake;
use super::freshness::Fresh;
use super::heartbeat::HEARTBEAT_INTERVAL;
use super::identity::Identity;
use super::lookup::Lookup;
use super::matching::{Match, has_uuid_of, proven_uuid};
use super::progress::Departure;
use super::reason::Reason;
use super::stop::{Awaited, Stop};
use super::witness::Witness;
use crate::cache::{GuestId, Miss};
use crate::model::Ready;

/// No heartbeat of a guest that is off arrives this late.
const LAST_HEARTBEAT: Duration = Duration::from_secs(30);

/// Whether the machine runs elsewhere. That holds until its guest runs in its own region again.
pub fn follow(lookup: &mut Lookup, identity: &Identity) -> Result<Option<bool>, Stop> {
    let (node, Some(home)) = (lookup.node, lookup.home()) else {
        return Ok(None);
    };
    let is_followed = lookup.config.controllers.lifecycle && !node.is_uninitialized();
    let is_back = match identity {
        Identity::Found(guest) if guest.running => true,
        Identity::Stale(guest) => guest.running && guest.id.0 == home.0,
        Identity::Unknown(Reason::Ambiguous(guests), _) => guests.iter().any(|it| it.0 == home.0),
        Identity::Found(_) | Identity::Missing(_)
            if node.has_moved() || (is_followed && node.ready != Ready::Unknown) =>
        {
            match check_no_namesake(lookup) {
                Err(Stop::Unknown(Reason::Namesake(copy), _)) => copy.0 == home.0,
                other => Stop::unless_unknown(other).map(|_| false)?,
            }
        }
        _ => false,
    };
    let before = lookup.notes.departure.take();
    if is_back || node.has_moved() {
        return Ok(Some(!is_back));
    } else if !is_followed {
        return Ok(None);
    }
    let before = before.unwrap_or(Departure::Missed(lookup.since(Fresh::Live)));
    lookup.notes.departure = advance(lookup, &home, before);
    match lookup.notes.departure {
        Some(Departure::Certain) => Ok(Some(true)),
        Some(Departure::Outlived(_)) => Err(Stop::Wait(Awaited::Answer)),
        _ => Ok(None),
    }
}

fn advance(lookup: &mut Lookup, home: &GuestId, before: Departure) -> Option<Departure> {
    let since = match before {
        Departure::Certain => return Some(before),
        Departure::Outlived(at) => at,
        _ if lookup.node.ready == Ready::Unknown => return None,
        Departure::Missed(missed) | Departure::CalledOff { missed, .. } => missed,
    };
    let is_last_word = matches!(before, Departure::Outlived(_));
    match is_called_off(lookup, home, since, is_last_word) {
        Ok(true) => {}
        Err(Stop::Wait(_)) => return Some(before),
        Ok(false) | Err(_) => return None,
    }
    let at = match before {
        Departure::Missed(_) => lookup.now,
        Departure::CalledOff { at, .. } => at,
        Departure::Outlived(_) | Departure::Certain => return Some(Departure::Certain),
    };
    match has_heartbeat_after(lookup, at + LAST_HEARTBEAT) {
        true => advance(lookup, home, Departure::Outlived(lookup.now)),
        false => Some(Departure::CalledOff { missed: since, at }),
    }
}

/// Whether Proxmox calls the guest stopped or gone, by its status or by a proof's reading.
fn is_called_off(
    lookup: &mut Lookup,
    home: &GuestId,
    since: Instant,
    ask_quorum: bool,
) -> Result<bool, Stop> {
    let node = lookup.node;
    lookup.membership(&home.0, ask_quorum)?;
    match Match::read(lookup, home.clone()) {
        Ok(guest)
            if has_uuid_of(node, &guest.config)
                || (guest.may_be_anyones() && proven_uuid(node).is_none()) =>
        {
            let fresh = Fresh::Since(since.max(lookup.since(Fresh::Live)));
            let is_stopped = !lookup.guest_status(home, fresh)?.running;
            return Ok(is_stopped && lookup.is_quorate(&home.0, lookup.last_host()));
        }
        Ok(_) | Err(Miss::NotListed(_)) => {}
        Err(Miss::Wait) => return Err(Miss::Wait.into()),
        _ => return Ok(false),
    }
    // Where all the Nodes have moved, each would keep the others from having a witness.
    let witness = match Witness::find(lookup, home, lookup.since(Fresh::Search)) {
        Err(none @ Stop::Unknown(..)) => Witness::from_memory(lookup, home).ok_or(none)?,
        found => found?,
    };
    let why = Reason::NotListed(home.clone());
    match absence::read(lookup, home, &witness, Fresh::Since(since), &why) {
        // Another VM under its VMID and name keeps the Node, but is not its guest either.
        Ok(_) | Err(Stop::Unknown(Reason::Rebuilt(_), _)) => Ok(true),
        Err(stop) => Err(stop),
    }
}

fn has_heartbeat_after(lookup: &mut Lookup, time: Instant) -> bool {
    if !lookup.has_come(time) {
        return false;
    }
    // Kubernetes soon calls a silent Node `Unknown`. Where it does not, the Lease is read less often.
    let is_soon = lookup.now < time + 4 * LAST_HEARTBEAT;
    let interval = if is_soon {
        HEARTBEAT_INTERVAL
    } else {
        LAST_HEARTBEAT
    };
    let watch = lookup.heartbeat(interval);
    lookup.wake_at(watch.map_or(lookup.now, |it| it.asked) + interval);
    watch.is_some_and(|it| it.renewed_after >= Some(time))
}
