//! Would a shutdown of this machine drain?

use super::report::{Check, Report};
use crate::commands::host;
use crate::commands::refusal::Refusal;
use crate::commands::systemctl;
use crate::config::Config;
use crate::model::Problem;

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
