//! Leader election by client-go's protocol, so that a Go controller can share the Lease.
//!
//! The times in the Lease are written but never read: a holder has expired when we have seen no
//! change for its duration, by our own monotonic clock.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use kube::core::WatchEvent;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout, timeout_at};

use super::{Api, ApiError, Call, Rule, Term, encode};
use crate::config::Election;
use crate::service::hostname;

/// In the identity of each of our instances, after the host's name.
pub const IDENTITY_MARK: &str = "_proxmox-ccm-";
const LONGEST_RETRY: Duration = Duration::from_secs(8);
const SOURCE: &str = "lease";

pub struct Elector {
    election: Election,
    identity: String,
    /// The Lease as last read or written, and when its spec was first seen so.
    seen: Option<(Value, Instant)>,
}

enum Attempt {
    Leading,
    Held { by: String, expires: Instant },
}

impl Elector {
    pub fn new(election: Election) -> Self {
        let unique = RandomState::new().hash_one(std::process::id());
        Self {
            election,
            identity: format!("{}{IDENTITY_MARK}{unique:016x}", hostname()),
            seen: None,
        }
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// For another kubeconfig, which may lead to another cluster.
    pub fn forget(&mut self) {
        self.seen = None;
    }

    /// Stands by until the Lease is ours. `on_attempt` hears who holds it, if that is known.
    pub async fn acquire(&mut self, api: &Api, mut on_attempt: impl FnMut(Option<&str>)) -> Term {
        api.health.keep_only(SOURCE);
        let (election, changed) = (self.election.clone(), Notify::new());
        let contend = async {
            let mut retry = election.retry_period;
            loop {
                let began = Instant::now();
                let pause = match self.attempt(api, None).await {
                    Ok(Attempt::Leading) => return Term::until(began + election.renew_deadline),
                    Ok(Attempt::Held { by, expires }) => {
                        on_attempt(Some(&by));
                        retry = election.retry_period;
                        retry.min(expires.saturating_duration_since(Instant::now()))
                    }
                    // Another candidate was quicker; see who.
                    Err(ApiError::Conflict) => election.retry_period / 10,
                    Err(_) => {
                        on_attempt(None);
                        let longer = (retry * 2).min(LONGEST_RETRY.max(election.retry_period));
                        std::mem::replace(&mut retry, longer)
                    }
                };
                let _ = timeout(pause, changed.notified()).await;
            }
        };
        tokio::select! {
            term = contend => term,
            never = watch(api, &election, &changed) => match never {},
        }
    }

    /// Renews the Lease until it is lost, ends the term, and says why.
    pub async fn keep(&mut self, api: &Api, term: &Term, mut on_attempt: impl FnMut()) -> String {
        let uid = |this: &Self| {
            this.seen
                .as_ref()
                .map(|(lease, _)| lease["metadata"]["uid"].clone())
        };
        let first_uid = uid(self);
        let mut pause = self.election.retry_period;
        let why = loop {
            on_attempt();
            let deadline = term.deadline().unwrap_or_else(Instant::now);
            let renewal = async {
                sleep(pause).await;
                let ours = self.seen.as_ref().map(|(lease, _)| lease.clone());
                (Instant::now(), term.guard(self.attempt(api, ours)).await)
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

    /// Lets a standby take over at once. Call it only when all writing has stopped.
    pub async fn release(&mut self, api: &Api) -> Result<bool, ApiError> {
        // A takeover may have gone through though its reply was never read.
        loop {
            let mut lease = match self.request(api, "get", None).await {
                Ok(lease) if holder(&lease) == self.identity => lease,
                Ok(_) | Err(ApiError::NotFound) => return Ok(false),
                Err(error) => return Err(error),
            };
            let (spec, now) = (&mut lease["spec"], micro_time());
            spec["holderIdentity"] = json!("");
            spec["leaseDurationSeconds"] = json!(1);
            spec["acquireTime"] = now.clone();
            spec["renewTime"] = now;
            match self.request(api, "update", Some(&lease)).await {
                Err(ApiError::Conflict) => {}
                other => return other.map(|_| true),
            }
        }
    }

    /// A leader renews `ours` without reading it again. Anyone else reads before it writes.
    async fn attempt(&mut self, api: &Api, ours: Option<Value>) -> Result<Attempt, ApiError> {
        let attempt = self.try_to_lead(api, ours).await;
        match &attempt {
            Ok(_) => api.health.worked(SOURCE),
            Err(ApiError::Conflict) => {}
            Err(ApiError::NotFound) => {
                let Election { namespace, .. } = &self.election;
                let why = format!(
                    "it has no namespace {namespace} for the Lease; create it, or check --leader-elect-resource-namespace"
                );
                api.health.failed(SOURCE, &ApiError::Invalid(why));
            }
            Err(error) => api.health.failed(SOURCE, error),
        }
        attempt
    }

    async fn try_to_lead(&mut self, api: &Api, ours: Option<Value>) -> Result<Attempt, ApiError> {
        if let Some(lease) = ours.filter(|lease| holder(lease) == self.identity) {
            match self.claim(api, "update", lease).await {
                Err(ApiError::Conflict | ApiError::NotFound) => {}
                renewed => return renewed,
            }
        }
        let (verb, lease) = match self.request(api, "get", None).await {
            Ok(lease) => {
                self.observe(lease.clone());
                ("update", lease)
            }
            // What was last seen still counts: the holder of a deleted Lease goes on writing.
            Err(ApiError::NotFound) => (
                "create",
                json!({"metadata": {"name": self.election.name}, "spec": {}}),
            ),
            Err(error) => return Err(error),
        };
        if let Some((seen, since)) = &self.seen {
            let seconds = seen["spec"]["leaseDurationSeconds"]
                .as_u64()
                .unwrap_or(0)
                .min(u32::MAX.into());
            let (by, expires) = (holder(seen), *since + Duration::from_secs(seconds));
            if !by.is_empty() && by != self.identity && Instant::now() < expires {
                return Ok(Attempt::Held {
                    by: by.into(),
                    expires,
                });
            }
        }
        self.claim(api, verb, lease).await
    }

    async fn claim(
        &mut self,
        api: &Api,
        verb: &str,
        mut lease: Value,
    ) -> Result<Attempt, ApiError> {
        let takes_over = holder(&lease) != self.identity;
        let (spec, now) = (&mut lease["spec"], micro_time());
        if takes_over {
            let transitions = spec["leaseTransitions"].as_i64().unwrap_or(0);
            spec["leaseTransitions"] = json!(transitions.saturating_add((verb == "update").into()));
            spec["holderIdentity"] = json!(self.identity);
            spec["acquireTime"] = now.clone();
        }
        spec["leaseDurationSeconds"] =
            json!(self.election.lease_duration.as_millis().div_ceil(1000));
        spec["renewTime"] = now;
        let written = self.request(api, verb, Some(&lease)).await?;
        self.observe(written);
        Ok(Attempt::Leading)
    }

    fn observe(&mut self, lease: Value) {
        let unchanged = self
            .seen
            .take()
            .filter(|(seen, _)| seen["spec"] == lease["spec"]);
        self.seen = Some((
            lease,
            unchanged.map_or_else(Instant::now, |(_, since)| since),
        ));
    }

    async fn request(
        &self,
        api: &Api,
        verb: &str,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        let limit =
            (self.election.renew_deadline / 2).clamp(Duration::from_secs(1), super::TIMEOUT);
        api.lease_call(&self.election, verb, body, limit).await
    }
}

impl Api {
    pub async fn lease(&self, election: &Election) -> Result<Value, ApiError> {
        self.lease_call(election, "get", None, super::TIMEOUT).await
    }

    async fn lease_call(
        &self,
        election: &Election,
        verb: &str,
        body: Option<&Value>,
        limit: Duration,
    ) -> Result<Value, ApiError> {
        let rule = Rule {
            verb,
            resource: "leases",
            namespace: Some(&election.namespace),
        };
        let mut path = leases(election);
        if verb != "create" {
            path = format!("{path}/{}", encode(&election.name));
        }
        let lease: Value = self.call_within(limit, Call { rule, path, body }).await?;
        // Writing a field into anything but an object would panic.
        let is_lease = lease["kind"] == "Lease" && lease["spec"].is_object();
        if is_lease {
            Ok(lease)
        } else {
            Err(ApiError::strange_reply(&self.server))
        }
    }
}

/// Only prompts an attempt, so polling carries on alone where the role forbids watching.
async fn watch(api: &Api, election: &Election, changed: &Notify) -> Infallible {
    let rule = Rule {
        verb: "watch",
        resource: "leases",
        namespace: Some(&election.namespace),
    };
    let query = format!(
        "{}?fieldSelector=metadata.name%3D{}&resourceVersion=0&",
        leases(election),
        encode(&election.name)
    );
    loop {
        let began = Instant::now();
        let watched = api
            .watch(rule, &query, async |_: WatchEvent<IgnoredAny>| {
                changed.notify_one()
            })
            .await;
        let pause = if let Err(ApiError::Forbidden(_)) = watched {
            Duration::from_secs(600)
        } else {
            election.retry_period
        };
        tokio::time::sleep_until((began + pause).into()).await;
    }
}

fn leases(election: &Election) -> String {
    format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
        encode(&election.namespace)
    )
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

/// The API server takes exactly six digits.
fn micro_time() -> Value {
    format!("{:.6}", jiff::Timestamp::now()).into()
}
