//! May this kubelet have this serving certificate? `docs/certificates.md` numbers the rules.
//!
//! A kubelet writes its own addresses and annotations, so those can only ever speak against it.

mod doubt;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

pub use doubt::{Doubt, Objection};

use crate::config::Config;
use crate::evidence::{Guest, Power, Presence};
use crate::model::{
    AltNames, ClusterNames, HostAddresses, NodeView, Nodes, Problem, Region, SigningRequest, VmId,
    is_routable, short_name,
};

const MOST_ADDRESSES: usize = 8;
const NODE_GROUP: &str = "system:nodes";
/// A kubelet cannot give itself this label.
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// What was last concluded about a Node.
type PresenceOf<'a> = Box<dyn Fn(&NodeView) -> Option<&'a Presence> + 'a>;

pub struct Facts<'a> {
    pub config: &'a Config,
    pub nodes: &'a Nodes,
    pub presence: PresenceOf<'a>,
    /// Of every guest whose config has been read.
    pub static_addresses: Vec<(&'a Region, VmId, &'a [IpAddr])>,
}

/// What is read for the sake of certificates alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reserved {
    pub hosts: BTreeMap<Region, HostAddresses>,
    pub cluster: ClusterNames,
}

/// `Ok` means approve. `reserved` is `None` until it has been read, and the rules that can do
/// without it come first, so that nothing is read for a request that fails those.
pub fn judge(
    request: &SigningRequest,
    facts: &Facts,
    reserved: Option<&Result<Reserved, Problem>>,
) -> Result<(), Doubt> {
    let (name, names) = from_a_kubelet(request)?;
    let node = facts.nodes.get(name).filter(|node| !node.terminating);
    let node = node.ok_or(Doubt::NoNode)?;
    let guest = running_guest(node, facts)?;
    let claim = Claim { node, guest, facts };

    if !names.dns.iter().any(|asked| asked == name) {
        return Err(Doubt::NameMissing);
    }
    if names.dns.len() > 2 {
        return Err(Doubt::TooManyNames);
    }
    if names.ips.len() > MOST_ADDRESSES {
        return Err(Doubt::TooManyAddresses);
    }
    each(names, |name| claim.name(name), |ip| claim.address(ip))?;

    let reserved = reserved.ok_or(Doubt::Unread)?.as_ref();
    let reserved = reserved.map_err(|problem| Doubt::Failed(problem.clone()))?;
    if let Some(other) = claim.other_nodes().find(|other| claim.shares_guest(other)) {
        return Err(Doubt::SharedGuest(other.name.clone()));
    }
    each(
        names,
        |name| claim.owner_of_name(name, reserved),
        |ip| claim.owner_of_address(ip, reserved),
    )
}

fn each(
    names: &AltNames,
    against_name: impl Fn(&str) -> Option<Objection>,
    against_address: impl Fn(IpAddr) -> Option<Objection>,
) -> Result<(), Doubt> {
    let name = |name: &String| against_name(name).map(|why| Doubt::Name(name.clone(), why));
    let address = |ip: &IpAddr| against_address(*ip).map(|why| Doubt::Address(*ip, why));
    let first = names.dns.iter().find_map(name);
    let first = first.or_else(|| names.ips.iter().find_map(address));
    first.map_or(Ok(()), Err)
}

/// Rule 1. Gives the Node's name, and what it asks for.
fn from_a_kubelet(request: &SigningRequest) -> Result<(&str, &AltNames), Doubt> {
    let in_group = request.groups.iter().any(|group| &**group == NODE_GROUP);
    let node = request.node().filter(|_| in_group);
    let node = node.ok_or(Doubt::NotAKubelet)?;
    let content = request.content.as_ref();
    let content = content.map_err(|flaw| Doubt::Malformed(flaw))?;
    if *content.common_name != *request.requester || content.organization != NODE_GROUP {
        return Err(Doubt::Malformed("has a subject that is not its sender's"));
    }
    let mut usages: Vec<&str> = request.usages.iter().map(|usage| &**usage).collect();
    // An RSA key adds this one.
    usages.retain(|usage| *usage != "key encipherment");
    usages.sort_unstable();
    if usages != ["digital signature", "server auth"] {
        return Err(Doubt::Malformed("has usages that are not a kubelet's"));
    }
    Ok((node, &content.names))
}

/// Rule 2, as far as it is about this Node alone.
fn running_guest<'a>(node: &NodeView, facts: &Facts<'a>) -> Result<&'a Guest, Doubt> {
    if node.marks.ignore || node.marks.bare_metal {
        return Err(Doubt::Unmanaged);
    }
    if node.is_uninitialized() {
        return Err(Doubt::Uninitialized);
    }
    match (facts.presence)(node) {
        Some(Presence::Present(guest)) if guest.power == Power::Running => Ok(guest),
        Some(Presence::Present(_) | Presence::HostDown(_) | Presence::Gone(_)) => {
            Err(Doubt::NotRunning)
        }
        None => Err(Doubt::Searching),
        Some(Presence::Unknown(reason)) => Err(Doubt::NoGuest(reason.problem().what)),
    }
}

/// A Node with a running guest, whose names and addresses are in question.
struct Claim<'a, 'f> {
    node: &'a NodeView,
    guest: &'a Guest,
    facts: &'a Facts<'f>,
}

impl Claim<'_, '_> {
    fn other_nodes(&self) -> impl Iterator<Item = &NodeView> {
        let all = self.facts.nodes.values();
        all.filter(|other| other.name != self.node.name)
    }

    fn is_its_guest(&self, region: &Region, vmid: VmId) -> bool {
        self.guest.region == *region && self.guest.place.vmid == vmid
    }

    /// The other Node may not have been examined yet, so what it says of itself counts too.
    fn shares_guest(&self, other: &NodeView) -> bool {
        let is_matched = matches!((self.facts.presence)(other),
            Some(Presence::Present(its)) if self.is_its_guest(&its.region, its.place.vmid));
        let would_match = match self.guest.uuid {
            Some(uuid) => other.system_uuid.is_some_and(|its| its.same_machine(uuid)),
            None => (other.home()).is_some_and(|(region, vmid)| self.is_its_guest(&region, vmid)),
        };
        is_matched || would_match
    }

    fn is_static(&self, ip: IpAddr) -> bool {
        has(self.guest.static_addresses.iter().copied(), ip)
    }

    fn name(&self, name: &str) -> Option<Objection> {
        let own = &*self.node.name;
        let domain = name.strip_prefix(own).and_then(|it| it.strip_prefix('.'));
        let is_service = name.split('.').skip(1).any(|label| label == "svc");
        if name != own && !domain.is_some_and(is_domain) {
            Some(Objection::NotItsName)
        } else if name != own && !lists_name(self.node, name) {
            Some(Objection::NotPublished)
        } else if name == "localhost" || short_name(name) == "kubernetes" || is_service {
            Some(Objection::InCluster)
        } else {
            None
        }
    }

    fn address(&self, ip: IpAddr) -> Option<Objection> {
        let settings = &self.facts.config.certificates;
        if !has(self.node.published_ips(), ip) {
            Some(Objection::NotPublished)
        } else if !is_routable(ip) {
            Some(Objection::NotRoutable)
        } else if covers(&settings.deny, ip) {
            Some(Objection::Denied)
        } else if settings.proven_only && !self.is_static(ip) {
            Some(Objection::Unproven)
        } else {
            None
        }
    }

    fn owner_of_name(&self, name: &str, reserved: &Reserved) -> Option<Objection> {
        let mut hosts = reserved.hosts.values().flat_map(HostAddresses::keys);
        let is_rival = |other: &&NodeView| *other.name == *name || lists_name(other, name);
        let among = |names: &AltNames| names.dns.iter().any(|other| other == name);
        if let Some(host) = hosts.find(|host| host.eq_ignore_ascii_case(short_name(name))) {
            Some(Objection::Host(host.clone()))
        } else if among(&self.proxmox_urls()) {
            Some(Objection::ProxmoxUrl)
        } else if *self.node.name != *name
            && let Some(other) = self.other_nodes().find(is_rival)
        {
            Some(Objection::OtherNode(other.name.clone()))
        } else {
            self.against_api_server(among(&reserved.cluster.api_server))
        }
    }

    fn owner_of_address(&self, ip: IpAddr, reserved: &Reserved) -> Option<Objection> {
        let mut hosts = reserved.hosts.values().flatten();
        let mut nodes = self.facts.nodes.values();
        let mut configs = self.facts.static_addresses.iter();
        let in_other_config = |(region, vmid, ips): &&(&Region, VmId, &[IpAddr])| {
            has(ips.iter().copied(), ip) && !self.is_its_guest(region, *vmid)
        };
        let is_rival = |other: &&NodeView| {
            let provided = other.provided_ips.iter().copied();
            has(other.published_ips().chain(provided), ip)
        };
        if let Some((host, _)) = hosts.find(|(_, its)| has(**its, ip)) {
            Some(Objection::Host(host.clone()))
        } else if self.proxmox_urls().ips.contains(&ip) {
            Some(Objection::ProxmoxUrl)
        } else if covers(&reserved.cluster.services, ip) {
            Some(Objection::ServiceRange)
        } else if nodes.any(|node| covers(&node.pod_cidrs, ip)) {
            Some(Objection::PodRange)
        } else if let Some((region, vmid, _)) = configs.find(in_other_config) {
            Some(Objection::OtherGuest((*region).clone(), *vmid))
        } else if !self.is_static(ip)
            && let Some(other) = self.other_nodes().find(is_rival)
        {
            Some(Objection::OtherNode(other.name.clone()))
        } else {
            self.against_api_server(reserved.cluster.api_server.ips.contains(&ip))
        }
    }

    /// Rule 6.
    fn against_api_server(&self, is_api_servers: bool) -> Option<Objection> {
        let is_worker = self.node.labels.get(CONTROL_PLANE).is_none();
        (is_api_servers && is_worker).then_some(Objection::ApiServer)
    }

    fn proxmox_urls(&self) -> AltNames {
        let mut names = AltNames::default();
        let urls = self.facts.config.clusters.iter().flat_map(|it| &it.urls);
        urls.for_each(|url| names.add_host_of(url));
        names
    }
}

fn has(addresses: impl IntoIterator<Item = IpAddr>, ip: IpAddr) -> bool {
    addresses.into_iter().any(|its| its.to_canonical() == ip)
}

fn covers(ranges: &[IpNet], ip: IpAddr) -> bool {
    ranges.iter().any(|range| range.contains(&ip))
}

fn lists_name(node: &NodeView, name: &str) -> bool {
    let mut listed = node.addresses.iter().map(|entry| &entry.address);
    listed.any(|its| its.trim_end_matches('.').eq_ignore_ascii_case(name))
}

/// No wildcard, and no final dot, with which a name would pass for a different one here.
fn is_domain(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
    (text.split('.')).all(|label| !label.is_empty() && label.chars().all(is_plain))
}
