//! One region's Proxmox: which of its URLs to ask.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::auth::Auth;
use super::endpoint::{Endpoint, RegionAccess};
use super::fault::Fault;
use super::link::HttpReply;
use super::request::{DEADLINE, Request};
use super::session::{Observer, Session};
use super::urls::{Outage, UrlStates, no_url};
use super::wire::{self, Parsed};
use crate::config::Cluster;
use crate::model::{
    Connection, Failure, FailureKind, GuestAddress, GuestConfig, HaGroups, Host, HostAddresses,
    Listing, LiveStatus, ManagerStatus, Place, Proxmox, Region, VmId,
};
use crate::sync::lock;
use crate::tls;

const RETRY_AFTER: Duration = Duration::from_secs(30);
/// A bad certificate is refused at once. A dead host takes seconds, through every URL.
const DETOUR_WITHIN: Duration = Duration::from_secs(3);
/// How far two hosts' statistics of one guest may be apart.
const UPTIME_SKEW_SECONDS: u64 = 30;

pub struct Client {
    region: Region,
    endpoints: Vec<Endpoint>,
    urls: Mutex<UrlStates>,
}

impl Client {
    pub fn new(cluster: &Cluster, observer: Observer) -> Self {
        let shared = Arc::new(RegionAccess {
            auth: Auth::new(cluster.credentials.clone()),
            tls: tls::client_config(&cluster.trust, None).map(Arc::new),
            observer,
        });
        let all = cluster.urls.iter();
        Self {
            region: cluster.region.clone(),
            urls: Mutex::new(UrlStates {
                current: 0,
                outages: all.clone().map(|_| None).collect(),
                detours: BTreeMap::new(),
            }),
            endpoints: all.map(|url| Endpoint::new(url, shared.clone())).collect(),
        }
    }

    /// For a command, which keeps no metrics.
    pub fn unobserved(cluster: &Cluster) -> Self {
        Self::new(cluster, Arc::new(|_, _, _| {}))
    }

    /// In the config's order.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// Needs `Sys.Audit`.
    pub fn host_addresses(&self) -> Result<HostAddresses, Failure> {
        (self.current()?).get(&Request::host_addresses(), wire::host_addresses)
    }

    /// Whether HA moves its guests off a host that shuts down. Needs `Sys.Audit`.
    pub fn migrates_on_shutdown(&self) -> Result<bool, Failure> {
        (self.current()?).get(&Request::options(), wire::migrates_on_shutdown)
    }

    /// The hosts that run a `stopall` task. Without `Sys.Audit` none shows.
    pub fn stopping_hosts(&self) -> Result<BTreeSet<Host>, Failure> {
        (self.current()?).get(&Request::tasks(), wire::stopping_hosts)
    }

    fn current(&self) -> Result<&Endpoint, Failure> {
        let index = lock(&self.urls).current;
        self.endpoints.get(index).ok_or_else(no_url)
    }

    /// Through the current URL, or through another where that one says it cannot reach the host.
    fn ask_host<T>(
        &self,
        host: &Host,
        request: &Request,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Result<T, Failure> {
        let started = Instant::now();
        let ask = |index: usize| self.endpoints[index].try_get(request, &parse);
        let is_unanswered = |outcome: &Result<T, Fault>| {
            let kind = outcome.as_ref().err().map(|fault| fault.failure.kind);
            kind == Some(FailureKind::Unreachable)
        };
        let (current, working, detour) = {
            let urls = lock(&self.urls);
            (urls.current, urls.working(), urls.detour(host))
        };
        if let Some(detour) = detour {
            let outcome = ask(detour);
            if is_unanswered(&outcome) {
                lock(&self.urls).detours.remove(&(current, host.clone()));
            }
            return Ok(outcome?);
        }
        let refusal = match ask(current) {
            Err(fault) if fault.is_from_forwarding() => fault.failure,
            outcome => return Ok(outcome?),
        };
        let others = working.into_iter().filter(|index| *index != current);
        for other in others.take_while(|_| started.elapsed() < DETOUR_WITHIN) {
            let outcome = ask(other);
            if !is_unanswered(&outcome) && self.is_same_host(host, [current, other]) {
                let (region, url) = (self.region.as_str(), self.endpoints[other].url());
                let known = (lock(&self.urls).detours).insert((current, host.clone()), other);
                if known.is_none() {
                    let what = &refusal.problem.what;
                    tracing::warn!(region, "region {region}: {what}, so {url} is asked instead");
                }
                return Ok(outcome?);
            }
        }
        Err(refusal)
    }

    /// Another cluster may have a host of that name and guests of those numbers, and its answers
    /// must not pass for this one's. It will not also have started them at the same moments.
    fn is_same_host(&self, host: &Host, urls: [usize; 2]) -> bool {
        let uptimes = |index: usize| -> Option<BTreeMap<_, _>> {
            let rows = self.endpoints[index].listing(false).ok()?.guests;
            let rows = rows.into_iter().filter(|row| row.place.host == *host);
            let uptimes = rows.map(|row| ((row.place.vmid, row.name), row.uptime));
            Some(uptimes.collect())
        };
        let [Some(one), Some(other)] = urls.map(uptimes) else {
            return false;
        };
        let mut pairs = one.values().zip(other.values());
        !one.is_empty()
            && one.keys().eq(other.keys())
            && pairs.all(|(one, other)| one.abs_diff(*other) <= UPTIME_SKEW_SECONDS)
    }

    /// Asks URL after URL for a listing, until one has quorum.
    fn best<'a, T>(
        &'a self,
        asks_quorum: bool,
        ask: impl Fn(&'a Endpoint) -> Result<(Listing, T), Failure>,
    ) -> Result<(Listing, T), Failure> {
        let (working, failed) = {
            let urls = lock(&self.urls);
            (urls.working(), urls.failed())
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
        let mut urls = lock(&self.urls);
        let (index, answer) = best.ok_or_else(|| urls.telling_failure())?;
        urls.current = index;
        Ok(answer)
    }

    /// A member that has lost its member list looks like a standalone host.
    fn is_convincing(&self, listing: &Listing) -> bool {
        self.endpoints.len() == 1 || (listing.has_quorum() && listing.membership.hosts.len() > 1)
    }

    fn note(&self, index: usize, asked_quorum: bool, failure: Option<&Failure>) {
        let outage = failure.map(|failure| Outage {
            failure: failure.clone(),
            tried: Instant::now(),
            asked_quorum,
        });
        let before = std::mem::replace(&mut lock(&self.urls).outages[index], outage);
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
        self.ask_host(&guest.host, &Request::config(guest), parse)
    }

    fn status(&self, guest: &Place) -> Result<LiveStatus, Failure> {
        let parse = |body: &[u8]| wire::status(body, guest.vmid);
        self.ask_host(&guest.host, &Request::status(guest), parse)
    }

    fn status_at_every_url(&self, guest: &Place) -> Result<LiveStatus, Failure> {
        let parse = |body: &[u8]| wire::status(body, guest.vmid);
        let ask = |endpoint: &Endpoint| endpoint.get(&Request::status(guest), parse);
        std::thread::scope(|scope| {
            let asked = Vec::from_iter(self.endpoints.iter().map(|it| scope.spawn(|| ask(it))));
            let answers = asked.into_iter().flat_map(|thread| thread.join());
            LiveStatus::most_alive(answers).unwrap_or_else(|| Err(no_url()))
        })
    }

    fn addresses(&self, guest: &Place) -> Result<Vec<GuestAddress>, Failure> {
        let parse = |body: &[u8]| wire::addresses(body, guest.kind);
        self.ask_host(&guest.host, &Request::addresses(guest), parse)
    }

    fn ha_groups(&self) -> Result<HaGroups, Failure> {
        self.current()?.ha_groups()
    }

    fn manager_status(&self) -> Result<ManagerStatus, Failure> {
        self.current()?
            .get(&Request::manager_status(), wire::manager_status)
    }

    fn connect(&self) -> Result<(Listing, Box<dyn Connection + '_>), Failure> {
        let (listing, session) = self.best(true, Endpoint::connect)?;
        let urls = &self.urls;
        Ok((listing, Box::new(OneHost { session, urls })))
    }

    fn retry_failed_url(&self) {
        let (index, ask_quorum) = {
            let mut urls = lock(&self.urls);
            let Some(&index) = urls.failed().first() else {
                return;
            };
            let due = |outage: &&mut Outage| outage.tried.elapsed() >= RETRY_AFTER;
            let Some(outage) = urls.outages[index].as_mut().filter(due) else {
                return;
            };
            outage.tried = Instant::now();
            (index, outage.asked_quorum)
        };
        let outcome = self.endpoints[index].listing(ask_quorum);
        self.note(index, ask_quorum, outcome.as_ref().err());
    }
}

struct OneHost<'a> {
    session: Session<'a>,
    urls: &'a Mutex<UrlStates>,
}

impl Connection for OneHost<'_> {
    /// A proof takes no detour. So that its next try can succeed, the detour becomes the URL in use.
    fn config(&mut self, guest: &Place) -> Result<GuestConfig, Failure> {
        let parse = |body: &[u8]| wire::config(body, guest.kind);
        let outcome = self.session.get(&Request::config(guest), parse);
        if matches!(&outcome, Err(fault) if fault.is_from_forwarding()) {
            let mut urls = lock(self.urls);
            urls.current = urls.detour(&guest.host).unwrap_or(urls.current);
        }
        Ok(outcome?)
    }

    fn is_free(&mut self, vmid: VmId) -> Result<bool, Failure> {
        let read = |reply: &HttpReply| match reply.status {
            200 => Some(wire::free(&reply.body, vmid).map(|()| true)),
            400 => wire::taken(&reply.body, vmid).then_some(Ok(false)),
            _ => None,
        };
        Ok(self.session.ask(&Request::next_id(vmid), read)?)
    }
}
