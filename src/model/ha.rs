//! What Proxmox HA says of itself. Each host runs a local resource manager, the LRM, and one of
//! them also runs the cluster's manager.

use std::collections::{BTreeMap, BTreeSet};

use super::{Host, VmId};

/// `/cluster/ha/status/manager_status`. Its timestamps are the hosts' own, so they are only ever
/// compared with themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ManagerStatus {
    /// The host that answered, if it has quorum.
    pub quorate_host: Option<Host>,
    /// Changes every 10 s while a manager works.
    pub timestamp: Option<u64>,
    /// By `ha-manager crm-command disarm-ha`.
    pub disarmed: bool,
    /// Empty where HA was never used.
    pub hosts: BTreeMap<Host, HaHost>,
    pub resources: BTreeMap<VmId, HaResource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HaHost {
    /// `online`, `maintenance`, `unknown`, `fence` or `gone`.
    pub state: Box<str>,
    pub lrm: LrmStatus,
}

/// An LRM writes this every round, and only with quorum: it stands still while its host is away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LrmStatus {
    pub state: Box<str>,
    pub mode: Box<str>,
    pub timestamp: Option<u64>,
    /// The resources that it last found running. One may be left over from before it left HA.
    pub started: BTreeSet<VmId>,
}

impl LrmStatus {
    /// Whether the host resets itself about 70 s after it loses quorum. An LRM with nothing to
    /// run stays active for ten minutes, but may be stopped in that time without a trace.
    pub fn is_armed(&self) -> bool {
        &*self.state == "active"
            && &*self.mode == "active"
            && self.timestamp.is_some()
            && !self.started.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HaResource {
    pub host: Host,
    /// `started`, `fence`, `recovery` and so on.
    pub state: Box<str>,
}
