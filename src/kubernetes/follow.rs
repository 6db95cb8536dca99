//! List and watch, for any kind.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::Objects;
use super::error::ApiError;
use crate::backoff::Backoff;

/// The server ends each watch after this long, and the next is opened.
pub(super) const WATCH_SECONDS: u32 = 10;
/// A watch that lasts this long has gone silent. After 15 s kube would reopen it, on connections
/// that are as silent, and without a new list.
pub(super) const SILENCE: Duration = Duration::from_secs(14);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

pub enum Watched<T> {
    Listed(Box<T>),
    /// With the names of all the list's objects. Any other is gone.
    ListEnded(BTreeSet<Arc<str>>),
    Changed(Box<T>),
    Deleted(Box<T>),
}

/// Each `fields` is a field selector, and may be empty. Each `T` is what is kept of an object.
impl<K> Objects<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    pub async fn list_each<T: From<K>>(
        &self,
        fields: &str,
        mut each: impl FnMut(T),
    ) -> Result<(), ApiError> {
        let mut params = ListParams::default().limit(self.page_size).fields(fields);
        loop {
            let page = self.call("list", self.list(&params)).await?;
            // Every field is optional, so any `{}` would pass for an empty list.
            if page.metadata.resource_version.is_none() {
                return Err(self.api.errors.strange_reply());
            }
            page.items.into_iter().for_each(|it| each(it.into()));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Lists and then watches a kind that has no namespace, and lists again after any mishap.
    /// `Health` hears of those.
    pub async fn follow<T: From<K>>(&self, fields: &str, to: Sender<Watched<T>>) -> Infallible {
        let health = &self.api.health;
        let mut retries = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        let mut watch_has_failed = false;
        loop {
            let began = Instant::now();
            let watch_works = || {
                watch_has_failed = false;
                health.worked(self.rule("watch"));
            };
            match self.follow_until_mishap(fields, &to, watch_works).await {
                (_, ApiError::Expired) => {}
                // One broken watch is no news: the list that follows shows an outage.
                ("watch", _) if !watch_has_failed => watch_has_failed = true,
                (verb, error) => health.failed(self.rule(verb), &error),
            }
            if began.elapsed() > LONGEST_RETRY {
                retries.reset();
            }
            sleep(retries.pause()).await;
        }
    }

    /// Ends with the verb of the request that failed, and why.
    async fn follow_until_mishap<T: From<K>>(
        &self,
        fields: &str,
        to: &Sender<Watched<T>>,
        mut watch_works: impl FnMut(),
    ) -> (&'static str, ApiError) {
        // In a quiet cluster, the watcher's requests are the only sign that it is alive.
        let asks = Arc::new(Notify::new());
        let objects = kube::Api::<K>::all(self.api.transport.client(asks.clone()));
        let config = watcher::Config::default().fields(fields);
        let config = config.page_size(self.page_size).timeout(WATCH_SECONDS);
        let mut events = pin!(watcher(objects, config));
        let (mut verb, mut names, mut last_watch) = ("list", BTreeSet::new(), None);
        let slim = |object: K| Box::new(T::from(object));
        loop {
            let event = tokio::select! {
                Some(event) = events.next() => event,
                () = asks.notified() => {
                    if verb == "watch" && let Some(opened) = last_watch.replace(Instant::now()) {
                        watch_works();
                        // A proxy that ends each watch at once must not make this spin.
                        sleep_until(opened + FIRST_RETRY).await;
                    }
                    continue;
                }
                () = sleep(SILENCE) => {
                    let error = self.api.give_up_waiting();
                    return (verb, if verb == "list" { error } else { ApiError::Expired });
                }
            };
            let watched = match event {
                Ok(Event::Init) => continue,
                Ok(Event::InitApply(object)) => {
                    names.insert(object.name_any().into());
                    Watched::Listed(slim(object))
                }
                Ok(Event::InitDone) => {
                    self.api.health.worked(self.rule(verb));
                    verb = "watch";
                    Watched::ListEnded(std::mem::take(&mut names))
                }
                Ok(Event::Apply(object)) => Watched::Changed(slim(object)),
                Ok(Event::Delete(object)) => Watched::Deleted(slim(object)),
                Err(error) => return (verb, self.explain(error, verb).await),
            };
            if last_watch.is_some() {
                watch_works();
            }
            // A send fails only when the receiver has ended, and this task with it.
            let _ = to.send(watched).await;
        }
    }

    async fn explain(&self, error: watcher::Error, verb: &str) -> ApiError {
        use watcher::Error::*;
        let error = match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
            WatchError(status) => kube::Error::Api(status),
            NoResourceVersion => return self.api.errors.strange_reply(),
        };
        self.api.explain(&error, self.rule(verb)).await
    }
}
