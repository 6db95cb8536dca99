//! The line that `systemctl status` shows.

use jiff::Zoned;

use super::state::{DaemonState, InstanceRole, Reach, RegionTrouble};
use crate::model::text::{count, escape};
use crate::model::{FailureKind, Region};

/// The Node states that an admin should look into, and their wording.
const NOTABLE_STATES: [(&str, &str); 4] = [
    ("uninitialized", "uninitialized"),
    ("stale", "with a stale providerID"),
    ("no_address", "without an address"),
    ("held_back", "held back from deletion"),
];

pub(super) fn render(state: &DaemonState, now: &Zoned) -> String {
    let (role, working) = match state.role {
        InstanceRole::Starting => ("starting", false),
        InstanceRole::Standby { .. } => ("standby", false),
        InstanceRole::Leader => ("leader", true),
        InstanceRole::DryRun => ("dry run", true),
    };
    let mut parts = vec![role.to_owned()];
    if state.reload_failed {
        parts.push("reload failed, the old settings are in use".to_owned());
    }
    // Without Kubernetes, the leader's name and the Nodes are old news.
    match (state.kubernetes_problem, &state.role) {
        (Some(problem), _) => parts.push(problem.to_owned()),
        (None, InstanceRole::Standby { leader }) => {
            parts.extend(leader.as_deref().map(leader_part))
        }
        (None, _) if !state.nodes.states.is_empty() => parts.push(nodes_part(state)),
        (None, _) => {}
    }
    let regions: Vec<_> = state
        .regions
        .iter()
        .filter(|(_, reach)| working || **reach != Reach::Up)
        .filter_map(|(region, reach)| region_part(region, *reach, now))
        .collect();
    if !regions.is_empty() {
        parts.push(regions.join(", "));
    }
    parts.join("; ")
}

fn leader_part(identity: &str) -> String {
    let host = identity.split_once('_').map_or(identity, |(host, _)| host);
    // Whoever can write the Lease chooses this text.
    let host: String = host.chars().take(64).collect();
    format!("the leader is {}", escape(&host))
}

fn nodes_part(state: &DaemonState) -> String {
    let total = count(state.nodes.states.values().sum(), "node");
    let notable: Vec<_> = NOTABLE_STATES
        .iter()
        .filter_map(|(name, wording)| {
            let count = state.nodes.states.get(name).filter(|count| **count > 0)?;
            Some(format!("{count} {wording}"))
        })
        .collect();
    if notable.is_empty() {
        total
    } else {
        format!("{total} ({})", notable.join(", "))
    }
}

fn region_part(region: &Region, reach: Reach, now: &Zoned) -> Option<String> {
    let (kind, since) = match reach {
        Reach::NotAsked => return None,
        Reach::Up => return Some(format!("{region} ok")),
        Reach::Down { kind, since } => (kind, since.to_zoned(now.time_zone().clone())),
    };
    let problem = match kind {
        RegionTrouble::NoQuorum => "has no quorum",
        RegionTrouble::Failing(kind) => match kind {
            FailureKind::Unreachable => "unreachable",
            FailureKind::Tls => "TLS failing",
            FailureKind::Rejected => "credentials rejected",
            FailureKind::Forbidden => "privileges missing",
            FailureKind::BadReply => "answering with errors",
        },
    };
    let today = since.date() == now.date();
    let since = since.strftime(if today { "%H:%M" } else { "%F %H:%M" });
    Some(format!("{region} {problem} since {since}"))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use jiff::tz::{TimeZone, offset};

    use super::*;

    fn line(role: InstanceRole, change: impl FnOnce(&mut DaemonState)) -> String {
        let mut state = DaemonState {
            role,
            ..DaemonState::default()
        };
        state.regions.insert("east".parse().unwrap(), Reach::Up);
        change(&mut state);
        let now: Timestamp = "2026-03-02T12:00:00Z".parse().unwrap();
        render(&state, &now.to_zoned(TimeZone::fixed(offset(1))))
    }

    fn west_fails(state: &mut DaemonState, kind: FailureKind, since: &str) {
        let since = since.parse().unwrap();
        let kind = RegionTrouble::Failing(kind);
        let down = Reach::Down { kind, since };
        state.regions.insert("west".parse().unwrap(), down);
    }

    fn standby(leader: &str) -> InstanceRole {
        InstanceRole::Standby {
            leader: Some(leader.to_owned()),
        }
    }

    #[test]
    fn a_leader_shows_its_nodes_and_regions_in_local_time() {
        let line = line(InstanceRole::Leader, |state| {
            state.nodes.states = [("ok", 11), ("stale", 1), ("held_back", 0)].into();
            west_fails(state, FailureKind::Unreachable, "2026-03-02T09:42:00Z");
        });
        assert_eq!(
            line,
            "leader; 12 nodes (1 with a stale providerID); east ok, west unreachable since 10:42"
        );
    }

    #[test]
    fn a_standby_names_the_leader_and_only_regions_that_fail() {
        let line = line(standby("pve2_1f3a"), |state| {
            west_fails(state, FailureKind::Rejected, "2026-03-01T09:42:00Z");
        });
        assert_eq!(
            line,
            "standby; the leader is pve2; west credentials rejected since 2026-03-01 10:42"
        );
    }

    #[test]
    fn a_holder_identity_cannot_add_a_notification() {
        assert_eq!(
            line(standby("x\nMAINPID=1"), |_| {}),
            r"standby; the leader is x\nMAINPID=1"
        );
    }

    #[test]
    fn problems_replace_what_they_make_doubtful() {
        let line = line(standby("pve2_1f3a"), |state| {
            state.reload_failed = true;
            state.kubernetes_problem = Some("API server unreachable");
        });
        assert_eq!(
            line,
            "standby; reload failed, the old settings are in use; API server unreachable"
        );
    }
}
