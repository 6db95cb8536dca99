//! How each of the three proofs ends: of a guest that is gone, that is stopped, or whose host is off.

use std::time::Instant;

use super::candidates::{Candidates, Search};
use super::lookup::Lookup;
use super::matching::{has_uuid_of, proven_uuid, uuid_keys};
use super::reason::Reason;
use super::stop::{DeletionRule, Stop};
use crate::cache::{Cache, GuestId, GuestKey};
use crate::model::{Host, Kind, NodeView, Place};

/// For a state that has held for long enough at `since`. In this order: the kubelet is silent; no
/// copy runs, by what every VM's UUID was after that time; the proof's own `last_step` succeeds, and
/// says when; and the whole lookup, read again after that, still comes this way.
pub fn confirm<T>(
    lookup: &mut Lookup,
    since: Instant,
    last_step: impl FnOnce(&mut Lookup) -> Result<(T, Instant), Stop>,
) -> Result<T, Stop> {
    lookup.check_silent()?;
    let copies = Candidates::by_uuid(lookup, Search::Since(since))?;
    check_none_runs(&copies, Reason::Stale)?;
    check_no_namesake(lookup)?;
    let (proof, at) = last_step(lookup)?;
    match (lookup.memory.freshness).ends_a_proof(at.max(since), lookup.now) {
        true => Ok(proof),
        false => Err(Stop::ReadAgain),
    }
}

/// Unless the Node was matched by UUID, a guest with its name and no UUID may be a copy too.
pub fn check_no_namesake(lookup: &mut Lookup) -> Result<(), Stop> {
    match proven_uuid(lookup.node) {
        Some(_) => Ok(()),
        None => check_none_runs(&Candidates::by_name(lookup)?, Reason::Namesake),
    }
}

/// A VM on an offline host may be running. It counts if it had the Node's UUID when it was last read,
/// or has its name and was never read.
pub fn offline_copies(cache: &Cache, node: &NodeView) -> impl Iterator<Item = (GuestId, Host)> {
    cache.iter().flat_map(move |region| {
        let keys = uuid_keys(node).chain([GuestKey::name(&node.name)]);
        let vmids = keys.flat_map(|key| region.guests.find(key));
        vmids.filter_map(move |vmid| {
            let guest = region.guests.get(vmid)?;
            let Place { host, kind, .. } = &guest.row.place;
            let fits = guest.last_config().is_none_or(|it| has_uuid_of(node, it));
            (fits && *kind == Kind::Vm && region.listings.is_offline(host))
                .then(|| (region.id(vmid), host.clone()))
        })
    })
}

fn check_none_runs(copies: &Candidates, runs: fn(GuestId) -> Reason) -> Result<(), Stop> {
    if let Some(copy) = copies.running.first() {
        return Err(runs(copy.id.clone()).under(DeletionRule::RunsNowhere));
    }
    copies.check_sure()?;
    copies.check_complete()
}
