//! What is wrong with the Nodes, by the controller's own verdicts.

use std::collections::BTreeMap;

use super::kubernetes::failed;
use super::report::{Check, Finding, Level, Report};
use crate::commands::verdicts::{Judge, Verdict};
use crate::config::{Config, spelling};
use crate::evidence::{Presence, Reason};
use crate::kubernetes::Api;
use crate::model::text::count;
use crate::model::{EventReason, Marks, NodeView, Problem, ProviderId, Uuid, label};
use crate::plan::{Action, notice};

pub async fn check(api: &Api, config: &Config, report: &Report) {
    let whole = Check("nodes.list", &api.server);
    let nodes = match api.list_nodes().await {
        Ok(nodes) => nodes,
        Err(error) => return report.add(failed(whole, &error)),
    };
    let is_ours = |node: &NodeView| !node.marks.ignore && !node.marks.bare_metal;
    // A Node on which the kubelet has refused the driver does not show it.
    let has_csi = nodes.values().any(|node| node.has_proxmox_csi);
    let add_findings = |all: &[Verdict]| {
        report.add_all(all.iter().filter_map(joining));
        report.add_all(
            all.iter()
                .filter_map(|verdict| identity(verdict, config, report)),
        );
        report.add_all(all.iter().flat_map(notices));
        report.add_all(all.iter().flat_map(|verdict| topology(verdict, has_csi)));
    };
    report.add_all(nodes.values().flat_map(misspelt_marks));

    let mut judge = Judge::new(api, config, &nodes, is_ours);
    let (slow, ()) = tokio::join!(
        judge.finish_but_for_searches(&report.progress),
        super::hosts::check(config, &nodes, report),
    );
    let is_slow = |verdict: &Verdict| slow.contains(&verdict.node.name);
    let mut quick = judge.verdicts().all;
    quick.retain(|verdict| !is_slow(verdict));
    add_findings(&quick);

    judge.finish(&report.progress).await;
    let verdicts = judge.verdicts();
    let mut all = verdicts.all;
    report.add_all(shared_uuids(&all));
    let is_found = |verdict: &&Verdict| matches!(verdict.presence, Presence::Present(_));
    let found = all.iter().filter(is_found).count();
    if found > 0 || all.is_empty() {
        let total = count(nodes.len(), "Node");
        report.add(whole.ok(format!("{total}, {found} matched to a guest")));
    }
    all.retain(is_slow);
    add_findings(&all);
}

fn joining(Verdict { node, .. }: &Verdict) -> Option<Finding> {
    let name = &node.name;
    let problem = match &node.provider_id {
        ProviderId::Unset if !node.is_uninitialized() => {
            let Problem { what, fix } = notice::without_provider_id(node);
            let what = format!("{name} {what}, so it has no providerID and would outlive its VM");
            Problem { what, fix }
        }
        ProviderId::Distribution(_) => Problem::new(
            format!("{name} has its providerID from k3s or RKE2, so it gets labels only"),
            format!(
                "start the servers with --disable-cloud-controller and the kubelet with \
                 --cloud-provider=external, {}",
                notice::register_anew(node)
            ),
        ),
        _ => return None,
    };
    Some(Check("nodes.cloud_provider", name).warning(problem))
}

fn identity(
    Verdict { node, presence, .. }: &Verdict,
    config: &Config,
    report: &Report,
) -> Option<Finding> {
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
        Reason::Unconfigured(_) => ("nodes.provider_id", level),
        Reason::Foreign(_) => ("nodes.provider_id", Level::Warning),
        Reason::Ambiguous(_) => ("nodes.uuid", Level::Failure),
        _ => ("nodes.guest", level),
    };
    let problem = match reason {
        Reason::Foreign(_) => Problem::new(
            format!("{reason}, so it is left alone"),
            format!(
                "if that is meant, run: kubectl label node {name} {}=true",
                Marks::IGNORE
            ),
        ),
        _ => notice::explain(node, reason, config),
    };
    let problem = problem.within(name).or_fix(format!(
        "run: {}",
        report.instance.command(&format!("status {name}"))
    ));
    Some(Check(check, name).problem(level, problem))
}

fn shared_uuids(all: &[Verdict]) -> Vec<Finding> {
    let mut owners: BTreeMap<Uuid, &str> = BTreeMap::new();
    let shared = |Verdict { node, .. }: &Verdict| Some((node.system_uuid?, node.name.clone()));
    let nodes: Vec<_> = all.iter().filter_map(shared).collect();
    let twin = nodes.iter().filter_map(|(uuid, name)| {
        let first = *owners.entry(*uuid).or_insert(name);
        (first != &**name).then(|| {
            Check("nodes.uuid", name).warning(Problem::new(
                format!("{name} has the same UUID as {first}, {uuid}"),
                "if one VM is a copy of the other, give it a new UUID under Options > SMBIOS \
                 settings, shut it down and start it. If one machine was renamed, remove its old \
                 Node with `kubectl delete node NAME`",
            ))
        })
    });
    twin.collect()
}

/// What the controller would post as an Event about a Node whose guest it has found.
fn notices<'a>(verdict: &'a Verdict) -> impl Iterator<Item = Finding> + 'a {
    let name = &verdict.node.name;
    let is_found = matches!(verdict.presence, Presence::Present(_));
    let notices = verdict.plan.notices.iter().filter(move |_| is_found);
    notices.filter_map(move |notice| {
        let (check, level, verb) = match notice.event? {
            EventReason::NoAddress => ("nodes.address", Level::Warning, ""),
            EventReason::InitializationFailed => ("nodes.guest", Level::Failure, ""),
            EventReason::DeletionHeldBack => ("nodes.kubelet", Level::Warning, "is "),
            _ => return None,
        };
        let Problem { what, fix } = notice.problem.as_deref()?.clone();
        let what = format!("{name} {verb}{what}");
        Some(Check(check, name).problem(level, Problem { what, fix }))
    })
}

fn misspelt_marks(node: &NodeView) -> impl Iterator<Item = Finding> {
    let name = &node.name;
    node.misspelt_marks.iter().filter_map(move |key| {
        let mark = spelling::nearest(key, Marks::ALL)?;
        let marks = node.marks;
        let is_set = [marks.ignore, marks.keep, marks.bare_metal];
        if Marks::ALL
            .into_iter()
            .zip(is_set)
            .any(|it| it == (mark, true))
        {
            return None;
        }
        Some(Check("nodes.mark", name).warning(Problem::new(
            format!("{name} has {key}, which has no effect"),
            format!("if you meant {mark}, run: kubectl label node {name} {mark}=true"),
        )))
    })
}

/// Region and zone labels that are not true, and that the controller is not about to correct.
fn topology(verdict: &Verdict, has_csi: bool) -> Vec<Finding> {
    let Verdict { node, plan, .. } = verdict;
    let name = &node.name;
    let foreign = plan.foreign_labels.iter().filter_map(|label| {
        let check = match label {
            _ if label.is_zone() => "nodes.zone",
            _ if label.is_region() => "nodes.region",
            _ => return None,
        };
        Some(Check(check, name).warning(label.problem(node).within(name)))
    });
    let csi = has_csi.then(|| zone_for_csi(verdict)).flatten();
    foreign
        .chain(csi.map(|it| Check("nodes.zone", name).warning(it)))
        .collect()
}

fn zone_for_csi(verdict: &Verdict) -> Option<Problem> {
    let Verdict { node, plan, .. } = verdict;
    let Presence::Present(guest) = &verdict.presence else {
        return None;
    };
    let value = |key| {
        let planned = plan.actions.iter().find_map(|action| match action {
            Action::Update(update) => update.labels.get(key)?.as_deref(),
            _ => None,
        });
        planned.or(node.labels.get(key))
    };
    let (name, host, zone) = (&node.name, &*guest.place.host, value(label::ZONE)?);
    let foreign = plan.foreign_labels.iter().find(|it| it.key == label::ZONE);
    if foreign.map_or(zone, |it| &it.ours) != host {
        return Some(Problem::new(
            format!(
                "{name} has the zone {zone}, but Proxmox CSI needs that to be its host, {host}"
            ),
            "with that driver, leave zone, zones, ha_group and follow_migration out of the config",
        ));
    }
    // Handing a foreign zone over moves the other label too.
    let key = label::CSI_ZONE;
    let other = value(key).filter(|it| *it != zone && foreign.is_none())?;
    Some(Problem::new(
        format!(
            "{name} has the zone {zone} but {key}={other}, so its kubelet will refuse Proxmox \
             CSI at the driver's next start"
        ),
        format!("run: kubectl label node {name} {key}={zone} --overwrite"),
    ))
}
