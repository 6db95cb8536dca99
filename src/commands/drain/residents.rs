//! Which Nodes Proxmox places on a host. A label has no say in it.

use std::time::Duration;

use serde::Serialize;

use super::requests::patiently;
use crate::commands::host::Found;
use crate::commands::progress::Progress;
use crate::commands::verdicts::Judge;
use crate::config::Config;
use crate::evidence::{Power, Presence, Reason};
use crate::kubernetes::Api;
use crate::model::{NodeView, Problem};
use crate::plan::{cordon, drain};

#[derive(Default)]
pub struct Residents {
    pub to_drain: Vec<NodeView>,
    pub left_out: Vec<LeftOut>,
    pub lost_majority: Option<Problem>,
    /// Whether a Node elsewhere takes Pods.
    pub has_room: bool,
}

#[derive(Serialize)]
pub struct LeftOut {
    pub name: String,
    pub reason: String,
    /// It may well run on the host, so the host cannot be called drained.
    pub in_doubt: bool,
}

/// With `ha_migrates`, Proxmox is about to live-migrate the host's HA guests. Nodes that
/// are not placed within `limit` are left out.
pub async fn find(
    api: &Api,
    config: &Config,
    host: &Found,
    ha_migrates: bool,
    limit: Duration,
) -> Result<Residents, Problem> {
    let nodes = patiently(async || api.list_nodes().await).await?;
    let listed = |node: &NodeView| {
        let (_, vmid) = node.home().filter(|(region, _)| *region == host.region)?;
        host.listing
            .guests
            .iter()
            .find(|row| row.place.vmid == vmid)
    };
    let seems_here = |node: &NodeView| listed(node).is_some_and(|it| it.place.host == host.name);
    // Another host or region that hangs is not to hold up this one.
    let seems_elsewhere = |node: &NodeView| {
        node.home().is_some_and(|(region, _)| region != host.region)
            || listed(node).is_some_and(|row| row.running)
    };
    let wanted = |node: &NodeView| seems_here(node) || (node.is_ready() && !seems_elsewhere(node));
    let (mut judge, progress) = (Judge::new(api, config, &nodes, wanted), Progress::default());
    let _ = tokio::time::timeout(limit, judge.finish(&progress)).await;
    progress.clear();
    let verdicts = judge.verdicts();

    let mut residents = Residents::default();
    let mut migrating = Vec::new();
    for verdict in &verdicts.all {
        let node = verdict.node;
        let (reason, in_doubt) = match &verdict.presence {
            _ if node.marks.bare_metal || (node.marks.ignore && !seems_here(node)) => continue,
            _ if node.marks.ignore => ("it is marked proxmox-ccm/ignore".into(), false),
            Presence::Present(guest) if guest.region != host.region => continue,
            Presence::Present(guest) if guest.place.host != host.name => continue,
            Presence::Present(guest) if guest.power != Power::Running => {
                (format!("{guest} is stopped"), false)
            }
            Presence::Present(guest) if ha_migrates && cordon::is_live_migrated(guest) => {
                migrating.push(&node.name);
                (format!("HA will live-migrate {guest}"), false)
            }
            Presence::Present(_) => {
                residents.to_drain.push(node.clone());
                continue;
            }
            Presence::Unknown(Reason::TooSlow) => ("Proxmox did not answer in time".into(), true),
            Presence::Unknown(reason) if seems_here(node) => (reason.to_string(), node.is_ready()),
            Presence::Unknown(_) | Presence::HostDown(_) | Presence::Gone(_) => continue,
        };
        residents.left_out.push(LeftOut {
            name: node.name.to_string(),
            reason,
            in_doubt,
        });
    }
    let goes_down = |node: &NodeView| {
        residents.to_drain.iter().any(|its| its.name == node.name)
            || (seems_here(node) && !migrating.contains(&&node.name))
    };
    residents.lost_majority = drain::lost_majority(nodes.values(), &host.name, goes_down);
    residents.has_room = (nodes.values()).any(|node| drain::takes_pods(node) && !goes_down(node));
    Ok(residents)
}
