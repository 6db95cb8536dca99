//! Approves the kubelets' requests for serving certificates: take the pending ones, read, judge,
//! approve, and wait.

mod reserved;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::driver::Driver;
use super::engine::{Engine, Subject};
use super::regions::Regions;
use super::shared::Shared;
use crate::backoff::Backoff;
use crate::cache::{Cache, POLL};
use crate::kubernetes::{Api, ApiError, Term, Watched};
use crate::model::{
    EventReason, NewestRequests, Notice, Problem, Region, Said, SigningRequest, VmId,
};
use crate::monitor::Monitor;
use crate::plan::certificates::{Doubt, Granted, Verdict};
use reserved::{RETRIES, Readings};
pub use verdicts::judge_requests;
use verdicts::verdicts;

/// The least time from one round to the next, and the most while a request is pending.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const MOST_IN_A_ROUND: usize = 32;
/// The cache tries a config that failed again after a minute.
const UNTIL_SECOND_TRY: Duration = Duration::from_secs(62);
/// How long a doubt lasts before it is said. A request may overtake the change to its Node.
const GRACE: Duration = Duration::from_secs(2);
const GRACE_FOR_ROUTINE: Duration = Duration::from_secs(120);
/// For each kubelet. The period is less than the 15 minutes after which it replaces its request.
const MOST_WARNINGS: usize = 4;
const WARNINGS_PERIOD: Duration = Duration::from_secs(600);

struct Approver<'a> {
    api: &'a Api,
    /// `None` in a dry run.
    term: Option<&'a Term>,
    monitor: &'a Monitor,
    driver: &'a Shared<Driver>,
    readings: Readings,
    granted: Granted,
    /// The guests whose config has only ever failed, or the regions whose listing has, and since when.
    never_read: BTreeMap<(Region, Option<VmId>), Instant>,
    /// By the request's UID.
    progress: BTreeMap<Box<str>, Progress>,
    /// By requester: when its period began, and how many it has had since.
    warnings: BTreeMap<Box<str>, (Instant, usize)>,
}

/// How one request stands.
struct Progress {
    /// Approved, though the watch may not show that yet.
    is_done: bool,
    /// Why its approval failed, and when to try again.
    failed: Option<(Problem, Instant)>,
    retries: Backoff,
    /// With the time since which it has held.
    doubt: Option<(Doubt, Instant)>,
    said: Said,
}

/// Runs until it is dropped. It asks nothing of anybody while `certificates.approve` is off.
pub async fn approve_certificates(
    api: &Api,
    term: Option<&Term>,
    settings: watch::Receiver<Arc<Regions>>,
    monitor: &Monitor,
    driver: &Shared<Driver>,
) -> Infallible {
    let (newest, mut requests) = watch::channel(NewestRequests::default());
    let mut approver = Approver {
        api,
        term,
        monitor,
        driver,
        readings: Readings::default(),
        granted: Granted::default(),
        never_read: BTreeMap::new(),
        progress: BTreeMap::new(),
        warnings: BTreeMap::new(),
    };
    let rounds = async {
        loop {
            let pending = Vec::from_iter(requests.borrow_and_update().pending().cloned());
            // With none pending, a round only notes which guests have been restarted.
            let pause = if pending.is_empty() {
                POLL
            } else {
                LONGEST_PAUSE
            };
            approver.round(pending).await;
            let _ = tokio::join!(sleep(SHORTEST_PAUSE), timeout(pause, requests.changed()));
        }
    };
    tokio::select! {
        never = rounds => never,
        never = follow_requests(api, settings, &newest) => never,
    }
}

/// Keeps `newest` true while `certificates.approve` is on, and empty while it is off.
async fn follow_requests(
    api: &Api,
    mut settings: watch::Receiver<Arc<Regions>>,
    newest: &watch::Sender<NewestRequests>,
) -> Infallible {
    // A right that is missing here is said, and does not make the whole controller unready.
    let mut api = api.clone();
    api.health = Arc::default();
    loop {
        let is_on = settings.borrow_and_update().config.certificates.approve;
        let (changed, mut changes) = mpsc::channel(16);
        let take_changes = async {
            // A list that is not whole yet may lack a kubelet's newest.
            let mut listed = NewestRequests::default();
            while let Some(change) = changes.recv().await {
                match change {
                    Watched::Listed(request) => listed.insert(*request),
                    Watched::ListEnded(_) => _ = newest.send_replace(std::mem::take(&mut listed)),
                    Watched::Changed(request) => newest.send_modify(|it| it.insert(*request)),
                    Watched::Deleted(request) => newest.send_modify(|it| it.remove(&request)),
                }
            }
        };
        tokio::select! {
            never = api.follow_signing_requests(changed), if is_on => match never {},
            () = take_changes => {}
            Ok(()) = settings.changed() => drop(newest.send_replace(NewestRequests::default())),
        }
    }
}

impl Approver<'_> {
    async fn round(&mut self, mut pending: Vec<SigningRequest>) {
        self.monitor.set_pending_certificates(pending.len());
        let uids = BTreeSet::from_iter(pending.iter().map(|it| &it.uid));
        self.progress.retain(|uid, _| uids.contains(uid));
        self.warnings
            .retain(|_, (began, _)| began.elapsed() < WARNINGS_PERIOD);
        pending.retain(|request| !self.progress_of(request).is_done);

        // An older reading may refuse a request, but only a new one approves it.
        let mut verdicts = self.judge(&pending).await;
        if verdicts
            .iter()
            .any(|it| matches!(it, Ok(_) | Err(Doubt::Unread)))
        {
            let regions = self.driver.borrow().await.regions.clone();
            self.readings.read(self.api, &regions).await;
            verdicts = self.judge(&pending).await;
        }
        let (mut passed, mut doubted) = (Vec::new(), Vec::new());
        for (request, verdict) in pending.iter().zip(verdicts) {
            match (verdict, &request.content) {
                (Ok(guest), Ok(content)) if passed.len() < MOST_IN_A_ROUND => {
                    self.granted.add(guest, &content.names.ips);
                    passed.push(request);
                }
                (Err(doubt), _) => doubted.push((request, doubt)),
                _ => {}
            }
        }
        let outcomes = join_all(passed.iter().map(|request| self.approve(request))).await;
        for (request, outcome) in passed.into_iter().zip(outcomes) {
            let progress = self.progress_of(request);
            progress.is_done = matches!(outcome, Ok(()) | Err(ApiError::NotFound));
            let failed = outcome
                .err()
                .map(|it| it.problem().within("its approval failed"));
            progress.failed = failed.map(|it| (it, Instant::now() + progress.retries.pause()));
        }
        let driver = self.driver.borrow().await;
        for (request, doubt) in doubted {
            self.warn_once(request, doubt, &driver);
        }
    }

    /// Gives no verdicts while the Nodes are not known.
    async fn judge(&mut self, pending: &[SigningRequest]) -> Vec<Verdict> {
        let mut driver = self.driver.borrow().await;
        let cache = driver.engine.cache();
        self.granted.forget_ended_runs(|(region, vmid)| {
            let guests = &cache.get(region)?.guests;
            // A host whose cluster database restarts lists no guest at all.
            let uptime = guests.get(*vmid).map(|it| it.row.uptime);
            uptime.or(guests.is_empty().then_some(0))
        });
        let is_on = driver.regions.config.certificates.approve;
        if pending.is_empty() || !is_on || self.api.fails_to_list_nodes() {
            return Vec::new();
        }
        let mut verdicts = verdicts(
            pending,
            &mut driver,
            &self.readings,
            &self.granted,
            Engine::current_conclusion,
        );
        let waits =
            verdicts.iter().any(Result::is_ok) && self.awaits_second_try(driver.engine.cache());
        for (request, verdict) in pending.iter().zip(&mut verdicts) {
            if waits && verdict.is_ok() {
                *verdict = Err(Doubt::ConfigsUnread);
            }
            if let Some((problem, retry)) = &self.progress_of(request).failed
                && Instant::now() < *retry
            {
                *verdict = Err(Doubt::Failed(problem.clone()));
            }
        }
        verdicts
    }

    /// One failure must not give a guest's address away. Call it once every config has been tried.
    fn awaits_second_try(&mut self, cache: &Cache) -> bool {
        let before = std::mem::take(&mut self.never_read);
        for region in cache.iter() {
            let unread = region.guests.iter().filter(|it| {
                it.last_config().is_none() && !region.listings.is_offline(&it.row.place.host)
            });
            let unlisted = region.guests.is_empty() && region.listings.membership().is_none();
            let unread = unread.map(|it| Some(it.row.place.vmid));
            for vmid in unread.chain(unlisted.then_some(None)) {
                let key = (region.name.clone(), vmid);
                let since = before.get(&key).copied().unwrap_or_else(Instant::now);
                self.never_read.insert(key, since);
            }
        }
        self.never_read
            .values()
            .any(|since| since.elapsed() < UNTIL_SECOND_TRY)
    }

    fn progress_of(&mut self, request: &SigningRequest) -> &mut Progress {
        self.progress
            .entry(request.uid.clone())
            .or_insert_with(|| Progress {
                is_done: false,
                failed: None,
                retries: RETRIES,
                doubt: None,
                said: Said::default(),
            })
    }

    async fn approve(&self, request: &SigningRequest) -> Result<(), ApiError> {
        let (name, uid) = (&request.name, &request.uid);
        let deed = match self.term {
            None => "dry run: would approve",
            Some(term) if self.api.approve(term, name, uid).await? => {
                self.monitor.count_approval();
                "approved"
            }
            Some(_) => return Ok(()),
        };
        if let (Some(node), Ok(content)) = (request.node(), &request.content) {
            let names = &content.names;
            info!(
                node,
                "Node {node}: {deed} certificate request {name} for {names}"
            );
        }
        Ok(())
    }

    /// Says a doubt that has lasted, unless this kubelet has had its share of warnings.
    fn warn_once(&mut self, request: &SigningRequest, doubt: Doubt, driver: &Driver) {
        let (now, requester) = (Instant::now(), &request.requester);
        let has_had_its_share =
            (self.warnings.get(requester)).is_some_and(|(_, given)| *given >= MOST_WARNINGS);
        let progress = self.progress_of(request);
        progress.doubt.take_if(|(known, _)| *known != doubt);
        let (doubt, since) = progress.doubt.get_or_insert((doubt, now));
        let grace = if doubt.is_routine() {
            GRACE_FOR_ROUTINE
        } else {
            GRACE
        };
        if now < *since + grace || has_had_its_share || !progress.said.is_news(doubt.what(), ()) {
            return;
        }
        let message = doubt.problem(request).to_string();
        self.warnings.entry(requester.clone()).or_insert((now, 0)).1 += 1;

        let node = request
            .node()
            .and_then(|name| driver.engine.nodes()?.get(name));
        let Some(node) = node.filter(|node| !node.marks.ignore) else {
            return warn!("{requester}: {message}");
        };
        let subject = Subject {
            name: node.name.clone(),
            uid: node.uid.clone(),
            guest: node.home(),
        };
        driver.say(
            subject,
            Notice::event(EventReason::CertificatePending, message),
        );
    }
}

impl Drop for Approver<'_> {
    fn drop(&mut self) {
        self.monitor.set_pending_certificates(0);
    }
}
