//! Why a request stays pending.

use std::net::IpAddr;

use crate::model::{Host, NodeName, Problem, Region, SigningRequest, VmId, text};

#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    NotAKubelet,
    /// What is wrong with it, as in "is over 16 KiB".
    Malformed(&'static str),
    NoNode,
    Uninitialized,
    Unmanaged,
    /// Its guest is being looked for.
    Searching,
    NoGuest(String),
    NotRunning,
    SharedGuest(NodeName),
    /// The hosts' addresses and the cluster's own have not been asked for yet.
    Unread,
    /// They cannot be read, or the approval cannot be written.
    Failed(Problem),
    NameMissing,
    TooManyNames,
    TooManyAddresses,
    Name(String, Objection),
    Address(IpAddr, Objection),
}

/// What speaks against one name or address.
#[derive(Clone, Debug, PartialEq)]
pub enum Objection {
    NotItsName,
    NotPublished,
    InCluster,
    NotRoutable,
    Host(Host),
    ProxmoxUrl,
    PodRange,
    ServiceRange,
    Denied,
    OtherGuest(Region, VmId),
    Unproven,
    OtherNode(NodeName),
    ApiServer,
}

impl Doubt {
    /// Every honest request may meet these on its way, so they are worth no warning.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Uninitialized | Self::Searching | Self::Unread)
    }

    pub fn problem(&self, request: &SigningRequest) -> Problem {
        let name = text::quoted(&request.name);
        let by_hand = format!(
            "its sender could pose as every name and address in it, so only if all are that \
             Node's own, run: kubectl certificate approve {name}"
        );
        let fix = match self {
            Self::Failed(Problem { fix: Some(fix), .. }) => {
                format!("{fix}. Or approve it by hand: {by_hand}")
            }
            _ => by_hand,
        };
        // The requester chooses the name, as it does what is in the request.
        let what = format!("certificate request {name} stays pending: {}", self.what());
        Problem::new(text::escape(&what), text::escape(&fix))
    }

    /// The same for each request that meets the same obstacle.
    pub fn what(&self) -> String {
        match self {
            Self::NotAKubelet => "no kubelet sent it".into(),
            Self::Malformed(flaw) => format!("it {flaw}"),
            Self::NoNode => "the Node of the kubelet that sent it does not exist".into(),
            Self::Uninitialized => "the Node is not initialised yet".into(),
            Self::Unmanaged => "the Node is marked proxmox-ccm/ignore or bare-metal".into(),
            Self::Searching => "the Node's guest has not been found yet".into(),
            Self::NoGuest(why) => format!("the Node is not matched to a guest ({why})"),
            Self::NotRunning => "the Node's guest is not running".into(),
            Self::SharedGuest(other) => format!("Node {other} matches the same guest"),
            Self::Unread => "the hosts' and the cluster's addresses are not read yet".into(),
            Self::Failed(problem) => problem.what.clone(),
            Self::NameMissing => "it does not ask for the Node's name".into(),
            Self::TooManyNames => "it asks for more than two DNS names".into(),
            Self::TooManyAddresses => "it asks for more than 8 addresses".into(),
            Self::Name(name, why) => format!("it asks for {name:.253}, which {}", why.clause()),
            Self::Address(ip, why) => format!("it asks for {ip}, which {}", why.clause()),
        }
    }
}

impl Objection {
    fn clause(&self) -> String {
        match self {
            Self::NotItsName => "is not the Node's name, with or without a domain".into(),
            Self::NotPublished => "is not among the Node's addresses".into(),
            Self::InCluster => "is a name that Pods use for something else".into(),
            Self::NotRoutable => "is not an address of one machine on a network".into(),
            Self::Host(host) => format!("belongs to the Proxmox host {host}"),
            Self::ProxmoxUrl => "is where the config reaches Proxmox".into(),
            Self::PodRange => "is in a range for Pods".into(),
            Self::ServiceRange => "is reserved for a Service".into(),
            Self::Denied => "is in certificates.deny_cidrs".into(),
            Self::OtherGuest(region, vmid) => {
                format!("is in the Proxmox config of guest {vmid} in {region}")
            }
            Self::Unproven => "is not in its guest's Proxmox config, as \
                               `certificates.addresses: proven` demands"
                .into(),
            Self::OtherNode(other) => format!("Node {other} has too"),
            Self::ApiServer => "is the API server's, and the Node is not labelled \
                                node-role.kubernetes.io/control-plane"
                .into(),
        }
    }
}
