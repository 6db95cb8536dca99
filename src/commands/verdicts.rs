//! What the controller would conclude about each Node now: its own driver, run until it has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::progress::Progress;
use crate::cache::Cache;
use crate::config::Config;
use crate::controller::{Driver, Engine, Regions};
use crate::evidence::{
    Awaited, BETWEEN_READINGS, Conclusion, DeletionRule, Guest, Presence, Reason, SILENCE,
};
use crate::kubernetes::Api;
use crate::model::text::count;
use crate::model::{Host, NodeName, NodeView, Nodes, Region, VmId};
use crate::monitor::Monitor;
use crate::plan::{Ages, Plan, plan};

/// Room for a dead host's time-out, a heartbeat's silence and a proof, one after the other.
const DEADLINE: Duration = Duration::from_secs(60);
/// More room for each guest that a search has to read.
const FOR_EACH_GUEST: Duration = Duration::from_millis(500);
/// A search that is over by then is not worth a report in two parts.
const SHORT_SEARCH: Duration = Duration::from_secs(2);
/// Nor is one with so few guests left.
const FEW_GUESTS: usize = 50;
const TICK: Duration = Duration::from_millis(250);

pub struct Verdict<'a> {
    pub node: &'a NodeView,
    pub presence: Presence,
    /// Its machine, whatever its providerID says.
    pub guest: Option<Guest>,
    /// The rules of deletion that were seen to hold, and the one that did not.
    pub met: Vec<DeletionRule>,
    pub stopped_by: Option<DeletionRule>,
    pub plan: Plan,
}

pub struct Verdicts<'a> {
    /// By name.
    pub all: Vec<Verdict<'a>>,
    /// Where each guest is listed.
    pub hosts: BTreeMap<(Region, VmId), Host>,
}

/// Judges the wanted Nodes. The others still serve as witnesses.
pub struct Judge<'a> {
    pub driver: Driver,
    config: Arc<Config>,
    wanted: Vec<&'a NodeView>,
    /// Those that have no conclusion yet.
    left: Vec<&'a NodeName>,
    began: Instant,
    largest_search: usize,
}

impl<'a> Judge<'a> {
    pub fn new(
        api: &Api,
        config: &Config,
        nodes: &'a Nodes,
        wanted: impl Fn(&NodeView) -> bool,
    ) -> Self {
        let (monitor, began) = (Arc::new(Monitor::default()), Instant::now());
        let regions = Arc::new(Regions::new(config.clone(), &monitor, None));
        let config = regions.config.clone();
        let mut driver = Driver::new(api, None, regions, &monitor);
        let engine = &mut driver.engine;
        for node in nodes.values() {
            engine.node_listed(node.clone(), began);
        }
        let (wanted, others): (Vec<_>, _) = nodes.values().partition(|node| wanted(node));
        others.iter().for_each(|node| engine.set_aside(&node.name));
        engine.list_ended(&nodes.keys().cloned().collect());
        Self {
            driver,
            config,
            left: wanted.iter().rev().map(|node| &node.name).collect(),
            wanted,
            began,
            largest_search: 0,
        }
    }

    fn engine(&self) -> &Engine {
        &self.driver.engine
    }

    /// The Nodes that are left, and what each waits for.
    fn unjudged(&self) -> impl Iterator<Item = (&NodeName, Awaited)> {
        let left = self.left.iter();
        left.filter_map(|name| Some((*name, self.engine().memory(name)?.awaited()?)))
    }

    pub async fn finish(&mut self, progress: &Progress) {
        self.run_until(progress, |_| false).await;
    }

    /// Stops early once every Node that is left waits for a long search. Gives those Nodes.
    pub async fn finish_but_for_searches(&mut self, progress: &Progress) -> BTreeSet<NodeName> {
        let only_searches = |this: &Self| {
            let mut left = this.unjudged();
            this.began.elapsed() > SHORT_SEARCH
                && unread(this.engine().cache()) > FEW_GUESTS
                && left.all(|(_, it)| it == Awaited::Scan)
        };
        self.run_until(progress, only_searches).await;
        let left = BTreeSet::from_iter(self.unjudged().map(|(name, _)| name.clone()));
        if !left.is_empty() {
            progress.show_even_in_a_pipe(&self.waiting_for());
        }
        left
    }

    /// For each wanted Node. One that has no conclusion yet is `Reason::TooSlow`.
    pub fn verdicts(&self) -> Verdicts<'a> {
        let verdict = |node: &&'a NodeView| {
            let conclusion = self.engine().conclusion(&node.name).cloned();
            let conclusion: Conclusion =
                conclusion.unwrap_or_else(|| Presence::Unknown(Reason::TooSlow).into());
            Verdict {
                node,
                plan: plan(node, &conclusion, &self.config, Ages::default()),
                guest: conclusion.guest().cloned(),
                presence: conclusion.presence,
                met: conclusion.met,
                stopped_by: conclusion.stopped_by,
            }
        };
        let cache = self.engine().cache();
        let hosts = cache.iter().flat_map(|region| {
            let places = region.guests.iter().map(|guest| &guest.row.place);
            places.map(|at| ((region.name.clone(), at.vmid), at.host.clone()))
        });
        Verdicts {
            all: self.wanted.iter().map(verdict).collect(),
            hosts: hosts.collect(),
        }
    }

    async fn run_until(&mut self, progress: &Progress, is_enough: impl Fn(&Self) -> bool) {
        let mut next_report = self.began + 2 * TICK;
        loop {
            self.driver.step();
            let now = Instant::now();
            // Going through them all after every answer would take long among a thousand.
            let engine = &mut self.driver.engine;
            while self.left.pop_if(|it| put_away(engine, it)).is_some() {}
            if now >= next_report {
                self.left.retain(|it| !put_away(engine, it));
            }
            self.largest_search = self.largest_search.max(unread(self.engine().cache()));
            let deadline = self.began + DEADLINE + FOR_EACH_GUEST * self.largest_search as u32;
            if self.left.is_empty() || now > deadline || is_enough(self) {
                return progress.clear();
            }
            if now >= next_report {
                next_report = now + TICK;
                progress.show(&self.waiting_for());
            }
            self.driver.wait(next_report).await;
        }
    }

    fn waiting_for(&self) -> String {
        let left = || self.unjudged();
        let awaited = left().map(|(_, it)| it).max().unwrap_or(Awaited::Answer);
        let names = Vec::from_iter(left().filter(|(_, it)| *it == awaited));
        let nodes = match names.as_slice() {
            [(only, _)] => only.to_string(),
            all => count(all.len(), "Node"),
        };
        match (awaited, unread(self.engine().cache())) {
            (Awaited::Scan, unread @ 1..) => format!(
                "Searching for copies of {nodes}: {} to go",
                count(unread, "guest")
            ),
            (Awaited::SecondReading, _) => format!(
                "Asking Proxmox twice, {} s apart, about {nodes}",
                BETWEEN_READINGS.as_secs()
            ),
            (Awaited::Heartbeat, _) => format!(
                "Listening {} s for a heartbeat from {nodes}",
                SILENCE.as_secs()
            ),
            (Awaited::Answer | Awaited::Scan, _) => format!("Waiting for Proxmox, about {nodes}"),
        }
    }
}

/// True if the Node has its conclusion, which then stands.
fn put_away(engine: &mut Engine, name: &str) -> bool {
    let is_judged = engine.memory(name).is_none_or(|it| it.awaited().is_none());
    if is_judged {
        engine.set_aside(name);
    }
    is_judged
}

fn unread(cache: &Cache) -> usize {
    cache.iter().map(|region| region.left_to_scan()).sum()
}
