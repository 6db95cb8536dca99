//! The proof that a Node's guest is gone.

use std::fmt;
use std::ops::Range;
use std::time::Instant;

use super::candidates::{Candidates, Search};
use super::confirm::{check_no_namesake, confirm, offline_host_of, unseen_copies};
use super::freshness::{BETWEEN_READINGS, Fresh, READING_LASTS};
use super::lookup::Lookup;
use super::matching::{has_name_of, known_with_uuid, proven_uuid, was_matched_without_uuid};
use super::progress::Progress;
use super::reason::Reason;
use super::stop::{Awaited, DeletionRule, Stop};
use super::witness::{Witness, no_witness};
use crate::cache::{GuestId, Occupant, VmidProbe};
use crate::config::Config;
use crate::model::{GuestConfig, Kind, Marks, NodeName, NodeView, ProviderId, Url, Uuid};

/// Only `evidence` can make one, and no Node is deleted without one.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    guest: GuestId,
    vacancy: Vacancy,
    url: Url,
    witness: Option<NodeName>,
}

/// What has become of the Node's VMID.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Vacancy {
    Free,
    Template,
    Container,
    OtherVm(Uuid),
}

/// If this controller may delete the Node, gives the place whose guest has to be proven gone.
pub fn deletable_home(node: &NodeView, config: &Config) -> Result<GuestId, Reason> {
    match node.home() {
        _ if node.marks.ignore => Err(Reason::Marked(Marks::IGNORE)),
        _ if node.marks.bare_metal => Err(Reason::Marked(Marks::BARE_METAL)),
        _ if node.marks.keep => Err(Reason::Marked(Marks::KEEP)),
        _ if !node.provider_id.is_proxmox() => Err(Reason::NoProviderId),
        _ if !config.controllers.lifecycle => Err(Reason::LifecycleOff),
        _ if !config.lifecycle.delete_nodes => Err(Reason::DeletionOff),
        None => Err(Reason::NoHome),
        Some((region, _)) if config.cluster(&region).is_none() => Err(Reason::Unconfigured(region)),
        Some((region, vmid)) => Ok(GuestId(region, vmid)),
    }
}

/// `why` its guest was not found is what stands where no proof is called for.
pub fn prove(lookup: &mut Lookup, why: &Reason) -> Result<Proof, Stop> {
    let proven = read_twice(lookup, why);
    if let Err(Stop::Unknown(..)) = proven {
        lookup.notes.progress = None;
        // The Node stays, and a copy that runs would be the better reason.
        Candidates::by_uuid(lookup, Search::Changed)?;
    }
    proven
}

fn read_twice(lookup: &mut Lookup, why: &Reason) -> Result<Proof, Stop> {
    let home = check_provable(lookup, why)?;
    let (began, first) = match lookup.notes.progress {
        Some(Progress::Absent { began, answered }) => (began, answered),
        _ => {
            let began = lookup.since(Fresh::Live);
            let witness = Witness::find(lookup, &home, began)?;
            let (_, took) = read(lookup, &home, &witness, Fresh::Live, why)?;
            if took.start < lookup.since(Fresh::Poll) {
                return Err(Stop::ReadAgain);
            }
            let answered = took.end;
            lookup.notes.progress = Some(Progress::Absent { began, answered });
            (began, answered)
        }
    };
    confirm(lookup, first, |lookup| {
        check_no_copy(lookup)?;
        let second = first + BETWEEN_READINGS;
        if !lookup.has_come(second) {
            return Err(Stop::Wait(Awaited::SecondReading));
        }
        let witness = Witness::find(lookup, &home, began)?;
        let fresh = lookup.within(READING_LASTS, second);
        let (proof, took) = read(lookup, &home, &witness, fresh, why)?;
        Ok((proof, took.end))
    })
}

/// Whatever can spare Proxmox the reading.
fn check_provable(lookup: &mut Lookup, why: &Reason) -> Result<GuestId, Stop> {
    let node = lookup.node;
    if !lookup.is_watched() {
        return Err(why.clone().into());
    }
    let home = deletable_home(node, lookup.config).map_err(|why| why.under(DeletionRule::Ours))?;
    match (&node.provider_id, node.system_uuid) {
        // Nothing could tell whether it runs elsewhere.
        (_, None) if !was_matched_without_uuid(node) => {
            return Err(Reason::NoUuid.under(DeletionRule::RunsNowhere));
        }
        // A kubelet that names another machine than its providerID does may be anywhere.
        (ProviderId::Uuid(named), Some(own)) if !named.same_machine(own) => {
            return Err(why.clone().into());
        }
        _ => {}
    }
    lookup.check_silent()?;
    if let Some(kind) = lookup.cache.guest(&home).map(|it| it.row.place.kind) {
        judge_occupant(node, &home, kind, &lookup.guest_config(&home)?, why)?;
    }
    check_no_copy(lookup)?;
    check_no_namesake(lookup)?;
    Ok(home)
}

/// A guest that had the Node's UUID when it was last read may be started at any time.
fn check_no_copy(lookup: &mut Lookup) -> Result<(), Stop> {
    let unseen = unseen_copies(lookup).into_iter();
    let known = known_with_uuid(lookup.cache, lookup.node).map(Reason::StoppedCopy);
    let why_unseen = |copy| match offline_host_of(lookup.cache, &copy) {
        Some(host) => Reason::HostOffline(copy, host.clone(), None),
        None => Reason::UnreadCopy(copy),
    };
    match known.chain(unseen.map(why_unseen)).next() {
        Some(copy) => Err(copy.under(DeletionRule::RunsNowhere)),
        None => Ok(()),
    }
}

/// One reading that calls the guest gone, and when it was taken.
pub fn read(
    lookup: &mut Lookup,
    home: &GuestId,
    witness: &Witness,
    fresh: Fresh,
    why: &Reason,
) -> Result<(Proof, Range<Instant>), Stop> {
    let (node, need, last_host) = (lookup.node, lookup.need(fresh), lookup.last_host());
    let GuestId(region, vmid) = home;
    let probe = VmidProbe {
        vmid: *vmid,
        witness: witness.vmid,
        read_witness: witness.node.is_some(),
    };
    let mut reader = lookup.read(region)?;
    let (result, took) = reader.probe(probe, need)?;

    // It may have joined since that host was cut off, and nothing on it would show that.
    let is_new = node.is_uninitialized() && last_host.is_none();
    let membership = &result.membership;
    if !membership.is_quorate(last_host, &reader.region.listings.seen_hosts)
        || (is_new && membership.may_be_cut_off())
    {
        return Err(Reason::NoQuorum(region.clone()).into());
    }
    if !witness.is_in(&result, &lookup.memory.last_found) {
        return Err(no_witness(region));
    }
    lookup.notes.met.push(DeletionRule::Witness);
    let vacancy = match &result.occupant {
        Occupant::NotAsked => return Err(no_witness(region)),
        Occupant::Nonsense => Err(Reason::Contradicts(region.clone())),
        Occupant::Hidden => Err(Reason::Hidden(home.clone())),
        Occupant::Nobody => Ok(Vacancy::Free),
        Occupant::Guest(kind, config) => judge_occupant(node, home, *kind, config, why),
    };
    let proof = Proof {
        guest: home.clone(),
        vacancy: vacancy?,
        url: membership.url.clone(),
        witness: witness.node.map(|node| node.name.clone()),
    };
    Ok((proof, took))
}

/// Whether the guest that holds the VMID now is surely not the Node's.
fn judge_occupant(
    node: &NodeView,
    home: &GuestId,
    kind: Kind,
    config: &GuestConfig,
    why: &Reason,
) -> Result<Vacancy, Reason> {
    let own = proven_uuid(node).ok_or_else(|| why.clone())?;
    if let Some(lock) = &config.lock {
        return Err(Reason::Locked(home.clone(), lock.clone()));
    }
    match config.uuid {
        _ if kind == Kind::Container => Ok(Vacancy::Container),
        _ if config.template => Ok(Vacancy::Template),
        Some(its) if its.same_machine(own) => Err(why.clone()),
        _ if has_name_of(node, config) => Err(Reason::Rebuilt(home.clone())),
        Some(other) => Ok(Vacancy::OtherVm(other)),
        None => Err(why.clone()),
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (guest, url, seconds) = (&self.guest, &self.url, BETWEEN_READINGS.as_secs());
        let vacancy = match self.vacancy {
            Vacancy::Free => "free".into(),
            Vacancy::Template => "now a template".into(),
            Vacancy::Container => "now a container".into(),
            Vacancy::OtherVm(uuid) => format!("now another VM, with UUID {uuid}"),
        };
        let witness = match &self.witness {
            Some(node) => format!("the guest of Node {node} is there as a witness"),
            None => "its own guest was found through that URL before".into(),
        };
        write!(
            f,
            "{guest} is {vacancy}, as {url} said twice with quorum, at least {seconds} s apart; \
             {witness}; its kubelet is silent, and no guest that can be read has its UUID"
        )
    }
}
