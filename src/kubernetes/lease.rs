//! The leader's Lease: reading and writing it, and the notes that its holder leaves on it.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{PostParams, WatchParams};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::api::{Api, Objects, READ_TIMEOUT};
use super::error::ApiError;
use super::follow::{SILENCE, WATCH_SECONDS};
use crate::backoff::retry;
use crate::config::Election;

const CONFLICTS_LAST: Duration = Duration::from_secs(2);
/// Where the role forbids watching.
const WATCH_RETRY: Duration = Duration::from_secs(600);

pub struct LeaseClient<'a> {
    leases: Objects<Lease>,
    election: &'a Election,
}

impl Api {
    pub async fn lease(&self, election: &Election) -> Result<Lease, ApiError> {
        self.lease_client(election).get().await
    }

    pub fn lease_client<'a>(&self, election: &'a Election) -> LeaseClient<'a> {
        let limit = (election.renew_deadline / 2).clamp(Duration::from_secs(1), READ_TIMEOUT);
        let leases = self.namespaced(&election.namespace).within(limit);
        LeaseClient { leases, election }
    }
}

impl LeaseClient<'_> {
    pub(super) async fn get(&self) -> Result<Lease, ApiError> {
        self.call("get", self.leases.get(&self.election.name)).await
    }

    /// Creates a Lease that was not read, and updates one that was.
    pub(super) async fn write(&self, lease: &Lease) -> Result<Lease, ApiError> {
        let (name, params) = (&self.election.name, PostParams::default());
        match lease.metadata.uid {
            None => {
                self.call("create", self.leases.create(&params, lease))
                    .await
            }
            Some(_) => {
                self.call("update", self.leases.replace(name, &params, lease))
                    .await
            }
        }
    }

    /// Reads the Lease, and writes it back if `change` says so. Returns whether it did.
    pub async fn edit(&self, change: impl Fn(&mut Lease) -> bool) -> Result<bool, ApiError> {
        let attempt = async || {
            let mut lease = self.get().await?;
            match change(&mut lease) {
                true => self.write(&lease).await.map(|_| true),
                false => Ok(false),
            }
        };
        retry(CONFLICTS_LAST, attempt, |it| *it == Err(ApiError::Conflict)).await
    }

    /// Only prompts an attempt, so polling carries on alone where the role forbids watching.
    /// kube's `watcher` will not do, as it needs the right to list.
    pub(super) async fn watch(&self, changed: &Notify) -> Infallible {
        let leases = self.leases.clone().within(SILENCE);
        let fields = format!("metadata.name={}", self.election.name);
        // From "0", bookmarks would ask for a streamed list, which an older etcd cannot serve.
        let params = WatchParams::default().fields(&fields).disable_bookmarks();
        let params = params.timeout(WATCH_SECONDS);
        loop {
            let began = Instant::now();
            let prompt = async {
                let events = leases.watch(&params, "0").await?;
                events.map_ok(|_| changed.notify_one()).try_collect().await
            };
            let pause = match leases.call("watch", prompt).await {
                Err(ApiError::Forbidden(_)) => WATCH_RETRY,
                Err(_) => self.election.retry_period,
                Ok(()) => Duration::from_secs(1),
            };
            tokio::time::sleep_until((began + pause).into()).await;
        }
    }

    async fn call(
        &self,
        verb: &str,
        request: impl Future<Output = kube::Result<Lease>>,
    ) -> Result<Lease, ApiError> {
        let lease = self.leases.call(verb, request).await?;
        // Every field is optional, so any `{}` parses.
        match lease.metadata.uid {
            Some(_) => Ok(lease),
            None => Err(self.leases.api.errors.strange_reply()),
        }
    }
}

pub fn holder(lease: &Lease) -> &str {
    let spec = lease.spec.as_ref();
    spec.and_then(|it| it.holder_identity.as_deref())
        .unwrap_or_default()
}

/// An annotation that names the holder whom it is about. Other controllers keep it, unread.
pub trait Note: Serialize + DeserializeOwned {
    /// It begins with `proxmox-ccm/`.
    const KEY: &str;

    /// That of the present holder. One that an earlier holder left counts for nothing.
    fn of(lease: &Lease) -> Option<Self> {
        let note: Value = serde_json::from_str(lease.annotations().get(Self::KEY)?).ok()?;
        let is_current = note["leader"] == holder(lease);
        serde_json::from_value(note).ok().filter(|_| is_current)
    }

    fn write_to(&self, lease: &mut Lease) {
        let mut note = json!(self);
        note["leader"] = holder(lease).into();
        lease
            .annotations_mut()
            .insert(Self::KEY.into(), note.to_string());
    }
}
