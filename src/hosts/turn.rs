//! Whether it is a host's turn to reboot.

use super::control_plane::has_a_role;
use super::{ControlPlane, HostView, Resident};
use crate::model::{Host, HostState, Problem, Region};

/// Why a host cannot be rebooted now.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    OtherDrain(Region, Host),
    ControlPlane {
        problem: Problem,
        /// Waiting will not help.
        for_good: bool,
    },
    /// Proxmox's own.
    Quorum(Problem),
    Doubt(Problem),
}

impl Obstacle {
    pub fn problem(&self) -> Problem {
        match self {
            Self::OtherDrain(region, host) => Problem::new(
                format!("{host} is drained, and not back yet"),
                format!("if it will not reboot, run `proxmox-ccm undrain {region}/{host}`"),
            ),
            Self::ControlPlane { problem, .. } | Self::Quorum(problem) | Self::Doubt(problem) => {
                problem.clone()
            }
        }
    }
}

impl HostView<'_> {
    /// Empty if it can be rebooted now. Its own drain is none.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        let others = (self.hosts.drained()).filter(|it| *it != (&self.region.name, &**self.name));
        let drains = others.map(|(region, host)| Obstacle::OtherDrain(region.clone(), host.into()));
        let control_plane = match self.control_plane() {
            ControlPlane::NoRoles | ControlPlane::Holds => None,
            ControlPlane::NotNow(problem) => Some((problem, false)),
            // HA brings a guest home that it has moved here for another host's reboot.
            ControlPlane::Never(problem) => {
                Some((problem, !self.is_critical() || self.away().is_empty()))
            }
        };
        let doubts = self.in_doubt.iter().map(|it| it.why.clone());
        drains
            .chain(
                control_plane
                    .map(|(problem, for_good)| Obstacle::ControlPlane { problem, for_good }),
            )
            .chain(self.lost_quorum().map(Obstacle::Quorum))
            .chain(doubts.map(Obstacle::Doubt))
            .collect()
    }

    /// Whether a Node carries this host's drain. Its Pods may not all have gone yet.
    pub fn is_drained(&self) -> bool {
        (self.hosts.drained).contains(&(&self.region.name, &**self.name))
    }

    /// Only the drain of a Ready Node makes other hosts wait.
    pub fn can_hold_turn(&self) -> bool {
        (self.nodes.iter()).any(|it| it.needs_drain() && it.node.is_ready())
    }

    /// Whether some of the control plane would go down with it, and no other host could know.
    pub fn would_go_unnoticed(&self) -> bool {
        let counts = |it: &Resident| it.runs() && it.node.is_ready() && has_a_role(it.node);
        !self.can_hold_turn() && self.nodes.iter().any(counts)
    }

    /// The region's other hosts that are out of service, each in a few words.
    fn away(&self) -> Vec<String> {
        let how_away = |(other, state): (&Host, &HostState)| match state {
            _ if other == self.name => None,
            HostState::Offline => Some(format!("{other} is offline")),
            _ => (self.region.maintenance.contains(other))
                .then(|| format!("{other} is in maintenance")),
        };
        self.region.hosts.iter().filter_map(how_away).collect()
    }

    fn lost_quorum(&self) -> Option<Problem> {
        let (region, host) = (self.region, self.name);
        let see_status = |what| Some(Problem::new(what, "run `pvecm status` on a host"));
        if self.state == HostState::Offline {
            return see_status(format!("{host} is offline"));
        }
        if !region.has_quorum {
            return see_status(format!("Proxmox has no quorum in region {}", region.name));
        }
        let away = self.away();
        let left = region.hosts.len() - away.len() - 1;
        (!away.is_empty() && left * 2 <= region.hosts.len()).then(|| {
            Problem::new(
                format!("Proxmox could lose its quorum, as {}", away.join(" and ")),
                "bring that host back first",
            )
        })
    }
}
