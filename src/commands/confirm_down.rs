//! `proxmox-ccm confirm-down HOST`: an administrator's word that a host is powered off, in place
//! of HA's proof. Every other rule is the daemon's own.

use std::process::ExitCode;

use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::host::{self, Found};
use super::output;
use super::progress::Progress;
use super::refusal::Refusal;
use super::terminal::Style;
use super::verdicts::{Judge, Verdict};
use crate::cli::{ConfirmDownArgs, Options, Output};
use crate::config::Config;
use crate::evidence::{Obstacle, Presence, Reason};
use crate::kubernetes::{Api, ApiError, Term};
use crate::model::text::{count, escape};
use crate::model::{HostState, NodeView, Problem, Taint, VmId};
use crate::plan::{Action, plan};

const MOST_TRIES: usize = 5;

/// Its fields are those of `--output json`, which `docs/reference/json.md` promises.
#[derive(Serialize)]
struct DownNode {
    name: String,
    vmid: Option<VmId>,
    result: Fate,
    reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fate {
    WouldTaint,
    Tainted,
    AlreadyTainted,
    /// It is not to get the taint.
    LeftAlone,
    /// It may get it when the command is run again.
    Unfinished,
}

pub async fn run(options: &Options, args: &ConfirmDownArgs) -> ExitCode {
    options.warn_of_other_files();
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
    let is_unfinished = apply && nodes.iter().any(|it| it.result == Fate::Unfinished);
    ExitCode::from(u8::from(is_unfinished))
}

async fn confirm(
    options: &Options,
    typed: &str,
    apply: bool,
) -> Result<(Found, Vec<DownNode>), Refusal> {
    let mut config = options.load_config().map_err(Refusal::Mistake)?.config;
    // This is the administrator's own act, whichever controllers the daemon runs.
    config.controllers.lifecycle = true;
    let found = host::find(&config, Some(typed)).await?;
    check_offline(&found)?;

    let api = options.find_kubeconfig().connect().await?;
    let nodes = api.list_nodes().await?;
    let is_there = |node: &NodeView| {
        node.home().is_some_and(|(region, vmid)| {
            let mut places = found.listing.guests.iter().map(|row| &row.place);
            region == found.region && places.any(|it| it.vmid == vmid && it.host == found.name)
        })
    };
    let mut judge = Judge::new(&api, &config, &nodes, is_there);
    judge.driver.engine.confirm_down(&found.name);
    judge.finish(&Progress::default()).await;
    let all = judge.verdicts().all;
    if let Some(vmid) = all.iter().find_map(still_running) {
        return Err(Problem::new(
            format_args!(
                "{} is not powered off: it answers that guest {vmid} is running",
                found.name
            ),
            "power it off and run this again, or bring it back into the cluster",
        )
        .into());
    }
    let entries = join_all(all.iter().map(|it| settle(&api, it, &config, apply))).await;
    Ok((found, entries))
}

/// The quorum flag is enough here, so that two hosts with a QDevice are served too.
fn check_offline(Found { name, listing, .. }: &Found) -> Result<(), Problem> {
    if !listing.has_quorum() {
        return Err(Problem::new(
            format_args!("no host answers with quorum, so none can tell that {name} is gone"),
            "bring hosts back until `pvecm status` shows quorum. If it does already, the token \
             needs Sys.Audit to see that, and `proxmox-ccm check` shows how to grant it",
        ));
    }
    if listing
        .membership
        .hosts
        .get(name)
        .is_some_and(|state| *state != HostState::Offline)
    {
        return Err(Problem::new(
            format_args!("Proxmox shows {name} online"),
            "if it has only just gone down, wait ten seconds and run this again",
        ));
    }
    Ok(())
}

fn still_running(verdict: &Verdict) -> Option<VmId> {
    match verdict.presence {
        Presence::Unknown(Reason::HostOffline(_, _, Some(Obstacle::StillRuns(vmid)))) => Some(vmid),
        _ => None,
    }
}

async fn settle(api: &Api, verdict: &Verdict<'_>, config: &Config, apply: bool) -> DownNode {
    let node = verdict.node;
    let left = |why: &dyn ToString| (Fate::LeftAlone, Some(why.to_string()));
    let unfinished = |why: &dyn ToString| (Fate::Unfinished, Some(why.to_string()));
    let (result, reason) = match &verdict.presence {
        _ if node.has_taint(Taint::OUT_OF_SERVICE) => (Fate::AlreadyTainted, None),
        _ if node.terminating => left(&"it is being deleted"),
        Presence::HostDown(_) if !apply => (Fate::WouldTaint, None),
        Presence::HostDown(_) => match write(api, verdict, config).await {
            Ok(()) => (Fate::Tainted, None),
            Err(ApiError::Conflict) => unfinished(&"it was changed meanwhile"),
            Err(error) => unfinished(&error),
        },
        Presence::Unknown(Reason::HostOffline(_, _, Some(obstacle))) => match obstacle {
            Obstacle::KubeletAlive | Obstacle::NoQuorum => unfinished(obstacle),
            _ => left(obstacle),
        },
        Presence::Unknown(why @ (Reason::Marked(_) | Reason::Stale(_) | Reason::Namesake(_))) => {
            left(why)
        }
        _ if !node.provider_id.is_proxmox() => left(&Reason::NoProviderId),
        _ if node.is_ready() => {
            unfinished(&"it is still Ready: Kubernetes takes about a minute to miss a kubelet")
        }
        Presence::Unknown(why) => unfinished(why),
        _ => unfinished(&"its guest is no longer listed on an offline host"),
    };
    DownNode {
        name: node.name.to_string(),
        vmid: (verdict.guest.as_ref().map(|it| it.place.vmid)).or(node.home().map(|it| it.1)),
        result,
        reason,
    }
}

/// Kubernetes taints a silent Node too, and often in the same moment.
async fn write(api: &Api, verdict: &Verdict<'_>, config: &Config) -> Result<(), ApiError> {
    let (term, mut node) = (Term::without_end(), verdict.node.clone());
    for _ in 0..MOST_TRIES {
        let Some(Action::Update(update)) = plan(
            &node,
            &verdict.presence.clone().into(),
            config,
            Default::default(),
        )
        .actions
        .pop() else {
            break;
        };
        match api
            .update(&term, &node.name, &node.resource_version, &update)
            .await
        {
            Ok(_) => {
                for notice in &update.announcements {
                    api.post_event(&term, &node.name, &node.uid, notice).await;
                }
                return Ok(());
            }
            Err(ApiError::Conflict) => node = api.node(&node.name).await?,
            Err(error) => return Err(error),
        }
        // Any change but to its taints calls for a new verdict.
        let as_judged = NodeView {
            taints: node.taints.clone(),
            resource_version: node.resource_version.clone(),
            ..verdict.node.clone()
        };
        if node != as_judged || node.has_taint(Taint::OUT_OF_SERVICE) {
            break;
        }
    }
    Err(ApiError::Conflict)
}

fn text(host: &str, nodes: &[DownNode]) -> String {
    let style = Style::of_stdout();
    let width = nodes.iter().map(|it| it.name.len()).max().unwrap_or(0);
    let mut lines = vec![format!(
        "{host} is offline, with {}.",
        count(nodes.len(), "Node")
    )];
    for node in nodes {
        let DownNode { name, reason, .. } = node;
        let result = match node.result {
            Fate::WouldTaint => "would be marked out of service",
            Fate::Tainted => "is now out of service",
            Fate::AlreadyTainted => "was out of service already",
            Fate::LeftAlone => "is left alone",
            Fate::Unfinished => "cannot be marked yet",
        };
        let reason = reason.as_ref().map(|why| format!(": {}", escape(why)));
        let story = format!("{result}{}", reason.unwrap_or_default());
        lines.push(format!(
            "  {name:width$}  {}",
            style.paragraph(width + 4, &story)
        ));
    }
    let mut add = |fate, text: String| {
        if nodes.iter().any(|it| it.result == fate) {
            lines.push(format!("\n{}", style.paragraph(0, &text)));
        }
    };
    add(
        Fate::WouldTaint,
        format!(
            "Their Pods would start elsewhere at once, with their volumes. If {host} is only cut off \
         and still running, those volumes then have two writers, which destroys data. Once you \
         have seen that it is powered off, run this again with --apply."
        ),
    );
    add(Fate::Tainted, "Their Pods will start elsewhere. The controller lifts each taint when the guest runs again.".into());
    add(
        Fate::Unfinished,
        "Run this again for the Nodes that cannot be marked yet.".into(),
    );
    lines.join("\n")
}
