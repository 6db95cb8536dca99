//! What the controller would conclude about each Node now, from its own `Evidence` and `plan`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::terminal::{Progress, count};
use crate::config::Config;
use crate::evidence::{
    AgentAddresses, Answer, BETWEEN_READINGS, Evidence, Heartbeat, Presence, Query, Reason, SILENCE,
};
use crate::kubernetes::{Api, ApiError};
use crate::model::{Host, NodeName, NodeView, Nodes, Region, VmId};
use crate::plan::{Plan, plan};
use crate::proxmox::Client;

/// Room for a dead host's time-out, a heartbeat's silence and a proof, one after the other.
pub const DEADLINE: Duration = Duration::from_secs(60);
/// How long after a proof's first reading the second has come in.
const PROOF: Duration = BETWEEN_READINGS.saturating_add(Duration::from_secs(1));
const TICK: Duration = Duration::from_millis(250);

pub struct Verdict<'a> {
    pub node: &'a NodeView,
    /// `Reason::Pending` only if the deadline passed.
    pub presence: Presence,
    pub plan: Plan,
}

pub struct Verdicts<'a> {
    /// By name.
    pub all: Vec<Verdict<'a>>,
    /// Where each guest was last listed.
    pub hosts: BTreeMap<(Region, VmId), Host>,
}

pub async fn list_nodes(api: &Api) -> Result<Nodes, ApiError> {
    let mut nodes = Nodes::new();
    let keep = async |page: Vec<NodeView>| {
        nodes.extend(page.into_iter().map(|node| (node.name.clone(), node)));
    };
    api.list_nodes(keep).await?;
    Ok(nodes)
}

/// Judges the `wanted` Nodes. The others still serve as witnesses.
pub async fn reach<'a>(
    api: &Api,
    config: &Config,
    nodes: &'a Nodes,
    wanted: impl Fn(&NodeView) -> bool,
    progress: &Progress,
) -> Verdicts<'a> {
    let began = Instant::now();
    let mut hearing = Hearing::new(api, config, nodes);
    let wanted: Vec<_> = nodes.values().filter(|node| wanted(node)).collect();
    wanted.iter().for_each(|node| hearing.examine(node));
    while hearing.step() && began.elapsed() < DEADLINE {
        if began.elapsed() > 2 * TICK {
            progress.show(&hearing.waiting_for());
        }
        let tick = Instant::now() + TICK;
        let wake_at = hearing.evidence.wake_at().map_or(tick, |at| at.min(tick));
        tokio::select! {
            Some(Ok(reply)) = hearing.jobs.join_next() => hearing.take(reply),
            () = tokio::time::sleep_until(wake_at.into()) => {}
        }
    }
    progress.clear();
    let verdict = |node: &'a NodeView| {
        let presence = hearing.concluded.remove(&node.name);
        let presence = presence.unwrap_or(Presence::Unknown(Reason::Pending));
        let plan = plan(node, &presence, config);
        Verdict {
            node,
            presence,
            plan,
        }
    };
    Verdicts {
        all: wanted.into_iter().map(verdict).collect(),
        hosts: hearing.hosts,
    }
}

enum Reply {
    Answer(Region, Query, Answer),
    Heartbeat(NodeName, Heartbeat, Instant),
}

struct Hearing<'a> {
    api: &'a Api,
    config: &'a Config,
    nodes: &'a Nodes,
    clients: BTreeMap<Region, Arc<Client>>,
    evidence: Evidence,
    jobs: JoinSet<Reply>,
    pending: BTreeSet<NodeName>,
    concluded: BTreeMap<NodeName, Presence>,
    hosts: BTreeMap<(Region, VmId), Host>,
    /// The Nodes whose heartbeat has been asked for, and whether a reading is under way.
    listening: BTreeMap<NodeName, bool>,
    agents_asked: usize,
    /// When a reading for a proof last came in.
    inquired: Option<Instant>,
}

impl<'a> Hearing<'a> {
    fn new(api: &'a Api, config: &'a Config, nodes: &'a Nodes) -> Self {
        let (mut evidence, now) = (Evidence::default(), Instant::now());
        evidence.configure(config, now);
        for node in nodes.values() {
            evidence.node_seen(None, node, now);
        }
        let clients = config.clusters.iter().map(|cluster| {
            let client = Client::new(cluster, Arc::new(|_, _, _| {}));
            (cluster.region.clone(), Arc::new(client))
        });
        Self {
            api,
            config,
            nodes,
            clients: clients.collect(),
            evidence,
            jobs: JoinSet::new(),
            pending: BTreeSet::new(),
            concluded: BTreeMap::new(),
            hosts: BTreeMap::new(),
            listening: BTreeMap::new(),
            agents_asked: 0,
            inquired: None,
        }
    }

    /// Examines the Nodes that are due and asks what they need. False when there is no more to learn.
    fn step(&mut self) -> bool {
        let due = self.evidence.take_due(self.config, Instant::now());
        for name in BTreeSet::from_iter(due) {
            if let Some(node) = self.nodes.get(&name).filter(|_| self.is_open(&name)) {
                self.examine(node);
            }
        }
        while let Some((region, query)) = self.evidence.next_query(Instant::now()) {
            let Some(client) = self.clients.get(&region).cloned() else {
                continue;
            };
            self.agents_asked += usize::from(matches!(query, Query::Addresses(_)));
            self.jobs.spawn_blocking(move || {
                let answer = query.ask(&*client);
                Reply::Answer(region, query, answer)
            });
        }
        !self.pending.is_empty() || self.agents_asked > 0
    }

    /// A guest is found before its agent has answered, and the addresses belong to the verdict.
    fn is_open(&self, name: &NodeName) -> bool {
        match self.concluded.get(name) {
            Some(Presence::Present(guest)) => guest.agent == AgentAddresses::NotAsked,
            _ => self.pending.contains(name),
        }
    }

    fn examine(&mut self, node: &NodeView) {
        let (name, now) = (node.name.clone(), Instant::now());
        let finding = self.evidence.examine(node, self.nodes, self.config, now);
        if finding.wants_heartbeat && self.listening.insert(name.clone(), true) != Some(true) {
            let (api, name) = (self.api.clone(), name.clone());
            self.jobs.spawn(async move {
                let heartbeat = api.heartbeat(&name).await;
                Reply::Heartbeat(name, heartbeat.map_err(|error| error.to_string()), now)
            });
        }
        if finding.presence != Presence::Unknown(Reason::Pending) {
            self.pending.remove(&name);
            self.concluded.insert(name, finding.presence);
        } else if !self.concluded.contains_key(&name) {
            self.pending.insert(name);
        }
    }

    fn take(&mut self, reply: Reply) {
        let now = Instant::now();
        match reply {
            Reply::Heartbeat(name, heartbeat, asked) => {
                self.evidence.take_heartbeat(&name, heartbeat, asked, now);
                self.listening.insert(name, false);
            }
            Reply::Answer(region, query, answer) => {
                self.agents_asked -= usize::from(matches!(query, Query::Addresses(_)));
                if matches!(query, Query::Inquiry(_)) {
                    self.inquired = Some(now);
                }
                if let Answer::Listing(Ok(listing)) = &answer {
                    let places = listing.guests.iter().map(|row| &row.place);
                    let hosts = places.map(|at| ((region.clone(), at.vmid), at.host.clone()));
                    self.hosts.extend(hosts);
                }
                self.evidence
                    .take_answer(&region, &query, answer, self.nodes, now);
            }
        }
    }

    fn waiting_for(&self) -> String {
        let nodes = match self.pending.first() {
            None => return "Waiting for guest agents".into(),
            Some(only) if self.pending.len() == 1 => only.to_string(),
            Some(_) => count(self.pending.len(), "Node"),
        };
        let is_heard = |name| self.listening.contains_key(name);
        if self.inquired.is_some_and(|at| at.elapsed() < PROOF) {
            format!(
                "Asking Proxmox twice, {} s apart, about {nodes}",
                BETWEEN_READINGS.as_secs()
            )
        } else if self.pending.iter().any(is_heard) {
            format!(
                "Listening {} s for a heartbeat from {nodes}",
                SILENCE.as_secs()
            )
        } else {
            format!("Waiting for Proxmox, about {nodes}")
        }
    }
}
