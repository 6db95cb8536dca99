//! `drain --on-shutdown`, which `proxmox-ccm-drain.service` runs when it is stopped.
//!
//! The host waits for this, so every path ends in time, drained or not.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::evacuation::Evacuation;
use super::requests::{self, PATIENCE};
use super::residents;
use super::voice::Voice;
use crate::cli::Options;
use crate::commands::host::{self, Found};
use crate::commands::refusal::Refusal;
use crate::commands::systemctl;
use crate::config::Config;
use crate::daemon::logging;
use crate::kubernetes::{Api, ApiError};
use crate::model::{Cause, EventReason, HostState, Listing, Notice, Problem};

const NOTHING_BUT_REFUSALS: Duration = Duration::from_secs(60);
/// For finding the Nodes: room for one URL that hangs, and one host.
const PLACING: Duration = Duration::from_secs(20);
const BETWEEN_PROBES: Duration = Duration::from_secs(1);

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
            let serve = async |instance| match instance {
                Ok(options) => serve(options).await,
                Err(why) => warn!("not draining: {why}"),
            };
            join_all(instances.into_iter().map(serve)).await;
        }
        Ok(_) => info!("this machine is not shutting down, so nothing is drained"),
        Err(why) => {
            warn!("cannot tell whether this machine shuts down, so nothing is drained: {why}")
        }
    }
    ExitCode::SUCCESS
}

async fn serve(options: Options) {
    let voice = Voice::Unit(options.instance.name().map(String::from));
    let outcome = match load(&options).await {
        Ok(config) if config.drain.is_none_or(|drain| !drain.on_shutdown) => return,
        Ok(config) => drain(&options, &config, &voice).await,
        Err(problem) => Err(problem),
    };
    match outcome {
        Ok(done) => voice.say(done),
        Err(problem) => voice.warn(&format!(
            "the shutdown goes on without a full drain: {problem}"
        )),
    }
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

async fn drain(options: &Options, config: &Config, voice: &Voice) -> Result<&'static str, Problem> {
    let limit = config.drain.unwrap_or_default().timeout;
    let deadline = Instant::now() + limit;
    let out_of_time = || Problem::without_fix(format!("drain.timeout, {limit:?}, is over"));
    voice.say(&format!(
        "the host shuts down; draining its Nodes for at most {limit:?}"
    ));
    let connect = async { Ok(options.find_kubeconfig().connect().await?) };
    let start = async { tokio::try_join!(connect, find_host(config)) };
    let (api, host) = timeout_at(deadline.into(), start)
        .await
        .map_err(|_| out_of_time())??;
    ensure_quorum(&host.listing, &host)?;

    let mut evacuation = None;
    let work = async {
        requests::ensure_rights(&api).await?;
        let ha_migrates = ha_migrates(&host).await;
        let mut residents = residents::find(&api, config, &host, ha_migrates, PLACING).await?;
        let lost_majority = residents.lost_majority.take();
        let evacuation = evacuation.insert(Evacuation::new(&api, voice, residents));
        if options.dry_run {
            return evacuation
                .preview()
                .await
                .map(|()| "a dry run, so nothing is drained");
        }
        if let Some(problem) = lost_majority {
            evacuation.warn_all(&Notice::event(
                EventReason::ControlPlaneAtRisk,
                problem.what,
            ));
        }
        evacuation
            .run(&host, Cause::Shutdown, NOTHING_BUT_REFUSALS)
            .await;
        match evacuation.unfinished().is_empty() {
            true if evacuation.members.is_empty() => Ok("no Node needs draining"),
            true => Ok("the host's Nodes are drained"),
            false if evacuation.is_over() => Err(Problem::without_fix(
                "the Nodes named above cannot be drained",
            )),
            false => Err(Problem::without_fix(format!(
                "every eviction has been refused for {NOTHING_BUT_REFUSALS:?}"
            ))),
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        problem = kubernetes_is_lost(&api) => Err(problem),
        problem = proxmox_is_lost(&host) => Err(problem),
        () = tokio::time::sleep_until(deadline.into()) => Err(out_of_time()),
    };
    if let (Err(_), Some(evacuation)) = (&outcome, &evacuation) {
        evacuation
            .unfinished()
            .iter()
            .for_each(|line| voice.warn(line));
    }
    outcome
}

async fn find_host(config: &Config) -> Result<Found, Problem> {
    let find = async || match host::find(config, None).await {
        Ok(host) => Ok(Ok(host)),
        // To ask again would change nothing.
        Err(Refusal::Mistake(problem)) => Ok(Err(problem)),
        Err(Refusal::Failure(problem)) => Err(problem),
    };
    // Their own remedies are to name a host, which a shutdown cannot.
    let found = answer("Proxmox", find).await.flatten();
    found.map_err(|problem| Problem::new(problem.what, "`proxmox-ccm check` has the remedy"))
}

/// If that cannot be told, the HA guests are drained too.
async fn ha_migrates(host: &Found) -> bool {
    let (client, mut guests) = (host.client.clone(), host.listing.guests.iter());
    guests.any(|row| row.ha_managed && row.place.host == host.name)
        && matches!(
            spawn_blocking(move || client.migrates_on_shutdown()).await,
            Ok(Ok(true))
        )
}

/// A host that lingers without quorum is reset by its watchdog, guests and all.
fn ensure_quorum(listing: &Listing, host: &Found) -> Result<(), Problem> {
    let is_cut_off = listing.membership.hosts.get(&host.name) == Some(&HostState::Offline);
    match listing.has_quorum() && !is_cut_off {
        true => Ok(()),
        false => Err(Problem::without_fix(format!(
            "host {} has no quorum",
            host.name
        ))),
    }
}

async fn proxmox_is_lost(host: &Found) -> Problem {
    loop {
        sleep(BETWEEN_PROBES).await;
        let listing = answer("Proxmox", async || {
            let listing = crate::controller::Source::listing(&host.client).await;
            listing.map_err(|failure| Problem::clone(&failure.problem))
        })
        .await;
        if let Err(problem) = listing.and_then(|listing| ensure_quorum(&listing, host)) {
            return problem;
        }
    }
}

async fn kubernetes_is_lost(api: &Api) -> Problem {
    // Unlike /version, this needs etcd.
    let probe = async || match api.node("proxmox-ccm-probe").await {
        Ok(_) | Err(ApiError::NotFound) => Ok(()),
        Err(error) => Err(error.problem()),
    };
    loop {
        if let Err(problem) = answer("the API server", probe).await {
            return problem;
        }
        sleep(BETWEEN_PROBES).await;
    }
}

/// Asks until there is an answer. With the pause before it, that takes at most [`PATIENCE`].
async fn answer<T>(
    server: &str,
    mut ask: impl AsyncFnMut() -> Result<T, Problem>,
) -> Result<T, Problem> {
    let mut last = Problem::without_fix("no reply");
    let tries = async {
        loop {
            match ask().await {
                Ok(answer) => return answer,
                Err(problem) => last = problem,
            }
            sleep(BETWEEN_PROBES).await;
        }
    };
    let answer = timeout(PATIENCE - BETWEEN_PROBES, tries).await;
    answer.map_err(|_| last.within(format_args!("{PATIENCE:?} without {server}")))
}
