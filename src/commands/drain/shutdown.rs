//! `drain --on-shutdown`, which `proxmox-ccm-drain.service` runs when it is stopped.
//!
//! The host waits for this, so every path ends in time, drained or not.

use std::process::ExitCode;

use futures_util::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::{info, warn};

use super::reporter::Reporter;
use super::{new_drain, problems, why};
use crate::cli::Options;
use crate::commands::host::{self, Covered, Found};
use crate::commands::refusal::Refusal;
use crate::commands::systemctl;
use crate::config::Config;
use crate::controller::drain::{GoingDown, PATIENCE, answer, shutdown};
use crate::daemon::logging;
use crate::model::Problem;

/// It ends with 0 whatever becomes of the drain: the journal has the outcome.
pub async fn run(typed: &Options) -> ExitCode {
    logging::init(typed.verbosity);
    let mut instances = typed.on_this_machine().covered;
    instances.retain(|it| it.as_ref().map_or(true, |it| it.cloud_config.exists()));
    if instances.is_empty() {
        return ExitCode::SUCCESS;
    }
    match systemctl::ask(&["is-system-running"]).await {
        Ok(state) if state == "stopping" => {
            let going_down = GoingDown::default();
            join_all(instances.into_iter().map(|it| serve(it, &going_down))).await;
        }
        Ok(_) => info!("this machine is not shutting down, so nothing is drained"),
        Err(why) => {
            warn!("cannot tell whether this machine shuts down, so nothing is drained: {why}")
        }
    }
    ExitCode::SUCCESS
}

async fn serve(instance: Result<Options, Problem>, going_down: &GoingDown) {
    let options = match instance {
        Ok(options) => options,
        Err(why) => return warn!("not draining: {why}"),
    };
    let reporter = Reporter::new(None, options.dry_run);
    let name = options.instance.name();
    let prefix = String::from_iter(name.map(|name| format!("instance {name}: ")));
    let say = |is_warning, text: &str| reporter.line(is_warning, &format!("{prefix}{text}"));
    let outcome = match load(&options).await {
        Ok(config) if config.drain.is_none_or(|drain| !drain.on_shutdown) => return,
        Ok(config) => drain(options, config, going_down, &reporter, say).await,
        Err(problem) => Err(problem),
    };
    if let Err(problem) = outcome {
        say(
            true,
            &format!("the shutdown goes on without a drain: {problem}"),
        );
    }
    reporter.finish().await;
}

/// A file that the config names may lie on a file system that hangs.
async fn load(options: &Options) -> Result<Config, Problem> {
    let options = options.clone();
    match timeout(PATIENCE, spawn_blocking(move || options.load_config())).await {
        Ok(Ok(loaded)) => Ok(loaded?.config),
        _ => Err(Problem::without_fix(
            "the config's files cannot be read in time",
        )),
    }
}

/// Fails only if the drain cannot begin.
async fn drain(
    options: Options,
    config: Config,
    going_down: &GoingDown,
    reporter: &Reporter,
    say: impl Fn(bool, &str),
) -> Result<(), Problem> {
    let limit = config.drain.unwrap_or_default().timeout;
    let deadline = Instant::now() + limit;
    say(
        false,
        &format!("the host shuts down; draining its Nodes for at most {limit:?}"),
    );
    let connect = async { Ok(options.find_kubeconfig().connect().await?) };
    let start = async { tokio::try_join!(connect, find_host(&options, &config)) };
    let out_of_time = |_| Problem::without_fix(format!("drain.timeout, {limit:?}, is over"));
    let (api, host) = timeout_at(deadline, start).await.map_err(out_of_time)??;
    let instance = Covered {
        options,
        config,
        api,
        is_one_of_several: true,
    };
    let mut drain = new_drain(&instance, &host, reporter, limit);
    drain.going_down = going_down.clone();
    match shutdown(&mut drain, &host.client, deadline, instance.options.dry_run).await {
        Ok(()) if instance.options.dry_run => say(false, "a dry run, so nothing is drained"),
        Ok(()) if drain.emptying.is_empty() && drain.left_out().is_empty() => {
            say(false, "no Node needs draining");
        }
        Ok(()) if drain.emptying.is_empty() => say(false, "the Nodes above are not drained"),
        Ok(()) if drain.left_out().is_empty() => say(false, "the host's Nodes are drained"),
        Ok(()) => say(false, "the host's other Nodes are drained"),
        Err(stopped) => {
            let why = why(stopped, &drain);
            say(
                true,
                &format!("the shutdown goes on without a full drain{why}:"),
            );
            for problem in problems(&instance.options.instance, &drain) {
                say(true, &format!("- {problem}"));
            }
        }
    }
    Ok(())
}

async fn find_host(options: &Options, config: &Config) -> Result<Found, Problem> {
    let find = async || match host::find(config, None).await {
        Ok(host) => Ok(Ok(host)),
        // To ask again would change nothing.
        Err(Refusal::Mistake(problem)) => Ok(Err(problem)),
        Err(Refusal::Failure(problem)) => Err(problem),
    };
    // Their own remedies are to name a host, which a shutdown cannot.
    let fix = format!("`{}` has the remedy", options.instance.command("check"));
    let found = answer("Proxmox", find).await.flatten();
    found.map_err(|problem| Problem::new(problem.what, fix))
}
