//! `proxmox-ccm drain`, in every cluster at once. With `--wait` it first waits for the host's turn.
//!
//! The drain annotation is the lock: of two hosts that each cordon and then look, at least one sees
//! the other.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Cluster, HostDrain, News, PATIENCE, Stopped};
use crate::controller::Source;
use crate::hosts::Obstacle;
use crate::kubernetes::ApiError;
use crate::model::{Cause, Notice, PodView, Problem, Said};

/// For the set of drained hosts to change.
pub const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);
/// For Pods to recover, since one may be broken for good.
const LONGEST_RECOVERY: Duration = Duration::from_secs(10 * 60);
const NEW_NODE: SignedDuration = SignedDuration::from_mins(10);
const NEW_POD: SignedDuration = SignedDuration::from_mins(30);
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Default)]
pub struct Manner {
    pub force: bool,
    pub wait: bool,
    pub dry_run: bool,
}

/// `Ok` is the promise that the host's power can go, unless it is forced or a dry run.
pub async fn command<C: Cluster, S: Source>(
    drains: &mut [HostDrain<C, S>],
    manner: Manner,
    interrupted: impl Future<Output = ()>,
) -> Result<(), Stopped> {
    drains.iter_mut().for_each(|it| it.manner = manner);
    let outcome = tokio::select! {
        biased;
        () = interrupted => Err(Stopped::Interrupted),
        outcome = run(drains, manner) => outcome,
    };
    if outcome == Err(Stopped::ControlPlane) || (manner.wait && outcome.is_err()) {
        release(drains, "the drain was given up").await;
    }
    outcome
}

async fn run<C: Cluster, S: Source>(
    drains: &mut [HostDrain<C, S>],
    manner: Manner,
) -> Result<(), Stopped> {
    if manner.wait {
        take_turn(drains, manner).await?;
        if manner.dry_run {
            return Ok(());
        }
    } else {
        look(drains).await?;
        if manner.dry_run {
            for drain in drains.iter_mut() {
                drain.introduce();
                drain.preview().await?;
            }
            return ensure_control_plane(drains);
        }
        ensure_control_plane(drains)?;
        cordon_and_look(drains).await?;
        ensure_control_plane(drains)?;
    }
    drains.iter_mut().for_each(HostDrain::introduce);
    let began = Instant::now();
    empty_all(drains, |timeout| began + timeout).await?;
    if drains.len() == 1 {
        return Ok(());
    }
    // One cluster may change while another is being emptied, so the last round waits for none.
    let longest = drains.iter().map(|it| it.timeout).max().unwrap_or_default();
    loop {
        if drains.iter().all(|it| it.was_drained_at_once)
            && all(drains, HostDrain::look_at_nodes).await.is_ok()
            && drains.iter_mut().all(|it| it.is_drained(Cause::Command))
        {
            return Ok(());
        }
        empty_all(drains, |_| began + longest + PATIENCE).await?;
    }
}

/// `deadline` is given each cluster's `drain.timeout`.
async fn empty_all<C: Cluster, S: Source>(
    drains: &mut [HostDrain<C, S>],
    deadline: impl Fn(Duration) -> Instant,
) -> Result<(), Stopped> {
    all(drains, async |it| {
        let emptied = timeout_at(deadline(it.timeout), it.empty(Cause::Command));
        emptied.await.unwrap_or(Err(Stopped::OutOfTime))
    })
    .await
}

/// Does it in all clusters side by side, and gives the first failure.
async fn all<C, S>(
    drains: &mut [HostDrain<C, S>],
    step: impl AsyncFn(&mut HostDrain<C, S>) -> Result<(), Stopped>,
) -> Result<(), Stopped> {
    let outcomes = join_all(drains.iter_mut().map(|it| step(it))).await;
    outcomes.into_iter().collect()
}

async fn look<C: Cluster, S: Source>(drains: &mut [HostDrain<C, S>]) -> Result<(), Stopped> {
    all(drains, async |it| {
        it.look().await?;
        it.ensure_rights().await
    })
    .await
}

async fn cordon_and_look<C: Cluster, S: Source>(
    drains: &mut [HostDrain<C, S>],
) -> Result<(), Stopped> {
    all(drains, async |it| it.cordon(Cause::Command).await).await?;
    look(drains).await
}

async fn release<C: Cluster, S: Source>(drains: &mut [HostDrain<C, S>], why: &str) {
    join_all(drains.iter_mut().map(|it| it.release(why))).await;
}

fn ensure_control_plane<C: Cluster, S: Source>(
    drains: &mut [HostDrain<C, S>],
) -> Result<(), Stopped> {
    let mut outcome = Ok(());
    // While a Node is in doubt, it may yet turn out to stay. That is left to the last look.
    let is_for_good = |it: &Obstacle| matches!(it, Obstacle::ControlPlane { for_good: true, .. });
    let can_tell = |it: &HostDrain<C, S>| {
        it.outlook.doubts().count() == 0 || it.outlook.obstacles.iter().any(is_for_good)
    };
    for drain in drains
        .iter_mut()
        .filter(|it| !it.manner.force && can_tell(it))
    {
        if let Some(problem) = drain.outlook.lost_control_plane().cloned() {
            outcome = Err(drain.stop(Stopped::ControlPlane, problem));
        } else if drain.outlook.would_go_unnoticed {
            let what = format!(
                "{} has a control-plane Node and none to cordon, so other hosts would count on it",
                drain.host
            );
            let problem = Problem::new(what, "take proxmox-ccm/ignore off one of its Nodes");
            outcome = Err(drain.stop(Stopped::ControlPlane, problem));
        }
    }
    outcome
}

/// Returns with the host's Nodes cordoned, unless it is a dry run.
async fn take_turn<C: Cluster, S: Source>(
    drains: &mut [HostDrain<C, S>],
    manner: Manner,
) -> Result<(), Stopped> {
    let (mut drained, mut changed) = (BTreeSet::new(), Instant::now());
    let (mut recovering, mut said) = (None, Said::default());
    loop {
        let outcome = try_turn(drains, manner, &mut recovering).await;
        if !matches!(outcome, Err(Stopped::NoTurn | Stopped::Away)) {
            return outcome;
        }
        let has_collided = drains.iter().any(HostDrain::has_cordoned);
        release(drains, "it is not this host's turn").await;
        for (index, drain) in drains.iter_mut().enumerate() {
            drain.emptying.clear();
            drain.is_in_the_queue |= outcome == Err(Stopped::NoTurn);
            let first = drain.objections.first().map(|problem| &problem.what);
            if let Some(what) = first.filter(|what| said.is_news(index, what)) {
                let notice = Notice::info(format!("waiting: {what}"));
                drain.cluster.tell(News::Host(notice));
            }
        }
        let obstacles = drains.iter().flat_map(|it| &it.outlook.obstacles);
        let others = BTreeSet::from_iter(obstacles.filter_map(|obstacle| match obstacle {
            Obstacle::OtherDrain(region, host) => Some((region.clone(), host.clone())),
            _ => None,
        }));
        if others != drained {
            (drained, changed) = (others, Instant::now());
        } else if changed.elapsed() >= LONGEST_WAIT {
            return Err(Stopped::NoTurn);
        } else if !drained.is_empty() && !has_collided {
            // Seen twice, it is a real turn, after which Pods have their full time again.
            recovering = None;
        }
        let pause = (changed.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let chance = drains.first().map_or(0.0, |it| it.cluster.random());
        sleep(pause.mul_f64(0.5 + chance)).await;
    }
}

/// `recovering` is since when only Pods have been waited for.
async fn try_turn<C: Cluster, S: Source>(
    drains: &mut [HostDrain<C, S>],
    manner: Manner,
    recovering: &mut Option<Instant>,
) -> Result<(), Stopped> {
    look(drains).await?;
    ensure_turn(drains, manner)?;
    if recovering.get_or_insert_with(Instant::now).elapsed() < LONGEST_RECOVERY {
        all(drains, HostDrain::ensure_recovery).await?;
    }
    if manner.dry_run {
        return Ok(());
    }
    cordon_and_look(drains).await?;
    ensure_turn(drains, manner)?;
    // A Node that was not Ready as it was cordoned makes no other host wait.
    let holds_turn = |it: &HostDrain<C, S>| it.outlook.is_drained;
    let could = |it: &HostDrain<C, S>| it.outlook.can_hold_turn;
    match drains.iter().any(holds_turn) || !drains.iter().any(could) {
        true => Ok(()),
        false => Err(Stopped::NoTurn),
    }
}

fn ensure_turn<C: Cluster, S: Source>(
    drains: &mut [HostDrain<C, S>],
    manner: Manner,
) -> Result<(), Stopped> {
    let can_hold = drains.iter().any(|it| it.outlook.can_hold_turn);
    let is_in_doubt = drains.iter().any(|it| it.outlook.doubts().count() > 0);
    for drain in drains.iter_mut() {
        let host = drain.host.clone();
        if !(can_hold || is_in_doubt || manner.force || manner.dry_run) {
            let what =
                format!("{host} has no Ready Node to drain, so no other host would wait for it");
            let problem = Problem::new(what, "reboot it by itself");
            if !drain.is_in_the_queue {
                return Err(drain.stop(Stopped::NoLock, problem));
            }
            drain.objections.push(problem);
        }
        for obstacle in drain.outlook.obstacles.clone() {
            match obstacle {
                Obstacle::ControlPlane { .. } if manner.force => {}
                Obstacle::ControlPlane { problem, for_good }
                    if for_good && !drain.is_in_the_queue =>
                {
                    return Err(drain.stop(Stopped::ControlPlane, problem));
                }
                obstacle => drain.objections.push(obstacle.problem()),
            }
        }
        if manner.dry_run && drain.outlook.is_drained {
            let own = Obstacle::OtherDrain(drain.region.clone(), host);
            drain.objections.insert(0, own.problem());
        }
    }
    let is_free = drains.iter().all(|it| it.objections.is_empty());
    is_free.then_some(()).ok_or(Stopped::NoTurn)
}

impl<C: Cluster, S: Source> HostDrain<C, S> {
    /// Says what an admin should know before the host goes down.
    fn introduce(&mut self) {
        let lost = self
            .outlook
            .lost_control_plane()
            .filter(|_| self.manner.force);
        let lost = lost.map(|problem| format!("forced, though {}", problem.what));
        let warnings = self.outlook.warnings.iter().map(Problem::to_string);
        for warning in Vec::from_iter(lost.into_iter().chain(warnings)) {
            self.say_once(Notice::warning(warning));
        }
        if !self.outlook.has_control_plane && !self.outlook.to_drain.is_empty() {
            let text = "no Node has a control-plane role, so the control plane is not checked";
            self.say_once(Notice::info(text.into()));
        }
        self.name_left_out();
    }

    /// Have the Pods come back that the last reboot stopped or moved?
    async fn ensure_recovery(&mut self) -> Result<(), Stopped> {
        let now = self.cluster.wall_clock();
        let is_within = |span, then: Timestamp| now.duration_since(then) < span;
        let is_recovering = |pod: &PodView| {
            let node = self.nodes.get(&*pod.node).filter(|node| node.is_ready());
            let is_new = node.is_some_and(|node| is_within(NEW_NODE, node.ready_since))
                || (pod.replicated && is_within(NEW_POD, pod.created));
            is_new && !pod.ready && !pod.finished
        };
        // One Node's Pods are one request, and all of them may be many.
        let mut pods = Ok(Vec::new());
        if let Some(node) = &self.slow_node {
            pods = self.cluster.pods(Some(node), is_recovering).await;
        }
        if pods.as_ref().is_ok_and(Vec::is_empty) {
            pods = self.cluster.pods(None, is_recovering).await;
        }
        let pods = match pods {
            // A cluster with no Node here need not have the right.
            Err(ApiError::Forbidden(_)) if self.outlook.to_drain.is_empty() => Vec::new(),
            pods => pods.map_err(|error| self.fail(error))?,
        };
        self.slow_node = pods.first().map(|pod| pod.node.clone());
        let Some(first) = pods.first() else {
            return Ok(());
        };
        let what = format!("Pod {first} is not Ready yet");
        Err(self.stop(Stopped::NoTurn, Problem::without_fix(what)))
    }
}
