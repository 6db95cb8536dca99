//! Why a request stays pending, and the way out.

use std::net::IpAddr;

use super::{CONTROL_PLANE, GuestKey, MOST_ADDRESSES};
use crate::model::{Host, NodeName, Problem, SigningRequest, text};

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
    NoGuest(Problem),
    NotRunning,
    /// Its UUID is this guest's, and its providerID another's.
    OtherProviderId(GuestKey),
    SharedGuest(NodeName),
    /// The hosts' addresses and the cluster's own have not been asked for yet.
    Unread,
    /// They cannot be read, or the approval cannot be written.
    Failed(Problem),
    ConfigsUnread,
    TooManyNames,
    TooManyAddresses,
    TooManyInOneRun,
    Name(String, Objection),
    Address(IpAddr, Objection),
}

/// What speaks against one name or address. Each reads on from "which".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Objection {
    #[error("is not the Node's name, with or without a domain")]
    NotItsName,
    #[error("is not among the Node's addresses")]
    NotPublished,
    #[error("is a name that Pods use for something else")]
    InCluster,
    #[error("is not an address of one machine on a network")]
    NotRoutable,
    #[error("belongs to the Proxmox host {0}")]
    Host(Host),
    #[error("is where the config reaches Proxmox")]
    ProxmoxUrl,
    #[error("is in a range for Pods")]
    PodRange,
    #[error("is reserved for a Service")]
    ServiceRange,
    #[error("is in certificates.deny_cidrs")]
    Denied,
    #[error("is in the Proxmox config of guest {} in {}", .0.1, .0.0)]
    OtherGuest(GuestKey),
    #[error("is the gateway of guest {} in {}", .0.1, .0.0)]
    Gateway(GuestKey),
    #[error("is not in its guest's Proxmox config, as `certificates.addresses: proven` demands")]
    Unproven,
    #[error("Node {0} has too")]
    OtherNode(NodeName),
    #[error("is the API server's, and the Node is not labelled {CONTROL_PLANE}")]
    ApiServer,
}

impl Doubt {
    /// Every honest request may meet these on its way.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Uninitialized | Self::Searching | Self::Unread | Self::ConfigsUnread
        )
    }

    pub fn problem(&self, request: &SigningRequest) -> Problem {
        let name = text::quoted(&request.name);
        let by_hand = format!(
            "its sender could pose as every name and address in it, so only if all are that \
             Node's own, run: kubectl certificate approve {name}"
        );
        let fix = match self.way_out() {
            Some(way_out) => format!("{way_out}. Or approve it by hand: {by_hand}"),
            None => by_hand,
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
            Self::NoGuest(why) => format!("the Node is not matched to a guest ({})", why.what),
            Self::NotRunning => "the Node's guest is not running".into(),
            Self::OtherProviderId((region, vmid)) => format!(
                "the Node has the UUID of guest {vmid} in {region}, and the providerID of another"
            ),
            Self::SharedGuest(other) => format!("Node {other} matches the same guest"),
            Self::Unread => "the hosts' and the cluster's addresses are not read yet".into(),
            Self::Failed(problem) => problem.what.clone(),
            Self::ConfigsUnread => "the other guests' configs are not all read yet".into(),
            Self::TooManyNames => "it asks for more than two DNS names".into(),
            Self::TooManyAddresses => format!("it asks for more than {MOST_ADDRESSES} addresses"),
            Self::TooManyInOneRun => format!(
                "its guest would have had more than {MOST_ADDRESSES} IPv4 addresses approved since it was started"
            ),
            Self::Name(name, why) => format!("it asks for {name:.253}, which {why}"),
            Self::Address(ip, why) => format!("it asks for {ip}, which {why}"),
        }
    }

    /// What an honest kubelet's admin can do, other than to approve it by hand.
    fn way_out(&self) -> Option<String> {
        use Objection::*;
        let words = match self {
            Self::NoGuest(problem) | Self::Failed(problem) => return problem.fix.clone(),
            Self::SharedGuest(other)
            | Self::Name(_, OtherNode(other))
            | Self::Address(_, OtherNode(other)) => {
                &format!("if {other} is left over, remove it with `kubectl delete node {other}`")
            }
            Self::OtherProviderId(_) => {
                "if its VM was restored or moved, delete the Node and restart its kubelet"
            }
            Self::TooManyInOneRun => "if that is as it should be, stop the guest and start it",
            Self::Name(_, NotPublished) | Self::Address(_, NotPublished) => {
                "restart the kubelet, so that it asks anew"
            }
            Self::Address(_, OtherGuest(_) | Gateway(_) | Unproven) => {
                "if it is this guest's, put it into this guest's Proxmox config, and stop and start the guest"
            }
            Self::Name(_, ApiServer) | Self::Address(_, ApiServer) => {
                "give it that label if it is in the control plane"
            }
            Self::TooManyAddresses | Self::Address(..) => {
                "keep what is not the Node's own out of its addresses, with the kubelet's \
                 --node-ip or with features.network, and restart the kubelet"
            }
            _ => return None,
        };
        Some(words.into())
    }
}
