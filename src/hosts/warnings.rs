//! What would hurt if a host rebooted or died, though it keeps no drain from starting.

use super::{ControlPlane, HostView, Resident};
use crate::model::{HostState, Kind, Problem};

impl HostView<'_> {
    pub fn warnings(&self) -> Vec<Problem> {
        let mut all = self.would_not_start();
        all.extend(self.stacked());
        all.extend(self.unarmed());
        all
    }

    /// One for each running guest that stays off after the host's reboot.
    pub fn would_not_start(&self) -> Vec<Problem> {
        let stays_off = |it: &&Resident| {
            let has_no_onboot = it.guest.config.is_some_and(|config| !config.onboot);
            has_no_onboot && !it.guest.ha_managed && it.runs() && it.node.is_ready()
        };
        let problem = |resident: &Resident| {
            let place = &resident.guest.place;
            let tool = match place.kind {
                Kind::Vm => "qm",
                Kind::Container => "pct",
            };
            Problem::new(
                format!("{}: {resident} would not start again", self.name),
                format!("run: {tool} set {} --onboot 1", place.vmid),
            )
        };
        self.nodes.iter().filter(stays_off).map(problem).collect()
    }

    /// HA recovers a guest beside another, and never moves it back.
    pub fn stacked(&self) -> Option<Problem> {
        match self.control_plane() {
            ControlPlane::Never(problem) if self.is_critical() => Some(problem),
            _ => None,
        }
    }

    /// If it died, nothing would prove that its Nodes are off. HA restarts its own guests elsewhere,
    /// and a host in maintenance is meant to have none.
    pub fn unarmed(&self) -> Option<Problem> {
        let (status, host) = (self.region.ha.as_ref()?, self.name);
        // A result outlasts its resource by ten minutes.
        let is_here = |vmid| (status.resources.get(vmid)).is_some_and(|it| it.host == *host);
        let lrm = status.hosts.get(host).map(|it| &it.lrm);
        let is_armed = lrm.is_some_and(|lrm| lrm.is_armed() && lrm.started.iter().any(is_here));
        let needs_proof = self.nodes.iter().any(|it| !it.guest.ha_managed);
        let is_in_service = self.state != HostState::Offline && !self.in_maintenance;
        let could_prove = self.region.hosts.len() >= 3 && !status.disarmed;
        (could_prove && is_in_service && needs_proof && !is_armed).then(|| {
            Problem::new(
                format!("the watchdog of {host} is not armed, so its death would free no Pod"),
                "put a small guest on each such host under HA, with a rule that brings it home after a \
                 recovery: `ha-manager add vm:VMID` and `ha-manager rules add node-affinity \
                 home-HOST --resources vm:VMID --nodes HOST`. The price: the host resets itself, \
                 with all its guests, whenever it is a minute without quorum",
            )
        })
    }
}
