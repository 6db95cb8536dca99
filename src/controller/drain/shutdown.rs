//! The drain of a host that is shutting down. The host waits for it, so it lets go in time.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Cluster, HostDrain, News, PATIENCE, SETTLING, Stage, Stopped};
use crate::controller::{Source, on_a_thread};
use crate::model::{Cause, EventReason, Failure, Host, HostState, Membership, Notice};
use crate::model::{Problem, Region};
use crate::proxmox::Client;

const BETWEEN_PROBES: Duration = Duration::from_secs(1);
const LAST_CORDON: Duration = Duration::from_secs(2);
const BETWEEN_TRIES: Duration = Duration::from_secs(2);

/// The other hosts that are shutting down too. Each sign of that ends before the host is offline, so
/// they are remembered until then. The instances on one machine share what they have seen.
pub type GoingDown = Rc<RefCell<BTreeSet<Host>>>;

/// What only a shutdown asks of Proxmox. Both need `Sys.Audit`.
#[allow(async_fn_in_trait, reason = "everything runs on one thread")]
pub trait Shutdowns: Source {
    /// The hosts that are stopping all their guests.
    async fn stopping_hosts(&self) -> Result<BTreeSet<Host>, Failure>;
    async fn migrates_on_shutdown(&self) -> Result<bool, Failure>;
}

impl Shutdowns for Arc<Client> {
    async fn stopping_hosts(&self) -> Result<BTreeSet<Host>, Failure> {
        on_a_thread(self, Client::stopping_hosts).await
    }

    async fn migrates_on_shutdown(&self) -> Result<bool, Failure> {
        on_a_thread(self, Client::migrates_on_shutdown).await
    }
}

/// `proxmox` is the host's region. Each Node that is not drained gets a Warning.
pub async fn shutdown<C: Cluster, S: Shutdowns>(
    drain: &mut HostDrain<C, S>,
    proxmox: &S,
    deadline: Instant,
    dry_run: bool,
) -> Result<(), Stopped> {
    let watch = Watch {
        cluster: drain.cluster.clone(),
        proxmox,
        region: drain.region.clone(),
        host: drain.host.clone(),
        members: RefCell::default(),
        going_down: drain.going_down.clone(),
    };
    let attempt = async {
        let work = async {
            watch.read_members().await?;
            Ok(work(drain, proxmox, dry_run).await)
        };
        tokio::select! {
            biased;
            Err(problem) = watch.run() => Err(problem),
            outcome = work => outcome,
        }
    };
    let outcome = match timeout_at(deadline, attempt).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(problem)) => {
            // The cordons are how the hosts that still drain learn that this one goes down.
            if drain.emptying.is_empty() && watch.has_quorum() && !dry_run {
                let until = deadline.min(Instant::now() + LAST_CORDON);
                let _ = timeout_at(until, drain.look_again(Cause::Shutdown)).await;
            }
            Err(drain.stop(Stopped::LetGo, problem))
        }
        Err(_) => Err(Stopped::OutOfTime),
    };
    if outcome.is_err() && !dry_run {
        warn_of_the_rest(drain);
    }
    outcome
}

async fn work<C: Cluster, S: Shutdowns>(
    drain: &mut HostDrain<C, S>,
    proxmox: &S,
    dry_run: bool,
) -> Result<(), Stopped> {
    // If that cannot be told, the HA guests are drained too.
    let policy = timeout(SETTLING, proxmox.migrates_on_shutdown()).await;
    drain.ha_migrates = matches!(policy, Ok(Ok(true)));
    if dry_run {
        drain.look().await?;
        drain.name_left_out();
        return drain.preview().await;
    }
    drain.look_again(Cause::Shutdown).await?;
    if !drain.emptying.is_empty() {
        sleep(SETTLING).await;
        drain.look_again(Cause::Shutdown).await?;
    }
    if let Some(problem) = drain.outlook.lost_control_plane() {
        let notice = Notice::event(EventReason::ControlPlaneAtRisk, problem.what.clone());
        for it in drain.emptying.values() {
            drain.cluster.tell(News::Node(&it.node, notice.clone()));
        }
    }
    drain.empty(Cause::Shutdown).await
}

fn warn_of_the_rest<C: Cluster, S: Source>(drain: &HostDrain<C, S>) {
    let why = String::from_iter(drain.objections.iter().map(|it| format!(" ({})", it.what)));
    let headline = format!(
        "host {} shuts down, and this Node is not drained{why}",
        drain.host
    );
    let doubted = drain.left_out().iter().filter(|it| it.in_doubt);
    let names = drain
        .outlook
        .to_drain
        .iter()
        .chain(doubted.map(|it| &it.name));
    for node in names.filter_map(|name| drain.nodes.get(name)) {
        let notice = match drain.emptying.get(&node.name) {
            Some(it) if it.stage == Stage::Empty => continue,
            Some(it) => it.blocked_notice(&headline),
            None => Notice::event(EventReason::DrainBlocked, headline.clone()),
        };
        drain.cluster.tell(News::Node(node, notice));
    }
}

/// Looks out for a reason to let go.
struct Watch<'a, C, S> {
    cluster: C,
    proxmox: &'a S,
    region: Region,
    host: Host,
    members: RefCell<Option<Membership>>,
    going_down: GoingDown,
}

impl<C: Cluster, S: Shutdowns> Watch<'_, C, S> {
    async fn run(&self) -> Result<Infallible, Problem> {
        tokio::select! {
            biased;
            reason = repeat(async || self.read_members().await) => reason,
            reason = repeat(async || self.read_tasks().await) => reason,
            reason = repeat(async || self.read_nodes().await) => reason,
        }
    }

    async fn read_members(&self) -> Result<(), Problem> {
        let list = async || {
            let listing = self.proxmox.listing().await;
            listing.map_err(|failure| Problem::clone(&failure.problem))
        };
        let members = answer("Proxmox", list).await?.membership;
        (self.going_down.borrow_mut()).retain(|host| !members.is_offline(host));
        self.members.replace(Some(members));
        self.ensure_majority([])
    }

    async fn read_tasks(&self) -> Result<(), Problem> {
        self.ensure_majority(self.proxmox.stopping_hosts().await.unwrap_or_default())
    }

    async fn read_nodes(&self) -> Result<(), Problem> {
        let list = async || Ok(self.cluster.nodes().await?);
        let nodes = answer("the API server", list).await?;
        self.ensure_majority(nodes.values().filter_map(|node| {
            let drain = node.carried_drain().filter(|it| it.region == self.region)?;
            let is_under_way = node.is_ready() && node.boot_id == drain.boot;
            ((drain.cause == Cause::Shutdown || drain.stopping) && is_under_way)
                .then(|| Host::from(&*drain.host))
        }))
    }

    fn has_quorum(&self) -> bool {
        let members = self.members.borrow();
        (members.as_ref()).is_some_and(|it| it.has_quorum() && !it.is_offline(&self.host))
    }

    /// A host that lingers until quorum is lost is reset by its watchdog, guests and all.
    fn ensure_majority(&self, more: impl IntoIterator<Item = Host>) -> Result<(), Problem> {
        let (host, mut going_down) = (&self.host, self.going_down.borrow_mut());
        going_down.extend(more);
        let Some(members) = &*self.members.borrow() else {
            return Ok(());
        };
        if !self.has_quorum() {
            return Err(Problem::without_fix(format!("host {host} has no quorum")));
        }
        let is_lost = |(other, state): &(&Host, &HostState)| {
            *other != host && (**state == HostState::Offline || going_down.contains(*other))
        };
        let lost = members.hosts.iter().filter(is_lost);
        let lost = Vec::from_iter(lost.map(|(name, _)| &**name));
        match lost.len() * 2 < members.hosts.len() {
            true => Ok(()),
            false => Err(Problem::without_fix(format!(
                "Proxmox is about to lose its quorum, with {} down or going down",
                lost.join(" and ")
            ))),
        }
    }
}

async fn repeat(probe: impl AsyncFn() -> Result<(), Problem>) -> Result<Infallible, Problem> {
    loop {
        probe().await?;
        sleep(BETWEEN_PROBES).await;
    }
}

/// The first answer within [`PATIENCE`]. A try that hangs does not hold up the next.
pub async fn answer<T>(
    server: &str,
    ask: impl AsyncFn() -> Result<T, Problem>,
) -> Result<T, Problem> {
    let after = async |pauses| {
        if pauses > 0 {
            sleep(BETWEEN_TRIES * pauses).await;
        }
        ask().await
    };
    let count = PATIENCE.div_duration_f32(BETWEEN_TRIES) as u32;
    let mut tries = FuturesUnordered::from_iter((0..count).map(after));
    let mut last = Problem::without_fix("no reply");
    let mut end = std::pin::pin!(sleep(PATIENCE - BETWEEN_PROBES));
    loop {
        tokio::select! {
            biased;
            Some(outcome) = tries.next() => match outcome {
                Ok(answer) => return Ok(answer),
                Err(problem) => last = problem,
            },
            () = &mut end => return Err(last.within(format_args!("{PATIENCE:?} without {server}"))),
        }
    }
}
