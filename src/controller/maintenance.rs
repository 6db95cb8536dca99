//! The leader's evictions: one job for each cordoned Node on a host in maintenance mode.
//!
//! The engine cordons and uncordons. Without a drain, nothing here costs anything.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use strum::IntoEnumIterator;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::engine::{Engine, Subject};
use super::eviction::{BETWEEN_STEPS, Eviction, SETTLING, Stage};
use crate::evidence::Guest;
use crate::kubernetes::{Api, Term};
use crate::model::{Cause, EventReason, NodeName, NodeView, Nodes, Notice};
use crate::plan::{cordon, drain};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The metric's `cause` for a cordon that has outlived its own.
const OVER: &str = "over";

/// The Node, and whether any other takes Pods. `None` while Proxmox does not show the maintenance.
type NodeAndRoom = Option<(NodeView, bool)>;

pub struct Maintenance {
    api: Api,
    term: Option<Term>,
    said: mpsc::UnboundedSender<(Subject, Notice)>,
    notices: mpsc::UnboundedReceiver<(Subject, Notice)>,
    running: FuturesUnordered<LocalBoxFuture<'static, ()>>,
    /// A job ends when its sender goes.
    jobs: BTreeMap<NodeName, watch::Sender<NodeAndRoom>>,
}

impl Maintenance {
    pub fn new(api: &Api, term: Option<&Term>) -> Self {
        let (said, notices) = mpsc::unbounded_channel();
        Self {
            api: api.clone(),
            term: term.cloned(),
            said,
            notices,
            running: FuturesUnordered::new(),
            jobs: BTreeMap::new(),
        }
    }

    /// Runs the jobs until one has something to say. Nothing is lost if it is dropped.
    pub async fn listen(&mut self) -> Option<(Subject, Notice)> {
        loop {
            tokio::select! {
                notice = self.notices.recv() => return notice,
                Some(()) = self.running.next() => {}
            }
        }
    }

    /// Starts, feeds and ends the jobs. Gives the number of our cordons, by cause.
    pub fn follow(&mut self, engine: &Engine) -> BTreeMap<&'static str, usize> {
        let causes = Cause::iter().map(Cause::name).chain([OVER]);
        let mut counts: BTreeMap<_, _> = causes.map(|cause| (cause, 0)).collect();
        let mut old_jobs = std::mem::take(&mut self.jobs);
        let Some(nodes) = engine.nodes() else {
            return counts;
        };
        for node in engine.drained().filter(|node| node.cordoned) {
            let cordon = engine.cordon_of(&node.name, Instant::now());
            let Some((drain, cordon)) = node.drain.as_ref().zip(cordon) else {
                continue;
            };
            let cause = if cordon.outlived {
                OVER
            } else {
                drain.cause.name()
            };
            *counts.entry(cause).or_default() += usize::from(drain.ours);
            let job = old_jobs.remove(&node.name).filter(|_| !cordon.outlived);
            let job = match job {
                None if cordon.evicts && !cordon.outlived => self.start(node, nodes, engine),
                job => job,
            };
            if let Some(job) = job {
                let has_room = || nodes.values().any(drain::takes_pods);
                job.send_replace(cordon.evicts.then(|| (node.clone(), has_room())));
                self.jobs.insert(node.name.clone(), job);
            }
        }
        counts
    }

    fn start(
        &self,
        node: &NodeView,
        nodes: &Nodes,
        engine: &Engine,
    ) -> Option<watch::Sender<NodeAndRoom>> {
        let (term, guest) = (self.term.clone()?, guest_of(node, engine)?);
        let subject = Subject {
            name: node.name.clone(),
            uid: node.uid.clone(),
            guest: Some((guest.region.clone(), guest.place.vmid)),
        };
        let said = self.said.clone();
        let say = move |notice| _ = said.send((subject.clone(), notice));

        let stays_on_host = |other: &NodeView| {
            guest_of(other, engine).is_some_and(|its| {
                (&its.region, &its.place.host) == (&guest.region, &guest.place.host)
                    && !cordon::is_live_migrated(its)
            })
        };
        if let Some(problem) =
            drain::lost_majority(nodes.values(), &guest.place.host, stays_on_host)
        {
            say(Notice::about(EventReason::ControlPlaneAtRisk, problem));
        }
        let (sender, facts) = watch::channel(None);
        let (api, mut until_dropped) = (self.api.clone(), facts.clone());
        self.running.push(Box::pin(async move {
            tokio::select! {
                biased;
                _ = until_dropped.wait_for(|_| false) => {}
                _ = empty(&api, &term, facts, say) => {}
            }
        }));
        Some(sender)
    }
}

fn guest_of<'a>(node: &NodeView, engine: &'a Engine) -> Option<&'a Guest> {
    engine.conclusion(&node.name)?.guest()
}

async fn empty(
    api: &Api,
    term: &Term,
    mut facts: watch::Receiver<NodeAndRoom>,
    say: impl Fn(Notice),
) -> Option<()> {
    let (mut eviction, mut changed, mut pause) = (Eviction::default(), Instant::now(), SETTLING);
    while eviction.stage != Stage::Empty {
        sleep(pause).await;
        let (node, has_room) = facts.wait_for(Option::is_some).await.ok()?.clone()?;
        let before = eviction.pods.clone();
        if let Some(notice) = eviction.step(api, term, &node, has_room).await {
            say(notice);
        }
        if eviction.pods != before {
            changed = Instant::now();
        }
        // A budget may block for days.
        pause = (changed.elapsed() / 10).clamp(BETWEEN_STEPS, LONGEST_PAUSE);
    }
    Some(())
}
