//! Would a shutdown of this machine drain, and would the control plane outlast any one host's?

use std::collections::BTreeMap;

use super::report::{Check, Report};
use crate::commands::host;
use crate::commands::refusal::Refusal;
use crate::commands::systemctl;
use crate::commands::verdicts::Verdicts;
use crate::config::Config;
use crate::evidence::Presence;
use crate::model::{Nodes, Problem};
use crate::plan::drain::is_control_plane;

const UNIT: &str = "proxmox-ccm-drain.service";

pub async fn unit(config: &Config, report: &Report) {
    if config.drain.is_none_or(|drain| !drain.on_shutdown) {
        return;
    }
    let check = Check("drain.unit", UNIT);
    let host = match host::find(config, None).await {
        Ok(host) => host,
        Err(Refusal::Mistake(problem)) => {
            return report.add(check.warning(Problem::new(
                format!(
                    "a shutdown of this machine drains nothing: {}",
                    problem.what
                ),
                "on a Proxmox host, put its own address in its region's urls. On any other machine, \
                 remove drain.on_shutdown from the config, and install proxmox-ccm on each host",
            )));
        }
        // The region's own finding says why.
        Err(Refusal::Failure(_)) => return,
    };
    report.add(match systemctl::ask(&["is-active", UNIT]).await {
        Ok(state) if state == "active" => check.ok(format!(
            "{UNIT} drains host {} in {} when it shuts down",
            host.name, host.region
        )),
        Ok(state) | Err(state) => check.failure(Problem::new(
            format!("{UNIT} is not running ({state}), so a shutdown drains nothing"),
            format!("run: systemctl enable --now {UNIT}"),
        )),
    });
}

pub fn control_plane(nodes: &Nodes, verdicts: &Verdicts, report: &Report) {
    let mut by_host = BTreeMap::<_, usize>::new();
    for verdict in verdicts.all.iter().filter(|it| is_control_plane(it.node)) {
        if let Presence::Present(guest) = &verdict.presence {
            *by_host
                .entry((&guest.region, &guest.place.host))
                .or_default() += 1;
        }
    }
    let all = nodes.values().filter(|node| is_control_plane(node)).count();
    for ((region, host), here) in by_host {
        if here * 2 >= all && verdicts.host_count > 1 {
            let problem = Problem::new(
                format!(
                    "host {host} in {region} carries {here} of {all} control-plane Nodes, so \
                     Kubernetes stops whenever it does"
                ),
                "run three control-plane Nodes, each on a host of its own",
            );
            report.add(Check("nodes.control_plane", &format!("{region}/{host}")).warning(problem));
        }
    }
}
