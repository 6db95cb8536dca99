//! A Node's addresses: the kubelet's first, then what its guest has on its own NICs.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Action, Plan};
use crate::config::Network;
use crate::evidence::{Guest, Report};
use crate::model::{Address, EventReason, GuestAddress, NodeView, Notice, Record};

/// A guest can report thousands, and every watcher of Nodes would have to carry them.
const MOST_DISCOVERED: usize = 32;

pub fn plan(
    node: &NodeView,
    guest: &Guest,
    network: &Network,
    plan: &mut Plan,
    record: &mut Record,
) {
    let addresses = if node.provided_ips.is_empty() {
        if guest.report == Report::Nothing {
            return;
        }
        from_guest(node, guest, network, record)
    } else {
        record.from_config = false;
        from_kubelet(node, guest, network)
    };
    if addresses.iter().all(|address| address.ip().is_none()) {
        let message = format!(
            "has no IP address: its kubelet has no --node-ip, and {guest} has no reported or \
             static one that features.network allows; set --node-ip, or run the guest agent and \
             let the token ask it"
        );
        plan.notices
            .push(Notice::event(EventReason::NoAddress, message));
    }
    if addresses != node.addresses {
        plan.actions.push(Action::SetAddresses(addresses));
    }
}

/// As upstream's filter has it: a provided address comes first, and displaces the others of its type.
fn from_kubelet(node: &NodeView, guest: &Guest, network: &Network) -> Vec<Address> {
    let mut external = match &guest.report {
        _ if !network.discover => Vec::new(),
        Report::Addresses(reported) => usable(reported, node, network),
        _ => published(node, Address::EXTERNAL).collect(),
    };
    external.retain(|ip| within(&network.external, ip) && is_allowed(ip, network));
    let external = in_order(external, node, network);

    let mut addresses = Vec::new();
    for ip in &node.provided_ips {
        addresses.push(Address::new(Address::INTERNAL, ip));
        if external.contains(ip) {
            addresses.push(Address::new(Address::EXTERNAL, ip));
        }
    }
    addresses.push(Address::new(Address::HOSTNAME, &node.name));
    if !node.provided_ips.iter().any(|ip| external.contains(ip)) {
        let address = |ip| Address::new(Address::EXTERNAL, ip);
        addresses.extend(external.iter().map(address));
    }
    addresses
}

fn from_guest(
    node: &NodeView,
    guest: &Guest,
    network: &Network,
    record: &mut Record,
) -> Vec<Address> {
    let allowed = |ip: &IpAddr| is_allowed(ip, network);
    let published: Vec<_> = node.published_ips().filter(allowed).collect();
    let configured = guest.static_addresses.iter().copied();
    let configured = in_order(configured.filter(allowed).collect(), node, network);
    let reported = match &guest.report {
        Report::Addresses(reported) => usable(reported, node, network),
        _ => Vec::new(),
    };
    // An address that the kubelet or the agent found does not yield to a static one, which may
    // be that of another NIC.
    let follows_config =
        record.from_config && guest.report == Report::Unavailable && !configured.is_empty();
    let ips = if !reported.is_empty() {
        reported
    } else if published.is_empty() || follows_config {
        configured.clone()
    } else {
        published
    };
    let ips = in_order(ips, node, network);
    record.from_config =
        !ips.is_empty() && BTreeSet::from_iter(&ips) == configured.iter().collect();

    let is_external = |ip: &IpAddr| within(&network.external, ip);
    let address = |ip: &IpAddr| match is_external(ip) {
        true => Address::new(Address::EXTERNAL, ip),
        false => Address::new(Address::INTERNAL, ip),
    };
    let (first, last): (Vec<_>, Vec<_>) = ips
        .iter()
        .partition(|ip| !is_external(ip) || within(&network.sort_order, ip));
    let hostname = Address::new(Address::HOSTNAME, &node.name);
    first
        .into_iter()
        .map(address)
        .chain([hostname])
        .chain(last.into_iter().map(address))
        .collect()
}

fn published(node: &NodeView, kind: &str) -> impl Iterator<Item = IpAddr> {
    let of_kind = node.addresses.iter().filter(move |it| &*it.kind == kind);
    of_kind.filter_map(Address::ip)
}

fn usable(reported: &[GuestAddress], node: &NodeView, network: &Network) -> Vec<IpAddr> {
    // The cluster reaches the Node by these, so no guess about an address's purpose removes them.
    let in_use = [Address::INTERNAL, Address::EXTERNAL].map(|kind| published(node, kind).next());
    let is_in_use = |ip: IpAddr| in_use.contains(&Some(ip));

    let routable = || reported.iter().filter(|it| it.is_routable());
    let is_single = |it: &GuestAddress| it.ip.is_ipv4() && it.prefix == Some(32);
    let on_a_subnet = routable().filter(|it| it.ip.is_ipv4() && !is_single(it));
    let on_a_subnet: BTreeSet<_> = on_a_subnet.map(|it| it.mac).collect();
    // kube-vip and its like put a /32 beside the NIC's own address.
    let is_virtual = |it: &GuestAddress| is_single(it) && on_a_subnet.contains(&it.mac);
    let mut ips: Vec<_> = routable()
        .filter(|it| (!is_virtual(it) || is_in_use(it.ip)) && is_allowed(&it.ip, network))
        .map(|it| it.ip)
        .collect();

    // The Go controller leaves unique local addresses out.
    let is_unique_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unique_local());
    let is_asked_for =
        |ip: &IpAddr| within(&network.sort_order, ip) || within(&network.external, ip);
    if !ips.iter().all(is_unique_local) {
        ips.retain(|ip| !is_unique_local(ip) || is_asked_for(ip) || is_in_use(*ip));
    }
    ips
}

fn is_allowed(ip: &IpAddr, network: &Network) -> bool {
    !(within(&network.hidden, ip) || (network.ipv6_disabled && ip.is_ipv6()))
}

fn within(networks: &[IpNet], ip: &IpAddr) -> bool {
    networks.iter().any(|network| network.contains(ip))
}

/// By `ip_sort_order`, without repeats. Among equals the published ones keep their places, so that
/// a floating address cannot displace them.
fn in_order(mut ips: Vec<IpAddr>, node: &NodeView, network: &Network) -> Vec<IpAddr> {
    let mut seen = BTreeSet::new();
    ips.retain(|ip| seen.insert(*ip));
    let mut places = HashMap::new();
    for (place, ip) in node.published_ips().enumerate() {
        places.entry(ip).or_insert(place);
    }
    ips.sort_by_cached_key(|ip| {
        let rank = network.sort_order.iter().position(|net| net.contains(ip));
        (
            rank.unwrap_or(usize::MAX),
            places.get(ip).copied().unwrap_or(usize::MAX),
            rank.map(|_| *ip),
        )
    });
    ips.truncate(MOST_DISCOVERED);
    ips
}
