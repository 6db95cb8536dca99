//! What an examination concludes.

use std::fmt;
use std::net::IpAddr;

use super::{Proof, Reason};
use crate::model::{Failure, GuestAddress, Kind, Mac, Place, Region, Uuid};

#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    Present(Box<Guest>),
    /// Not knowing is not absence: it changes nothing.
    Unknown(Reason),
    Gone(Proof),
}

/// A Node's own guest.
#[derive(Clone, Debug, PartialEq)]
pub struct Guest {
    pub region: Region,
    pub place: Place,
    /// `None` when it was matched by providerID or by name.
    pub uuid: Option<Uuid>,
    pub power: Power,
    pub sku: Option<Box<str>>,
    pub cpus: u32,
    pub memory_mib: u64,
    pub tags: Box<[Box<str>]>,
    /// The groups that its host is in, sorted. `Ok(None)` when nobody has asked.
    pub ha_groups: Result<Option<Vec<String>>, Failure>,
    pub agent: AgentAddresses,
    /// Of its `netN`.
    pub macs: Box<[Mac]>,
    pub static_addresses: Box<[IpAddr]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    /// By its own host's word, and that host is in a cluster with quorum.
    Stopped,
    /// Stopped for all of `out_of_service_after`, with a silent kubelet and no running copy.
    OutOfService,
}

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

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { host, kind, vmid } = &self.place;
        let kind = match kind {
            Kind::Vm => "VM",
            Kind::Container => "container",
        };
        write!(f, "{kind} {vmid} on {host} in {}", self.region)
    }
}
