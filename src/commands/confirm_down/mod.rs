//! `proxmox-ccm confirm-down HOST`: an administrator's word that a host is powered off, in place
//! of HA's proof. Every other rule is the daemon's own.

mod outcome;
mod residents;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use serde_json::json;

use super::host::{self, Covered, Found};
use super::output;
use super::progress::Progress;
use super::refusal::Refusal;
use crate::cli::{ConfirmDownArgs, Options, Output};
use crate::evidence::Obstacle;
use crate::model::{Problem, Ready};
use outcome::{DownNode, by_hand, text};
use residents::{alive, judge, sign_of_life, still_ready};

/// Kubernetes takes 50 s to miss a kubelet.
const UNTIL_SILENT: Duration = Duration::from_secs(60);
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub async fn run(options: &Options, args: &ConfirmDownArgs) -> ExitCode {
    let apply = args.apply && !options.dry_run;
    let (found, nodes) = match confirm(options, &args.host, apply).await {
        Ok(outcome) => outcome,
        Err(refusal) => return refusal.exit(args.output, json!({})),
    };
    let (region, host) = (&found.region, &*found.name);
    match args.output {
        Output::Json => {
            output::json(json!({"region": region, "host": host, "applied": apply, "nodes": nodes}))
        }
        Output::Text => output::print(&text(host, &nodes)),
    }
    ExitCode::from(u8::from(nodes.iter().any(|it| it.fails)))
}

async fn confirm(
    options: &Options,
    typed: &str,
    apply: bool,
) -> Result<(Found, Vec<DownNode>), Refusal> {
    let instances = host::instances(options).await?;
    let (progress, deadline) = (Progress::default(), Instant::now() + UNTIL_SILENT);
    let residents = loop {
        let hosts = find_offline(&instances, typed).await?;
        let judged = hosts.iter().map(async |(instance, host)| {
            let residents = judge(instance, host, &progress).await;
            residents.map_err(|problem| instance.blame(problem))
        });
        let residents = Vec::from_iter(try_join_all(judged).await?.into_iter().flatten());
        let (host, instance, node) = match sign_of_life(&residents) {
            None => break residents,
            Some((instance, Obstacle::NodeAlive(node))) => (&hosts[0].1.name, instance, node),
            Some((_, sign)) => return Err(alive(&hosts[0].1.name, &sign).into()),
        };
        progress.show_even_in_a_pipe(&format!("Waiting for Kubernetes to miss Node {node}"));
        while (instance.api.node(&node).await).is_ok_and(|it| it.ready != Ready::Unknown) {
            if Instant::now() > deadline {
                progress.clear();
                return Err(still_ready(host, node, &residents).into());
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        // Another Node may turn Ready for each that falls silent.
        if Instant::now() > deadline + UNTIL_SILENT {
            return Err(still_ready(host, node, &residents).into());
        }
    };
    // One Node's verdict may have waited long for another's.
    let (_, found) = find_offline(&instances, typed).await?.swap_remove(0);
    let nodes = join_all(residents.iter().map(|it| it.settle(apply))).await;
    Ok((found, nodes))
}

/// The quorum flag is enough here, so that two hosts with a QDevice are served too.
async fn find_offline<'a>(
    instances: &'a [Covered],
    typed: &str,
) -> Result<Vec<(&'a Covered, Found)>, Refusal> {
    let hosts = host::each(instances, Some(typed)).await?;
    for (instance, Found { name, listing, .. }) in &hosts {
        let problem = if !listing.has_quorum() {
            Problem::new(
                format_args!("no host answers with quorum, so none can tell that {name} is gone"),
                format_args!(
                    "bring hosts back until `pvecm status` shows quorum. If it does already, the \
                     token needs Sys.Audit to see that, and `{}` shows how to grant it. Or, for each \
                     of that host's Nodes: {}",
                    instance.options.instance.command("check"),
                    by_hand("NAME")
                ),
            )
        } else if !listing.membership.is_offline(name) {
            Problem::new(
                format_args!("Proxmox shows {name} online"),
                "if it has only just gone down, wait ten seconds and run this again",
            )
        } else {
            continue;
        };
        return Err(instance.blame(problem).into());
    }
    Ok(hosts)
}
