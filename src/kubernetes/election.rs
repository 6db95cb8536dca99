//! Leader election by client-go's protocol, so that a Go controller can share the Lease.
//!
//! The times in the Lease are written but never read: a holder has expired when we have seen no
//! change for its duration, by our own monotonic clock.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout, timeout_at};

use super::api::Api;
use super::error::ApiError;
use super::lease::holder;
use super::term::Term;
use crate::backoff::Backoff;
use crate::config::Election;
use crate::model::Problem;
use crate::service::hostname;

/// In the identity of each of our instances, after the host's name.
pub const IDENTITY_MARK: &str = "_proxmox-ccm-";
const LONGEST_RETRY: Duration = Duration::from_secs(8);
const SOURCE: &str = "lease";

pub struct Elector {
    election: Election,
    identity: String,
    /// The Lease as last read or written, and when its spec was first seen so.
    seen: Option<(Lease, Instant)>,
    readings: watch::Sender<Lease>,
    annotate: Box<dyn Fn(&mut Lease)>,
}

enum Attempt {
    Leading,
    Held { by: String, expires: Instant },
}

impl Elector {
    /// `annotate` has its say each time that the Lease is taken or renewed.
    pub fn new(election: Election, annotate: impl Fn(&mut Lease) + 'static) -> Self {
        let unique = RandomState::new().hash_one(std::process::id());
        Self {
            election,
            identity: format!("{}{IDENTITY_MARK}{unique:016x}", hostname()),
            seen: None,
            readings: watch::Sender::default(),
            annotate: Box::new(annotate),
        }
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The Lease, each time that it is read or written from now on.
    pub fn readings(&self) -> watch::Receiver<Lease> {
        self.readings.subscribe()
    }

    /// For another kubeconfig, which may lead to another cluster.
    pub fn forget(&mut self) {
        self.seen = None;
    }

    /// Stands by until the Lease is ours. `on_attempt` hears who holds it, if that is known.
    pub async fn acquire(&mut self, api: &Api, mut on_attempt: impl FnMut(Option<&str>)) -> Term {
        api.health.keep_only(SOURCE);
        let (election, changed) = (self.election.clone(), Notify::new());
        let lease = api.lease_client(&election);
        let contend = async {
            let mut retries = Backoff::new(election.retry_period, LONGEST_RETRY);
            loop {
                let began = Instant::now();
                let pause = match self.attempt(api, None).await {
                    Ok(Attempt::Leading) => return Term::until(began + election.renew_deadline),
                    Ok(Attempt::Held { by, expires }) => {
                        on_attempt(Some(&by));
                        retries.reset();
                        election
                            .retry_period
                            .min(expires.saturating_duration_since(Instant::now()))
                    }
                    // Another candidate was quicker; see who.
                    Err(ApiError::Conflict) => election.retry_period / 10,
                    Err(_) => {
                        on_attempt(None);
                        retries.pause()
                    }
                };
                let _ = timeout(pause, changed.notified()).await;
            }
        };
        tokio::select! {
            term = contend => term,
            never = lease.watch(&changed) => match never {},
        }
    }

    /// Renews the Lease until it is lost, ends the term, and says why.
    pub async fn keep(&mut self, api: &Api, term: &Term, mut on_attempt: impl FnMut()) -> String {
        let uid = |this: &Self| {
            this.seen
                .as_ref()
                .map(|(lease, _)| lease.metadata.uid.clone())
        };
        let first_uid = uid(self);
        let mut pause = self.election.retry_period;
        let why = loop {
            on_attempt();
            let deadline = term.deadline().unwrap_or_else(Instant::now);
            let renewal = async {
                sleep(pause).await;
                let ours = self.seen.as_ref().map(|(lease, _)| lease.clone());
                (
                    Instant::now(),
                    Term::guard(Some(term), self.attempt(api, ours)).await,
                )
            };
            match timeout_at(deadline.into(), renewal).await {
                Err(_) | Ok((_, Err(ApiError::NotLeader))) => {
                    break "it could not be renewed in time".into();
                }
                Ok((_, Ok(Attempt::Held { by, .. }))) => break format!("{by} has taken it"),
                // The cluster may be a new one under the old address and keys.
                Ok((_, Ok(Attempt::Leading))) if uid(self) != first_uid => {
                    break "it was deleted".into();
                }
                Ok((began, Ok(Attempt::Leading))) => {
                    term.set_deadline(began + self.election.renew_deadline);
                    pause = self.election.retry_period;
                }
                Ok((_, Err(_))) => pause = self.election.retry_period / 4,
            }
        };
        term.set_deadline(Instant::now());
        why
    }

    /// Lets any standby take over at once. Call it only when all writing has stopped.
    pub async fn release(&self, api: &Api) -> Result<bool, ApiError> {
        self.give_up(api, |lease| {
            let spec = lease.spec.get_or_insert_default();
            spec.holder_identity = Some(String::new());
            spec.lease_duration_seconds = Some(1);
            spec.acquire_time = now();
        })
        .await
    }

    /// Ends the term, and puts the Lease in the successor's name, so that no other gets in between.
    pub async fn hand_over(&self, api: &Api, term: &Term, to: &str) -> Result<bool, ApiError> {
        term.set_deadline(Instant::now());
        self.give_up(api, |lease| change_holder(lease, to)).await
    }

    /// It reads first: a takeover may have gone through though its reply was never read.
    async fn give_up(&self, api: &Api, change: impl Fn(&mut Lease)) -> Result<bool, ApiError> {
        let if_ours = |lease: &mut Lease| {
            let is_ours = holder(lease) == self.identity;
            change(lease);
            lease.spec.get_or_insert_default().renew_time = now();
            is_ours
        };
        api.lease_client(&self.election).edit(if_ours).await
    }

    /// A leader renews `ours` without reading it again. Anyone else reads before it writes.
    async fn attempt(&mut self, api: &Api, ours: Option<Lease>) -> Result<Attempt, ApiError> {
        let attempt = self.try_to_lead(api, ours).await;
        match &attempt {
            Ok(_) => api.health.worked(SOURCE),
            Err(ApiError::Conflict) => {}
            Err(ApiError::NotFound) => {
                let Election { namespace, .. } = &self.election;
                let problem = Problem::new(
                    format!("the cluster has no namespace {namespace} for the Lease"),
                    "create it, or check --leader-elect-resource-namespace",
                );
                api.health.failed(SOURCE, &ApiError::Invalid(problem));
            }
            Err(error) => api.health.failed(SOURCE, error),
        }
        attempt
    }

    async fn try_to_lead(&mut self, api: &Api, ours: Option<Lease>) -> Result<Attempt, ApiError> {
        if let Some(lease) = ours.filter(|lease| holder(lease) == self.identity) {
            match self.claim(api, lease).await {
                Err(ApiError::Conflict | ApiError::NotFound) => {}
                renewed => return renewed,
            }
        }
        let lease = match api.lease(&self.election).await {
            Ok(lease) => {
                self.observe(lease.clone());
                lease
            }
            // What was last seen still counts: the holder of a deleted Lease goes on writing.
            Err(ApiError::NotFound) => {
                let mut lease = Lease::default();
                lease.metadata.name = Some(self.election.name.clone());
                lease
            }
            Err(error) => return Err(error),
        };
        if let Some((seen, since)) = &self.seen {
            let seconds = seen.spec.as_ref().and_then(|it| it.lease_duration_seconds);
            let seconds = u64::try_from(seconds.unwrap_or(0)).unwrap_or(0);
            let (by, expires) = (holder(seen), *since + Duration::from_secs(seconds));
            if !by.is_empty() && by != self.identity && Instant::now() < expires {
                return Ok(Attempt::Held {
                    by: by.into(),
                    expires,
                });
            }
        }
        self.claim(api, lease).await
    }

    async fn claim(&mut self, api: &Api, mut lease: Lease) -> Result<Attempt, ApiError> {
        if holder(&lease) != self.identity {
            change_holder(&mut lease, &self.identity);
        }
        (self.annotate)(&mut lease);
        let spec = lease.spec.get_or_insert_default();
        let seconds = self.election.lease_duration.as_millis().div_ceil(1000);
        spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
        spec.renew_time = now();
        let written = api.lease_client(&self.election).write(&lease).await?;
        self.observe(written);
        Ok(Attempt::Leading)
    }

    fn observe(&mut self, lease: Lease) {
        self.readings.send_replace(lease.clone());
        let unchanged = self.seen.take().filter(|(seen, _)| seen.spec == lease.spec);
        self.seen = Some((
            lease,
            unchanged.map_or_else(Instant::now, |(_, since)| since),
        ));
    }
}

fn change_holder(lease: &mut Lease, to: &str) {
    // The last holder's notes go with it.
    lease
        .annotations_mut()
        .retain(|key, _| !key.starts_with("proxmox-ccm/"));
    let existed = lease.metadata.uid.is_some();
    let spec = lease.spec.get_or_insert_default();
    let transitions = spec.lease_transitions.unwrap_or(0);
    spec.lease_transitions = Some(transitions.saturating_add(existed.into()));
    spec.holder_identity = Some(to.into());
    spec.acquire_time = now();
}

fn now() -> Option<MicroTime> {
    Some(MicroTime(jiff::Timestamp::now()))
}
