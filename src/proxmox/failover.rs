//! Which of a region's URLs is in use, and which have failed. It has no I/O and no clock of its
//! own, so the simulation runs it too.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::request::DEADLINE;
use crate::model::{Failure, FailureKind, Listing, Region};
use crate::sync::lock;

const RETRY_AFTER: Duration = Duration::from_secs(30);

/// A URL is known by its place in the config.
#[derive(Clone)]
pub struct Failover {
    region: Region,
    pub current: usize,
    outages: Vec<Option<Outage>>,
}

#[derive(Clone)]
struct Outage {
    failure: Failure,
    tried: Instant,
    /// A URL is back only when the call that failed works again.
    asked_quorum: bool,
}

impl Failover {
    pub fn new(region: Region, urls: usize) -> Self {
        let outages = vec![None; urls];
        Self {
            region,
            current: 0,
            outages,
        }
    }

    /// Asks URL after URL for a listing, until one has quorum. That one is then in use.
    pub fn best<T>(
        this: &Mutex<Self>,
        asks_quorum: bool,
        now: impl Fn() -> Instant,
        ask: impl Fn(usize) -> Result<(Listing, T), Failure>,
    ) -> Result<(Listing, T), Failure> {
        let before = lock(this).clone();
        let try_url = |url| {
            let outcome = ask(url);
            lock(this).note(url, asks_quorum, outcome.as_ref().map(|it| &it.0), now());
            Some((url, outcome.ok()?))
        };
        let mut best = first_with_quorum(before.working().filter_map(try_url));
        if best.is_none() {
            // However many hosts are known to hang, they cost a call one time-out together.
            let deadline = now() + DEADLINE;
            let failed = before.failed().into_iter().take_while(|_| now() < deadline);
            best = first_with_quorum(failed.filter_map(try_url));
        }
        let mut this = lock(this);
        let (url, answer) = best.ok_or_else(|| this.telling_failure())?;
        this.current = url;
        Ok(answer)
    }

    /// Asks at most one URL that has failed whether it is back, if one is due.
    pub fn retry(
        this: &Mutex<Self>,
        now: impl Fn() -> Instant,
        list: impl FnOnce(usize, bool) -> Result<Listing, Failure>,
    ) {
        let before = lock(this).clone();
        if let Some(&url) = before.failed().first()
            && let Some(outage) = &before.outages[url]
            && now() >= outage.tried + RETRY_AFTER
        {
            let outcome = list(url, outage.asked_quorum);
            lock(this).note(url, outage.asked_quorum, outcome.as_ref(), now());
        }
    }

    /// The one in use first.
    fn working(&self) -> impl Iterator<Item = usize> {
        let all = (self.current..self.outages.len()).chain(0..self.current);
        all.filter(|url| self.outages[*url].is_none())
    }

    /// The one that has waited longest first.
    fn failed(&self) -> Vec<usize> {
        let tried = |url: &usize| self.outages[*url].as_ref().map(|outage| outage.tried);
        let mut failed = Vec::from_iter((0..self.outages.len()).filter(|url| tried(url).is_some()));
        failed.sort_by_key(tried);
        failed
    }

    /// The same one for as long as the faults last, and from a host that answers if there is one.
    fn telling_failure(&self) -> Failure {
        let failures = self.outages.iter().flatten().map(|outage| &outage.failure);
        let telling = failures.min_by_key(|failure| failure.is_silence());
        telling.cloned().unwrap_or_else(no_url)
    }

    fn note(
        &mut self,
        url: usize,
        asked_quorum: bool,
        outcome: Result<&Listing, &Failure>,
        tried: Instant,
    ) {
        let region = self.region.as_str();
        match (&self.outages[url], outcome) {
            // The region's own state says it all.
            _ if self.outages.len() == 1 => {}
            (None, Err(failure)) => {
                tracing::warn!(region, "region {region}: setting one URL aside: {failure}");
            }
            (Some(_), Ok(listing)) => {
                let url = &listing.membership.url;
                tracing::info!(region, "region {region}: {url} answers again");
            }
            _ => {}
        }
        self.outages[url] = outcome.err().cloned().map(|failure| Outage {
            failure,
            tried,
            asked_quorum,
        });
    }
}

pub fn no_url() -> Failure {
    Failure::new(FailureKind::Unreachable, "no URL has answered")
}

/// Else the first of all. A member that has lost its member list looks like a standalone host, so
/// the others are asked too.
fn first_with_quorum<T>(
    answers: impl Iterator<Item = (usize, (Listing, T))>,
) -> Option<(usize, (Listing, T))> {
    let mut first = None;
    for answer in answers {
        let (_, (listing, _)) = &answer;
        if listing.has_quorum() && listing.membership.hosts.len() > 1 {
            return Some(answer);
        }
        first.get_or_insert(answer);
    }
    first
}
