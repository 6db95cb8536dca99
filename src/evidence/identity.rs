//! Which guest is this Node? The UUID decides; a name only says where to look first.

use super::candidates::{Candidates, Search};
use super::freshness::Fresh;
use super::lookup::Lookup;
use super::matching::{Match, has_name_of, has_uuid_of};
use super::reason::Reason;
use super::stop::{DeletionRule, Stop};
use crate::cache::{GuestId, Miss};
use crate::model::{Host, NodeView, ProviderId};

pub enum Identity {
    Found(Box<Match>),
    /// Its home does not hold its guest, and no guest that has been read runs with its UUID.
    Missing(Reason),
    /// Its guest, which is not the one that its providerID names.
    Stale(Box<Match>),
    /// Its guest is listed on an offline host, and no other runs with its UUID.
    Offline(GuestId, Host),
    Unknown(Reason, DeletionRule),
}

/// Fails only with a wait.
pub fn identify(lookup: &mut Lookup) -> Result<Identity, Stop> {
    match find(lookup) {
        Err(Stop::Unknown(Reason::HostOffline(guest, host, _), _)) => {
            Ok(Identity::Offline(guest, host))
        }
        Err(Stop::Unknown(why, rule)) => Ok(Identity::Unknown(why, rule)),
        other => other,
    }
}

fn find(lookup: &mut Lookup) -> Result<Identity, Stop> {
    let node = lookup.node;
    let home = match read_home(lookup) {
        // Its backup may have been restored on another host.
        Err(offline @ Miss::HostOffline(..)) => Err(offline),
        other => Ok(other?),
    };
    let whole = home.iter().flatten().find(|it| it.stub_lock().is_none());
    let own = whole.filter(|guest| has_uuid_of(node, &guest.config));
    let own = own
        .map(|it| it.clone().with_power(lookup, false))
        .transpose()?;
    if let Some(guest) = own.clone().filter(|guest| guest.running) {
        return agreeing(node, guest);
    }

    // A proof has to search after its first reading, so it does not search before as well.
    let is_vacated =
        own.is_none() && home.is_ok() && whole.is_none_or(|it| it.config.uuid.is_some());
    let may_be_gone =
        is_vacated && lookup.is_watched() && !lookup.is_joining() && lookup.home().is_some();
    let search = if may_be_gone {
        Search::None
    } else {
        Search::Changed
    };
    let mut candidates = Candidates::by_uuid(lookup, search)?;
    if candidates.running.is_empty() {
        if let Some(stopped) = own {
            candidates.check_sure()?;
            return agreeing(node, stopped);
        }
        home.clone()?;
        // A guest with its UUID outranks one without, even while it is stopped.
        let unrivalled = whole.filter(|_| candidates.stopped.is_empty());
        if let Some(guest) = unrivalled.filter(|guest| is_its_own_without_uuid(lookup, guest)) {
            candidates.check_sure()?;
            return agreeing(node, guest.clone().with_power(lookup, false)?);
        }
        if lookup.is_joining() {
            lookup.notes.matches_nothing = true;
            candidates = Candidates::by_uuid(lookup, Search::Since(lookup.since(Fresh::Search)))?;
        }
    }
    match candidates.choose(node)? {
        Some(guest) => agreeing(node, guest),
        None => without_running_match(lookup, candidates, home?),
    }
}

/// The guest that the Node's providerID or record points to, if it is listed.
fn read_home(lookup: &mut Lookup) -> Result<Option<Match>, Miss> {
    let counts = lookup.node.provider_id.is_proxmox() || !lookup.is_joining();
    let Some(home) = lookup.home().filter(|_| counts) else {
        return Ok(None);
    };
    lookup.membership(&home.0, false)?;
    match Match::read(lookup, home) {
        Err(Miss::NotListed(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn was_matched_by_uuid(node: &NodeView) -> bool {
    node.record.as_ref().is_some_and(|it| it.uuid.is_some())
}

fn is_its_own_without_uuid(lookup: &Lookup, guest: &Match) -> bool {
    let (node, config) = (lookup.node, &guest.config);
    let by_id = matches!(node.provider_id, ProviderId::Vm(..))
        // The ID of a dead Node that we never matched may name a stranger by now.
        && (node.is_ready() || lookup.is_joining() || node.home_record().is_some());
    let by_name = has_name_of(node, config) && !matches!(node.provider_id, ProviderId::Uuid(_));
    guest.may_be_anyones() && !was_matched_by_uuid(node) && (by_id || by_name)
}

/// The match, unless the Node's providerID names another guest.
fn agreeing(node: &NodeView, guest: Match) -> Result<Identity, Stop> {
    let agrees = match &node.provider_id {
        ProviderId::Vm(region, vmid) => guest.id.0 == *region && guest.id.1 == *vmid,
        ProviderId::Uuid(uuid) => guest.config.uuid.is_some_and(|its| its.same_machine(*uuid)),
        _ => true,
    };
    if !agrees {
        return Ok(Identity::Stale(Box::new(guest)));
    }
    if !guest.running && !node.provider_id.is_proxmox() {
        return Err(Reason::NotRunning(guest.id).into());
    }
    Ok(Identity::Found(Box::new(guest)))
}

fn without_running_match(
    lookup: &mut Lookup,
    candidates: Candidates,
    at_home: Option<Match>,
) -> Result<Identity, Stop> {
    let node = lookup.node;
    candidates.check_sure()?;
    // A stopped copy somewhere else does not stand in for the guest at its home.
    if let Some(home) = lookup.home().filter(|_| node.provider_id.is_proxmox()) {
        let lock = at_home.as_ref().map(Match::stub_lock);
        return Ok(Identity::Missing(match (lock, node.system_uuid) {
            (None, _) => Reason::NotListed(home),
            (Some(Some(lock)), _) => Reason::Locked(home, lock.into()),
            (Some(None), None) => Reason::NoUuid,
            (Some(None), Some(_)) => Reason::OtherMachine(home),
        }));
    }
    candidates.check_complete()?;
    match candidates.stopped.as_slice() {
        [] => {}
        [only] => return agreeing(node, only.clone()),
        [first, ..] => return Err(Reason::NotRunning(first.id.clone()).into()),
    }
    if !node.provider_id.is_proxmox()
        && !was_matched_by_uuid(node)
        && let Some(guest) = find_by_name(lookup)?
    {
        return agreeing(node, guest);
    }
    match candidates.unread {
        Some(miss) => Err(miss.into()),
        None => Ok(Identity::Missing(
            node.system_uuid.map_or(Reason::NoUuid, Reason::NoGuest),
        )),
    }
}

/// A name is weak evidence, so it counts only once every region has answered.
fn find_by_name(lookup: &mut Lookup) -> Result<Option<Match>, Stop> {
    let mut candidates = Candidates::by_name(lookup)?;
    candidates.check_complete()?;
    candidates.check_sure()?;
    match candidates.unread.take() {
        None | Some(Miss::HostOffline(..)) => {}
        Some(miss) => return Err(miss.into()),
    }
    let namesake = candidates.choose(lookup.node)?.or(candidates.stopped.pop());
    if namesake.is_some() && lookup.node.system_uuid.is_some() {
        // A VM that could not be read may be the one with its UUID.
        for region in lookup.config.clusters.iter().map(|it| &it.region) {
            if let Some(vmid) = lookup.read(region)?.region.first_unread_vm() {
                lookup.guest_config(&GuestId(region.clone(), vmid))?;
            }
        }
    }
    Ok(namesake)
}
