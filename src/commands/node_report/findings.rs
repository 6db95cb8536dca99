//! What is wrong with one Node.

use crate::commands::finding::{Check, Finding, Level};
use crate::commands::verdicts::{Verdict, Verdicts};
use crate::config::{Config, spelling};
use crate::evidence::{Presence, Reason};
use crate::model::text::some_of;
use crate::model::{EventReason, Marks, NodeView, Problem, ProviderId, label};
use crate::plan::{Action, ForeignLabel, notice};

/// A check that a Node does not pass. The problem does not name the Node.
pub struct Fault(&'static str, Level, pub Problem);

impl Fault {
    fn warning(check: &'static str, problem: Problem) -> Self {
        Self(check, Level::Warning, problem)
    }

    /// Nodes with the very same fault are told together.
    pub fn finding(&self, name: &str) -> Finding {
        let Self(check, level, problem) = self;
        let (what, fix) = (problem.what.clone(), problem.fix.clone());
        let finding = Check(check, name).problem(*level, problem.clone().within(name));
        let is_for_one = fix.as_ref().is_some_and(|fix| fix.contains(name));
        let example = format!("for each, as for {name}: ");
        let fix = fix.map(|fix| if is_for_one { example + &fix } else { fix });
        finding.together(&problem.what, move |names| Problem {
            what: format!("{}: {what}", some_of(names)),
            fix: fix.clone(),
        })
    }
}

/// Why its guest is not known. An outage is told once for all its Nodes.
pub fn identity(verdict: &Verdict, config: &Config, explanation: &str) -> Option<Finding> {
    let (node, Presence::Unknown(reason)) = (verdict.node, &verdict.presence) else {
        return None;
    };
    // An uninitialised Node takes no Pods; any other goes on working.
    let level = if node.is_uninitialized() {
        Level::Failure
    } else {
        Level::Warning
    };
    let (check, level) = match reason {
        Reason::NoProviderId => return None,
        Reason::Stale(_) | Reason::Malformed(_) => ("nodes.provider_id", Level::Failure),
        Reason::Unconfigured(_) => ("nodes.provider_id", level),
        Reason::Foreign(_) => ("nodes.provider_id", Level::Warning),
        Reason::Ambiguous(_) => ("nodes.uuid", Level::Failure),
        _ => ("nodes.guest", level),
    };
    let (name, mark) = (&node.name, Marks::IGNORE);
    let problem = match reason {
        Reason::Foreign(_) => Problem::new(
            format!("{reason}, so it gets no labels or addresses, and is never deleted"),
            format!(
                "if it needs no drain or certificate from here either, run: kubectl label node \
                 {name} {mark}=true"
            ),
        ),
        _ => notice::explain(node, reason, config).or_fix(format!("run: {explanation}")),
    };
    let fix = problem.fix.clone();
    let finding = Fault(check, level, problem).finding(name);
    let Reason::HostOffline(guest, host, _) = reason else {
        return Some(finding);
    };
    let what = format!("host {host} in {} is offline, and with it", guest.0);
    // Those that are out of service have another remedy.
    let suffix = if node.has_our_out_of_service_taint() {
        " freed"
    } else {
        ""
    };
    Some(
        finding.together(format!("{}/{host}{suffix}", guest.0), move |names| {
            Problem {
                what: format!("{what} {}", some_of(names)),
                fix: fix.clone(),
            }
        }),
    )
}

/// All but [`identity`].
pub fn faults(verdict: &Verdict, verdicts: &Verdicts, has_csi: bool) -> Vec<Fault> {
    let Verdict { node, plan, .. } = verdict;
    let mut faults = Vec::from_iter(misspelt_marks(node));
    if node.marks.ignore || node.marks.bare_metal {
        return faults;
    }
    faults.extend(joining(node).map(|it| Fault::warning("nodes.cloud_provider", it)));
    faults.extend(twin(node, verdicts).map(|it| Fault::warning("nodes.uuid", it)));
    faults.extend(out_of_service(node).map(|it| Fault::warning("nodes.out_of_service", it)));
    // What the controller would post as an Event. For any other Node that repeats `identity`.
    let is_found = matches!(verdict.presence, Presence::Present(_));
    faults.extend(
        plan.notices
            .iter()
            .filter(|_| is_found)
            .filter_map(|notice| {
                let (check, level) = match notice.event? {
                    EventReason::NoAddress => ("nodes.address", Level::Warning),
                    EventReason::InitializationFailed => ("nodes.guest", Level::Failure),
                    EventReason::DeletionHeldBack => ("nodes.kubelet", Level::Warning),
                    _ => return None,
                };
                Some(Fault(check, level, notice.problem.as_deref()?.clone()))
            }),
    );
    for label in topology(verdict) {
        let check = if label.is_zone() {
            "nodes.zone"
        } else {
            "nodes.region"
        };
        faults.push(Fault::warning(check, label.problem(node)));
    }
    let csi = zone_for_csi(verdict).filter(|_| has_csi);
    faults.extend(csi.map(|it| Fault::warning("nodes.zone", it)));
    faults
}

/// The region and zone labels that somebody else set to another value.
pub fn topology<'a>(verdict: &'a Verdict) -> impl Iterator<Item = &'a ForeignLabel> {
    let labels = verdict.plan.foreign_labels.iter();
    labels.filter(|label| label.is_region() || label.is_zone())
}

fn joining(node: &NodeView) -> Option<Problem> {
    match &node.provider_id {
        ProviderId::Unset if !node.is_uninitialized() => {
            let Problem { what, fix } = notice::without_provider_id(node);
            let what = format!("{what}, so it has no providerID and would outlive its VM");
            Some(Problem { what, fix })
        }
        ProviderId::Distribution(_) => Some(Problem::new(
            "has its providerID from k3s or RKE2, so it gets labels only",
            format!(
                "start the servers with --disable-cloud-controller and the kubelet with \
                 --cloud-provider=external, {}",
                notice::register_anew(node)
            ),
        )),
        _ => None,
    }
}

fn twin(node: &NodeView, verdicts: &Verdicts) -> Option<Problem> {
    let uuid = node.system_uuid?;
    let nodes = verdicts.all.iter().map(|verdict| verdict.node);
    let mut nodes = nodes.filter(|it| !it.marks.ignore && !it.marks.bare_metal);
    let first = &nodes.find(|it| it.system_uuid == Some(uuid))?.name;
    (*first != node.name).then(|| {
        Problem::new(
            format!("has the same UUID as {first}, {uuid}"),
            "if one VM is a copy of the other, give it a new UUID under Options > SMBIOS \
             settings, shut it down and start it. If one machine was renamed, remove its old \
             Node with `kubectl delete node NAME`",
        )
    })
}

fn out_of_service(node: &NodeView) -> Option<Problem> {
    node.has_our_out_of_service_taint().then(|| {
        Problem::new(
            "has our out-of-service taint, so Kubernetes frees its Pods and volumes",
            format!(
                "start its guest, and the taint goes. Or, {}",
                notice::way_out(node)
            ),
        )
    })
}

fn misspelt_marks(node: &NodeView) -> impl Iterator<Item = Fault> {
    let (name, marks) = (&node.name, node.marks);
    node.misspelt_marks.iter().filter_map(move |key| {
        let mark = spelling::nearest(key, Marks::ALL)?;
        let mut meant = marks;
        meant.read(mark, "true");
        let fix = format!("if you meant {mark}, run: kubectl label node {name} {mark}=true");
        let problem = Problem::new(format!("has {key}, which has no effect"), fix);
        (meant != marks).then(|| Fault::warning("nodes.mark", problem))
    })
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
            format!("has the zone {zone}, but Proxmox CSI needs that to be its host, {host}"),
            "with that driver, leave zone, zones, ha_group and follow_migration out of the config",
        ));
    }
    // Handing a foreign zone over moves the other label too.
    let key = label::CSI_ZONE;
    let other = value(key).filter(|it| *it != zone && foreign.is_none())?;
    Some(Problem::new(
        format!(
            "has the zone {zone} but {key}={other}, so its kubelet will refuse Proxmox \
             CSI at the driver's next start"
        ),
        format!("run: kubectl label node {name} {key}={zone} --overwrite"),
    ))
}
