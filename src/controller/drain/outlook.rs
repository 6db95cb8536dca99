//! What a drain keeps of one look at its host.

use std::collections::BTreeSet;

use crate::hosts::{ControlPlane, HostView, Obstacle, Power, Resident};
use crate::model::{Effect, HostState, Kind, NodeName, NodeView, PodView, Problem, Ready, Taint};

/// The taints that keep Pods off, for each Node that could take them.
#[derive(Clone, Default)]
pub struct Room(Vec<Vec<Taint>>);

impl Room {
    pub fn around(view: &HostView) -> Self {
        Self::on(view.room())
    }

    pub fn on<'a>(nodes: impl Iterator<Item = &'a NodeView>) -> Self {
        let taints = nodes.map(|node| {
            let taints = node.taints.iter().cloned();
            Vec::from_iter(taints.filter(|it| it.effect != Effect::PreferNoSchedule))
        });
        let mut taints = Vec::from_iter(taints);
        taints.dedup();
        Self(taints)
    }

    /// Every Pod fits.
    pub fn anywhere() -> Self {
        Self(vec![Vec::new()])
    }

    pub fn fits(&self, pod: &PodView) -> bool {
        (self.0.iter()).any(|taints| taints.iter().all(|taint| pod.tolerates(taint)))
    }
}

/// A Node that is not drained, though it is on the host or may be.
pub struct LeftOut {
    pub name: NodeName,
    pub reason: Problem,
    /// The host cannot be called drained.
    pub in_doubt: bool,
}

#[derive(Default)]
pub struct Outlook {
    pub to_drain: BTreeSet<NodeName>,
    pub left_out: Vec<LeftOut>,
    /// Those of them that run, and are marked `ignore`.
    pub ignored: Vec<NodeName>,
    pub room: Room,
    /// What keeps it from being the host's turn.
    pub obstacles: Vec<Obstacle>,
    /// Whether a Node carries this host's drain.
    pub is_drained: bool,
    pub can_hold_turn: bool,
    pub would_go_unnoticed: bool,
    pub has_control_plane: bool,
    pub warnings: Vec<Problem>,
}

impl Outlook {
    /// With `ha_migrates`, Proxmox is about to move the host's HA VMs without stopping them.
    pub fn of(mut view: HostView, ha_migrates: bool) -> Self {
        let moves = |it: &Resident| {
            ha_migrates && it.guest.ha_managed && it.guest.place.kind == Kind::Vm && it.runs()
        };
        let is_left_over = |it: &Resident| {
            let succeeds = |other: &Resident| {
                other.guest.place == it.guest.place
                    && other.node.system_uuid == it.node.system_uuid
                    && other.node.is_ready()
            };
            it.node.ready == Ready::Unknown && view.nodes.iter().any(succeeds)
        };
        let (mut to_drain, mut left_out) = (BTreeSet::new(), Vec::new());
        for it in &view.nodes {
            let name = it.node.name.clone();
            // A host that shows offline may only be cut off from the others.
            let may_run = it.runs() || (it.node.is_ready() && it.guest.power != Power::Stopped);
            let reason = match may_run && !it.node.marks.ignore {
                _ if moves(it) => "it is left to HA, which is to live-migrate its VM",
                // It would never turn Ready again, and so never be uncordoned.
                true if is_left_over(it) => "its guest runs another Node now",
                true => {
                    to_drain.insert(name);
                    continue;
                }
                false if it.node.marks.ignore => "it is marked proxmox-ccm/ignore",
                false if view.state == HostState::Offline => "its host is offline",
                false => "its guest is stopped",
            };
            left_out.push(LeftOut {
                name,
                reason: Problem::without_fix(reason),
                in_doubt: false,
            });
        }
        left_out.extend(view.in_doubt.iter().map(|it| LeftOut {
            name: it.node.name.clone(),
            reason: it.why.clone(),
            in_doubt: true,
        }));
        view.nodes.retain(|it| !moves(it));
        let ignored = view
            .nodes
            .iter()
            .filter(|it| it.runs() && it.node.marks.ignore);
        Self {
            to_drain,
            ignored: Vec::from_iter(ignored.map(|it| it.node.name.clone())),
            left_out,
            room: Room::around(&view),
            obstacles: view.obstacles(),
            is_drained: view.is_drained(),
            can_hold_turn: view.can_hold_turn(),
            would_go_unnoticed: view.would_go_unnoticed(),
            has_control_plane: view.control_plane() != ControlPlane::NoRoles,
            warnings: view.warnings(),
        }
    }

    /// Set if Kubernetes would stop with the host.
    pub fn lost_control_plane(&self) -> Option<&Problem> {
        self.obstacles.iter().find_map(|obstacle| match obstacle {
            Obstacle::ControlPlane { problem, .. } => Some(problem),
            _ => None,
        })
    }

    pub fn doubts(&self) -> impl Iterator<Item = &Problem> {
        let doubted = self.left_out.iter().filter(|it| it.in_doubt);
        doubted.map(|it| &it.reason)
    }
}
