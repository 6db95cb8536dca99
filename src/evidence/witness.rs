//! Does the URL lead to the right Proxmox cluster? Any other one calls the Node's VMID free too.

use std::collections::BTreeSet;
use std::time::Instant;

use super::candidates::PATIENCE;
use super::freshness::Fresh;
use super::lookup::Lookup;
use super::matching::{has_name_of, has_uuid_of, was_matched_without_uuid};
use super::progress::LastFound;
use super::reason::Reason;
use super::stop::{DeletionRule, Stop};
use crate::cache::{GuestId, Miss, ProbeResult};
use crate::model::{GuestConfig, NodeView, Region, VmId};

/// A guest that is known to exist in the right cluster.
pub struct Witness<'a> {
    pub vmid: VmId,
    /// The Node whose guest it is. `None` where no Node of the region has a guest left: it is then
    /// one that was listed when this Node's own was last found, and still is, under the same name.
    pub node: Option<&'a NodeView>,
}

pub fn no_witness(region: &Region) -> Stop {
    Reason::NoWitness(region.clone()).under(DeletionRule::Witness)
}

impl<'a> Witness<'a> {
    /// By what was read of the other Nodes' guests since then. The reading checks it once more.
    pub fn find(lookup: &mut Lookup<'a>, home: &GuestId, since: Instant) -> Result<Self, Stop> {
        let GuestId(region, own) = home;
        let neighbours = lookup.nodes.values().filter_map(|node| {
            let (its_region, vmid) = node.home()?;
            (its_region == *region && vmid != *own).then_some((node, GuestId(its_region, vmid)))
        });
        let (mut by_name, mut unreadable, mut alive_unseen) = (None, false, false);
        let mut awaited_hosts = BTreeSet::new();
        for (node, id) in neighbours {
            let host = lookup.cache.guest(&id).map(|it| it.row.place.host.clone());
            if awaited_hosts.contains(&host) {
                continue;
            }
            let witness = Self {
                vmid: id.1,
                node: Some(node),
            };
            match read_guest_of(lookup, node, &id, since) {
                Ok(Some(config)) if config.uuid.is_some() => return Ok(witness),
                Ok(Some(_)) => by_name = by_name.or(Some(witness)),
                // A Ready Node whose guest is not here is just what the wrong cluster looks like.
                Ok(None) | Err(Miss::NotListed(_)) => alive_unseen |= node.is_ready(),
                // Its host may hang, so one guest on each of the others is tried before long.
                Err(Miss::Wait) => {
                    awaited_hosts.insert(host);
                    if !lookup.has_come(lookup.since(Fresh::Poll) + PATIENCE) {
                        break;
                    }
                }
                Err(_) => unreadable = true,
            }
        }
        let witness = match by_name {
            _ if !awaited_hosts.is_empty() => return Err(Miss::Wait.into()),
            _ if alive_unseen => None,
            None if !unreadable => Self::from_memory(lookup, home),
            by_name => by_name,
        };
        witness.ok_or_else(|| no_witness(region))
    }

    pub fn from_memory(lookup: &Lookup, GuestId(region, own): &GuestId) -> Option<Self> {
        let found_at = lookup.memory.last_found.at?;
        let neighbour = lookup.cache.get(region)?.guests.iter().find(|it| {
            it.row.place.vmid != *own && it.row.name.is_some() && it.listed_since <= found_at
        })?;
        Some(Self {
            vmid: neighbour.row.place.vmid,
            node: None,
        })
    }

    /// Whether the host that answered the probe is one that the witness speaks for.
    pub fn is_in(&self, result: &ProbeResult, found: &LastFound) -> bool {
        match self.node {
            Some(node) => result
                .witness
                .as_ref()
                .is_some_and(|it| is_guest_of(node, it)),
            None => found.through.contains(&result.membership.url),
        }
    }
}

fn is_guest_of(node: &NodeView, config: &GuestConfig) -> bool {
    match config.uuid {
        Some(_) => has_uuid_of(node, config),
        None => !config.template && was_matched_without_uuid(node) && has_name_of(node, config),
    }
}

/// The config at a neighbour's home, if that is its guest's.
fn read_guest_of(
    lookup: &mut Lookup,
    node: &NodeView,
    GuestId(region, vmid): &GuestId,
    since: Instant,
) -> Result<Option<GuestConfig>, Miss> {
    let need = lookup.need(Fresh::Since(since));
    let mut reader = lookup.read(region)?;
    let config = reader.config(*vmid, need)?;
    let listed_running = reader
        .region
        .guests
        .get(*vmid)
        .is_some_and(|it| it.row.running);
    // A stopped guest behind a Ready Node is a restored copy, in a standby cluster perhaps.
    let fits = is_guest_of(node, &config)
        && (!node.is_ready() || listed_running || reader.status(*vmid, need)?.running);
    Ok(fits.then_some(config))
}
