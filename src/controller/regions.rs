//! The blocking Proxmox clients behind an async face, and each region's health, said once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::cache::{Answer, MOST_IN_FLIGHT, Query};
use crate::config::{Cluster, Config};
use crate::model::{Failure, FailureKind, Region};
use crate::monitor::Monitor;
use crate::proxmox::Client;
use crate::sync::lock;

const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// The settings in force, with a client for each region.
pub struct Regions {
    pub config: Arc<Config>,
    links: BTreeMap<Region, Link>,
    monitor: Arc<Monitor>,
}

struct Link {
    client: Arc<Client>,
    shared: Arc<Shared>,
}

/// Outlives a reload and a term of leadership, as calls in flight do.
struct Shared {
    slots: Arc<Semaphore>,
    requests: AtomicU64,
    said: Mutex<Said>,
}

#[derive(Default)]
struct Said {
    failure: Option<FailureKind>,
    no_ha_groups: bool,
}

impl Regions {
    pub fn new(config: Config, monitor: &Arc<Monitor>, before: Option<&Self>) -> Self {
        let link = |cluster: &Cluster| {
            let old = before.and_then(|old| old.links.get(&cluster.region));
            let shared = old.map_or_else(Shared::new, |old| old.shared.clone());
            // An unchanged client keeps its ticket, and knows which URLs have failed.
            let unchanged =
                before.is_some_and(|old| old.config.cluster(&cluster.region) == Some(cluster));
            let kept = old.filter(|_| unchanged && cluster.trust != crate::config::Trust::System);
            let client = kept.map_or_else(
                || connect(cluster, &shared, monitor),
                |old| old.client.clone(),
            );
            (cluster.region.clone(), Link { client, shared })
        };
        let links = config.clusters.iter().map(link).collect();
        let regions: Vec<_> = config
            .clusters
            .iter()
            .map(|cluster| cluster.region.clone())
            .collect();
        monitor.set_regions(&regions);
        Self {
            config: Arc::new(config),
            links,
            monitor: monitor.clone(),
        }
    }

    /// `None` for a region that is no longer configured.
    pub async fn ask(&self, region: &Region, query: &Query) -> Option<Answer> {
        let asks_quorum = *query == Query::Listing { ask_quorum: true };
        let query = query.clone();
        let answer = self.call(region, move |client| query.ask(client)).await?;
        match &answer {
            // Quorum alone may be unreadable, which the Node that needs it says.
            Answer::Listing(Err(_)) if asks_quorum => {}
            Answer::Listing(listing) => self.report(region, listing.as_ref().err()),
            Answer::HaGroups(groups) => self.report_ha(region, groups.as_ref().err()),
            _ => {}
        }
        Some(answer)
    }

    /// All that a standby asks of Proxmox: whether its token works. Never ends.
    pub async fn check_tokens(&self) {
        let check = async |region| {
            let mut retry = FIRST_RETRY;
            while let Some(failure) = self.call(region, try_token).await {
                self.report(region, failure.as_ref());
                sleep(if failure.is_some() {
                    retry
                } else {
                    TOKEN_CHECK_INTERVAL
                })
                .await;
                retry = if failure.is_some() {
                    (retry * 2).min(LONGEST_RETRY)
                } else {
                    FIRST_RETRY
                };
            }
        };
        join_all(self.links.keys().map(check)).await;
        std::future::pending().await
    }

    async fn call<T: Send + 'static>(
        &self,
        region: &Region,
        call: impl FnOnce(&Client) -> T + Send + 'static,
    ) -> Option<T> {
        let Link { client, shared } = self.links.get(region)?;
        let (client, slot) = (
            client.clone(),
            shared.slots.clone().acquire_owned().await.ok()?,
        );
        let mut job = tokio::task::spawn_blocking(move || (call(&client), drop(slot)).0);
        // A call may go through many URLs, so progress is a request that ends, however it ends.
        let pulse = self.monitor.pulse("Proxmox");
        loop {
            let requests = shared.requests.load(Ordering::Relaxed);
            match timeout(Duration::from_secs(15), &mut job).await {
                Ok(result) => return result.ok(),
                Err(_) if shared.requests.load(Ordering::Relaxed) != requests => pulse.beat(),
                Err(_) => {}
            }
        }
    }

    fn said<T>(&self, region: &Region, change: impl FnOnce(&mut Said) -> T) -> Option<T> {
        let said = &self.links.get(region)?.shared.said;
        Some(change(&mut lock(said)))
    }

    fn report(&self, region: &Region, failure: Option<&Failure>) {
        let kind = failure.map(|failure| failure.kind);
        self.monitor.set_region(region, kind.map_or(Ok(()), Err));
        if self.said(region, |said| {
            std::mem::replace(&mut said.failure, kind) != kind
        }) == Some(true)
        {
            match failure {
                Some(failure) => {
                    warn!(%region, "region {region} cannot be read, and is tried until it can: {failure}")
                }
                None => info!(%region, "region {region} answers again"),
            }
        }
    }

    fn report_ha(&self, region: &Region, failure: Option<&Failure>) {
        let was_said = self.said(region, |said| {
            std::mem::replace(&mut said.no_ha_groups, failure.is_some())
        });
        if let (Some(failure), Some(false)) = (failure, was_said) {
            info!(%region, "region {region}: HA group labels stay as they are, as the groups cannot be read: {failure}");
        }
    }
}

impl Shared {
    fn new() -> Arc<Self> {
        let slots = Arc::new(Semaphore::new(MOST_IN_FLIGHT));
        Arc::new(Self {
            slots,
            requests: AtomicU64::new(0),
            said: Mutex::default(),
        })
    }
}

fn connect(cluster: &Cluster, shared: &Arc<Shared>, monitor: &Arc<Monitor>) -> Arc<Client> {
    let (region, shared, monitor) = (cluster.region.clone(), shared.clone(), monitor.clone());
    let observer = move |request, took, failed| {
        shared.requests.fetch_add(1, Ordering::Relaxed);
        monitor.observe_request(&region, request, took, failed);
    };
    Arc::new(Client::new(cluster, Arc::new(observer)))
}

/// The first URL's failure, unless some URL takes the token.
fn try_token(client: &Client) -> Option<Failure> {
    let mut first = None;
    for endpoint in client.endpoints() {
        first.get_or_insert(endpoint.version().err()?);
    }
    first
}
