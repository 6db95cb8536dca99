//! What is wrong with the Nodes, by the controller's own verdicts.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::kubernetes::failed;
use super::report::{Check, Finding, Level, Report};
use crate::commands::terminal::count;
use crate::commands::verdicts::{self, Verdict};
use crate::config::Config;
use crate::evidence::{Presence, Reason};
use crate::kubernetes::Api;
use crate::model::{EventReason, NodeView, ProviderId, Uuid, label};
use crate::plan::Action;

const CSI_DRIVER: &str = "csi.proxmox.sinextra.dev";
/// The driver runs on nearly every Node, so a few tell whether the cluster has it.
const CSI_SAMPLE: usize = 8;

pub async fn check(api: &Api, config: &Config, report: &Report) {
    let whole = Check("nodes.list", &api.server);
    let nodes = match verdicts::list_nodes(api).await {
        Ok(nodes) => nodes,
        Err(error) => return report.add(failed(whole, &error)),
    };
    let is_ours = |node: &NodeView| !node.marks.ignore && !node.marks.bare_metal;
    let all = verdicts::reach(api, config, &nodes, is_ours, &report.progress)
        .await
        .all;
    let is_found = |verdict: &&Verdict| matches!(verdict.presence, Presence::Present(_));
    let (found, total) = (
        all.iter().filter(is_found).count(),
        count(nodes.len(), "Node"),
    );
    if found > 0 || all.is_empty() {
        report.add(whole.ok(format!("{total}, {found} matched to a guest")));
    }

    let zones = all
        .iter()
        .filter_map(|verdict| Some((verdict.node, zone(verdict)?)));
    let zones: Vec<_> = zones.collect();
    // A zone that the config asks for is a mistake only beside Proxmox CSI.
    let is_chosen = config.features.ha_group
        || !config.features.follow_migration
        || config
            .clusters
            .iter()
            .any(|cluster| !cluster.zones.is_empty());
    let zones_matter = !is_chosen || has_csi(api, zones.iter().map(|(node, _)| *node)).await;

    let findings = (all.iter().filter_map(joining))
        .chain(all.iter().filter_map(identity))
        .chain(shared_uuids(&all))
        .chain(all.iter().flat_map(notices))
        .chain(
            zones
                .into_iter()
                .filter(|_| zones_matter)
                .map(|(_, finding)| finding),
        );
    findings.for_each(|finding| report.add(finding));
}

fn joining(Verdict { node, .. }: &Verdict) -> Option<Finding> {
    let (name, check) = (&node.name, Check("nodes.cloud_provider", &node.name));
    match &node.provider_id {
        ProviderId::Unset if !node.is_uninitialized() => Some(check.warning(format!(
            "{name} joined without --cloud-provider=external, so it has no providerID and would \
             outlive its VM; set features.adopt_nodes, or give its kubelet that flag, \
             `kubectl delete node {name}` and restart the kubelet"
        ))),
        ProviderId::Distribution(_) => Some(check.warning(format!(
            "{name} has its providerID from k3s or RKE2, so it gets labels only; start the servers \
             with --disable-cloud-controller and the kubelet with --cloud-provider=external, \
             `kubectl delete node {name}` and restart the kubelet"
        ))),
        _ => None,
    }
}

fn identity(Verdict { node, presence, .. }: &Verdict) -> Option<Finding> {
    let Presence::Unknown(reason) = presence else {
        return None;
    };
    let name = &node.name;
    // An uninitialised Node takes no Pods; any other goes on working.
    let level = match node.is_uninitialized() {
        true => Level::Failure,
        false => Level::Warning,
    };
    let (check, level) = match reason {
        Reason::NoProviderId => return None,
        Reason::Stale(_) | Reason::Malformed(_) => ("nodes.provider_id", Level::Failure),
        Reason::Foreign(_) | Reason::Unconfigured(_) => ("nodes.provider_id", Level::Warning),
        Reason::Ambiguous(_) => ("nodes.uuid", Level::Failure),
        _ => ("nodes.guest", level),
    };
    let more = format!("run: proxmox-ccm status {name}");
    let problem = match reason {
        Reason::Foreign(_) => format!(
            "{reason}, so it is left alone; if that is meant, run: kubectl label node {name} \
             proxmox-ccm/ignore=true"
        ),
        // The cause has a finding of its own.
        Reason::Region(region, _) => format!("region {region} cannot be read; mend that first"),
        _ if reason.to_string().contains("; ") => reason.to_string(),
        _ => format!("{reason}; {more}"),
    };
    Some(Check(check, name).problem(level, format!("{name}: {problem}")))
}

fn shared_uuids(all: &[Verdict]) -> Vec<Finding> {
    let mut owners: BTreeMap<Uuid, &str> = BTreeMap::new();
    let shared = |Verdict { node, .. }: &Verdict| Some((node.system_uuid?, node.name.clone()));
    let nodes: Vec<_> = all.iter().filter_map(shared).collect();
    let twin = nodes.iter().filter_map(|(uuid, name)| {
        let first = *owners.entry(*uuid).or_insert(name);
        (first != &**name).then(|| {
            Check("nodes.uuid", name).warning(format!(
                "{name} has the same UUID as {first}, {uuid}; give a copied VM its own smbios1 \
                 UUID, or delete the Node that a renamed machine left behind"
            ))
        })
    });
    twin.collect()
}

/// What the controller would post as an Event about a Node whose guest it has found.
fn notices<'a>(verdict: &'a Verdict) -> impl Iterator<Item = Finding> + 'a {
    let (name, is_found) = (
        &verdict.node.name,
        matches!(verdict.presence, Presence::Present(_)),
    );
    let notices = verdict.plan.notices.iter().filter(move |_| is_found);
    notices.filter_map(move |notice| {
        let (check, level, verb) = match notice.event? {
            EventReason::NoAddress => ("nodes.address", Level::Warning, ""),
            EventReason::InitializationFailed => ("nodes.guest", Level::Failure, ""),
            EventReason::DeletionHeldBack => ("nodes.kubelet", Level::Warning, "is "),
            _ => return None,
        };
        Some(Check(check, name).problem(level, format!("{name} {verb}{}", notice.message)))
    })
}

/// A zone that is not the host, and that the controller is not about to correct.
fn zone(
    Verdict {
        node,
        presence,
        plan,
        ..
    }: &Verdict,
) -> Option<Finding> {
    let Presence::Present(guest) = presence else {
        return None;
    };
    let planned = plan.actions.iter().find_map(|action| match action {
        Action::Update(update) => update.labels.get(label::ZONE)?.as_deref(),
        _ => None,
    });
    let zone = planned.or(node.labels.get(label::ZONE))?;
    let (name, host) = (&node.name, &*guest.place.host);
    (zone != host).then(|| {
        Check("nodes.zone", name).warning(format!(
            "{name} has the zone {zone}, but Proxmox CSI needs that to be its host, {host}; with \
             that driver, use neither zones nor features.ha_group, and set \
             features.force_update_labels"
        ))
    })
}

async fn has_csi(api: &Api, nodes: impl Iterator<Item = &NodeView>) -> bool {
    for node in nodes.take(CSI_SAMPLE) {
        let nodes = api.nodes();
        let whole = nodes.call("get", nodes.get(&node.name)).await.ok();
        let annotations = whole.as_ref().map(ResourceExt::annotations);
        let drivers = annotations.and_then(|all| all.get("csi.volume.kubernetes.io/nodeid"));
        if node.labels.get(label::CSI_ZONE).is_some()
            || drivers.is_some_and(|it| it.contains(CSI_DRIVER))
        {
            return true;
        }
    }
    false
}
