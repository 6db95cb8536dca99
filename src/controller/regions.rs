//! The blocking Proxmox clients behind an async face, and each region's health, said once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::ask::ask;
use crate::backoff::Backoff;
use crate::cache::{Answer, Query};
use crate::config::{Cluster, Config, Trust};
use crate::model::{Failure, HostAddresses, Listing, Proxmox, QuorumFlag, Region, Said};
use crate::monitor::{Monitor, RegionTrouble};
use crate::proxmox::Client;
use crate::sync::lock;

const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(3600);
const TOKEN_RETRIES: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));
const QUORUM_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The settings in force, with a client for each region.
pub struct Regions {
    pub config: Arc<Config>,
    clients: BTreeMap<Region, RegionClient>,
    monitor: Arc<Monitor>,
}

struct RegionClient {
    client: Arc<Client>,
    shared: Arc<RegionState>,
}

/// Outlives a reload and a term of leadership.
#[derive(Default)]
struct RegionState {
    requests: AtomicU64,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    trouble: Option<RegionTrouble>,
    /// The token is accepted, but may see no guest.
    sees_nothing: bool,
    /// Proxmox's own word, while most hosts are offline.
    quorum: Option<(bool, Instant)>,
    said: Said,
}

impl Regions {
    pub fn new(config: Config, monitor: &Arc<Monitor>, before: Option<&Self>) -> Self {
        let client_for = |cluster: &Cluster| {
            let old = before.and_then(|old| old.clients.get(&cluster.region));
            let shared = old.map(|old| old.shared.clone()).unwrap_or_default();
            // An unchanged client keeps its ticket, and knows which URLs have failed.
            let unchanged =
                before.is_some_and(|old| old.config.cluster(&cluster.region) == Some(cluster));
            let kept = old.filter(|_| unchanged && cluster.trust != Trust::System);
            let client = kept.map_or_else(
                || connect(cluster, &shared, monitor),
                |old| old.client.clone(),
            );
            (cluster.region.clone(), RegionClient { client, shared })
        };
        let clients: BTreeMap<_, _> = config.clusters.iter().map(client_for).collect();
        monitor.set_regions(&Vec::from_iter(clients.keys().cloned()));
        Self {
            config: Arc::new(config),
            clients,
            monitor: monitor.clone(),
        }
    }

    /// `None` for a region that is no longer configured.
    pub async fn ask(&self, region: &Region, query: &Query) -> Option<Answer> {
        let asks_quorum = *query == Query::Listing { ask_quorum: true };
        let query = query.clone();
        let answer = self.call(region, move |client| ask(&query, client)).await?;
        match &answer {
            // Quorum alone may be unreadable, which the Node that needs it says.
            Answer::Listing(Err(_)) if asks_quorum => {}
            Answer::Listing(Err(failure)) => self.report(region, Some(failure)),
            Answer::Listing(Ok(listing)) => self.report_listing(region, listing).await,
            Answer::HaGroups(groups) => self.report_ha(region, groups.as_ref().err()),
            _ => {}
        }
        Some(answer)
    }

    pub async fn host_addresses(&self, region: &Region) -> Option<Result<HostAddresses, Failure>> {
        self.call(region, Client::host_addresses).await
    }

    /// All that a standby asks of Proxmox: whether its token works. Never ends.
    pub async fn check_tokens(&self) {
        let check = async |region| {
            let mut retries = TOKEN_RETRIES;
            while let Some(failure) = self.call(region, |it| it.version().err()).await {
                self.report(region, failure.as_ref());
                if failure.is_some() {
                    sleep(retries.pause()).await;
                } else {
                    retries.reset();
                    sleep(TOKEN_CHECK_INTERVAL).await;
                }
            }
        };
        join_all(self.clients.keys().map(check)).await;
        std::future::pending().await
    }

    /// The regions in which no work could be done, by their latest listing.
    pub fn unusable(&self) -> BTreeSet<Region> {
        let is_unusable = |it: &mut Health| it.trouble.is_some() || it.sees_nothing;
        let regions = self.clients.keys().cloned();
        regions
            .filter(|region| self.health(region, is_unusable))
            .collect()
    }

    /// The same, by a listing made now.
    pub async fn find_unusable(&self) -> BTreeSet<Region> {
        let is_usable = |client: &Client| {
            let listing = client.listing(false);
            listing.is_ok_and(|it| !it.guests.is_empty() && (it.has_quorum() || ask_quorum(client)))
        };
        let check = async |region: &Region| {
            (self.call(region, is_usable).await != Some(true)).then(|| region.clone())
        };
        let found = join_all(self.clients.keys().map(check)).await;
        found.into_iter().flatten().collect()
    }

    async fn call<T: Send + 'static>(
        &self,
        region: &Region,
        call: impl FnOnce(&Client) -> T + Send + 'static,
    ) -> Option<T> {
        let RegionClient { client, shared } = self.clients.get(region)?;
        let client = client.clone();
        let mut job = tokio::task::spawn_blocking(move || call(&client));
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

    fn health<T: Default>(&self, region: &Region, change: impl FnOnce(&mut Health) -> T) -> T {
        let client = self.clients.get(region);
        client
            .map(|it| change(&mut lock(&it.shared.health)))
            .unwrap_or_default()
    }

    fn report(&self, region: &Region, failure: Option<&Failure>) {
        if self.is_news(region, failure.map(|it| RegionTrouble::Failing(it.kind))) {
            match failure {
                Some(failure) => {
                    warn!(%region, "region {region} cannot be read, and is tried until it can (a change to the config needs a reload): {failure}")
                }
                None => info!(%region, "region {region} answers again"),
            }
        }
    }

    async fn report_listing(&self, region: &Region, listing: &Listing) {
        let known = self.health(region, |it| {
            it.sees_nothing = listing.guests.is_empty();
            it.quorum.take()
        });
        let mut has_quorum = listing.has_quorum();
        // Few hosts may still have quorum, by a QDevice or by their votes, so Proxmox is asked.
        if !has_quorum && listing.membership.flag == QuorumFlag::NotAsked {
            let word = match known.filter(|(_, asked)| asked.elapsed() < QUORUM_CHECK_INTERVAL) {
                Some(word) => word,
                None => (
                    self.call(region, ask_quorum).await == Some(true),
                    Instant::now(),
                ),
            };
            self.health(region, |it| it.quorum = Some(word));
            has_quorum = word.0;
        }
        if has_quorum {
            self.report(region, None);
        } else if self.is_news(region, Some(RegionTrouble::NoQuorum)) {
            warn!(
                %region,
                "region {region}: the Proxmox host at {} has no quorum, so no Node there is \
                 deleted; bring the other hosts back, or list them in `urls` and reload the \
                 service. If `pvecm status` there shows quorum, give the token and its user \
                 Sys.Audit on /",
                listing.membership.url
            );
        }
    }

    fn is_news(&self, region: &Region, trouble: Option<RegionTrouble>) -> bool {
        self.monitor.set_region(region, trouble.map_or(Ok(()), Err));
        self.health(region, |it| {
            std::mem::replace(&mut it.trouble, trouble) != trouble
        })
    }

    fn report_ha(&self, region: &Region, failure: Option<&Failure>) {
        let is_news = self.health(region, |it| it.said.is_news("HA groups", failure.is_some()));
        if let Some(failure) = failure.filter(|_| is_news) {
            info!(%region, "region {region}: HA group labels stay as they are, as the groups cannot be read: {failure}");
        }
    }
}

fn connect(cluster: &Cluster, shared: &Arc<RegionState>, monitor: &Arc<Monitor>) -> Arc<Client> {
    let (region, shared, monitor) = (cluster.region.clone(), shared.clone(), monitor.clone());
    let observer = move |request, took, failed| {
        shared.requests.fetch_add(1, Ordering::Relaxed);
        monitor.observe_request(&region, request, took, failed);
    };
    Arc::new(Client::new(cluster, Arc::new(observer)))
}

fn ask_quorum(client: &Client) -> bool {
    client
        .listing(true)
        .is_ok_and(|listing| listing.has_quorum())
}
