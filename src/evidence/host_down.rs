//! Is a guest on an offline host certain to be off? Proxmox's "offline" does not say so: a host
//! that is merely cut off looks the same, and its guests go on writing.
//!
//! It takes the proof in `fence`, or an administrator's word. Any sign of life outranks both.

use std::fmt;
use std::time::Instant;

use super::confirm::{confirm, offline_host_of, unseen_copies};
use super::fence::{self, Fenced, Stranded};
use super::freshness::{Fresh, REPLY_LASTS};
use super::lookup::Lookup;
use super::obstacle::Obstacle;
use super::stop::{DeletionRule, Stop};
use crate::cache::{GuestId, Miss, OfflineReply};
use crate::hosts::{Casualty, HostView, Hosts, RegionFacts};
use crate::model::{Host, NodeView, Ready, Taint, VmId};

/// Only `evidence` can make one, and no Node on an offline host is tainted without one.
#[derive(Clone, Debug, PartialEq)]
pub struct HostDown {
    pub guest: GuestId,
    pub host: Host,
    /// `None` where an administrator has confirmed it.
    fenced: Option<Fenced>,
}

impl fmt::Display for HostDown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is on host {}, which ", self.guest, self.host)?;
        match &self.fenced {
            Some(fenced) => write!(f, "has reset itself: {fenced}"),
            None => write!(f, "an administrator has confirmed to be powered off"),
        }
    }
}

/// For a Node whose guest the latest listing has on this offline host, be it still Ready.
pub fn prove(lookup: &mut Lookup, guest: GuestId, host: Host) -> Result<HostDown, Stop> {
    let stranded = Stranded { guest, host };
    let is_confirmed = (lookup.memory.confirmed_down.as_deref())
        .is_some_and(|(region, host)| *region == stranded.guest.0 && *host == stranded.host);
    let (fenced, due) = if is_confirmed {
        if !lookup.membership(&stranded.guest.0, true)?.has_quorum() {
            return Err(stranded.held_back(Obstacle::NoQuorum));
        }
        let asked = lookup.since(Fresh::FirstSight);
        ask_host(lookup, &stranded, &nodes_on(lookup, &stranded), None, asked)?;
        check_eligible(lookup, &stranded)?;
        (None, asked)
    } else {
        let checked = check_fence_wanted(lookup, &stranded);
        lookup.notes.progress.take_if(|_| checked.is_err());
        let fenced = checked.and_then(|()| fence::prove(lookup, &stranded))?;
        let due = fenced.due;
        (Some(fenced), due)
    };
    let nodes = nodes_on(lookup, &stranded);
    if let Some((alive, _)) = nodes.iter().find(|(it, _)| is_alive(it, lookup)) {
        return Err(stranded.held_back(Obstacle::NodeAlive(alive.name.clone())));
    }
    let absence = fenced.as_ref().and_then(|it| it.last_word);
    let ask = |lookup: &mut Lookup| ask_host(lookup, &stranded, &nodes, absence, due);
    // A dead host takes seconds to give no answer, which can pass during the search for a copy.
    if let Err(sign_of_life @ Stop::Unknown(..)) = ask(lookup) {
        return Err(sign_of_life);
    }
    let mut copies = unseen_copies(lookup).into_iter();
    let is_elsewhere = |copy: &GuestId| {
        copy.0 != stranded.guest.0 || offline_host_of(lookup.cache, copy) != Some(&stranded.host)
    };
    if let Some(copy) = copies.find(is_elsewhere) {
        return Err(stranded.held_back(Obstacle::UnseenCopy(copy)));
    }
    match confirm(lookup, due, |lookup| Ok(((), ask(lookup)?))) {
        Err(Stop::Unknown(_, DeletionRule::Silent)) => {
            Err(stranded.held_back(Obstacle::KubeletAlive))
        }
        other => other.map(|()| HostDown {
            guest: stranded.guest,
            host: stranded.host,
            fenced,
        }),
    }
}

/// Starts the clock of a lost host while the Node waits for a search, which may take minutes.
pub fn keep_time(lookup: &mut Lookup) {
    if let Some(home) = lookup.home().filter(|_| !lookup.is_joining())
        && let Err(Miss::HostOffline(guest, host)) = lookup.guest_config(&home)
        && let stranded = (Stranded { guest, host })
        && check_fence_wanted(lookup, &stranded).is_ok()
    {
        let _ = fence::observe(lookup, &stranded);
    }
}

fn check_fence_wanted(lookup: &Lookup, stranded: &Stranded) -> Result<(), Stop> {
    let config = lookup.config;
    match config.controllers.lifecycle && config.lifecycle.out_of_service_when_fenced {
        true => check_eligible(lookup, stranded),
        false => Err(stranded.held_back(None)),
    }
}

/// What the Node and the listing have against the taint.
fn check_eligible(lookup: &Lookup, stranded: &Stranded) -> Result<(), Stop> {
    let (node, guest) = (lookup.node, &stranded.guest);
    let cached = lookup.cache.guest(guest);
    let cached = cached.ok_or_else(|| Miss::NotListed(guest.clone()))?;
    // Its config cannot be read now, and a name alone may have led to it.
    let is_its_own = match (
        node.system_uuid,
        cached.current_config().and_then(|it| it.uuid),
    ) {
        (Some(own), Some(its)) => own.same_machine(its),
        (own, _) => {
            lookup.home().as_ref() == Some(guest) && (own.is_some() || node.home_record().is_some())
        }
    };
    Err(stranded.held_back(match &cached.row.lock {
        _ if node.has_taint(Taint::OUT_OF_SERVICE) => None,
        _ if node.marks.keep => Some(Obstacle::Kept),
        _ if cached.row.ha_managed => Some(Obstacle::HaGuest),
        _ if !is_its_own => Some(Obstacle::NeverMatched),
        // A hibernated VM resumes with its mounts, and one that was migrating may have arrived.
        Some(lock) => Some(Obstacle::Locked(lock.clone())),
        None => return Ok(()),
    }))
}

/// Each Node that has its guest on the host, and has not moved.
fn nodes_on<'a>(lookup: &Lookup<'a>, stranded: &Stranded) -> Vec<(&'a NodeView, VmId)> {
    let facts = RegionFacts::cached(lookup.cache);
    let hosts = Hosts::new(lookup.nodes.values(), &facts);
    let view = hosts.host(&stranded.guest.0, &stranded.host);
    let casualties = view.iter().flat_map(HostView::casualties);
    let with_guest = |it: Casualty| Some((lookup.nodes.get(&it.node.name)?, it.vmid?));
    (casualties
        .filter(|it| !it.node.has_moved())
        .filter_map(with_guest))
    .collect()
}

/// Kubernetes calls every silent Node `Unknown` within a minute. Of its own, the Lease tells sooner.
fn is_alive(node: &NodeView, lookup: &Lookup) -> bool {
    node.is_ready() || (node.ready == Ready::False && node.name != lookup.node.name)
}

/// Asks the host itself about the guests of all its Nodes, at every URL. Gives the time at which its
/// silence ended: that may have been the silence of our own URL, so a newer listing has to follow.
fn ask_host(
    lookup: &mut Lookup,
    stranded: &Stranded,
    nodes: &[(&NodeView, VmId)],
    absence: Option<u64>,
    since: Instant,
) -> Result<Instant, Stop> {
    let GuestId(region, own) = &stranded.guest;
    let need = lookup.need(lookup.within(REPLY_LASTS, since));
    // Were theirs to run out too, the answers about a crowded host might never all be in.
    let others = nodes.iter().map(|(_, vmid)| (*vmid, need.since(since)));
    let questions = Vec::from_iter(others.filter(|it| it.0 != *own).chain([(*own, need)]));
    let (mut reader, mut ended, mut waits) = (lookup.read(region)?, since, false);
    // All at once, so that one guest that hangs does not pass for the host's silence.
    for (vmid, need) in questions {
        match reader.ask_offline_host(vmid, absence, need) {
            Ok(OfflineReply::Runs(vmid)) => {
                return Err(stranded.held_back(Obstacle::StillRuns(vmid)));
            }
            Ok(OfflineReply::NotRunning { lock: Some(lock) }) if vmid == *own && !waits => {
                return Err(stranded.held_back(Obstacle::Locked(lock)));
            }
            Ok(OfflineReply::NotRunning { .. }) => {}
            Ok(OfflineReply::Silence(until)) => ended = ended.max(until),
            Err(Miss::Wait) => waits = true,
            Err(miss) => return Err(miss.into()),
        }
    }
    match waits {
        true => Err(Miss::Wait.into()),
        false => Ok(ended),
    }
}
