//! When things happen to Nodes, as a watch shows it.

use std::collections::HashSet;
use std::fmt;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use support::kubernetes::{ControlPlane, NODES, UNINITIALIZED};

use crate::table::time;

pub struct Observer {
    times: mpsc::Receiver<Instant>,
    /// For each next Node.
    patience: Duration,
}

/// What a controller got done before the benchmark gave up on it.
#[derive(Debug)]
pub struct Shortfall {
    done: u32,
    of: u32,
    after: Duration,
}

impl Observer {
    pub fn of_initialisations(k8s: &ControlPlane) -> Self {
        Self::new(k8s, |event| !event.contains(UNINITIALIZED))
    }

    pub fn of_deletions(k8s: &ControlPlane) -> Self {
        Self::new(k8s, |event| event.starts_with(r#"{"type":"DELETED""#))
    }

    /// Notes the first event of each Node that counts. Parsing the events would take processor
    /// time from what is measured.
    pub fn new(k8s: &ControlPlane, counts: fn(&str) -> bool) -> Self {
        let (sender, times) = mpsc::channel();
        let events = k8s.api().watch(NODES);
        std::thread::spawn(move || {
            let mut seen = HashSet::new();
            for event in events.filter(|event| counts(event)) {
                let (_, rest) = event.split_once(r#""uid":""#)?;
                if seen.insert(rest.split('"').next()?.to_owned()) {
                    sender.send(Instant::now()).ok()?;
                }
            }
            Some(())
        });
        let patience = Duration::from_secs(20);
        Self { times, patience }
    }

    pub fn patient_for(self, seconds: u64) -> Self {
        let patience = Duration::from_secs(seconds);
        Self { patience, ..self }
    }

    /// The time from `began` until it has happened to so many further Nodes.
    pub fn wait_for(&self, nodes: u32, began: Instant) -> Result<Duration, Shortfall> {
        let mut last = began;
        for done in 0..nodes {
            let next = self.times.recv_timeout(self.patience);
            last = next.map_err(|_| Shortfall {
                done,
                of: nodes,
                after: began.elapsed(),
            })?;
        }
        Ok(last.saturating_duration_since(began))
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.done, time(self.after)) {
            (0, after) => write!(f, "not done in {after}"),
            (done, after) => write!(f, "only {done} of {} in {after}", self.of),
        }
    }
}
