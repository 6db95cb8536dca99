//! The questions for Proxmox, and their answers.

use crate::model::{
    Failure, GuestAddress, GuestConfig, HaGroups, Host, Kind, Listing, LiveStatus, ManagerStatus,
    Membership, Place, VmId,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Listing { ask_quorum: bool },
    HaGroups,
    ManagerStatus,
    RetryFailedUrl,
    Config(Place),
    Status(Place),
    StatusAtEveryUrl(Place),
    Addresses(Place),
    Probe(VmidProbe),
}

impl Query {
    /// The host that has to answer. `None` for the one that the URL leads to.
    pub(super) fn host(&self) -> Option<&Host> {
        match self {
            Self::Config(guest)
            | Self::Status(guest)
            | Self::StatusAtEveryUrl(guest)
            | Self::Addresses(guest) => Some(&guest.host),
            _ => None,
        }
    }

    /// Whether it may take seconds though the host is well.
    pub(super) fn is_slow(&self) -> bool {
        matches!(self, Self::Addresses(_) | Self::RetryFailedUrl)
    }
}

#[derive(Debug)]
pub enum Answer {
    Listing(Result<Listing, Failure>),
    HaGroups(Result<HaGroups, Failure>),
    ManagerStatus(Result<ManagerStatus, Failure>),
    RetriedUrl,
    Config(Place, Result<GuestConfig, Failure>),
    Status(Place, Result<LiveStatus, Failure>),
    Addresses(Place, Result<Vec<GuestAddress>, Failure>),
    Probe(VmidProbe, Result<Box<ProbeResult>, Failure>),
}

/// One reading of "who has this VMID now?", taken on a single connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VmidProbe {
    pub vmid: VmId,
    /// A guest that is known to exist in the right cluster.
    pub witness: VmId,
    /// Whether the witness is a Node's guest, whose config then has to match that Node.
    pub read_witness: bool,
}

#[derive(Clone, Debug)]
pub struct ProbeResult {
    pub membership: Membership,
    pub witness: Option<GuestConfig>,
    pub occupant: Occupant,
}

#[derive(Clone, Debug)]
pub enum Occupant {
    /// Not asked: the host has no quorum, or does not list the witness.
    NotAsked,
    Nobody,
    Hidden,
    /// The witness's VMID was called free too, as every VMID is while pmxcfs restarts.
    Nonsense,
    Guest(Kind, GuestConfig),
}
