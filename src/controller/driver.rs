//! Carries out the engine's tasks, and gives it their results. The daemon, `--dry-run` and the
//! commands all run this one driver.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::engine::{Engine, Outcome, Subject, Task, Write};
use super::regions::Regions;
use super::writes::{apply, post_events};
use crate::cache::{Answer, Query};
use crate::evidence::Heartbeat;
use crate::kubernetes::{Api, Term};
use crate::model::{EventReason, NodeName, Notice, Region};
use crate::monitor::Monitor;

const MOST_HEARTBEAT_READS: usize = 4;
const MOST_EVENTS_WAITING: usize = 10_000;

enum Done {
    Answer(Region, Query, Answer),
    Heartbeat(NodeName, Heartbeat, Instant),
    Written(Write, Outcome),
    Nothing,
}

pub struct Driver {
    pub engine: Engine,
    pub(super) regions: Arc<Regions>,
    api: Api,
    /// Without one, nothing is written.
    term: Option<Term>,
    monitor: Arc<Monitor>,
    /// Dropped with the driver, which ends whatever is under way.
    jobs: JoinSet<Done>,
    heartbeat_slots: Arc<Semaphore>,
    events: mpsc::Sender<(Subject, Notice)>,
}

impl Driver {
    pub fn new(
        api: &Api,
        term: Option<&Term>,
        regions: Arc<Regions>,
        monitor: &Arc<Monitor>,
    ) -> Self {
        let (events, unposted) = mpsc::channel(MOST_EVENTS_WAITING);
        let mut jobs = JoinSet::new();
        if let Some(term) = term {
            let posting = post_events(api.clone(), term.clone(), unposted);
            jobs.spawn(async {
                posting.await;
                Done::Nothing
            });
        }
        Self {
            engine: Engine::new(regions.config.clone(), term.is_none(), Instant::now()),
            regions,
            api: api.clone(),
            term: term.cloned(),
            monitor: monitor.clone(),
            jobs,
            heartbeat_slots: Arc::new(Semaphore::new(MOST_HEARTBEAT_READS)),
            events,
        }
    }

    pub(super) fn configure(&mut self, regions: Arc<Regions>) {
        self.engine
            .configure(regions.config.clone(), Instant::now());
        self.regions = regions;
    }

    /// Starts the engine's next tasks, and returns what it has to say.
    pub fn step(&mut self) -> Vec<(Subject, Notice)> {
        let tasks = self.engine.step(Instant::now()).into_iter();
        tasks.filter_map(|task| self.start(task)).collect()
    }

    /// Until a task ends or the engine wants its next step, and no later than `latest`. Nothing is
    /// lost if it is dropped.
    pub async fn wait(&mut self, latest: Instant) {
        let now = Instant::now();
        let wake_at = self.engine.wake_at(now).map_or(latest, |it| it.min(latest));
        let pause = async {
            match wake_at > now {
                true => tokio::time::sleep_until(wake_at.into()).await,
                false => tokio::task::yield_now().await,
            }
        };
        tokio::select! {
            Some(done) = self.jobs.join_next() => match done {
                Ok(done) => self.take(done),
                Err(failure) => std::panic::resume_unwind(failure.into_panic()),
            },
            () = pause => {}
        }
    }

    fn take(&mut self, done: Done) {
        let now = Instant::now();
        match done {
            Done::Answer(region, query, answer) => {
                self.engine.answered(&region, &query, answer, now)
            }
            Done::Heartbeat(name, heartbeat, asked) => {
                self.engine.heartbeat_read(&name, heartbeat, asked, now)
            }
            Done::Written(write, outcome) => self.engine.written(write, outcome, now),
            Done::Nothing => {}
        }
    }

    fn start(&mut self, task: Task) -> Option<(Subject, Notice)> {
        let api = self.api.clone();
        match task {
            Task::Ask(region, query) => {
                let regions = self.regions.clone();
                self.jobs.spawn(async move {
                    let answer = regions.ask(&region, &query).await;
                    answer.map_or(Done::Nothing, |answer| Done::Answer(region, query, answer))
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
                    Done::Heartbeat(name, heartbeat, asked)
                });
            }
            Task::Write(write) => {
                if let Some(term) = self.term.clone() {
                    self.jobs.spawn(async move {
                        let outcome = apply(&api, &term, &write).await;
                        Done::Written(write, outcome)
                    });
                }
            }
            Task::Say(subject, notice) => return Some((subject, notice)),
            Task::Initialized(took) => self
                .monitor
                .totals
                .initializations
                .observe(took.as_secs_f64()),
        }
        None
    }

    pub(super) fn say(&self, subject: Subject, notice: Notice) {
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
            Some(EventReason::DeletingNode) => self.monitor.totals.deletions.inc(),
            Some(EventReason::DeletionHeldBack) => self.monitor.totals.held_back.inc(),
            _ => {}
        }
        if notice.event.is_some() && self.term.is_some() {
            // With the queue full, the log has it.
            let _ = self.events.try_send((subject, notice));
        }
    }
}
