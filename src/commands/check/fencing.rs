//! With `lifecycle.out_of_service_when_fenced`: which hosts would leave a proof if they died now?

use std::collections::BTreeMap;

use super::report::{Check, Finding, Report};
use crate::commands::verdicts::Verdict;
use crate::config::{Cluster, Config};
use crate::evidence::{Guest, Presence};
use crate::model::text::count;
use crate::model::{Failure, Host, ManagerStatus, Problem, Proxmox};
use crate::proxmox::Client;

const CHECK: &str = "proxmox.fencing";

pub async fn check(config: &Config, verdicts: &[Verdict<'_>], report: &Report) {
    if !config.lifecycle.out_of_service_when_fenced {
        return;
    }
    for cluster in &config.clusters {
        let guests = verdicts
            .iter()
            .filter_map(|verdict| match &verdict.presence {
                // HA restarts its own guests elsewhere.
                Presence::Present(guest) if guest.region == cluster.region && !guest.ha_managed => {
                    Some(&**guest)
                }
                _ => None,
            });
        let guests = Vec::from_iter(guests);
        let client = Client::unobserved(cluster);
        let read = move || {
            let hosts = client.listing(false)?.membership.hosts.len();
            Ok((hosts, client.manager_status()?))
        };
        if let Ok(reading) = tokio::task::spawn_blocking(read).await {
            report.add_all(findings(cluster, &guests, reading));
        }
    }
}

fn findings(
    cluster: &Cluster,
    guests: &[&Guest],
    reading: Result<(usize, ManagerStatus), Failure>,
) -> Vec<Finding> {
    let region = cluster.region.as_str();
    let check = Check(CHECK, region);
    let no_proof = format!("the Pods of a dead host in {region} cannot be freed automatically");
    let status = match reading {
        Err(failure) => {
            return vec![check.failure(Problem::clone(&failure.problem).within(no_proof))];
        }
        Ok((..3, _)) => {
            return vec![check.warning(Problem::new(
                format_args!("{no_proof}, as that takes three hosts or more"),
                "remove lifecycle.out_of_service_when_fenced from the config. When a host has died, \
                 free its Pods with `proxmox-ccm confirm-down HOST`",
            ))];
        }
        Ok((_, status)) if status.disarmed => {
            return vec![check.warning(Problem::new(
                format_args!("{no_proof} while HA is disarmed"),
                "on a Proxmox host, run: ha-manager crm-command arm-ha",
            ))];
        }
        Ok((_, status)) => status,
    };
    let mut unarmed = BTreeMap::<&Host, usize>::new();
    for host in guests.iter().map(|guest| &guest.place.host) {
        if !is_armed(&status, host) {
            *unarmed.entry(host).or_default() += 1;
        }
    }
    if unarmed.is_empty() {
        return vec![check.ok(format!(
            "each host of {region} with Nodes has its watchdog armed"
        ))];
    }
    let warning = |(host, nodes)| {
        Check(CHECK, &format!("{region}/{host}")).warning(Problem::new(
            Problem::advice(format_args!(
                "the watchdog of {host} is not armed, so if it dies, the Pods of its {} wait for \
                 `proxmox-ccm confirm-down {region}/{host}`",
                count(nodes, "Node")
            )),
            format_args!(
                "put a small guest that runs on {host} under HA, with `ha-manager add VMID`. The \
                 price: {host} then resets itself, with all its guests, whenever it is a minute \
                 without quorum"
            ),
        ))
    };
    unarmed.into_iter().map(warning).collect()
}

/// A result outlasts its resource by ten minutes.
fn is_armed(status: &ManagerStatus, host: &Host) -> bool {
    let is_there = |vmid| {
        status
            .resources
            .get(vmid)
            .is_some_and(|it| it.host == *host)
    };
    let lrm = status.hosts.get(host).map(|it| &it.lrm);
    lrm.is_some_and(|lrm| lrm.is_armed() && lrm.started.iter().any(is_there))
}
