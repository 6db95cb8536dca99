//! The clock, and the loop that carries out the engine's tasks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use proxmox_ccm::cache::{Answer, Query};
use proxmox_ccm::config::{self, Config, Credentials, TagRule, Trust};
use proxmox_ccm::controller::{Engine, Outcome, Task, Write};
use proxmox_ccm::evidence::Heartbeat;
use proxmox_ccm::model::{FailureKind, NodeName, Notice, Secret};
use proxmox_ccm::plan::Action;

use crate::change::Change;
use crate::client::Call;
use crate::cluster::{At, Cluster, Guest, NAMES, Time, seconds};
use crate::nodes::{Store, Watched};

pub const TIME_OUT: Duration = seconds(7);
pub const TICK: Duration = seconds(5);
const MOST_STEPS_AT_ONCE: usize = 1000;

/// The longest that each takes, when it does not time out.
#[derive(Clone, Copy, Debug)]
pub struct Delays {
    pub proxmox: Duration,
    /// Every request to Proxmox takes just that long.
    pub fixed: bool,
    pub kubernetes: Duration,
    pub watch: Duration,
    /// Until a Node with no heartbeat turns `Unknown`.
    pub grace: Duration,
}

pub struct Leader {
    pub engine: Engine,
    term: u32,
    /// By region, as is the next.
    urls: [usize; 2],
    in_flight: [usize; 2],
    pub deletions: Vec<Time>,
}

enum Event {
    Request(Call),
    Answer(Call, Answer),
    ReadHeartbeat(NodeName, Time),
    Heartbeat(NodeName, Heartbeat, Time),
    Commit(Write),
    Written(Write, Outcome),
    Watch(Watched),
}

pub struct World {
    pub now: Time,
    pub rng: Rng,
    pub config: Config,
    pub delays: Delays,
    pub clusters: [Cluster; 3],
    pub backups: BTreeMap<At, Guest>,
    /// The last guest that was destroyed in each place, and when.
    pub destroyed: BTreeMap<At, (Guest, Time)>,
    pub machines: u32,
    pub store: Store,
    pub leader: Option<Leader>,
    /// The API server loses some writes and some replies.
    pub flaky: bool,
    pub leases_unreadable: bool,
    /// Happens inside a probe, after so many of its requests.
    pub ambush: Option<(usize, Change)>,
    /// When the last change happened.
    pub changed: Time,

    pub queries: usize,
    pub requests: Vec<&'static str>,
    pub writes: Vec<(Time, Write)>,
    pub said: Vec<(NodeName, Notice)>,
    /// By the Node's UID.
    pub last_said: HashMap<(Box<str>, Notice), Time>,
    /// What a history has come to, for the test to count.
    pub reached: BTreeSet<&'static str>,
    /// Whether the journal has every request too.
    pub verbose: bool,
    journal: Vec<(Time, String)>,

    epoch: Instant,
    terms: u32,
    /// Each with the term that it belongs to.
    events: BTreeMap<(Time, u64), (u32, Event)>,
    scheduled: u64,
    next_tick: Time,
    watch_busy_until: Time,
}

/// A config with so many regions, in which the tag `gpu` gives a label and a taint.
pub fn config(regions: usize) -> Config {
    let cluster = |name: &&str| config::Cluster {
        region: name.parse().unwrap(),
        urls: Vec::new(),
        credentials: Credentials::Token {
            id: String::new(),
            secret: Secret::new(""),
        },
        trust: Trust::System,
        zones: BTreeMap::new(),
    };
    let mut config = Config {
        clusters: NAMES[..regions].iter().map(cluster).collect(),
        ..Config::default()
    };
    let rule = TagRule {
        labels: [("gpu".into(), "yes".into())].into(),
        taints: vec!["gpu:NoSchedule".parse().unwrap()],
    };
    config.features.tags.insert("gpu".into(), rule);
    config
}

impl World {
    pub fn new(rng: Rng, config: Config, delays: Delays, clusters: [Cluster; 3]) -> Self {
        Self {
            now: Time::ZERO,
            rng,
            config,
            delays,
            clusters,
            backups: BTreeMap::new(),
            destroyed: BTreeMap::new(),
            machines: 0,
            store: Store::default(),
            leader: None,
            flaky: false,
            leases_unreadable: false,
            ambush: None,
            changed: Time::ZERO,
            queries: 0,
            requests: Vec::new(),
            writes: Vec::new(),
            said: Vec::new(),
            last_said: HashMap::new(),
            reached: BTreeSet::new(),
            verbose: false,
            journal: Vec::new(),
            // Far enough from boot that the engine can count back from it on any machine.
            epoch: Instant::now() + seconds(3600),
            terms: 0,
            events: BTreeMap::new(),
            scheduled: 0,
            next_tick: Time::ZERO,
            watch_busy_until: Time::ZERO,
        }
    }

    pub fn instant(&self) -> Instant {
        self.epoch + self.now
    }

    pub fn note(&mut self, line: String) {
        self.journal.push((self.now, line));
    }

    pub fn guest(&self, at: At) -> Option<&Guest> {
        self.clusters[at.0].database.guests.get(&at.1)
    }

    pub fn guests(&self) -> impl Iterator<Item = (At, &Guest)> {
        let clusters = self.clusters.iter().enumerate();
        clusters.flat_map(|(index, cluster)| {
            let guests = cluster.database.guests.iter();
            guests.map(move |(vmid, guest)| (At(index, *vmid), guest))
        })
    }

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
            urls: [0; 2],
            in_flight: [0; 2],
            deletions: Vec::new(),
        });
    }

    pub fn reload(&mut self) {
        let (config, now) = (Arc::new(self.config.clone()), self.instant());
        if let Some(leader) = &mut self.leader {
            leader.engine.configure(config, now);
        }
    }

    pub fn run(&mut self, period: Duration) {
        let end = self.now + period;
        let mut steps = 0;
        loop {
            let wake_at = self.step();
            let event_at = self.events.keys().next().map(|(time, _)| *time);
            let next = [wake_at, event_at].into_iter().flatten();
            let next = next.fold(self.next_tick, Time::min).max(self.now);
            if next > end {
                self.now = end;
                return;
            }
            steps = if next == self.now { steps + 1 } else { 0 };
            assert!(steps < MOST_STEPS_AT_ONCE, "the engine spins");
            self.now = next;
            if event_at == Some(next) {
                let (_, (term, event)) = self.events.pop_first().unwrap();
                self.happen(term, event);
                steps = 0;
            } else if self.next_tick == next {
                self.tick();
            }
        }
    }

    fn tick(&mut self) {
        self.next_tick += TICK;
        for (index, cluster) in self.clusters.iter_mut().enumerate() {
            for host in cluster.run_ha(self.now) {
                let line = format!("the watchdog resets {} pve{host}", NAMES[index]);
                self.journal.push((self.now, line));
            }
            cluster.publish_statistics(self.now);
            for (vmid, guest) in &mut cluster.database.guests {
                self.store.run_kubelet(At(index, *vmid), guest, self.now);
            }
        }
        self.store.mark_silent(self.delays.grace, self.now);
        self.store.meddle();
        self.observe_guests();
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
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
    fn step(&mut self) -> Option<Time> {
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
                assert!(leader.in_flight[region] <= 2, "three queries are in flight");
                let call = Call::new(region, query, leader.urls[region]);
                // This client sets no URL aside, so that query makes no request.
                self.queries += usize::from(call.query != Query::RetryFailedUrl);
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

    fn request(&mut self, term: u32, mut call: Call) {
        let (request, answer) = call.advance(&mut self.clusters, self.now);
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
        if let (Query::Probe(_), Some((requests, _))) = (&call.query, &mut self.ambush) {
            *requests -= 1;
            if let Some((_, change)) = self.ambush.take_if(|(requests, _)| *requests == 0) {
                self.reached.insert("a change inside a probe");
                self.apply(change);
            }
        }
        let next = match answer {
            Some(answer) => Event::Answer(call, answer),
            None => Event::Request(call),
        };
        self.schedule(takes, term, next);
    }

    fn happen(&mut self, term: u32, event: Event) {
        let (epoch, now) = (self.epoch, self.instant());
        let leader = self.leader.as_mut().filter(|leader| leader.term == term);
        match (event, leader) {
            // A write that is on its way arrives, whatever has become of its sender.
            (Event::Commit(write), _) => self.commit(term, write),
            (_, None) => {}
            (Event::Request(call), _) => self.request(term, call),
            (Event::Answer(call, answer), Some(leader)) => {
                leader.in_flight[call.region] -= 1;
                if let Query::Listing { .. } | Query::Probe(_) = call.query {
                    leader.urls[call.region] = call.url;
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
            self.store.nodes.get_mut(&write.node.name).unwrap().changed = self.now;
        }
        self.store.commit(write)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() || self.verbose {
            let line =
                |(time, line): &(Time, String)| format!("{:8.3} {line}\n", time.as_secs_f64());
            eprint!("{}", String::from_iter(self.journal.iter().map(line)));
        }
    }
}
