//! One region's Proxmox: which of its URLs to ask.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::auth::Auth;
use super::endpoint::{Endpoint, Shared};
use super::request::{DEADLINE, Request};
use super::{Observer, tls, wire};
use crate::config::Cluster;
use crate::model::{
    Connection, Failure, FailureKind, GuestAddress, GuestConfig, HaGroups, HostAddresses, Listing,
    LiveStatus, Place, Proxmox, Region,
};
use crate::sync::lock;

const RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Client {
    region: Region,
    endpoints: Vec<Endpoint>,
    health: Mutex<Health>,
    retry_after: Duration,
}

/// By index into `Client::endpoints`.
struct Health {
    current: usize,
    outages: Vec<Option<Outage>>,
}

struct Outage {
    failure: Failure,
    tried: Instant,
    /// A URL is back only when the call that failed works again.
    asked_quorum: bool,
}

impl Health {
    /// The working URLs, the current one first.
    fn working(&self) -> Vec<usize> {
        let all = (self.current..self.outages.len()).chain(0..self.current);
        all.filter(|index| self.outages[*index].is_none()).collect()
    }

    /// The failed URLs, the one that has waited longest first.
    fn failed(&self) -> Vec<usize> {
        let tried = |index: &usize| self.outages[*index].as_ref().map(|outage| outage.tried);
        let mut failed: Vec<_> = (0..self.outages.len()).collect();
        failed.retain(|index| tried(index).is_some());
        failed.sort_by_key(tried);
        failed
    }

    /// The same one for as long as the faults last, and from a host that answers if there is one.
    fn telling_failure(&self) -> Failure {
        let failures = self.outages.iter().flatten().map(|outage| &outage.failure);
        let telling = failures.min_by_key(|failure| failure.kind == FailureKind::Unreachable);
        telling.cloned().unwrap_or_else(no_url)
    }
}

fn no_url() -> Failure {
    Failure::new(FailureKind::Unreachable, "no URL has answered")
}

impl Client {
    pub fn new(cluster: &Cluster, observer: Observer) -> Self {
        let shared = Arc::new(Shared {
            auth: Auth::new(cluster.credentials.clone()),
            tls: tls::client_config(&cluster.trust),
            observer,
        });
        let urls = cluster.urls.iter();
        Self {
            region: cluster.region.clone(),
            health: Mutex::new(Health {
                current: 0,
                outages: urls.clone().map(|_| None).collect(),
            }),
            endpoints: urls.map(|url| Endpoint::new(url, shared.clone())).collect(),
            retry_after: RETRY_AFTER,
        }
    }

    /// How long [`Proxmox::retry_failed_url`] leaves a failed URL alone, instead of 30 s.
    pub fn retry_after(self, retry_after: Duration) -> Self {
        Self {
            retry_after,
            ..self
        }
    }

    /// In the config's order.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// Needs `Sys.Audit`.
    pub fn host_addresses(&self) -> Result<HostAddresses, Failure> {
        (self.current()?).get(&Request::host_addresses(), wire::host_addresses)
    }

    fn current(&self) -> Result<&Endpoint, Failure> {
        let index = lock(&self.health).current;
        self.endpoints.get(index).ok_or_else(no_url)
    }

    /// Asks URL after URL for a listing, until one has quorum.
    fn best<'a, T>(
        &'a self,
        asks_quorum: bool,
        ask: impl Fn(&'a Endpoint) -> Result<(Listing, T), Failure>,
    ) -> Result<(Listing, T), Failure> {
        let (working, failed) = {
            let health = lock(&self.health);
            (health.working(), health.failed())
        };
        let mut best = None;
        let mut last_resort_since = None;
        for &index in working.iter().chain(&failed) {
            if failed.contains(&index) {
                // However many hosts are known to hang, they cost a call one time-out together.
                let since = last_resort_since.get_or_insert_with(Instant::now);
                let out_of_time = since.elapsed() >= DEADLINE;
                let has_other = best.as_ref().is_some_and(|(at, _)| working.contains(at));
                if out_of_time || has_other {
                    break;
                }
            }
            let outcome = ask(&self.endpoints[index]);
            self.note(index, asks_quorum, outcome.as_ref().err());
            let Ok(answer) = outcome else { continue };
            if self.is_convincing(&answer.0) {
                best = Some((index, answer));
                break;
            }
            best.get_or_insert((index, answer));
        }
        let mut health = lock(&self.health);
        let (index, answer) = best.ok_or_else(|| health.telling_failure())?;
        health.current = index;
        Ok(answer)
    }

    /// A member that has lost its member list looks like a standalone host.
    fn is_convincing(&self, listing: &Listing) -> bool {
        self.endpoints.len() == 1 || (listing.has_quorum() && listing.members().len() > 1)
    }

    fn note(&self, index: usize, asked_quorum: bool, failure: Option<&Failure>) {
        let outage = failure.map(|failure| Outage {
            failure: failure.clone(),
            tried: Instant::now(),
            asked_quorum,
        });
        let before = std::mem::replace(&mut lock(&self.health).outages[index], outage);
        if self.endpoints.len() == 1 {
            return;
        }
        let (region, url) = (self.region.as_str(), self.endpoints[index].url());
        match (before, failure) {
            (None, Some(failure)) => {
                tracing::warn!(region, "region {region}: setting one URL aside: {failure}");
            }
            (Some(_), None) => tracing::info!(region, "region {region}: {url} answers again"),
            _ => {}
        }
    }
}

impl Proxmox for Client {
    fn listing(&self, ask_quorum: bool) -> Result<Listing, Failure> {
        let ask = |endpoint: &Endpoint| Ok((endpoint.listing(ask_quorum)?, ()));
        Ok(self.best(ask_quorum, ask)?.0)
    }

    fn config(&self, guest: &Place) -> Result<GuestConfig, Failure> {
        let parse = |body: &[u8]| wire::config(body, guest.kind);
        self.current()?.get(&Request::config(guest), parse)
    }

    fn status(&self, guest: &Place) -> Result<LiveStatus, Failure> {
        let parse = |body: &[u8]| wire::status(body, guest.vmid);
        self.current()?.get(&Request::status(guest), parse)
    }

    fn addresses(&self, guest: &Place) -> Result<Vec<GuestAddress>, Failure> {
        let parse = |body: &[u8]| wire::addresses(body, guest.kind);
        self.current()?.get(&Request::addresses(guest), parse)
    }

    fn ha_groups(&self) -> Result<HaGroups, Failure> {
        self.current()?.ha_groups()
    }

    fn connect(&self) -> Result<(Listing, Box<dyn Connection + '_>), Failure> {
        let (listing, session) = self.best(true, Endpoint::connect)?;
        Ok((listing, Box::new(session)))
    }

    fn retry_failed_url(&self) {
        let (index, ask_quorum) = {
            let mut health = lock(&self.health);
            let Some(&index) = health.failed().first() else {
                return;
            };
            let due = |outage: &&mut Outage| outage.tried.elapsed() >= self.retry_after;
            let Some(outage) = health.outages[index].as_mut().filter(due) else {
                return;
            };
            outage.tried = Instant::now();
            (index, outage.asked_quorum)
        };
        let outcome = self.endpoints[index].listing(ask_quorum);
        self.note(index, ask_quorum, outcome.as_ref().err());
    }
}
