//! What the daemon last said of itself.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::model::{FailureKind, Host, Region};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InstanceRole {
    #[default]
    Starting,
    Standby {
        /// The Lease's holder identity: `hostname_suffix`.
        leader: Option<String>,
    },
    Leader,
    DryRun,
}

/// Why a region's Proxmox cannot be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionTrouble {
    Failing(FailureKind),
    NoQuorum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    NotAsked,
    Up,
    Down {
        kind: RegionTrouble,
        since: Timestamp,
    },
}

/// Only the leader knows these, and [`HostGauges`].
#[derive(Default)]
pub struct NodeGauges {
    /// Zeros included, as in `cordons`. Empty until the Nodes are listed.
    pub states: BTreeMap<&'static str, usize>,
    /// Ours, by cause.
    pub cordons: BTreeMap<&'static str, usize>,
    pub drain_blocked: usize,
}

#[derive(Default)]
pub struct HostGauges {
    pub offline_nodes: BTreeMap<(Region, Host), usize>,
    /// Nodes that have our taint.
    pub out_of_service: usize,
    pub critical: BTreeMap<(Region, Host), usize>,
}

#[derive(Default)]
pub struct DaemonState {
    pub role: InstanceRole,
    pub kubernetes_problem: Option<&'static str>,
    pub regions: BTreeMap<Region, Reach>,
    pub nodes: NodeGauges,
    pub hosts: HostGauges,
    pub reload_failed: bool,
}

impl DaemonState {
    pub fn not_ready(&self) -> Option<&'static str> {
        let starting = (self.role == InstanceRole::Starting).then_some("starting");
        self.kubernetes_problem.or(starting)
    }
}
