//! The questions for Proxmox, and their answers.

use super::probe::{ProbeResult, VmidProbe};
use crate::model::{
    Failure, GuestAddress, GuestConfig, HaGroups, Listing, LiveStatus, ManagerStatus, Place,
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
