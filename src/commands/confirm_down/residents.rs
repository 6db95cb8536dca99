//! The Nodes that may be on the host, each with the controller's own conclusion.

use std::collections::BTreeMap;

use crate::commands::host::{Covered, Found};
use crate::commands::progress::Progress;
use crate::commands::verdicts::Judge;
use crate::controller::{Survey, on_a_thread};
use crate::evidence::{Obstacle, Power, Presence, Reason};
use crate::hosts::{Casualty, HostView, Hosts, RegionFacts};
use crate::kubernetes::Rule;
use crate::model::{
    FailureKind, Marks, NodeName, NodeView, Nodes, Problem, Proxmox, Ready, Row, VmId,
};

/// A Node that is on the host, or may be.
pub struct Resident<'a> {
    pub instance: &'a Covered,
    pub node: NodeView,
    pub vmid: Option<VmId>,
    /// Whether its providerID or its record names that guest.
    pub is_certain: bool,
    pub presence: Presence,
}

/// The controller's own conclusion about each of this instance's Nodes that may be on the host.
pub async fn judge<'a>(
    instance: &'a Covered,
    host: &Found,
    progress: &Progress,
) -> Result<Vec<Resident<'a>>, Problem> {
    let (api, mut config) = (&instance.api, instance.config.clone());
    // This is the administrator's own act, whichever controllers the daemon runs.
    config.controllers.lifecycle = true;
    let nodes = api.list_nodes().await?;
    let facts = [RegionFacts::listed(host.region.clone(), &host.listing)];
    let hosts = Hosts::new(nodes.values(), &facts);
    let view = hosts.host(&host.region, &host.name);
    let casualties = view.iter().flat_map(HostView::casualties);
    let casualties = BTreeMap::from_iter(casualties.map(|it| (&it.node.name, it)));
    let mut judge = Judge::new(api, &config, &nodes, |it| casualties.contains_key(&it.name));
    judge.driver.engine.confirm_down(&host.region, &host.name);
    judge.finish(progress).await;

    let residents = judge.verdicts().all.into_iter().filter_map(|verdict| {
        let Casualty {
            vmid, is_certain, ..
        } = *casualties.get(&verdict.node.name)?;
        let is_elsewhere = match &verdict.presence {
            Presence::Unknown(Reason::HostOffline(guest, its, _)) => {
                guest.0 != host.region || *its != host.name
            }
            // It may have moved to this very host.
            Presence::Unknown(Reason::Moved(_)) => is_certain || vmid.is_none(),
            Presence::Gone(_) => true,
            // Beside a stopped guest elsewhere, one with its name here may be its machine.
            Presence::Unknown(Reason::NotRunning(_)) => vmid.is_none(),
            _ => (verdict.guest.as_ref())
                .is_some_and(|it| it.power == Power::Running || vmid.is_none()),
        };
        // One that is silent beside a copy is still named, as its Pods stay where they are.
        let is_settled = verdict.node.ready != Ready::Unknown
            || matches!(verdict.presence, Presence::Present(_));
        let is_over = is_elsewhere && (!is_certain || is_settled);
        (!is_over).then(|| Resident {
            instance,
            node: verdict.node.clone(),
            vmid,
            is_certain,
            presence: verdict.presence,
        })
    });
    let mut residents = Vec::from_iter(residents);
    if view.is_some_and(|view| view.strays().next().is_some()) {
        residents.extend(strays(instance, host, &nodes).await);
    }
    // The controller asks only about the guests that it can tell to be a Node's.
    let unsure =
        |row: &&Row| (residents.iter()).any(|it| !it.is_certain && it.vmid == Some(row.place.vmid));
    for Row { place, .. } in host.listing.guests.iter().filter(unsure) {
        let asked = place.clone();
        match on_a_thread(&host.client, move |it| it.status_at_every_url(&asked)).await {
            Ok(status) if status.running => {
                return Err(alive(&host.name, &Obstacle::StillRuns(place.vmid)));
            }
            Err(failure) if failure.kind == FailureKind::Unreachable => break,
            _ => {}
        }
    }
    if !residents.is_empty() && !api.may(Rule::core("patch", "nodes"), None).await? {
        let grant = instance.options.instance.grant();
        return Err(Problem::new(
            "it may not patch Nodes",
            format!("run: {grant}"),
        ));
    }
    Ok(residents)
}

/// The Ready Nodes that no guest of any other host explains.
async fn strays<'a>(instance: &'a Covered, host: &Found, nodes: &Nodes) -> Vec<Resident<'a>> {
    let mut survey = Survey::of_all(&instance.config);
    // A Node stays unexplained where a region cannot be read.
    let _ = survey.read(nodes).await;
    let mut facts = survey.facts().to_vec();
    if facts.iter().all(|it| it.name != host.region) {
        facts.push(RegionFacts::listed(host.region.clone(), &host.listing));
    }
    let hosts = Hosts::new(nodes.values(), &facts);
    let view = hosts.host(&host.region, &host.name);
    let resident = |node: &NodeView| Resident {
        instance,
        node: node.clone(),
        vmid: None,
        is_certain: false,
        presence: Presence::Unknown(Reason::KubeletAlive),
    };
    view.iter()
        .flat_map(HostView::strays)
        .map(resident)
        .collect()
}

/// What shows that the host runs. One that waiting cannot end comes first.
pub fn sign_of_life<'a>(residents: &[Resident<'a>]) -> Option<(&'a Covered, Obstacle)> {
    let signs = residents.iter().filter_map(|it| {
        let sign = match &it.presence {
            Presence::Unknown(Reason::HostOffline(
                ..,
                Some(sign @ (Obstacle::StillRuns(_) | Obstacle::NodeAlive(_))),
            )) => sign.clone(),
            _ if it.node.ready == Ready::Unknown || it.node.marks.bare_metal => return None,
            Presence::HostDown(_) => return None,
            _ => Obstacle::NodeAlive(it.node.name.clone()),
        };
        Some((it.instance, sign))
    });
    signs.min_by_key(|(_, sign)| matches!(sign, Obstacle::NodeAlive(_)))
}

/// Why the host is refused, once that Node has been given the time to fall silent.
pub fn still_ready(host: &str, node: NodeName, residents: &[Resident]) -> Problem {
    if residents
        .iter()
        .any(|it| it.node.name == node && it.vmid.is_some())
    {
        return alive(host, &Obstacle::NodeAlive(node));
    }
    Problem::new(
        format_args!(
            "{host} may still run Node {node}, which is Ready and fits no guest elsewhere"
        ),
        format_args!(
            "power it off and run this again. If that Node is no Proxmox guest, run: kubectl label \
             node {node} {}=true",
            Marks::BARE_METAL
        ),
    )
}

pub fn alive(host: &str, sign: &Obstacle) -> Problem {
    let what = match sign {
        Obstacle::StillRuns(vmid) => format!("it answers that guest {vmid} is running"),
        other => other.to_string(),
    };
    Problem::new(
        format_args!("{host} is not powered off: {what}"),
        "power it off and run this again, or bring it back into the cluster",
    )
}
