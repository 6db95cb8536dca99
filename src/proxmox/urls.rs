//! What is known of a region's URLs: which is in use, which have failed, and whom each can reach.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::model::{Failure, FailureKind, Host};

/// By index into `Client::endpoints`.
pub struct UrlStates {
    pub current: usize,
    pub outages: Vec<Option<Outage>>,
    /// For a URL and a host that it cannot pass requests on to, the URL that can.
    pub detours: BTreeMap<(usize, Host), usize>,
}

pub struct Outage {
    pub failure: Failure,
    pub tried: Instant,
    /// A URL is back only when the call that failed works again.
    pub asked_quorum: bool,
}

impl UrlStates {
    pub fn detour(&self, host: &Host) -> Option<usize> {
        self.detours.get(&(self.current, host.clone())).copied()
    }

    /// The working URLs, the current one first.
    pub fn working(&self) -> Vec<usize> {
        let all = (self.current..self.outages.len()).chain(0..self.current);
        all.filter(|index| self.outages[*index].is_none()).collect()
    }

    /// The failed URLs, the one that has waited longest first.
    pub fn failed(&self) -> Vec<usize> {
        let tried = |index: &usize| self.outages[*index].as_ref().map(|outage| outage.tried);
        let mut failed: Vec<_> = (0..self.outages.len()).collect();
        failed.retain(|index| tried(index).is_some());
        failed.sort_by_key(tried);
        failed
    }

    /// The same one for as long as the faults last, and from a host that answers if there is one.
    pub fn telling_failure(&self) -> Failure {
        let failures = self.outages.iter().flatten().map(|outage| &outage.failure);
        let telling = failures.min_by_key(|failure| failure.kind == FailureKind::Unreachable);
        telling.cloned().unwrap_or_else(no_url)
    }
}

pub fn no_url() -> Failure {
    Failure::new(FailureKind::Unreachable, "no URL has answered")
}
