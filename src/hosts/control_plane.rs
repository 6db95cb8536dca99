//! Whether etcd keeps its majority without a host, and an API server stays.

use std::collections::BTreeMap;

use super::{HostView, RegionFacts};
use crate::model::{NodeView, Problem};

const API_ROLES: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
/// RKE2 can run etcd apart from the API server.
const ETCD_ROLES: [&str; 1] = ["node-role.kubernetes.io/etcd"];

#[derive(Clone, Debug, PartialEq)]
pub enum ControlPlane {
    /// No Node has one of its roles, as on k0s, so nothing is known of it.
    NoRoles,
    Holds,
    /// It would hold with the Nodes that are away.
    NotNow(Problem),
    /// Too much of it is on this host.
    Never(Problem),
}

/// The machines that have one role.
#[derive(Clone, Copy, Default)]
struct Members {
    role: &'static str,
    all: usize,
    /// How many must stay.
    needed: usize,
    staying: usize,
    here: usize,
    in_region: usize,
}

impl Members {
    fn stop_with_host(&self) -> bool {
        self.all - self.here < self.needed
    }

    fn could_be_spread(&self, hosts: usize) -> bool {
        self.all - self.in_region.div_ceil(hosts) >= self.needed
    }
}

pub(super) fn has_a_role(node: &NodeView) -> bool {
    let mut roles = API_ROLES.iter().chain(&ETCD_ROLES);
    roles.any(|role| node.labels.get(role).is_some())
}

impl HostView<'_> {
    pub fn control_plane(&self) -> ControlPlane {
        let (host, roles) = (self.name, self.roles());
        if let Some(lost) = roles.iter().find(|it| it.stop_with_host()) {
            let Members {
                here, all, role, ..
            } = lost;
            let fix = match self.is_critical() {
                true => "migrate one of them to another host",
                false => "run three control-plane Nodes, each on a host of its own",
            };
            let what =
                format!("{host} carries {here} of {all} {role} Nodes, so Kubernetes stops with it");
            ControlPlane::Never(Problem::new(what, fix))
        } else if let Some(lost) = roles.iter().find(|it| it.staying < it.needed) {
            let Members {
                staying, all, role, ..
            } = lost;
            ControlPlane::NotNow(Problem::new(
                format!("without {host}, only {staying} of {all} {role} Nodes are sure to be left"),
                "bring back those that are drained, stopped or not Ready, or whose VM cannot be read",
            ))
        } else if roles.iter().all(|it| it.all == 0) {
            ControlPlane::NoRoles
        } else {
            ControlPlane::Holds
        }
    }

    /// Whether its loss would stop the control plane, though the region's hosts could share that.
    pub fn is_critical(&self) -> bool {
        let (roles, hosts) = (self.roles(), self.region.hosts.len());
        roles.iter().any(Members::stop_with_host)
            && roles.iter().all(|it| it.could_be_spread(hosts))
    }

    /// How many machines of the control plane are here, and how many it has.
    pub fn control_plane_share(&self) -> (usize, usize) {
        let members = self.members(&[&API_ROLES[..], &ETCD_ROLES].concat());
        (members.here, members.all)
    }

    /// Whether its guest has vanished, or it may be in an unread one that is stopped, or whose host
    /// is offline or drained.
    fn may_be_lost(&self, node: &NodeView) -> bool {
        let hides_it = |region: &RegionFacts| {
            let mut unread = region.guests.values().filter(|it| it.config.is_none());
            let is_drained = |host: &str| self.hosts.drained.contains(&(&region.name, host));
            unread.any(|it| !region.may_run(it) || is_drained(&it.place.host))
        };
        let was_in = |region: &RegionFacts| node.home().is_some_and(|it| it.0 == region.name);
        self.hosts.is_missed(node)
            && (self.hosts.regions.iter()).any(|it| was_in(it) || hides_it(it))
    }

    fn roles(&self) -> [Members; 2] {
        let mut api = self.members(&API_ROLES);
        (api.role, api.needed) = ("control-plane", api.all.min(1));
        let mut etcd = match self.members(&ETCD_ROLES) {
            Members { all: 0, .. } => api,
            members => Members {
                role: "etcd",
                ..members
            },
        };
        etcd.needed = etcd.all.min(etcd.all / 2 + 1);
        [etcd, api]
    }

    fn members(&self, roles: &[&str]) -> Members {
        let has_role = |node: &&&NodeView| roles.iter().any(|it| node.labels.get(it).is_some());
        // A machine that has changed its host name has two Nodes.
        let mut machines = BTreeMap::<_, Vec<&NodeView>>::new();
        for node in self.hosts.control_plane.iter().filter(has_role) {
            let guest = self.hosts.guest_of(node);
            let guest = guest.map(|it| (&it.region.name, it.guest.place.vmid, node.system_uuid));
            let machine = guest.ok_or(&node.name);
            machines.entry(machine).or_default().push(node);
        }
        let count = |test: &dyn Fn(&NodeView) -> bool| {
            let passes = |nodes: &&Vec<&NodeView>| nodes.iter().any(|node| test(node));
            machines.values().filter(passes).count()
        };
        let region_of = |node: &NodeView| self.hosts.guest_of(node).map(|it| &it.region.name);
        Members {
            all: machines.len(),
            staying: count(&|node| self.stays(node) && !self.may_be_lost(node)),
            here: count(&|node| self.carries(node)),
            in_region: count(&|node| region_of(node) == Some(&self.region.name)),
            ..Members::default()
        }
    }
}
