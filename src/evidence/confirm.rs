//! How each of the three proofs ends: of a guest that is gone, that is stopped, or whose host is off.

use std::time::Instant;

use super::candidates::{Candidates, Search};
use super::lookup::Lookup;
use super::matching::{has_uuid_of, proven_uuid, uuid_keys};
use super::reason::Reason;
use super::stop::{DeletionRule, Stop};
use crate::cache::{Cache, CachedGuest, GuestId, GuestKey};
use crate::model::{Host, Kind, NodeView};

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

/// The guests that may be running copies, and cannot be asked: one on an offline host that had the
/// Node's UUID, and an unreadable one that has its name or that its record calls a copy.
pub fn unseen_copies(lookup: &mut Lookup) -> Vec<GuestId> {
    let copies = Vec::from_iter(unseen_in(lookup.cache, lookup.node));
    // Each is asked for again, and not waited for.
    copies.iter().for_each(|it| _ = lookup.guest_config(it));
    copies
}

fn unseen_in(cache: &Cache, node: &NodeView) -> impl Iterator<Item = GuestId> {
    let listed = cache.iter().flat_map(move |region| {
        let keys = uuid_keys(node).chain([GuestKey::name(&node.name)]);
        let guests = keys.flat_map(|key| region.guests.find(key));
        let guests = guests.filter_map(|vmid| region.guests.get(vmid));
        let may_be_one = |guest: &&CachedGuest| match (guest.last_config(), &guest.row) {
            (_, row) if row.place.kind != Kind::Vm => false,
            (Some(config), row) if has_uuid_of(node, config) => {
                region.listings.is_offline(&row.place.host)
            }
            // Under another name, the config may be that of an earlier guest.
            (config, row) => {
                config.is_none_or(|it| it.name != row.name && guest.current_config().is_none())
                    && row.name.as_deref().is_some_and(|name| node.is_named(name))
                    && region.fails_to_read(guest)
            }
        };
        let guests = Vec::from_iter(guests.filter(may_be_one));
        guests.into_iter().map(|it| region.id(it.row.place.vmid))
    });
    let is_unread = |GuestId(region, vmid): &GuestId| {
        cache
            .get(region)
            .is_some_and(|it| match it.guests.get(*vmid) {
                Some(guest) => guest.row.place.kind == Kind::Vm && guest.last_config().is_none(),
                None => it.listings.membership().is_none(),
            })
    };
    let noted = node.noted_copy().cloned();
    let noted = noted.map(|(region, vmid)| GuestId(region, vmid));
    listed.chain(noted.filter(is_unread))
}

/// The host of a guest, if that is offline.
pub fn offline_host_of<'a>(cache: &'a Cache, guest: &GuestId) -> Option<&'a Host> {
    let host = &cache.guest(guest)?.row.place.host;
    (cache.get(&guest.0)?.listings.is_offline(host)).then_some(host)
}

fn check_none_runs(copies: &Candidates, runs: fn(GuestId) -> Reason) -> Result<(), Stop> {
    if let Some(copy) = copies.running.first() {
        return Err(runs(copy.id.clone()).under(DeletionRule::RunsNowhere));
    }
    copies.check_sure()?;
    copies.check_complete()
}
