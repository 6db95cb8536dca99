//! Everything that exists in a history, and its clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use fastrand::Rng;
use proxmox_ccm::config::{self, Config, Credentials, TagRule, Trust};
use proxmox_ccm::controller::Write;
use proxmox_ccm::model::{NodeName, Notice, Secret};

use crate::change::Change;
use crate::cluster::{At, Cluster, Guest, NAMES, Time, seconds};
use crate::driver::{Event, Leader};
use crate::exemptions::Allowed;
use crate::nodes::Store;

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

pub struct World {
    pub now: Time,
    pub rng: Rng,
    pub config: Config,
    pub delays: Delays,
    pub clusters: [Cluster; 3],
    pub backups: BTreeMap<At, Guest>,
    /// The last guest that was destroyed in each place, and when.
    pub destroyed: BTreeMap<At, (Guest, Time)>,
    /// When each place was last listed by a host that passed for a standalone one.
    pub listed_as_standalone: BTreeMap<At, Time>,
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
    pub reached: BTreeSet<Allowed>,
    /// Whether the journal has every request too.
    pub verbose: bool,
    journal: Vec<(Time, String)>,

    pub epoch: Instant,
    pub terms: u32,
    /// Each with the term that it belongs to.
    pub events: BTreeMap<(Time, u64), (u32, Event)>,
    pub scheduled: u64,
    next_tick: Time,
    pub watch_busy_until: Time,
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
            listed_as_standalone: BTreeMap::new(),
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

    pub fn reach(&mut self, case: &'static str) {
        self.reached.insert(Allowed::Truly(case));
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
        self.watch_moves();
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
