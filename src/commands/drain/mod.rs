//! `proxmox-ccm drain` and `undrain`. They write as `kubectl drain` would, without the Lease.

mod reporter;
mod shutdown;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use signal_hook::consts::SIGHUP;

use super::host::{self, Covered, Found};
use super::output;
use super::refusal::Refusal;
use crate::backoff::retry;
use crate::cli::{DrainArgs, Options, Output, UndrainArgs};
use crate::controller::drain::{
    self, Emptying, Fate, HostDrain, LONGEST_WAIT, Live, Manner, PATIENCE, Room, Stopped,
};
use crate::daemon::signals::{Signal, Signals};
use crate::instance::Instance;
use crate::kubernetes::{Api, Term, patiently};
use crate::model::text::quoted;
use crate::model::{NodeView, Nodes, Owner, Problem, Said};
use crate::plan::cordon;
use crate::proxmox::Client;
use reporter::{Reporter, complain};

type Drain = HostDrain<Live, Arc<Client>>;

/// The exit status, and the lines that say why.
struct Failed(u8, Vec<String>);

impl<E: Into<Refusal>> From<E> for Failed {
    fn from(error: E) -> Self {
        match error.into() {
            Refusal::Mistake(problem) => Self(2, vec![problem.to_string()]),
            Refusal::Failure(problem) => Self(1, vec![problem.to_string()]),
        }
    }
}

pub async fn drain(options: &Options, args: &DrainArgs) -> ExitCode {
    if args.on_shutdown && args.host.is_none() && !args.wait {
        return shutdown::run(options).await;
    }
    let mut report = json!({"dry_run": options.dry_run, "drained": false});
    let reporter = Reporter::new(Some(args.output), options.dry_run);
    let outcome = try_drain(options, args, &reporter, &mut report).await;
    reporter.finish().await;
    finish(outcome, report, args.output)
}

pub async fn undrain(options: &Options, args: &UndrainArgs) -> ExitCode {
    let mut report = json!({"dry_run": options.dry_run, "uncordoned": []});
    let reporter = Reporter::new(Some(args.output), options.dry_run);
    let outcome = try_undrain(options, args, &reporter, &mut report).await;
    reporter.finish().await;
    finish(outcome, report, args.output)
}

/// What keeps a cordoned Node from being drained. It evicts nothing.
pub async fn in_the_way(api: &Api, node: &NodeView, nodes: &Nodes) -> Vec<Problem> {
    let cluster = Live::new(api, &Term::without_end(), |_| {});
    let mut emptying = Emptying::new(node.clone(), true);
    let open = nodes.values().filter(|it| it.is_ready() && !it.cordoned);
    emptying.pass(&cluster, &Room::on(open)).await;
    emptying.in_the_way()
}

async fn try_drain(
    options: &Options,
    args: &DrainArgs,
    reporter: &Reporter,
    report: &mut Value,
) -> Result<(), Failed> {
    if args.on_shutdown {
        let fix = "name no host, and leave out --wait";
        let problem = Problem::new("--on-shutdown is about this machine's shutdown", fix);
        return Err(Refusal::Mistake(problem).into());
    }
    let instances = host::instances(options).await?;
    let patience = if args.wait {
        LONGEST_WAIT
    } else {
        Duration::ZERO
    };
    let found = find(&instances, args.host.as_deref(), patience, report).await?;
    let mut drains = Vec::from_iter(found.iter().map(|(instance, host)| {
        let timeout = instance.config.drain.unwrap_or_default().timeout;
        new_drain(instance, host, reporter, timeout)
    }));
    let manner = Manner {
        force: args.force,
        wait: args.wait,
        dry_run: options.dry_run,
    };
    let interrupted = interruption().map_err(Problem::without_fix)?;
    let outcome = drain::command(&mut drains, manner, interrupted).await;

    let all = Vec::from_iter(found.iter().map(|(instance, _)| *instance).zip(&drains));
    describe(&all, report);
    let (host, undrain) = (&found[0].1.name, undrain_line(&found[0]));
    if let Err(stopped) = outcome {
        let late = drains.iter().find(|it| !it.in_the_way().is_empty());
        let mut lines = vec![format!(
            "host {host} is not drained{}.",
            why(stopped, late.unwrap_or(&drains[0]))
        )];
        for (instance, drain) in all {
            let problems = problems(&instance.options.instance, drain).into_iter();
            lines.extend(problems.map(|problem| match stopped {
                Stopped::Away | Stopped::Denied => format!("- {}", instance.blame(problem)),
                _ => format!("- {}{problem}", instance.prefix()),
            }));
        }
        if matches!(stopped, Stopped::ControlPlane | Stopped::NoLock) {
            lines.push("To go ahead all the same, add --force.".into());
        }
        if drains.iter().any(Drain::has_cordoned) {
            lines.push(format!(
                "The cordons stay. Run this again to carry on, or {undrain}."
            ));
        }
        return Err(Failed(1, lines));
    }
    report["drained"] = (!options.dry_run).into();
    if options.dry_run && args.wait {
        reporter.say(&format!("It is the turn of host {host}."));
    } else if drains.iter().all(|it| it.emptying.is_empty()) {
        reporter.say(&format!("No Node needs draining on host {host}."));
    } else if !options.dry_run {
        let cordons = format!("The cordons go once its Nodes have rebooted, or with {undrain}.");
        reporter.say(&format!("Host {host} is drained. {cordons}"));
    }
    Ok(())
}

/// Waits for up to `patience` while Proxmox cannot be read.
async fn find<'a>(
    instances: &'a [Covered],
    typed: Option<&str>,
    patience: Duration,
    report: &mut Value,
) -> Result<Vec<(&'a Covered, Found)>, Refusal> {
    let mut said = Said::default();
    let search = async || {
        let found = host::each(instances, typed).await;
        if let Err(Refusal::Failure(problem)) = &found
            && !patience.is_zero()
            && said.is_news((), problem)
        {
            complain(&format!("waiting: {problem}"));
        }
        found
    };
    let found = retry(patience, search, |it| {
        matches!(it, Err(Refusal::Failure(_)))
    })
    .await?;
    (report["region"], report["host"]) = (json!(found[0].1.region), json!(*found[0].1.name));
    Ok(found)
}

fn new_drain(instance: &Covered, host: &Found, reporter: &Reporter, timeout: Duration) -> Drain {
    let cluster = reporter.cluster(&instance.api, instance.prefix());
    let (region, name) = (host.region.clone(), host.name.clone());
    HostDrain::new(cluster, instance.survey(host), region, name, timeout)
}

/// A hangup counts too, unless it is ignored, as under `nohup`.
fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    let ignores_hangup = ignored.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0);
    let mut signals = Signals::new()?;
    Ok(async move { while signals.next().await == Signal::Reload && ignores_hangup {} })
}

fn why(stopped: Stopped, drain: &Drain) -> String {
    match stopped {
        Stopped::OutOfTime => format!(" after drain.timeout, {:?}", drain.timeout),
        Stopped::Interrupted => ", as the command was interrupted".into(),
        Stopped::NoTurn => format!(" after {} minutes of waiting", LONGEST_WAIT.as_secs() / 60),
        _ => String::new(),
    }
}

fn problems(instance: &Instance, drain: &Drain) -> Vec<Problem> {
    let mut problems = drain.in_the_way();
    if !drain.lacks.is_empty() {
        let rules = Vec::from_iter(drain.lacks.iter().map(ToString::to_string));
        problems.push(Problem::new(
            format!("the kubeconfig's user may not {}", rules.join(" or ")),
            format!(
                "add `drain: {{}}` to the config unless it has that section, and run `{}`",
                instance.grant()
            ),
        ));
    }
    problems
}

fn undrain_line((instance, host): &(&Covered, Found)) -> String {
    let words = match instance.config.clusters.len() {
        1 => format!("undrain {}", quoted(&host.name)),
        _ => format!(
            "undrain {}",
            quoted(&format!("{}/{}", host.region, host.name))
        ),
    };
    match instance.is_one_of_several {
        true => format!("`proxmox-ccm {words}`"),
        false => format!("`{}`", instance.options.instance.command(&words)),
    }
}

fn describe(all: &[(&Covered, &Drain)], report: &mut Value) {
    let (mut nodes, mut left_out) = (Vec::new(), Vec::new());
    for (instance, drain) in all {
        let instance = instance.options.instance.name();
        for (name, emptying) in &drain.emptying {
            let pods = || emptying.pods.iter();
            let to_go = pods().filter(|it| it.is_to_go && it.fate.is_pending());
            let unowned = pods().filter(|it| it.pod.owner == Owner::Nobody);
            let unattended = pods().filter(|it| it.fate == Fate::Unattended);
            let blocked = pods().filter_map(|it| match &it.fate {
                Fate::Refused(why) => Some(json!({"pod": it.pod.to_string(), "reason": why})),
                _ => None,
            });
            nodes.push(json!({
                "name": **name,
                "instance": instance,
                "state": <&str>::from(&emptying.stage),
                "pods": Vec::from_iter(to_go.map(|it| it.pod.to_string())),
                "blocked": Vec::from_iter(blocked),
                "unowned": Vec::from_iter(unowned.map(|it| it.pod.to_string())),
                "unattended": Vec::from_iter(unattended.map(|it| it.pod.to_string())),
                "volumes": emptying.volumes,
            }));
        }
        left_out.extend(drain.left_out().iter().map(|it| {
            let (name, reason) = (&*it.name, it.reason.to_string());
            json!({"name": name, "instance": instance, "reason": reason, "in_doubt": it.in_doubt})
        }));
    }
    (report["nodes"], report["left_out"]) = (nodes.into(), left_out.into());
}

/// The annotation says which Nodes were drained there, wherever their guests are now.
async fn try_undrain(
    options: &Options,
    args: &UndrainArgs,
    reporter: &Reporter,
    report: &mut Value,
) -> Result<(), Failed> {
    let instances = host::instances(options).await?;
    let typed = args.host.as_deref();
    let mut hosts = Vec::new();
    match find(&instances, typed, Duration::ZERO, report).await {
        Ok(found) => hosts.extend(found.into_iter().map(|(instance, host)| {
            let in_maintenance = host.listing.membership.maintenance.contains(&host.name);
            (instance, host.region, host.name, in_maintenance)
        })),
        // A host that has left the cluster may still hold the turn.
        Err(refusal) => {
            for instance in &instances {
                let nodes = instance.api.list_nodes().await.unwrap_or_default();
                let mut drains = nodes.values().filter_map(|node| node.drain.as_deref());
                let drain = drains.find(|it| typed == Some(&format!("{}/{}", it.region, it.host)));
                hosts.extend(
                    drain.map(|it| (instance, it.region.clone(), (*it.host).into(), false)),
                );
            }
            let (_, region, host, _) = hosts.first().ok_or(refusal)?;
            (report["region"], report["host"]) = (json!(region), json!(**host));
        }
    }
    let mut listed = Vec::new();
    for (instance, ..) in &hosts {
        let nodes = patiently(PATIENCE, async || instance.api.list_nodes().await).await;
        listed.push(nodes.map_err(|error| instance.blame(error.problem()))?);
    }
    let (mut uncordoned, mut failures) = (Vec::new(), Vec::new());
    for ((instance, region, host, in_maintenance), nodes) in hosts.iter().zip(&listed) {
        let cluster = reporter.cluster(&instance.api, instance.prefix());
        let lift = |node: &NodeView| {
            let mut update = cordon::lift_by_hand(node, region, host)?;
            if *in_maintenance {
                update.drain = Some(node.drain.as_deref().map(cordon::lifted));
            }
            Some(update)
        };
        for (node, update) in nodes.values().filter_map(|node| Some((node, lift(node)?))) {
            let (name, lifts) = (&*node.name, update.cordon.is_some());
            let say = |text| reporter.say(&format!("{}{name}  {text}", instance.prefix()));
            if !options.dry_run
                && let Err(error) = drain::write(&cluster, name, lift).await
            {
                failures.push(instance.blame(error.problem().within(name)).to_string());
                continue;
            }
            uncordoned.extend(lifts.then_some(name));
            if lifts && options.dry_run {
                say("would be uncordoned");
            } else if !lifts && node.cordoned {
                say("its cordon is somebody else's, and stays");
            }
        }
    }
    report["uncordoned"] = json!(uncordoned);
    if !failures.is_empty() {
        return Err(Failed(1, failures));
    }
    if uncordoned.is_empty() {
        let host = &hosts[0].2;
        reporter.say(&format!("No Node has a cordon of ours for host {host}."));
    }
    Ok(())
}

fn finish(outcome: Result<(), Failed>, mut report: Value, format: Output) -> ExitCode {
    let Failed(status, lines) = outcome.err().unwrap_or(Failed(0, Vec::new()));
    if format == Output::Json {
        if status != 0 {
            report["error"] = lines.join(" ").into();
        }
        output::json(report);
    } else if let Some((first, rest)) = lines.split_first() {
        complain(&format!("proxmox-ccm: {first}"));
        rest.iter().for_each(|line| complain(line));
    }
    ExitCode::from(status)
}
