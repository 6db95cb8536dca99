//! What clients asked, and how much at once.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use super::{PATIENCE, locked};

/// A request, logged when it arrived.
#[derive(Clone, Debug, PartialEq)]
pub struct Logged {
    pub method: String,
    /// With its query, without `/api2/json`.
    pub path: String,
    /// A host's name, `tcp-balancer` or `http-balancer`.
    pub endpoint: String,
    /// The host that received it.
    pub host: String,
    /// Unique in this process.
    pub connection: usize,
    pub time: Instant,
}

#[derive(Default)]
pub struct Log {
    requests: Mutex<Vec<Logged>>,
    grown: Condvar,
}

impl Log {
    pub fn requests(&self) -> Vec<Logged> {
        locked(&self.requests).clone()
    }

    pub fn paths(&self) -> Vec<String> {
        let requests = locked(&self.requests);
        requests.iter().map(|logged| logged.path.clone()).collect()
    }

    /// How many requests match the path pattern. `""` counts them all.
    pub fn count(&self, path: &str) -> usize {
        count(&locked(&self.requests), path)
    }

    pub fn clear(&self) {
        locked(&self.requests).clear();
    }

    /// Waits for the condition, and panics with the latest requests if it never holds.
    #[track_caller]
    pub fn wait_until(&self, mut condition: impl FnMut(&[Logged]) -> bool) {
        let requests = locked(&self.requests);
        let waited = self
            .grown
            .wait_timeout_while(requests, PATIENCE, |log| !condition(log));
        let (requests, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            let latest: Vec<_> = requests.iter().rev().take(20).map(|r| &r.path).collect();
            panic!(
                "Proxmox never got the expected requests; the latest, newest first: {latest:#?}"
            );
        }
    }

    /// Waits until this many further requests have matched the path pattern.
    #[track_caller]
    pub fn wait_for_more(&self, path: &str, more: usize) {
        let goal = self.count(path) + more;
        self.wait_until(|requests| count(requests, path) >= goal);
    }

    pub(super) fn record(&self, request: Logged) {
        locked(&self.requests).push(request);
        self.grown.notify_all();
    }
}

fn count(requests: &[Logged], path: &str) -> usize {
    requests.iter().filter(|r| r.path.contains(path)).count()
}

/// Requests under way, by the name of a host or an endpoint.
#[derive(Default)]
pub(super) struct InFlight(Mutex<BTreeMap<String, Gauge>>);

#[derive(Default)]
struct Gauge {
    now: usize,
    peak: usize,
}

/// Counts as one request until dropped.
pub(super) struct Flight<'a>(&'a InFlight, &'a str);

impl InFlight {
    pub fn enter<'a>(&'a self, name: &'a str) -> Flight<'a> {
        let mut gauges = locked(&self.0);
        let gauge = gauges.entry(name.into()).or_default();
        gauge.now += 1;
        gauge.peak = gauge.peak.max(gauge.now);
        Flight(self, name)
    }

    pub fn peak(&self, name: &str) -> usize {
        locked(&self.0).get(name).map_or(0, |gauge| gauge.peak)
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if let Some(gauge) = locked(&self.0.0).get_mut(self.1) {
            gauge.now -= 1;
        }
    }
}
