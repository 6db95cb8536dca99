//! A Node's addresses: the kubelet's first, then what its guest has on its own NICs.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Action, EventReason, Notice, Plan};
use crate::config::Network;
use crate::evidence::{Guest, Report};
use crate::model::{Address, GuestAddress, NodeView};

pub fn plan(node: &NodeView, guest: &Guest, network: &Network, plan: &mut Plan) {
    let addresses = if node.provided_ips.is_empty() {
        if guest.report == Report::Nothing {
            return;
        }
        from_guest(node, guest, network)
    } else {
        from_kubelet(node, guest, network)
    };
    if addresses.iter().all(|address| address.ip().is_none()) {
        let message = format!(
            "has no IP address: its kubelet has no --node-ip, and {guest} reports none and has no \
             static one; set --node-ip, or run the guest agent and let the token ask it"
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
        Report::Addresses(reported) => usable(reported, network),
        _ => node
            .addresses
            .iter()
            .filter(|it| &*it.kind == Address::EXTERNAL)
            .filter_map(Address::ip)
            .collect(),
    };
    external.retain(|ip| within(&network.external, ip) && is_allowed(ip, network));
    sort(&mut external, node, network);

    let mut addresses = Vec::new();
    for ip in &node.provided_ips {
        addresses.push(Address::new(Address::INTERNAL, ip));
        addresses.extend(
            external
                .contains(ip)
                .then(|| Address::new(Address::EXTERNAL, ip)),
        );
    }
    addresses.push(Address::new(Address::HOSTNAME, &node.name));
    if !node.provided_ips.iter().any(|ip| external.contains(ip)) {
        addresses.extend(
            external
                .iter()
                .map(|ip| Address::new(Address::EXTERNAL, ip)),
        );
    }
    addresses
}

fn from_guest(node: &NodeView, guest: &Guest, network: &Network) -> Vec<Address> {
    let allowed = |ips: Vec<IpAddr>| {
        ips.into_iter()
            .filter(|ip| is_allowed(ip, network))
            .collect::<Vec<_>>()
    };
    let published = allowed(node.published_ips().collect());
    let configured = allowed(guest.static_addresses.to_vec());
    let reported = match &guest.report {
        Report::Addresses(reported) => allowed(usable(reported, network)),
        _ => Vec::new(),
    };
    // With no agent to ask, a static address that has been changed is the best there is.
    let readdressed = guest.report == Report::Unavailable
        && !configured.is_empty()
        && !configured.iter().any(|ip| published.contains(ip));
    let mut ips = if !reported.is_empty() {
        reported
    } else if published.is_empty() || readdressed {
        configured
    } else {
        published
    };
    sort(&mut ips, node, network);

    let is_external = |ip: &IpAddr| within(&network.external, ip);
    let address = |ip: &IpAddr| {
        Address::new(
            if is_external(ip) {
                Address::EXTERNAL
            } else {
                Address::INTERNAL
            },
            ip,
        )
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

fn usable(reported: &[GuestAddress], network: &Network) -> Vec<IpAddr> {
    let is_single = |address: &GuestAddress| address.ip.is_ipv4() && address.prefix == Some(32);
    // kube-vip and its like put a /32 beside the NIC's own address.
    let is_virtual = |address: &GuestAddress| {
        let is_own = |other: &GuestAddress| {
            other.mac == address.mac
                && other.ip.is_ipv4()
                && other.is_routable()
                && !is_single(other)
        };
        is_single(address) && reported.iter().any(is_own)
    };
    // The Go controller leaves unique local addresses out.
    let is_unique_local = |ip: IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unique_local());
    let is_asked_for =
        |ip: &IpAddr| within(&network.sort_order, ip) || within(&network.external, ip);
    let own = || {
        reported
            .iter()
            .filter(|it| it.is_routable() && !is_virtual(it))
            .map(|it| it.ip)
    };
    let has_others = own().any(|ip| !is_unique_local(ip));
    own()
        .filter(|ip| !is_unique_local(*ip) || is_asked_for(ip) || !has_others)
        .collect()
}

fn is_allowed(ip: &IpAddr, network: &Network) -> bool {
    !(within(&network.hidden, ip) || (network.ipv6_disabled && ip.is_ipv6()))
}

fn within(networks: &[IpNet], ip: &IpAddr) -> bool {
    networks.iter().any(|network| network.contains(ip))
}

/// By `ip_sort_order`. Among equals the published ones keep their places, so that a floating
/// address cannot displace them.
fn sort(ips: &mut Vec<IpAddr>, node: &NodeView, network: &Network) {
    let mut seen = Vec::new();
    ips.retain(|ip| {
        let is_new = !seen.contains(ip);
        seen.push(*ip);
        is_new
    });
    ips.sort_by_key(|ip| {
        let rank = network
            .sort_order
            .iter()
            .position(|network| network.contains(ip));
        let place = node.published_ips().position(|published| published == *ip);
        (
            rank.unwrap_or(usize::MAX),
            place.unwrap_or(usize::MAX),
            rank.map(|_| *ip),
        )
    });
}
