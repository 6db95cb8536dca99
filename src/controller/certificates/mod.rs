//! Approves the kubelets' requests for serving certificates, by what the engine knows.

mod facts;
mod progress;
mod reserved;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::driver::Driver;
use super::engine::Subject;
use super::regions::Regions;
use crate::backoff::Backoff;
use crate::kubernetes::{Api, ApiError, Term, Watched};
use crate::model::text::escape;
use crate::model::{EventReason, NewestRequests, Notice, Problem, SigningRequest};
use crate::monitor::Monitor;
use crate::plan::certificates::{Doubt, Facts, Reserved, judge};
pub use facts::judge_requests;
use progress::{RETRIES, RequestProgress};
use reserved::KnownHosts;
use warnings::Warnings;

const MOST_JOBS: usize = 32;
const BETWEEN_STEPS: Duration = Duration::from_millis(50);
const BETWEEN_READINGS: Duration = Duration::from_millis(250);
/// How old the cluster's own addresses may be when a request is approved.
const FRESH: Duration = Duration::from_secs(5);
/// A request may overtake the change to its Node that goes with it.
const GRACE: Duration = Duration::from_secs(2);

/// Exists only while `certificates.approve` is on, and is made anew on a reload.
pub struct Approver {
    api: Api,
    /// `None` in a dry run.
    term: Option<Term>,
    regions: Arc<Regions>,
    monitor: Arc<Monitor>,
    changes: mpsc::Receiver<Watched<SigningRequest>>,
    jobs: FuturesUnordered<LocalBoxFuture<'static, JobResult>>,
    requests: NewestRequests,
    /// A list that is not whole yet, and so may lack the newest.
    listed: NewestRequests,
    /// Both by requester.
    progress: BTreeMap<Box<str>, RequestProgress>,
    warnings: BTreeMap<Box<str>, Warnings>,
    reading: Option<ReservedReading>,
    /// Lent to the job that reads.
    hosts: Option<KnownHosts>,
    reading_retries: Backoff,
    next_reading: Instant,
    next_step: Instant,
}

struct ReservedReading {
    asked: Instant,
    answered: Instant,
    reserved: Result<Reserved, Problem>,
}

enum JobResult {
    Read(ReservedReading, KnownHosts),
    Written(SigningRequest, Result<bool, ApiError>),
}

/// What the pending requests call for, after one step.
#[derive(Default)]
struct FollowUp {
    events: Vec<(Subject, Notice)>,
    wake_at: Option<Instant>,
    wants_reading: bool,
}

impl FollowUp {
    fn wake_by(&mut self, time: Instant) {
        self.wake_at = Some(self.wake_at.map_or(time, |other| other.min(time)));
    }
}

impl Approver {
    pub fn start(
        api: &Api,
        term: Option<&Term>,
        regions: &Arc<Regions>,
        monitor: &Arc<Monitor>,
    ) -> Option<Self> {
        if !regions.config.certificates.approve {
            return None;
        }
        let (changed, changes) = mpsc::channel(16);
        // A right that is missing here is said, and does not make the whole controller unready.
        let mut watcher = api.clone();
        watcher.health = Arc::default();
        let watch = async move { match watcher.follow_signing_requests(changed).await {} };
        Some(Self {
            api: api.clone(),
            term: term.cloned(),
            regions: regions.clone(),
            monitor: monitor.clone(),
            changes,
            jobs: FuturesUnordered::from_iter([watch.boxed_local()]),
            requests: NewestRequests::default(),
            listed: NewestRequests::default(),
            progress: BTreeMap::new(),
            warnings: BTreeMap::new(),
            reading: None,
            hosts: Some(KnownHosts::default()),
            reading_retries: RETRIES,
            next_reading: Instant::now(),
            next_step: Instant::now(),
        })
    }

    /// Drives the watch and the jobs until there is news. Nothing is lost if it is cancelled.
    pub async fn listen(&mut self) {
        tokio::select! {
            Some(change) = self.changes.recv() => match change {
                Watched::Listed(page) => page.into_iter().for_each(|it| self.listed.insert(it)),
                Watched::ListEnded(_) => self.requests = std::mem::take(&mut self.listed),
                Watched::Changed(request) => self.requests.insert(*request),
                Watched::Deleted(request) => self.requests.remove(&request),
            },
            Some(done) = self.jobs.next() => self.take(done, Instant::now()),
        }
    }

    fn take(&mut self, done: JobResult, now: Instant) {
        match done {
            JobResult::Read(reading, hosts) => {
                self.next_reading = if reading.reserved.is_ok() {
                    self.reading_retries.reset();
                    reading.asked + BETWEEN_READINGS
                } else {
                    now + self.reading_retries.pause()
                };
                (self.reading, self.hosts) = (Some(reading), Some(hosts));
            }
            JobResult::Written(request, Ok(true)) => {
                self.monitor.count_approval();
                log("approved", &request);
            }
            JobResult::Written(_, Ok(false) | Err(ApiError::NotFound)) => {}
            JobResult::Written(request, Err(error)) => {
                let progress = self.progress.get_mut(&request.requester);
                if let Some(progress) = progress.filter(|it| it.uid == request.uid) {
                    progress.fail(error.problem().within("its approval failed"), now);
                }
            }
        }
    }

    /// Call it after anything has happened, and at the time that it returns.
    pub fn step(&mut self, driver: &Driver) -> Option<Instant> {
        let (mut follow_up, now) = (FollowUp::default(), Instant::now());
        if now < self.next_step {
            return Some(self.next_step);
        }
        let requests = std::mem::take(&mut self.requests);
        let pending = requests.pending().count();
        self.monitor.set_pending_certificates(pending);
        self.progress
            .retain(|requester, _| requests.pending_of(requester).is_some());
        self.warnings
            .retain(|requester, said| self.progress.contains_key(requester) || !said.are_old(now));
        if pending > 0
            && !self.api.fails_to_list_nodes()
            && let Some(facts) = facts::known_to(driver)
        {
            requests
                .pending()
                .for_each(|request| self.attend(request, &facts, now, &mut follow_up));
            self.next_step = Instant::now() + BETWEEN_STEPS;
        }
        self.requests = requests;
        if follow_up.wants_reading && now < self.next_reading {
            follow_up.wake_by(self.next_reading);
        } else if follow_up.wants_reading {
            self.read(now);
        }
        follow_up
            .events
            .into_iter()
            .for_each(|(node, notice)| driver.say(node, notice));
        follow_up.wake_at
    }

    fn attend(
        &mut self,
        request: &SigningRequest,
        facts: &Facts,
        now: Instant,
        follow_up: &mut FollowUp,
    ) {
        let progress = self.progress.entry(request.requester.clone());
        let progress = progress.or_insert_with(|| RequestProgress::new(request, now));
        if progress.uid != request.uid {
            *progress = RequestProgress::new(request, now);
        }
        if progress.sent || self.jobs.len() >= MOST_JOBS {
            return;
        }
        let reading = self.reading.as_ref();
        let reading = reading.filter(|it| it.asked >= progress.seen || it.reserved.is_err());
        let doubt = match judge(request, facts, reading.map(|it| &it.reserved)) {
            Err(doubt) => {
                follow_up.wants_reading |= matches!(doubt, Doubt::Unread | Doubt::Failed(_));
                doubt
            }
            Ok(()) => match &progress.failed {
                Some((problem, retry)) if now < *retry => {
                    follow_up.wake_by(*retry);
                    Doubt::Failed(problem.clone())
                }
                _ if reading.is_some_and(|it| now < it.answered + FRESH) => {
                    progress.sent = true;
                    return self.approve(request.clone());
                }
                _ => return follow_up.wants_reading = true,
            },
        };
        if doubt.is_routine() {
            return progress.doubted = None;
        }
        let due = *progress.doubted.get_or_insert(now) + GRACE;
        if now < due {
            return follow_up.wake_by(due);
        }
        let warnings = self.warnings.entry(request.requester.clone()).or_default();
        if warnings.is_news(&request.uid, doubt.what(), now) {
            let message = doubt.problem(request).to_string();
            let node = request.node().and_then(|name| facts.nodes.get(name));
            match node.filter(|node| !node.marks.ignore) {
                Some(node) => {
                    let notice = Notice::event(EventReason::CertificatePending, message);
                    let subject = Subject {
                        name: node.name.clone(),
                        uid: node.uid.clone(),
                        guest: node.home(),
                    };
                    follow_up.events.push((subject, notice));
                }
                None => warn!("{}: {message}", escape(&request.requester)),
            }
        }
    }

    fn read(&mut self, asked: Instant) {
        let Some(mut hosts) = self.hosts.take() else {
            return;
        };
        let (api, regions) = (self.api.clone(), self.regions.clone());
        self.jobs.push(Box::pin(async move {
            let reserved = hosts.read_reserved(&api, &regions).await;
            let reading = ReservedReading {
                asked,
                answered: Instant::now(),
                reserved,
            };
            JobResult::Read(reading, hosts)
        }));
    }

    fn approve(&mut self, request: SigningRequest) {
        let (api, Some(term)) = (self.api.clone(), self.term.clone()) else {
            return log("dry run: would approve", &request);
        };
        self.jobs.push(Box::pin(async move {
            let outcome = api.approve(&term, &request.name, &request.uid).await;
            JobResult::Written(request, outcome)
        }));
    }
}

impl Drop for Approver {
    fn drop(&mut self) {
        self.monitor.set_pending_certificates(0);
    }
}

fn log(deed: &str, request: &SigningRequest) {
    if let (Some(node), Ok(content)) = (request.node(), &request.content) {
        let (name, names) = (escape(&request.name), &content.names);
        info!(
            node,
            "Node {node}: {deed} certificate request {name} for {names}"
        );
    }
}
