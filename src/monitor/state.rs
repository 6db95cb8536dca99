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

#[derive(Default)]
pub struct DaemonState {
    pub role: InstanceRole,
    pub kubernetes_problem: Option<&'static str>,
    pub regions: BTreeMap<Region, Reach>,
    pub nodes: BTreeMap<&'static str, usize>,
    /// How many Nodes each offline host carries.
    pub offline_hosts: BTreeMap<(Region, Host), usize>,
    pub cordons: BTreeMap<&'static str, usize>,
    pub reload_failed: bool,
}

impl DaemonState {
    pub fn not_ready(&self) -> Option<&'static str> {
        let starting = (self.role == InstanceRole::Starting).then_some("starting");
        self.kubernetes_problem.or(starting)
    }
}
