//! The questions for Proxmox. `Query::ask` blocks, so the caller runs it on a thread of its own.

use super::probe::{ProbeResult, VmidProbe};
use crate::model::{
    Failure, GuestAddress, GuestConfig, HaGroups, Listing, LiveStatus, ManagerStatus, Place,
    Proxmox,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Listing { ask_quorum: bool },
    HaGroups,
    ManagerStatus,
    RetryFailedUrl,
    Config(Place),
    Status(Place),
    Addresses(Place),
    Probe(VmidProbe),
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

impl Query {
    pub fn ask(&self, proxmox: &dyn Proxmox) -> Answer {
        match self {
            Self::Listing { ask_quorum } => Answer::Listing(proxmox.listing(*ask_quorum)),
            Self::HaGroups => Answer::HaGroups(proxmox.ha_groups()),
            Self::ManagerStatus => Answer::ManagerStatus(proxmox.manager_status()),
            Self::RetryFailedUrl => {
                proxmox.retry_failed_url();
                Answer::RetriedUrl
            }
            Self::Config(place) => Answer::Config(place.clone(), proxmox.config(place)),
            Self::Status(place) => Answer::Status(place.clone(), proxmox.status(place)),
            Self::Addresses(place) => Answer::Addresses(place.clone(), proxmox.addresses(place)),
            Self::Probe(probe) => Answer::Probe(*probe, probe.run(proxmox).map(Box::new)),
        }
    }
}
