//! A Node's addresses: the kubelet's first, then those of its guest.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::config::Network;
use crate::evidence::{AgentAddresses, Guest};
use crate::model::{Address, GuestAddress, InterfaceKind, Kind, NodeView, Problem, Record};

/// A guest can report thousands, and every watcher of Nodes would have to carry them.
const MOST_DISCOVERED: usize = 32;

/// The whole list, or `None` while the guest has yet to answer.
pub fn wanted(
    node: &NodeView,
    guest: &Guest,
    network: &Network,
    record: &mut Record,
) -> Option<Vec<Address>> {
    if !node.provided_ips.is_empty() {
        record.from_config = false;
        return Some(from_kubelet(node, guest, network));
    }
    (guest.agent != AgentAddresses::NotAsked).then(|| from_guest(node, guest, network, record))
}

/// As upstream's filter has it: a provided address comes first, and displaces the others of its type.
fn from_kubelet(node: &NodeView, guest: &Guest, network: &Network) -> Vec<Address> {
    let mut external = match &guest.agent {
        _ if !network.discover => Vec::new(),
        AgentAddresses::Reported(reported) if !reported.is_empty() => usable(node, guest, network),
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
    let reported = usable(node, guest, network);
    // An address that the kubelet or the agent found does not yield to a static one, which may
    // be that of another NIC.
    let never_answers = matches!(
        guest.agent,
        AgentAddresses::NoAgent | AgentAddresses::Forbidden
    );
    let follows_config = record.from_config && never_answers && !configured.is_empty();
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

fn reported(guest: &Guest) -> impl Iterator<Item = &GuestAddress> {
    let addresses = match &guest.agent {
        AgentAddresses::Reported(addresses) => &addresses[..],
        _ => &[],
    };
    addresses.iter().filter(|it| it.is_routable())
}

/// The reported addresses that are the Node's own, the surest first.
fn usable(node: &NodeView, guest: &Guest, network: &Network) -> Vec<IpAddr> {
    // The cluster reaches the Node by these, so no guess about an address's purpose removes them.
    let in_use = [Address::INTERNAL, Address::EXTERNAL].map(|kind| published(node, kind).next());
    let is_in_use = |ip: IpAddr| in_use.contains(&Some(ip));
    let is_named = |ip: IpAddr| within(&network.sort_order, &ip) || within(&network.external, &ip);

    let is_single = |it: &GuestAddress| it.ip.is_ipv4() && it.prefix == Some(32);
    let on_a_subnet = reported(guest).filter(|it| it.ip.is_ipv4() && !is_single(it));
    let on_a_subnet: BTreeSet<_> = on_a_subnet.map(GuestAddress::link).collect();
    let mut found: Vec<_> = reported(guest)
        .filter(|it| is_allowed(&it.ip, network))
        .map(|it| match it.kind(&guest.macs) {
            // kube-vip and its like put a /32 beside the NIC's own address.
            kind if is_single(it) && on_a_subnet.contains(&it.link()) => {
                (kind.max(InterfaceKind::Floating), it.ip)
            }
            kind => (kind, it.ip),
        })
        .filter(|(kind, ip)| match kind {
            InterfaceKind::Nic | InterfaceKind::NicByName => true,
            InterfaceKind::Other => is_named(*ip) || is_in_use(*ip),
            InterfaceKind::Floating => is_in_use(*ip),
            InterfaceKind::Internal => false,
        })
        .collect();
    found.sort_by_key(|(kind, _)| *kind);
    let mut ips: Vec<_> = found.into_iter().map(|(_, ip)| ip).collect();

    // The Go controller leaves unique local addresses out.
    let is_unique_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unique_local());
    if !ips.iter().all(is_unique_local) {
        ips.retain(|ip| !is_unique_local(ip) || is_named(*ip) || is_in_use(*ip));
    }
    ips
}

/// It names no address, since a guest that changes them would then be news each time.
pub fn why_none(guest: &Guest, network: &Network) -> Problem {
    let is_own = |it: &&GuestAddress| it.kind(&guest.macs) < InterfaceKind::Other;
    let own = reported(guest).filter(is_own).map(|it| &it.ip);
    let mut candidates = own.chain(&guest.static_addresses);
    let is_other = |it: &&GuestAddress| it.kind(&guest.macs) == InterfaceKind::Other;
    let vmid = guest.place.vmid;
    let (what, fix) = match &guest.agent {
        _ if candidates.any(|ip| !is_allowed(ip, network)) => (
            format!("the addresses of {guest} are all hidden by features.network"),
            "take out the range that begins with ! (or ipv6_support_disabled) there and reload \
             the service"
                .into(),
        ),
        AgentAddresses::NoAgent => (
            format!("{guest} has no guest agent"),
            format!(
                "install qemu-guest-agent in it, run `qm set {vmid} --agent 1` on its host, and \
                 stop and start the VM"
            ),
        ),
        AgentAddresses::Forbidden => (
            format!("the token may not ask {guest} for its addresses"),
            "give both the token and its user VM.GuestAgent.Audit (before Proxmox VE 9 it takes \
             VM.Monitor, which also lets them run commands as root in the guest)"
                .into(),
        ),
        AgentAddresses::Silent if guest.place.kind == Kind::Vm => (
            format!("the guest agent of {guest} does not answer"),
            "start qemu-guest-agent in the VM, with guest-network-get-interfaces allowed".into(),
        ),
        _ => match reported(guest).find(is_other) {
            Some(other) => (
                format!(
                    "{guest} has one only on {}, which does not look like a NIC",
                    other.interface
                ),
                "name its range in features.network.ip_sort_order and reload the service".into(),
            ),
            None => (
                format!("{guest} reports none on its NICs"),
                "check its network and DHCP".into(),
            ),
        },
    };
    Problem::new(what, format_args!("{fix}. Or set the kubelet's --node-ip"))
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
