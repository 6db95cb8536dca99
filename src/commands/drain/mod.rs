//! `proxmox-ccm drain` and `undrain`. They write as `kubectl drain` would, without the Lease.

mod evacuation;
mod events;
mod requests;
mod residents;
mod shutdown;
mod voice;

use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};

use super::host::{self, Found};
use super::output;
use super::refusal::Refusal;
use crate::cli::{DrainArgs, Options, Output, UndrainArgs};
use crate::config::Config;
use crate::daemon::signals::Signals;
use crate::kubernetes::Api;
use crate::model::text::quoted;
use crate::model::{Cause, NodeView, PodView, Problem};
use crate::plan::cordon;
use evacuation::{Evacuation, Member};
use events::Events;
use voice::Voice;

pub async fn drain(options: &Options, args: &DrainArgs) -> ExitCode {
    if args.on_shutdown && args.host.is_none() {
        return shutdown::run(options).await;
    }
    let mut report = json!({"dry_run": options.dry_run, "drained": false});
    let outcome = try_drain(options, args, &mut report).await;
    finish(outcome, report, args.output)
}

pub async fn undrain(options: &Options, args: &UndrainArgs) -> ExitCode {
    let mut report = json!({"dry_run": options.dry_run, "uncordoned": []});
    let outcome = try_undrain(options, args, &mut report).await;
    finish(outcome, report, args.output)
}

async fn start(
    options: &Options,
    host: Option<&str>,
    report: &mut Value,
) -> Result<(Config, Found, Api), Refusal> {
    let config = options.load_config().map_err(Refusal::Mistake)?.config;
    options.warn_of_other_files();
    let host = host::find(&config, host).await?;
    (report["region"], report["host"]) = (json!(host.region), json!(*host.name));
    Ok((config, host, options.find_kubeconfig().connect().await?))
}

async fn try_drain(options: &Options, args: &DrainArgs, report: &mut Value) -> Result<(), Refusal> {
    let voice = Voice::Command(args.output);
    if args.on_shutdown {
        let problem = Problem::new("--on-shutdown is about this machine", "name no host");
        return Err(Refusal::Mistake(problem));
    }
    let (config, host, api) = start(options, args.host.as_deref(), report).await?;
    requests::ensure_rights(&api).await?;
    let limit = config.drain.unwrap_or_default().timeout;
    let mut residents = residents::find(&api, &config, &host, false, limit).await?;
    let (lost_majority, has_room) = (residents.lost_majority.take(), residents.has_room);
    let mut evacuation = Evacuation::new(&api, &voice, residents);
    if options.dry_run {
        evacuation.preview().await?;
        describe(&evacuation, report);
    }
    match lost_majority {
        Some(problem) if args.force => voice.warn(&format!("Forced: {}.", problem.what)),
        Some(Problem { what, fix }) => {
            let fix = format!("{}, or add --force", fix.unwrap_or_default());
            return Err(Problem::new(what, fix).into());
        }
        None => {}
    }
    if evacuation.members.is_empty() {
        voice.say(&format!("No Node needs draining on host {}.", host.name));
    } else if options.dry_run && !has_room {
        voice.warn("No other Node is Ready and uncordoned, so no Pod would be evicted.");
    }
    if options.dry_run {
        return Ok(());
    }

    let mut signals = Signals::new().map_err(Problem::without_fix)?;
    let why = tokio::select! {
        () = evacuation.run(&host, Cause::Command, Duration::MAX) => String::new(),
        () = tokio::time::sleep(limit) => format!(" after drain.timeout, {limit:?}"),
        _ = signals.next() => ", as the command was interrupted".into(),
    };
    describe(&evacuation, report);
    let (unfinished, undrain) = (evacuation.unfinished(), undrain_line(&config, &host));
    if !unfinished.is_empty() {
        let what = format!(
            "host {} is not drained{why}. {}",
            host.name,
            unfinished.join(". ")
        );
        let fix =
            format!("the cordons stay: run this again to carry on, or lift them with {undrain}");
        return Err(Problem::new(what, fix).into());
    }
    report["drained"] = true.into();
    if !evacuation.members.is_empty() {
        voice.say(&format!(
            "Host {} is drained. The cordons go once the Nodes have rebooted, or with {undrain}.",
            host.name
        ));
    }
    Ok(())
}

fn undrain_line(config: &Config, host: &Found) -> String {
    let name = match config.clusters.len() {
        1 => host.name.to_string(),
        _ => format!("{}/{}", host.region, host.name),
    };
    Problem::advice(format!("`proxmox-ccm undrain {}`", quoted(&name)))
}

fn describe(evacuation: &Evacuation, report: &mut Value) {
    let names = |pods: &[PodView]| Vec::from_iter(pods.iter().map(PodView::to_string));
    let node = |Member { node, eviction, .. }: &Member| {
        let blocked = eviction.blocked();
        let blocked = blocked.map(|(pod, why)| json!({"pod": pod.to_string(), "reason": why}));
        json!({
            "name": *node.name,
            "state": eviction.stage.name(),
            "pods": names(&eviction.pods),
            "blocked": Vec::from_iter(blocked),
            "unowned": names(&eviction.unowned),
        })
    };
    report["nodes"] = evacuation.members.iter().map(node).collect();
    report["left_out"] = json!(evacuation.left_out);
}

/// The annotation says which Nodes were drained there, wherever their guests are now.
async fn try_undrain(
    options: &Options,
    args: &UndrainArgs,
    report: &mut Value,
) -> Result<(), Refusal> {
    let voice = Voice::Command(args.output);
    let (_, host, api) = start(options, args.host.as_deref(), report).await?;
    let nodes = requests::patiently(async || api.list_nodes().await).await?;
    let lift = |node: &NodeView| cordon::lift_by_hand(node, &host.region, &host.name);
    let (mut events, mut uncordoned, mut outcome) = (Events::new(&api), Vec::new(), Ok(()));
    for (node, update) in nodes.values().filter_map(|node| Some((node, lift(node)?))) {
        let name = &*node.name;
        let notices = match options.dry_run {
            true => Ok(update.announcements),
            false => requests::update(&api, name, lift).await,
        };
        match notices.map(|mut notices| notices.pop()) {
            Ok(None) if node.cordoned => {
                voice.say(&format!(
                    "Node {name}: its cordon is somebody else's, and stays"
                ));
            }
            Ok(None) => {}
            Ok(Some(_)) if options.dry_run => {
                voice.say(&format!("Node {name}: would be uncordoned"));
                uncordoned.push(name);
            }
            Ok(Some(notice)) => {
                voice.say(&format!("Node {name}: uncordoned"));
                events.post(node, notice);
                uncordoned.push(name);
            }
            Err(problem) => outcome = Err(problem.within(format_args!("Node {name}")).into()),
        }
    }
    if uncordoned.is_empty() && outcome.is_ok() {
        voice.say(&format!(
            "No Node has a cordon of ours for host {}.",
            host.name
        ));
    }
    report["uncordoned"] = json!(uncordoned);
    events.finish().await;
    outcome
}

fn finish(outcome: Result<(), Refusal>, report: Value, format: Output) -> ExitCode {
    if let Err(refusal) = outcome {
        return refusal.exit(format, report);
    }
    if format == Output::Json {
        output::json(report);
    }
    ExitCode::SUCCESS
}
