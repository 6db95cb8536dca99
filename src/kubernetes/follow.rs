//! List and watch, for any kind.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::Sender;

use super::api::Objects;
use super::error::ApiError;
use crate::backoff::Backoff;

/// The server ends each watch after this long, so one that goes on has gone silent.
const WATCH_SECONDS: u32 = 10;
const WATCH_GRACE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

pub enum Watched<T> {
    /// One page of a list.
    Listed(Vec<T>),
    /// With the names of all its objects. Any other is gone.
    ListEnded(BTreeSet<Arc<str>>),
    Changed(Box<T>),
    Deleted(Box<T>),
}

/// Each `fields` is a field selector, and may be empty. Each `T` is what is kept of an object.
impl<K: Resource + Clone + Debug + DeserializeOwned> Objects<K> {
    pub async fn list_each<T: From<K>>(
        &self,
        fields: &str,
        mut each: impl FnMut(T),
    ) -> Result<(), ApiError> {
        let each = async |page: Vec<K>| page.into_iter().for_each(|it| each(it.into()));
        self.list_pages(fields, each).await.map(drop)
    }

    /// Hands over each page, and returns the version to watch from.
    async fn list_pages(
        &self,
        fields: &str,
        mut each: impl AsyncFnMut(Vec<K>),
    ) -> Result<String, ApiError> {
        let mut params = ListParams::default().limit(self.page_size);
        params.field_selector = selector(fields);
        loop {
            let page = self.call("list", self.list(&params)).await?;
            let version = page.metadata.resource_version;
            let version = version.ok_or_else(|| ApiError::strange_reply(&self.api.server))?;
            each(page.items).await;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(version);
            }
        }
    }

    /// Lists and then watches, and lists again after any mishap. `Health` hears of those.
    pub async fn follow<T: From<K>>(&self, fields: &str, to: Sender<Watched<T>>) -> Infallible {
        let health = &self.api.health;
        let (list, watch) = (self.rule("list"), self.rule("watch"));
        let mut retries = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        let mut watch_has_failed = false;
        loop {
            let began = Instant::now();
            match self.relist(fields, &to).await {
                Ok(version) => {
                    health.worked(list);
                    let worked = || {
                        watch_has_failed = false;
                        health.worked(watch);
                    };
                    let Err(error) = self.keep_watching(fields, version, &to, worked).await;
                    // One broken watch is no news: the list that follows shows an outage.
                    if error != ApiError::Expired && std::mem::replace(&mut watch_has_failed, true)
                    {
                        health.failed(watch, &error);
                    }
                }
                Err(ApiError::Expired) => {}
                Err(error) => health.failed(list, &error),
            }
            if began.elapsed() > LONGEST_RETRY {
                retries.reset();
            }
            tokio::time::sleep(retries.pause()).await;
        }
    }

    async fn relist<T: From<K>>(
        &self,
        fields: &str,
        to: &Sender<Watched<T>>,
    ) -> Result<String, ApiError> {
        // A send fails only when the receiver has ended, and this task with it.
        let mut names = BTreeSet::new();
        let listed = async |page: Vec<K>| {
            names.extend(page.iter().map(|it| it.name_any().into()));
            let page = page.into_iter().map(T::from).collect();
            let _ = to.send(Watched::Listed(page)).await;
        };
        let version = self.list_pages(fields, listed).await?;
        let _ = to.send(Watched::ListEnded(names)).await;
        Ok(version)
    }

    async fn keep_watching<T: From<K>>(
        &self,
        fields: &str,
        mut version: String,
        to: &Sender<Watched<T>>,
        mut worked: impl FnMut(),
    ) -> Result<Infallible, ApiError> {
        loop {
            let began = Instant::now();
            let each = async |watched: Watched<T>| {
                worked();
                let _ = to.send(watched).await;
            };
            self.watch_once(fields, &mut version, each).await?;
            worked();
            // A proxy that ends each watch at once must not make this spin.
            tokio::time::sleep_until((began + FIRST_RETRY).into()).await;
        }
    }

    /// Hands over each change and moves `version` on, until the server ends the watch.
    pub(super) async fn watch_once<T: From<K>>(
        &self,
        fields: &str,
        version: &mut String,
        mut each: impl AsyncFnMut(Watched<T>),
    ) -> Result<(), ApiError> {
        let mut params = WatchParams::default().timeout(WATCH_SECONDS);
        params.field_selector = selector(fields);
        // From "0", bookmarks would ask for a streamed list, which an older etcd cannot serve.
        params.bookmarks = version != "0";
        let failed = |error| ApiError::new(&error, self.rule("watch"), &self.api.server);
        let follow = async {
            let events = match self.watch(&params, version).await {
                Ok(events) => events,
                Err(error) => return Err(self.api.explain(&error, self.rule("watch")).await),
            };
            let mut events = std::pin::pin!(events);
            while let Some(event) = events.try_next().await.map_err(failed)? {
                let (object, watched): (K, fn(_) -> _) = match event {
                    WatchEvent::Added(it) | WatchEvent::Modified(it) => (it, Watched::Changed),
                    WatchEvent::Deleted(it) => (it, Watched::Deleted),
                    WatchEvent::Bookmark(bookmark) => {
                        *version = bookmark.metadata.resource_version;
                        continue;
                    }
                    WatchEvent::Error(status) => return Err(failed(kube::Error::Api(status))),
                };
                *version = object.resource_version().unwrap_or_default();
                each(watched(Box::new(T::from(object)))).await;
            }
            Ok(())
        };
        let limit = Duration::from_secs(WATCH_SECONDS.into()) + WATCH_GRACE;
        let ended = tokio::time::timeout(limit, follow).await;
        ended.unwrap_or_else(|_| {
            self.api.transport.drop_connections();
            Err(ApiError::Expired)
        })
    }
}

fn selector(fields: &str) -> Option<String> {
    (!fields.is_empty()).then(|| fields.into())
}
