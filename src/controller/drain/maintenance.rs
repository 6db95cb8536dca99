//! The leader's evictions, on hosts in maintenance mode.
//!
//! The engine cordons and uncordons. Without a drain, nothing here costs anything.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use strum::IntoEnumIterator;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::outlook::Outlook;
use super::{Cluster, Emptying, News, SETTLING, Stage};
use crate::controller::engine::{Engine, Subject};
use crate::hosts::{Hosts, RegionFacts};
use crate::model::{Cause, Drain, EventReason, NodeName, NodeView, Notice};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The metric's `cause` for a cordon that has outlived its own.
const OVER: &str = "over";

struct Job {
    /// The job ends with this drain.
    drain: Drain,
    /// `None` while a pass has it.
    emptying: Option<Emptying>,
    /// `None` once the Node is drained.
    next_pass: Option<Instant>,
    is_held_up: bool,
}

pub struct Maintenance<C> {
    /// `None` in a dry run.
    cluster: Option<C>,
    jobs: BTreeMap<NodeName, Job>,
    /// One at a time, which bounds the memory.
    pass: Option<LocalBoxFuture<'static, Emptying>>,
    wake_at: Option<Instant>,
}

impl<C: Cluster> Maintenance<C> {
    pub fn new(cluster: Option<C>) -> Self {
        Self {
            cluster,
            jobs: BTreeMap::new(),
            pass: None,
            wake_at: None,
        }
    }

    /// How many Nodes' drain is held up.
    pub fn blocked(&self) -> usize {
        self.jobs.values().filter(|job| job.is_held_up).count()
    }

    /// Works until [`Self::follow`] has to be called again. Nothing is lost if it is dropped.
    pub async fn run(&mut self) {
        let emptying = match (&mut self.pass, self.wake_at) {
            (Some(pass), _) => pass.await,
            (None, Some(wake_at)) => return sleep_until(wake_at).await,
            (None, None) => std::future::pending().await,
        };
        self.pass = None;
        let job = self.jobs.get_mut(&emptying.node.name);
        if let Some(job) = job.filter(|job| job.emptying.is_none()) {
            let pause = emptying.pause().clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            job.next_pass = (emptying.stage != Stage::Empty).then(|| Instant::now() + pause);
            job.is_held_up = emptying.is_held_up();
            job.emptying = Some(match emptying.stage {
                // If the drain still stands, the cordon has come back.
                Stage::Uncordoned => Emptying::new(emptying.node, false),
                _ => emptying,
            });
        }
    }

    /// Starts and ends the jobs. Gives the number of our cordons, by cause.
    pub fn follow(&mut self, engine: &Engine) -> BTreeMap<&'static str, usize> {
        let causes = Cause::iter().map(Cause::name).chain([OVER]);
        let mut counts: BTreeMap<_, _> = causes.map(|cause| (cause, 0)).collect();
        let (mut old_jobs, mut waiting) = (std::mem::take(&mut self.jobs), Vec::new());
        let now = Instant::now();
        for node in engine.drained() {
            let cordon = engine.cordon_of(&node.name, now.into_std());
            let Some((drain, cordon)) = node.standing_drain().zip(cordon) else {
                continue;
            };
            let cause = if cordon.outlived {
                OVER
            } else {
                drain.cause.name()
            };
            *counts.entry(cause).or_default() += usize::from(drain.ours);
            let job = match old_jobs.remove(&node.name) {
                _ if cordon.outlived => continue,
                Some(job) if job.drain == *drain => job,
                _ if cordon.evicts && self.cluster.is_some() => Job {
                    drain: drain.clone(),
                    emptying: Some(Emptying::new(node.clone(), false)),
                    next_pass: Some(now + SETTLING),
                    is_held_up: false,
                },
                _ => continue,
            };
            // A job rests while Proxmox does not show the maintenance.
            waiting.extend(job.next_pass.filter(|_| cordon.evicts).map(|at| (at, node)));
            self.jobs.insert(node.name.clone(), job);
        }
        let first = waiting.into_iter().min_by_key(|(at, _)| *at);
        self.wake_at = first.map(|(at, _)| at);
        if let Some((_, node)) = first.filter(|(at, _)| *at <= now && self.pass.is_none()) {
            self.pass = self.begin_pass(node, engine);
        }
        counts
    }

    fn begin_pass(
        &mut self,
        node: &NodeView,
        engine: &Engine,
    ) -> Option<LocalBoxFuture<'static, Emptying>> {
        let (cluster, job) = (self.cluster.clone()?, self.jobs.get_mut(&node.name)?);
        job.next_pass = Some(Instant::now() + SHORTEST_PAUSE);
        let facts = RegionFacts::cached(engine.cache());
        let hosts = Hosts::new(engine.nodes()?.values(), &facts);
        let mut view = hosts.host(&job.drain.region, &job.drain.host)?;
        // HA is moving those of its VMs that are not drained.
        view.nodes
            .retain(|it| !it.guest.ha_managed || it.node.standing_drain().is_some());
        let outlook = Outlook::of(view, false);
        let mut emptying = job.emptying.take()?;
        if let Some(problem) = outlook.lost_control_plane()
            && emptying.said.is_news("control plane", ())
        {
            let notice = Notice::about(EventReason::ControlPlaneAtRisk, problem.clone());
            cluster.tell(News::Node(node, notice));
        }
        Some(Box::pin(async move {
            emptying.pass(&cluster, &outlook.room).await;
            emptying
        }))
    }
}

/// A listener for the leader's [`super::Live`], and where what it hears of Nodes comes out.
pub fn notices() -> (impl Fn(News), mpsc::UnboundedReceiver<(Subject, Notice)>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let listener = move |news: News| {
        if let News::Node(node, notice) = news {
            let subject = Subject {
                name: node.name.clone(),
                uid: node.uid.clone(),
                guest: node.home(),
            };
            let _ = sender.send((subject, notice));
        }
    };
    (listener, receiver)
}
