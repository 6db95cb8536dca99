//! Who has which name and address, indexed once for all the pending requests.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Facts, GuestKey, Objection};
use crate::model::{AltNames, NodeView, Uuid};

/// What a Node may say is its own.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// In lower case, with no final dot.
    Name(String),
    Address(IpAddr),
    Machine(Uuid),
    /// The guest that it is matched to.
    Guest(GuestKey),
    /// The guest that its providerID or record names.
    Home(GuestKey),
}

impl Claim {
    /// The same for either byte order.
    pub fn machine(uuid: Uuid) -> Self {
        Self::Machine(uuid.min(uuid.swapped()))
    }
}

#[derive(Default)]
pub struct Claims<'a> {
    by_nodes: BTreeMap<Claim, Vec<&'a NodeView>>,
    /// The guests' static addresses and their gateways.
    pub in_configs: BTreeMap<IpAddr, Objection>,
    pub pod_ranges: Vec<IpNet>,
    pub proxmox_urls: AltNames,
}

impl<'a> Claims<'a> {
    pub fn new(facts: &Facts<'a>) -> Self {
        let mut claims = Self::default();
        for node in facts.nodes.values() {
            for claim in claims_of(node, facts) {
                claims.by_nodes.entry(claim).or_default().push(node);
            }
            claims.pod_ranges.extend(&node.pod_cidrs);
        }
        claims.pod_ranges = IpNet::aggregate(&claims.pod_ranges);
        for (guest, listed) in &facts.guests {
            let Some(config) = listed.config else {
                continue;
            };
            let mut take = |ip: &IpAddr, why| claims.in_configs.insert(ip.to_canonical(), why);
            for ip in &config.gateways {
                take(ip, Objection::Gateway(guest.clone()));
            }
            // A template never runs, so its addresses are only what its clones begin with.
            for ip in config.static_addresses.iter().filter(|_| !config.template) {
                take(ip, Objection::OtherGuest(guest.clone()));
            }
        }
        for url in facts.config.clusters.iter().flat_map(|it| &it.urls) {
            claims.proxmox_urls.add_host_of(url);
        }
        claims
    }

    pub fn nodes_with(&self, claim: &Claim) -> impl Iterator<Item = &'a NodeView> + use<'a, '_> {
        self.by_nodes.get(claim).into_iter().flatten().copied()
    }
}

fn claims_of(node: &NodeView, facts: &Facts) -> BTreeSet<Claim> {
    let names = node.addresses.iter().filter(|it| it.ip().is_none());
    let names = names
        .map(|it| it.address.trim_end_matches('.'))
        .chain([&*node.name]);
    let ips = node
        .published_ips()
        .chain(node.provided_ips.iter().copied());
    let guest = (facts.conclusion)(node).and_then(|it| it.guest());
    let mut claims = BTreeSet::from_iter(names.map(|it| Claim::Name(it.to_ascii_lowercase())));
    claims.extend(ips.map(|ip| Claim::Address(ip.to_canonical())));
    claims.extend(node.system_uuid.map(Claim::machine));
    claims.extend(guest.map(|it| Claim::Guest((it.region.clone(), it.place.vmid))));
    claims.extend(node.home().map(Claim::Home));
    claims
}

/// The IPv4 addresses that have been approved for each guest since it was started.
///
/// A limit on them keeps one Node from collecting those that DHCP will give to future Nodes. IPv6
/// has too many to collect, and honest machines change theirs.
#[derive(Default)]
pub struct Granted(BTreeMap<GuestKey, Run>);

#[derive(Default)]
struct Run {
    uptime: u64,
    addresses: BTreeSet<IpAddr>,
}

impl Granted {
    pub fn add(&mut self, guest: GuestKey, ips: &[IpAddr]) {
        let addresses = self.with(&guest, ips);
        self.0.entry(guest).or_default().addresses = addresses;
    }

    /// All that the guest would have had, with these.
    pub(super) fn with(&self, guest: &GuestKey, ips: &[IpAddr]) -> BTreeSet<IpAddr> {
        let before = self.0.get(guest).into_iter().flat_map(|run| &run.addresses);
        before.chain(ips).copied().filter(IpAddr::is_ipv4).collect()
    }

    /// Forgets the guests that are no longer listed, or whose uptime has fallen. A VM's goes on
    /// through a reboot from inside.
    pub fn forget_ended_runs(&mut self, uptime_of: impl Fn(&GuestKey) -> Option<u64>) {
        self.0.retain(|guest, run| match uptime_of(guest) {
            None => false,
            // Stopped, or its host gives no statistics.
            Some(0) => true,
            Some(uptime) => uptime >= std::mem::replace(&mut run.uptime, uptime),
        });
    }
}
