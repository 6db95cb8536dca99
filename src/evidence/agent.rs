//! The addresses that a guest reports, and how often it is asked.

use std::time::Duration;

use super::freshness::Fresh;
use super::lookup::Lookup;
use super::matching::Match;
use super::progress::Progress;
use super::stop::Stop;
use crate::cache::{GuestId, Miss};
use crate::model::{FailureKind, GuestAddress, InterfaceKind, Mac, NodeView};

/// For this long a guest counts as booting, and its agent is asked on every poll.
const BOOTING: Duration = Duration::from_secs(300);
const ADDRESS_INTERVAL: Duration = Duration::from_secs(60);
/// How long a joining Node waits for its agent's answer. Proxmox gives a silent agent 3 s.
const JOIN_WAITS: Duration = Duration::from_secs(4);

/// What the guest says of its addresses.
#[derive(Clone, Debug, PartialEq)]
pub enum AgentAddresses {
    /// Not needed, or not answered yet.
    NotAsked,
    /// The routable ones, apart from those of Pods and Services. There may be none.
    Reported(Vec<GuestAddress>),
    /// It may well answer later.
    Silent,
    /// The VM's config has no agent.
    NoAgent,
    /// The token may not ask.
    Forbidden,
}

/// `None` while the answer is on its way.
pub fn addresses(lookup: &mut Lookup, guest: &Match) -> Result<Option<AgentAddresses>, Stop> {
    let (node, config) = (lookup.node, lookup.config);
    let network = &config.features.network;
    // Beside a --node-ip, all that a guest can add is external addresses.
    let adds = node.provided_ips.is_empty() || (network.discover && !network.external.is_empty());
    if !(config.controllers.cloud_node && node.takes_addresses() && adds && guest.running) {
        return Ok(Some(AgentAddresses::NotAsked));
    }
    if !guest.config.agent {
        return Ok(Some(AgentAddresses::NoAgent));
    }
    let (seen, fresh) = (lookup.since(Fresh::FirstSight), lookup.since(Fresh::Poll));
    // A Node without an address does not wait its turn, so that a remedy shows within a minute.
    let keeps_asking = network.discover || node.published_ips().next().is_none();
    let oldest = fresh.checked_sub(ADDRESS_INTERVAL).filter(|_| keeps_asking);
    let mut answer = ask(
        lookup,
        guest,
        Fresh::Since(oldest.unwrap_or(seen).max(seen)),
    );
    let is_young = guest.row.uptime < BOOTING.as_secs();
    let is_partial = match &answer {
        Some(AgentAddresses::Reported(addresses)) => {
            addresses.is_empty() || (is_young && !are_complete(node, addresses, &guest.config.macs))
        }
        other => *other == Some(AgentAddresses::Silent),
    };
    if is_partial && (lookup.now < seen + BOOTING || (is_young && guest.row.uptime > 0)) {
        answer = ask(lookup, guest, Fresh::Poll);
        if let Some(AgentAddresses::Reported(addresses)) = &answer
            && is_young
            && lacks_the_first(node, addresses, &guest.config.macs)
        {
            answer = Some(AgentAddresses::Silent);
        }
    }
    // Wholly new addresses may be those of another VM that has taken the VMID and its old row.
    if let Some(AgentAddresses::Reported(addresses)) = &answer
        && !(addresses.is_empty() || lookup.is_joining())
        && node
            .published_ips()
            .all(|ip| addresses.iter().all(|it| it.ip != ip))
    {
        let (need, GuestId(region, vmid)) = (lookup.need(Fresh::Poll), &guest.id);
        lookup.read(region)?.config_after_addresses(*vmid, need)?;
    }
    lookup.notes.awaits_agent = answer.is_none();
    let asked = match lookup.notes.progress.take() {
        Some(Progress::AwaitsAgent(asked)) => asked,
        _ => lookup.now,
    };
    // A Node should have its addresses before it takes Pods, but the agent may wait behind others.
    if answer.is_none() && node.is_uninitialized() {
        lookup.notes.progress = Some(Progress::AwaitsAgent(asked));
        if !lookup.has_come(asked + JOIN_WAITS) {
            return Err(Miss::Wait.into());
        }
    }
    Ok(answer)
}

/// Whether it has an address by DHCP, and the Node's first. SLAAC, a VPN or another NIC is often quicker.
fn are_complete(node: &NodeView, addresses: &[GuestAddress], macs: &[Mac]) -> bool {
    let has = |ip| addresses.iter().any(|address| address.ip == ip);
    let is_lease = |it: &GuestAddress| it.ip.is_ipv4() && it.kind(macs) < InterfaceKind::Other;
    addresses.iter().any(is_lease) && node.published_ips().next().is_none_or(has)
}

/// Whether the Node's first address has yet to come up: it is missing, and no new one is in its
/// place. Once dropped it might never be first again, or be taken at all.
fn lacks_the_first(node: &NodeView, addresses: &[GuestAddress], macs: &[Mac]) -> bool {
    node.published_ips().next().is_some_and(|first| {
        let is_successor = |it: &GuestAddress| {
            it.ip.is_ipv4() == first.is_ipv4()
                && it.kind(macs) < InterfaceKind::Other
                && node.published_ips().all(|ip| ip != it.ip)
        };
        !addresses
            .iter()
            .any(|it| it.ip == first || is_successor(it))
    })
}

fn ask(lookup: &mut Lookup, guest: &Match, fresh: Fresh) -> Option<AgentAddresses> {
    let (need, GuestId(region, vmid)) = (lookup.need(fresh), &guest.id);
    let answer = lookup
        .read(region)
        .and_then(|mut it| it.addresses(*vmid, need));
    Some(match answer {
        Ok(mut addresses) => {
            let macs = &guest.config.macs;
            addresses.retain(|it| it.is_routable() && it.kind(macs) != InterfaceKind::Internal);
            AgentAddresses::Reported(addresses)
        }
        Err(Miss::Wait) => return None,
        Err(Miss::Unreadable(_, why)) if why.kind == FailureKind::Forbidden => {
            AgentAddresses::Forbidden
        }
        Err(_) => AgentAddresses::Silent,
    })
}
