//! May this kubelet have this serving certificate? `docs/internals/certificates.md` has the rules.
//!
//! A kubelet writes its own addresses and annotations, so those can only ever speak against it.

mod claims;
mod doubt;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

pub use claims::Granted;
pub use doubt::{Doubt, Objection};

use crate::config::Config;
use crate::evidence::{Conclusion, Guest, Power, Presence, Reason};
use crate::model::{
    AltNames, ClusterNames, GuestConfig, HostAddresses, NodeView, Nodes, Problem, ProviderId,
    Ready, Region, SigningRequest, VmId, is_routable, short_name,
};
use claims::{Claim, Claims};

/// In one request. And of IPv4, in all the requests of one run of a guest.
const MOST_ADDRESSES: usize = 8;
const NODE_GROUP: &str = "system:nodes";
/// A kubelet cannot give itself this label.
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

pub type GuestKey = (Region, VmId);
/// `Ok` means approve, and names the requester's guest.
pub type Verdict = Result<GuestKey, Doubt>;

pub struct Facts<'a> {
    pub config: &'a Config,
    pub nodes: &'a Nodes,
    /// `None` while that Node is being looked up.
    pub conclusion: &'a dyn Fn(&NodeView) -> Option<&'a Conclusion>,
    pub guests: BTreeMap<GuestKey, Listed<'a>>,
    /// Whether every guest's config has been read lately, or could not be.
    pub configs_are_read: bool,
    /// `None` until it has been read.
    pub reserved: Option<&'a Result<Reserved, Problem>>,
    pub granted: &'a Granted,
}

/// A guest in the latest listing.
pub struct Listed<'a> {
    pub running: bool,
    /// The last that could be read.
    pub config: Option<&'a GuestConfig>,
}

/// What is read for the sake of certificates alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reserved {
    pub hosts: BTreeMap<Region, HostAddresses>,
    pub cluster: ClusterNames,
}

/// One verdict for each request.
pub fn judge(requests: &[SigningRequest], facts: &Facts) -> Vec<Verdict> {
    let claims = Claims::new(facts);
    let verdict = |request| {
        let (name, names) = from_a_kubelet(request)?;
        let node = facts.nodes.get(name).filter(|node| !node.terminating);
        let node = node.ok_or(Doubt::NoNode)?;
        let guest = running_guest(node, facts)?;
        let key = (guest.region.clone(), guest.place.vmid);
        let sender = Sender {
            node,
            guest,
            key,
            facts,
            claims: &claims,
        };
        sender.may_have(names).map(|()| sender.key)
    };
    requests.iter().map(verdict).collect()
}

/// Gives the Node's name, and what it asks for.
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

fn running_guest<'a>(node: &NodeView, facts: &Facts<'a>) -> Result<&'a Guest, Doubt> {
    use Reason::{Foreign, Malformed, NoProviderId, Unconfigured};
    if node.marks.ignore || node.marks.bare_metal {
        return Err(Doubt::Unmanaged);
    }
    if node.is_uninitialized() {
        return Err(Doubt::Uninitialized);
    }
    let conclusion = (facts.conclusion)(node).ok_or(Doubt::Searching)?;
    match (conclusion.guest(), &conclusion.presence) {
        (Some(guest), _) if guest.power == Power::Running => Ok(guest),
        (None, Presence::Unknown(reason)) => Err(Doubt::NoGuest(match reason {
            // These keep us from changing the Node. What a certificate lacks is a guest.
            Foreign(_) | Malformed(_) | NoProviderId | Unconfigured(_) => Problem::new(
                "no running guest is known to have its UUID",
                "check that its VM's Proxmox cluster is in the config and answers, and that the \
                 token has VM.Audit on the VM",
            ),
            reason => reason.problem(),
        })),
        _ => Err(Doubt::NotRunning),
    }
}

/// A Node with a running guest, whose names and addresses are in question.
struct Sender<'a, 'f> {
    node: &'a NodeView,
    guest: &'a Guest,
    key: GuestKey,
    facts: &'a Facts<'f>,
    claims: &'a Claims<'f>,
}

impl Sender<'_, '_> {
    /// The rules that need no reading come first, so nothing is read for a request that fails them.
    fn may_have(&self, names: &AltNames) -> Result<(), Doubt> {
        if self.is_in_another_guest() {
            return Err(Doubt::OtherProviderId(self.key.clone()));
        }
        if names.dns.len() > 2 {
            return Err(Doubt::TooManyNames);
        }
        if names.ips.len() > MOST_ADDRESSES {
            return Err(Doubt::TooManyAddresses);
        }
        each(names, |name| self.name(name), |ip| self.address(ip))?;
        if self.facts.granted.with(&self.key, &names.ips).len() > MOST_ADDRESSES {
            return Err(Doubt::TooManyInOneRun);
        }
        let left_over = self.left_over_nodes()?;

        let reserved = self.facts.reserved.ok_or(Doubt::Unread)?.as_ref();
        let reserved = reserved.map_err(|problem| Doubt::Failed(problem.clone()))?;
        each(
            names,
            |name| self.owner_of_name(name, reserved, &left_over),
            |ip| self.owner_of_address(ip, reserved, &left_over),
        )?;
        self.facts
            .configs_are_read
            .then_some(())
            .ok_or(Doubt::ConfigsUnread)
    }

    /// A kubelet can report any UUID, but cannot change its providerID. So the UUID is believed
    /// against the providerID only once the guest that this names has stopped or gone.
    fn is_in_another_guest(&self) -> bool {
        match &self.node.provider_id {
            ProviderId::Vm(region, vmid) => {
                let named = (region.clone(), *vmid);
                named != self.key && self.facts.guests.get(&named).is_some_and(|it| it.running)
            }
            ProviderId::Uuid(named) => !self.guest.uuid.is_some_and(|it| it.same_machine(*named)),
            _ => false,
        }
    }

    /// The guest's other Nodes, if all are left over: silent while this one is not, as after a
    /// change of host name.
    fn left_over_nodes(&self) -> Result<Vec<&NodeView>, Doubt> {
        // Another Node may not have been looked up yet, so what it says of itself counts too.
        let by_itself = self
            .guest
            .uuid
            .map_or(Claim::Home(self.key.clone()), Claim::machine);
        let claims = [by_itself, Claim::Guest(self.key.clone())];
        let others = claims.iter().flat_map(|claim| self.others_with(claim));
        let is_silent = |node: &NodeView| node.ready == Ready::Unknown;
        // A UUID, which a kubelet may make up, does not displace a providerID.
        let has_id = |node: &NodeView| node.provider_id.is_proxmox();
        let is_left_over = |other| {
            is_silent(other) && !is_silent(self.node) && (has_id(self.node) || !has_id(other))
        };
        others
            .map(|other| match is_left_over(other) {
                true => Ok(other),
                false => Err(Doubt::SharedGuest(other.name.clone())),
            })
            .collect()
    }

    fn others_with(&self, claim: &Claim) -> impl Iterator<Item = &NodeView> + use<'_> {
        self.claims
            .nodes_with(claim)
            .filter(|other| other.name != self.node.name)
    }

    fn disputed(&self, claim: Claim, left_over: &[&NodeView]) -> Option<Objection> {
        let counts = |other: &&NodeView| left_over.iter().all(|it| it.name != other.name);
        let other = self.others_with(&claim).find(counts)?;
        Some(Objection::OtherNode(other.name.clone()))
    }

    fn is_static(&self, ip: IpAddr) -> bool {
        has(self.guest.static_addresses.iter().copied(), ip)
    }

    fn name(&self, name: &str) -> Option<Objection> {
        let own = &*self.node.name;
        let domain = name.strip_prefix(own).and_then(|it| it.strip_prefix('.'));
        let is_service = name.split('.').skip(1).any(|label| label == "svc");
        if name != own && name != short_name(own) && !domain.is_some_and(is_domain) {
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

    fn owner_of_name(
        &self,
        name: &str,
        reserved: &Reserved,
        left_over: &[&NodeView],
    ) -> Option<Objection> {
        let mut hosts = reserved.hosts.values().flat_map(HostAddresses::keys);
        let among = |names: &AltNames| names.dns.iter().any(|other| other == name);
        if let Some(host) = hosts.find(|host| host.eq_ignore_ascii_case(short_name(name))) {
            Some(Objection::Host(host.clone()))
        } else if among(&self.claims.proxmox_urls) {
            Some(Objection::ProxmoxUrl)
        } else if *self.node.name != *name
            && let Some(dispute) = self.disputed(Claim::Name(name.into()), left_over)
        {
            Some(dispute)
        } else {
            self.against_api_server(among(&reserved.cluster.api_server))
        }
    }

    fn owner_of_address(
        &self,
        ip: IpAddr,
        reserved: &Reserved,
        left_over: &[&NodeView],
    ) -> Option<Objection> {
        let mut hosts = reserved.hosts.values().flatten();
        if let Some((host, _)) = hosts.find(|(_, its)| has(**its, ip)) {
            Some(Objection::Host(host.clone()))
        } else if self.claims.proxmox_urls.ips.contains(&ip) {
            Some(Objection::ProxmoxUrl)
        } else if covers(&reserved.cluster.services, ip) {
            Some(Objection::ServiceRange)
        } else if covers(&self.claims.pod_ranges, ip) {
            Some(Objection::PodRange)
        } else if !self.is_static(ip)
            && let in_a_config = self.claims.in_configs.get(&ip).cloned()
            && let Some(owner) =
                in_a_config.or_else(|| self.disputed(Claim::Address(ip), left_over))
        {
            Some(owner)
        } else {
            self.against_api_server(reserved.cluster.api_server.ips.contains(&ip))
        }
    }

    fn against_api_server(&self, is_api_servers: bool) -> Option<Objection> {
        let is_worker = self.node.labels.get(CONTROL_PLANE).is_none();
        (is_api_servers && is_worker).then_some(Objection::ApiServer)
    }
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
