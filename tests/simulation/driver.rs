//! Carries out the engine's tasks in the world, each with its delay.

use std::sync::Arc;
use std::time::Duration;

use proxmox_ccm::cache::{Answer, Query};
use proxmox_ccm::controller::{Engine, Outcome, Task, Write};
use proxmox_ccm::evidence::Heartbeat;
use proxmox_ccm::model::{FailureKind, NodeName};
use proxmox_ccm::plan::Action;
use proxmox_ccm::proxmox::Failover;

use crate::client::Call;
use crate::cluster::{At, NAMES, Time, number, seconds};
use crate::nodes::Watched;
use crate::world::{TIME_OUT, World};

pub struct Leader {
    pub engine: Engine,
    term: u32,
    /// By region, as is the next.
    failovers: [Failover; 2],
    in_flight: [usize; 2],
    pub deletions: Vec<Time>,
    /// Each time that it asked who has a VMID.
    pub probes: Vec<(At, Time)>,
}

pub enum Event {
    Request(Call),
    Answer(Call, Answer),
    ReadHeartbeat(NodeName, Time),
    Heartbeat(NodeName, Heartbeat, Time),
    Commit(Write),
    Written(Write, Outcome),
    Watch(Watched),
}

impl World {
    pub fn elect(&mut self) {
        let now = self.instant();
        let mut engine = Engine::new(Arc::new(self.config.clone()), false, now);
        for node in self.store.nodes.values() {
            engine.node_listed(node.view.clone(), now);
        }
        engine.list_ended(&self.store.nodes.keys().cloned().collect());
        self.store.news.clear();
        self.terms += 1;
        self.leader = Some(Leader {
            engine,
            term: self.terms,
            failovers: self.failovers(),
            in_flight: [0; 2],
            deletions: Vec::new(),
            probes: Vec::new(),
        });
    }

    pub fn reload(&mut self) {
        let (config, now) = (Arc::new(self.config.clone()), self.instant());
        let failovers = self.failovers();
        if let Some(leader) = &mut self.leader {
            leader.failovers = failovers;
            leader.engine.configure(config, now);
        }
    }

    fn failovers(&self) -> [Failover; 2] {
        [0, 1].map(|it| Failover::new(NAMES[it].parse().unwrap(), self.clusters[it].routes.len()))
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(500..=longest.as_micros() as u64))
    }

    fn schedule(&mut self, after: Duration, term: u32, event: Event) {
        self.scheduled += 1;
        self.events
            .insert((self.now + after, self.scheduled), (term, event));
    }

    fn via_kubernetes(&mut self, term: u32, event: Event) {
        let delay = self.up_to(self.delays.kubernetes);
        self.schedule(delay, term, event);
    }

    /// Gives the engine a turn, and returns when it wants the next.
    pub fn step(&mut self) -> Option<Time> {
        for news in std::mem::take(&mut self.store.news) {
            if let (Watched::Changed(node), true) = (&news, self.verbose) {
                self.note(format!("    {} is Ready={:?}", node.name, node.ready));
            }
            let due = self.now + self.up_to(self.delays.watch);
            self.watch_busy_until = self.watch_busy_until.max(due);
            let delay = self.watch_busy_until - self.now;
            self.schedule(delay, self.terms, Event::Watch(news));
        }
        let now = self.instant();
        let leader = self.leader.as_mut()?;
        let (term, tasks) = (leader.term, leader.engine.step(now));
        let wake_at = leader.engine.wake_at(now).expect("the engine never wakes");
        for task in tasks {
            self.start(term, task);
        }
        Some(wake_at - self.epoch)
    }

    fn start(&mut self, term: u32, task: Task) {
        match task {
            Task::Ask(region, query) => {
                let region = NAMES.iter().position(|name| *name == region.as_str());
                // An ambush may have ended the term since the task was given.
                let leader = self.leader.as_mut().filter(|leader| leader.term == term);
                let Some((region, leader)) = region.zip(leader) else {
                    return;
                };
                leader.in_flight[region] += 1;
                assert!(leader.in_flight[region] <= 8, "nine queries are in flight");
                if let Query::Probe(probe) = query {
                    let at = At(region, number(probe.vmid));
                    leader.probes.push((at, self.now));
                }
                let call = Call::new(region, query, leader.failovers[region].clone());
                self.request(term, call);
            }
            Task::ReadHeartbeat(name) => {
                self.via_kubernetes(term, Event::ReadHeartbeat(name, self.now));
            }
            Task::Write(write) => self.via_kubernetes(term, Event::Commit(write)),
            Task::Say(node, notice) => {
                self.note(format!("  says {}: {}", node.name, notice.message));
                self.hear(&node.name, &node.uid, &notice);
                self.said.push((node.name, notice));
            }
            Task::Initialized(_) => {}
        }
    }

    /// Makes the call's next request, and gives the time that it takes.
    pub fn advance(&mut self, call: &mut Call) -> (Duration, Option<Answer>) {
        let (request, answer) = call.advance(&mut self.clusters, self.epoch, self.now);
        self.queries += usize::from(answer.is_some() && call.has_asked());
        let mut takes = Duration::ZERO;
        if let Some(request) = request {
            self.requests.push(request.what);
            takes = match request.failure {
                Some(FailureKind::Unreachable) => TIME_OUT,
                Some(FailureKind::Rejected) => seconds(3),
                // Proxmox pings an agent for that long before it gives up.
                Some(FailureKind::BadReply) if request.what == "addresses" => seconds(3),
                _ if self.delays.fixed => self.delays.proxmox,
                _ => self.up_to(self.delays.proxmox),
            };
            if self.verbose {
                let (what, (cluster, host)) = (request.what, request.peer);
                let failure = request.failure.map(|kind| format!(": {kind:?}"));
                let (query, failure) = (&call.query, failure.unwrap_or_default());
                let cluster = NAMES[cluster];
                self.note(format!(
                    "    {what} of {cluster} pve{host}{failure}, in {query:?}"
                ));
            }
        }
        (takes, answer)
    }

    fn request(&mut self, term: u32, mut call: Call) {
        let (takes, answer) = self.advance(&mut call);
        if let (Query::Probe(_), Some((requests, _))) = (&call.query, &mut self.ambush) {
            *requests -= 1;
            if let Some((_, change)) = self.ambush.take_if(|(requests, _)| *requests == 0) {
                self.reach("a change inside a probe");
                self.apply(change);
            }
        }
        let next = match answer {
            Some(answer) => Event::Answer(call, answer),
            None => Event::Request(call),
        };
        self.schedule(takes, term, next);
    }

    pub fn happen(&mut self, term: u32, event: Event) {
        let (epoch, now) = (self.epoch, self.instant());
        let leader = self.leader.as_mut().filter(|leader| leader.term == term);
        match (event, leader) {
            // A write that is on its way arrives, whatever has become of its sender.
            (Event::Commit(write), _) => self.commit(term, write),
            (_, None) => {}
            (Event::Request(call), _) => self.request(term, call),
            (Event::Answer(call, answer), Some(leader)) => {
                leader.in_flight[call.region] -= 1;
                let failover = &mut leader.failovers[call.region];
                match call.query {
                    Query::Listing { .. } | Query::Probe(_) => *failover = call.failover,
                    Query::RetryFailedUrl if call.has_asked() => {
                        // A listing may have changed that meanwhile.
                        let current = failover.current;
                        *failover = call.failover;
                        failover.current = current;
                    }
                    _ => {}
                }
                let region = NAMES[call.region].parse().unwrap();
                leader.engine.answered(&region, &call.query, answer, now);
            }
            (Event::ReadHeartbeat(name, asked), _) => {
                let node = self.store.nodes.get(&name);
                let heartbeat = match self.leases_unreadable {
                    true => Err("the API server does not answer".into()),
                    false => Ok(node.map(|node| format!("{:?}", node.heartbeat))),
                };
                self.via_kubernetes(term, Event::Heartbeat(name, heartbeat, asked));
            }
            (Event::Heartbeat(name, heartbeat, asked), Some(Leader { engine, .. })) => {
                engine.heartbeat_read(&name, heartbeat, epoch + asked, now);
            }
            (Event::Written(write, outcome), Some(leader)) => {
                leader.engine.written(write, outcome, now);
            }
            (Event::Watch(Watched::Changed(node)), Some(leader)) => {
                leader.engine.node_changed(*node, now);
            }
            (Event::Watch(Watched::Deleted(name, uid)), Some(leader)) => {
                leader.engine.node_deleted(&name, &uid);
            }
        }
    }

    fn commit(&mut self, term: u32, write: Write) {
        let mut is_lost = || self.flaky && self.rng.u8(..4) == 0;
        let (request_lost, reply_lost) = (is_lost(), is_lost());
        let mut outcome = Outcome::Failed("no reply".into());
        if !request_lost {
            let reply = match self.store.check_preconditions(&write).err() {
                Some(refusal) => refusal,
                None => self.accept(term, &write),
            };
            outcome = if reply_lost { outcome } else { reply };
        }
        self.via_kubernetes(term, Event::Written(write, outcome));
    }

    fn accept(&mut self, term: u32, write: &Write) -> Outcome {
        if self.verbose || matches!(write.action, Action::Delete(_)) {
            self.note(format!("  writes {}: {}", write.node.name, write.action));
        }
        if let (Action::Delete(_), Some(leader)) = (&write.action, &mut self.leader) {
            leader
                .deletions
                .extend((leader.term == term).then_some(self.now));
        }
        self.judge(write);
        self.writes.push((self.now, write.clone()));
        // Each new label is news, even where a balancer before hosts that disagree moves a guest
        // to and fro.
        if matches!(&write.action, Action::Update(it) if !it.labels.is_empty()) {
            for notice in write.action.announcements() {
                self.last_said.remove(&(write.node.uid.clone(), notice));
            }
        }
        self.store.commit(write)
    }
}
