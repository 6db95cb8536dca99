//! The loop: it feeds the engine from Kubernetes and Proxmox, and carries out its tasks.

mod engine;
mod regions;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

pub use engine::{Engine, MOST_WRITES_IN_FLIGHT, Outcome, Subject, Task, Write};
pub use regions::Regions;

use crate::evidence::{Answer, Heartbeat, Query};
use crate::kubernetes::{Api, ApiError, Change, Term};
use crate::model::{EventReason, NodeName, Notice, Region};
use crate::monitor::Monitor;
use crate::plan::Action;

const MOST_HEARTBEAT_READS: usize = 4;
const MOST_EVENTS_IN_FLIGHT: usize = 4;
const MOST_EVENTS_WAITING: usize = 10_000;
/// The loop shows the watchdog that it turns, even with nothing to do.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

enum Reply {
    Answer(Region, Query, Answer),
    Heartbeat(NodeName, Heartbeat, Instant),
    Written(Write, Outcome),
    Nothing,
}

struct Controller<'a> {
    api: &'a Api,
    /// `None` in a dry run.
    term: Option<&'a Term>,
    monitor: &'a Arc<Monitor>,
    regions: Arc<Regions>,
    engine: Engine,
    /// Dropped with the term, which ends whatever is under way.
    jobs: JoinSet<Reply>,
    heartbeat_slots: Arc<Semaphore>,
    events: mpsc::Sender<(Subject, Notice)>,
}

/// Runs until it is dropped. Nothing that it has learnt outlives it.
pub async fn control(
    api: &Api,
    term: Option<&Term>,
    mut settings: watch::Receiver<Arc<Regions>>,
    monitor: &Arc<Monitor>,
) -> Infallible {
    let regions = settings.borrow_and_update().clone();
    let engine = Engine::new(regions.config.clone(), term.is_none(), Instant::now());
    let (events, unposted) = mpsc::channel(MOST_EVENTS_WAITING);
    let heartbeat_slots = Arc::new(Semaphore::new(MOST_HEARTBEAT_READS));
    let jobs = JoinSet::new();
    let mut this = Controller {
        api,
        term,
        monitor,
        regions,
        engine,
        jobs,
        heartbeat_slots,
        events,
    };

    let (changed, mut changes) = mpsc::channel(64);
    let mut watch = std::pin::pin!(api.follow_nodes(changed));
    if let Some(term) = term {
        this.jobs
            .spawn(post_events(api.clone(), term.clone(), unposted));
    }

    let pulse = monitor.pulse("controller");
    loop {
        pulse.beat();
        let wake_at = this.step();
        let pause = async {
            match wake_at.checked_duration_since(Instant::now()) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => tokio::task::yield_now().await,
            }
        };
        tokio::select! {
            never = &mut watch => match never {},
            Some(change) = changes.recv() => {
                this.take_change(change);
                // Nodes that join together share one listing.
                while let Ok(change) = changes.try_recv() {
                    this.take_change(change);
                }
            }
            Some(reply) = this.jobs.join_next() => match reply {
                Ok(reply) => this.take_reply(reply),
                Err(failure) => std::panic::resume_unwind(failure.into_panic()),
            },
            Ok(()) = settings.changed() => {
                this.regions = settings.borrow_and_update().clone();
                this.engine.configure(this.regions.config.clone(), Instant::now());
            }
            () = pause => {}
        }
    }
}

impl Controller<'_> {
    /// Starts the engine's next tasks, and returns when it wants its next turn.
    fn step(&mut self) -> Instant {
        let now = Instant::now();
        for task in self.engine.step(now) {
            self.start(task);
        }
        let counts = self
            .engine
            .counts()
            .iter()
            .map(|(state, count)| (state.name(), *count));
        self.monitor.set_nodes(counts.collect());
        let latest = now + LONGEST_SLEEP;
        self.engine
            .wake_at(now)
            .map_or(latest, |wake_at| wake_at.min(latest))
    }

    fn take_change(&mut self, change: Change) {
        let now = Instant::now();
        match change {
            Change::Listed(nodes) => nodes
                .into_iter()
                .for_each(|node| self.engine.node_listed(node, now)),
            Change::ListEnded(names) => self.engine.list_ended(&names),
            Change::Changed(node) => self.engine.node_changed(*node, now),
            Change::Deleted(name, uid) => self.engine.node_deleted(&name, &uid),
        }
    }

    fn take_reply(&mut self, reply: Reply) {
        let now = Instant::now();
        match reply {
            Reply::Answer(region, query, answer) => {
                self.engine.answered(&region, &query, answer, now)
            }
            Reply::Heartbeat(name, heartbeat, asked) => {
                self.engine.heartbeat_read(&name, heartbeat, asked, now)
            }
            Reply::Written(write, outcome) => self.engine.written(write, outcome, now),
            Reply::Nothing => {}
        }
    }

    fn start(&mut self, task: Task) {
        let api = self.api.clone();
        match task {
            Task::Ask(region, query) => {
                let regions = self.regions.clone();
                self.jobs.spawn(async move {
                    let answer = regions.ask(&region, &query).await;
                    answer.map_or(Reply::Nothing, |answer| {
                        Reply::Answer(region, query, answer)
                    })
                });
            }
            Task::ReadHeartbeat(name) => {
                let slots = self.heartbeat_slots.clone();
                self.jobs.spawn(async move {
                    let _slot = slots.acquire().await;
                    let asked = Instant::now();
                    let heartbeat = api
                        .heartbeat(&name)
                        .await
                        .map_err(|error| error.to_string());
                    Reply::Heartbeat(name, heartbeat, asked)
                });
            }
            Task::Write(write) => {
                if let Some(term) = self.term.cloned() {
                    self.jobs.spawn(async move {
                        let outcome = apply(&api, &term, &write).await;
                        Reply::Written(write, outcome)
                    });
                }
            }
            Task::Say(subject, notice) => self.say(subject, notice),
            Task::Initialized(took) => self.monitor.observe_initialized(took),
        }
    }

    fn say(&self, subject: Subject, notice: Notice) {
        let (node, text) = (&*subject.name, &notice.message);
        let region = subject.guest.as_ref().map(|(region, _)| region.as_str());
        let vmid = subject
            .guest
            .as_ref()
            .map(|(_, vmid)| tracing::field::display(vmid));
        if notice.warning {
            warn!(node, region, vmid, "Node {node}: {text}");
        } else {
            info!(node, region, vmid, "Node {node}: {text}");
        }
        match notice.event {
            Some(EventReason::DeletingNode) => self.monitor.count_deletion(),
            Some(EventReason::DeletionHeldBack) => self.monitor.count_held_back(),
            _ => {}
        }
        if notice.event.is_some() && self.term.is_some() {
            // With the queue full, the log has it.
            let _ = self.events.try_send((subject, notice));
        }
    }
}

async fn apply(api: &Api, term: &Term, write: &Write) -> Outcome {
    let Write {
        node,
        resource_version,
        action,
    } = write;
    let patched = |node| Outcome::Patched(Box::new(node));
    let result = match action {
        Action::SetAddresses(addresses) => api
            .set_addresses(term, &node.name, resource_version, addresses)
            .await
            .map(patched),
        Action::Update(update) => api
            .update(term, &node.name, resource_version, update)
            .await
            .map(patched),
        Action::Delete(_) => api
            .delete(term, &node.name, &node.uid, resource_version)
            .await
            .map(|()| Outcome::Deleted),
    };
    match result.inspect_err(|error| debug!("Node {}: a write failed: {error}", node.name)) {
        Ok(outcome) => outcome,
        // The watch may be behind, or silent.
        Err(ApiError::Conflict) => Outcome::Conflict(api.node(&node.name).await.ok().map(Box::new)),
        Err(ApiError::NotFound) => Outcome::NotFound,
        Err(error @ (ApiError::Forbidden(_) | ApiError::Invalid(_))) => {
            Outcome::Refused(error.to_string())
        }
        Err(error) => Outcome::Failed(error.to_string()),
    }
}

async fn post_events(
    api: Api,
    term: Term,
    mut unposted: mpsc::Receiver<(Subject, Notice)>,
) -> Reply {
    let mut batch = Vec::new();
    while unposted.recv_many(&mut batch, MOST_EVENTS_IN_FLIGHT).await > 0 {
        let posts = batch
            .iter()
            .map(|(node, notice)| api.post_event(&term, &node.name, &node.uid, notice));
        futures_util::future::join_all(posts).await;
        batch.clear();
    }
    Reply::Nothing
}
