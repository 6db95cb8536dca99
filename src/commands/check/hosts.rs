//! What would hurt if a host rebooted or died: the warnings of `proxmox-ccm hosts`, and why the
//! Pods of a dead one could not be freed.

use super::report::{Check, Finding, Report};
use crate::config::Config;
use crate::controller::Survey;
use crate::hosts::{HostView, Hosts, RegionFacts};
use crate::model::text::some_of;
use crate::model::{Failure, NodeView, Nodes, Problem, Ready};

const FENCING: &str = "proxmox.fencing";

pub async fn check(config: &Config, nodes: &Nodes, report: &Report) {
    let mut survey = Survey::of_all(config);
    // A region that cannot be read has a finding of its own.
    let _ = survey.read(nodes).await;
    let hosts = survey.hosts(nodes);
    for view in hosts.all() {
        let subject = format!("{}/{}", view.region.name, view.name);
        let warn = |check, problem| Check(check, &subject).warning(problem);
        let would_not_start = |problem| {
            warn("nodes.onboot", problem).together("onboot", |all| {
                Problem::new(
                    format!(
                        "{} guests with Nodes would not start again after a reboot",
                        all.len()
                    ),
                    "give them --onboot 1; `proxmox-ccm hosts` lists the commands",
                )
            })
        };
        let unarmed = |problem: Problem| {
            let fix = problem.fix.clone();
            warn(FENCING, problem).together("unarmed", move |hosts| Problem {
                what: format!(
                    "the watchdogs of {} are not armed, so their death would free no Pod",
                    some_of(hosts)
                ),
                fix: fix.clone(),
            })
        };
        report.add_all(view.would_not_start().into_iter().map(would_not_start));
        report.add_all(view.stacked().map(|it| warn("nodes.control_plane", it)));
        report.add_all(view.unarmed().map(unarmed));
        report.add_all(lacks_room(config, nodes, &view).map(|it| warn("drain.room", it)));
    }
    if config.lifecycle.out_of_service_when_fenced {
        let of = |region: &RegionFacts| fencing(region, survey.ha_failure(&region.name), &hosts);
        report.add_all(survey.facts().iter().filter_map(of));
    }
}

fn lacks_room(config: &Config, nodes: &Nodes, view: &HostView) -> Option<Problem> {
    let is_here = |node: &NodeView| view.nodes.iter().any(|it| it.node.name == node.name);
    let mut living = nodes.values().filter(|node| node.ready != Ready::Unknown);
    let has_all = living.all(is_here) && view.nodes.iter().any(|it| it.node.is_ready());
    (has_all && config.drain.is_some_and(|drain| drain.on_shutdown)).then(|| {
        Problem::new(
            format!(
                "every living Node is on {}, so a shutdown has nowhere to move Pods",
                view.name
            ),
            "run a Node on another host, or remove drain.on_shutdown from the config",
        )
    })
}

/// About the region as a whole.
fn fencing(facts: &RegionFacts, failure: Option<&Failure>, hosts: &Hosts) -> Option<Finding> {
    let region = facts.name.as_str();
    let check = Check(FENCING, region);
    let no_proof = format!("the Pods of a dead host in {region} cannot be freed automatically");
    let is_unarmed = |view: HostView| view.region.name == facts.name && view.unarmed().is_some();
    Some(match (&facts.ha, failure) {
        (_, Some(failure)) => check.failure(Problem::clone(&failure.problem).within(no_proof)),
        _ if facts.hosts.len() < 3 => check.warning(Problem::new(
            format_args!("{no_proof}, as that takes three hosts or more"),
            "remove lifecycle.out_of_service_when_fenced from the config. When a host has died, \
             free its Pods with `proxmox-ccm confirm-down HOST`",
        )),
        (None, _) => check.warning(Problem::new(
            format_args!("HA in {region} is slow to say whether the watchdogs are armed"),
            "on a Proxmox host, run: ha-manager status",
        )),
        (Some(status), _) if status.disarmed => check.warning(Problem::new(
            format_args!("{no_proof} while HA is disarmed"),
            "on a Proxmox host, run: ha-manager crm-command arm-ha",
        )),
        _ if hosts.all().any(is_unarmed) => return None,
        _ => check.ok(format!(
            "each host of {region} in service with Nodes has its watchdog armed"
        )),
    })
}
