//! What the cluster knows, and what each host sees of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Guest;
use super::access::Access;
use super::http::Reply;

const STATISTICS_INTERVAL: Duration = Duration::from_secs(10);
/// The uptime that a guest is created with, unless it follows another under its VMID.
const LONG_RUNNING: u64 = 5120;
const STATISTICS_LAG: Duration = Duration::from_secs(14);
const STATISTICS_LIFETIME: Duration = Duration::from_secs(300);
const FENCE_AFTER: Duration = Duration::from_secs(60);
const MOVE_AFTER: Duration = Duration::from_secs(115);
const RECOVER_AFTER: Duration = Duration::from_secs(120);

/// The last release of each major version.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Profile {
    Pve7,
    Pve8,
    Pve9,
}

/// When a guest's status, name and size reach the listing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistics {
    /// At once, and every 10 s of real time for the uptime. This is the default.
    Immediate,
    /// Whenever the clock has advanced 14 s.
    Lagging,
    /// Never. What was published expires when the clock has advanced 5 min.
    Frozen,
}

/// The state of a host's cluster file system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pmxcfs {
    Up,
    /// Every request gets a late, empty 500.
    Down,
    /// Listings have no guests and every VMID is free, all with status 200.
    NoGuests,
    /// Like `NoGuests`, for one listing and one `nextid`. Then every status reads `unknown` until
    /// the next statistics.
    Restarted,
}

pub(super) struct State {
    /// `None` on a standalone host.
    pub name: Option<String>,
    pub hosts: Vec<Host>,
    pub shared: Replica,
    pub access: Access,
    pub now: Duration,
    pub error_delay: Duration,
    /// Rendered listings, by host and request. Any change empties it.
    pub listings: HashMap<String, Reply>,
    /// The HA guests that were moved off a lost host, and when they start.
    recovering: BTreeMap<u32, Duration>,
    statistics: Statistics,
    published_at: Duration,
    started: Instant,
    /// The real time since `started`, as of the last statistics.
    real_time: Duration,
}

pub(super) struct Host {
    pub name: String,
    pub id: usize,
    pub profile: Profile,
    pub alive: bool,
    /// When it was killed or cut off.
    pub lost_at: Duration,
    /// What it had last told HA by then.
    pub last_word: Option<Word>,
    /// The replica that it kept when it was cut off.
    pub frozen: Option<Replica>,
    /// No request is passed on to or from it.
    pub isolated: bool,
    /// It runs a `stopall` task.
    pub stopping: bool,
    pub looks_standalone: bool,
    pub forced_quorum: bool,
    pub pmxcfs: Pmxcfs,
    /// Its pmxcfs has restarted, and no update has come since.
    pub lacks_statistics: bool,
    /// The calls that have yet to see the empty list of a restart.
    pub racing_restart: Vec<&'static str>,
}

#[derive(Clone, Default)]
pub(super) struct Replica {
    pub guests: BTreeMap<u32, Guest>,
    /// Keyed by VMID alone, so they outlive their guest.
    pub statistics: BTreeMap<u32, Published>,
    pub ha_groups: BTreeMap<String, String>,
    pub ha_resources: BTreeMap<u32, HaResource>,
    pub ha_rules: Vec<Value>,
    pub maintenance: BTreeSet<String>,
    /// An HA manager has run, and left a state for each host.
    pub had_manager: bool,
}

#[derive(Clone)]
pub(super) struct Published {
    /// The members of a JSON object, without its braces.
    pub fields: String,
    at: Duration,
}

#[derive(Clone)]
pub(super) struct HaResource {
    /// `vm:101` or `ct:200`.
    pub sid: String,
    pub group: Option<String>,
    pub migrating: bool,
}

/// What a host tells HA in each round.
#[derive(Clone)]
pub(super) struct Word {
    pub clock: u64,
    /// Its running resources.
    pub started: Vec<String>,
    pub in_maintenance: bool,
}

impl Host {
    pub fn address(&self) -> String {
        format!("192.0.2.{}", 10 + self.id)
    }

    pub fn is_connected(&self) -> bool {
        self.alive && self.frozen.is_none()
    }

    pub fn sees(&self, other: &Host) -> bool {
        self.id == other.id || (self.is_connected() && other.is_connected())
    }
}

impl State {
    pub fn new(name: Option<String>, error_delay: Duration) -> Self {
        Self {
            name,
            hosts: Vec::new(),
            shared: Replica::default(),
            access: Access::new(),
            now: Duration::ZERO,
            error_delay,
            listings: HashMap::new(),
            recovering: BTreeMap::new(),
            statistics: Statistics::Immediate,
            published_at: Duration::ZERO,
            started: Instant::now(),
            real_time: Duration::ZERO,
        }
    }

    pub fn add_host(&mut self, name: &str, profile: Profile) -> &Host {
        self.hosts.push(Host {
            name: name.into(),
            id: self.hosts.len() + 1,
            profile,
            alive: true,
            lost_at: Duration::ZERO,
            last_word: None,
            frozen: None,
            isolated: false,
            stopping: false,
            looks_standalone: false,
            forced_quorum: false,
            pmxcfs: Pmxcfs::Up,
            lacks_statistics: false,
            racing_restart: Vec::new(),
        });
        self.host(name)
    }

    pub fn find_host(&self, name: &str) -> Option<&Host> {
        self.hosts.iter().find(|host| host.name == name)
    }

    pub fn host(&self, name: &str) -> &Host {
        let host = self.find_host(name);
        host.unwrap_or_else(|| panic!("there is no host {name}"))
    }

    pub fn host_mut(&mut self, name: &str) -> &mut Host {
        let index = self.host(name).id - 1;
        &mut self.hosts[index]
    }

    pub fn guest(&self, vmid: u32) -> &Guest {
        let guest = self.shared.guests.get(&vmid);
        guest.unwrap_or_else(|| panic!("there is no guest {vmid}"))
    }

    pub fn replica<'a>(&'a self, host: &'a Host) -> &'a Replica {
        host.frozen.as_ref().unwrap_or(&self.shared)
    }

    pub fn is_quorate(&self, host: &Host) -> bool {
        let votes = self.hosts.iter().filter(|other| host.sees(other)).count();
        host.forced_quorum || votes * 2 > self.hosts.len()
    }

    pub fn has_member_list(&self, host: &Host) -> bool {
        self.name.is_some() && !host.looks_standalone
    }

    /// Whether HA is fencing this host, which it does only to recover guests from it.
    pub fn is_fencing(&self, host: &Host) -> bool {
        let waited = !host.is_connected() && self.now >= host.lost_at + FENCE_AFTER;
        waited && self.ha_guests().any(|guest| guest.host == host.name)
    }

    pub fn word_of(&self, host: &Host) -> Word {
        let running = self
            .ha_guests()
            .filter(|it| it.host == host.name && it.is_running());
        let sid = |guest: &Guest| self.shared.ha_resources[&guest.vmid].sid.clone();
        Word {
            clock: self.uptime_clock(),
            started: running.map(sid).collect(),
            in_maintenance: self.shared.maintenance.contains(&host.name),
        }
    }

    /// To be called when the host has left the cluster, or come back.
    pub fn note_last_word(&mut self, host: &str) {
        let word = self.word_of(self.host(host));
        let host = self.host_mut(host);
        let last = host.last_word.take().or(Some(word));
        host.last_word = last.filter(|_| !host.is_connected());
    }

    fn ha_guests(&self) -> impl Iterator<Item = &Guest> {
        let vmids = self.shared.ha_resources.keys();
        vmids.filter_map(|vmid| self.shared.guests.get(vmid))
    }

    /// Uptimes grow with real time as well as with `advance`.
    pub fn uptime_clock(&self) -> u64 {
        LONG_RUNNING + (self.now + self.real_time).as_secs()
    }

    pub fn follow_real_time(&mut self) {
        if self.started.elapsed() >= self.real_time + STATISTICS_INTERVAL {
            self.real_time = self.started.elapsed();
            self.listings.clear();
            self.advance(Duration::ZERO);
        }
    }

    /// A start, a move and a new UUID each take a new process.
    fn process_start(&self, guest: &Guest) -> u64 {
        let clock = self.uptime_clock();
        match self.shared.guests.get(&guest.vmid) {
            Some(old) if (&old.host, &old.uuid) == (&guest.host, &guest.uuid) => {
                old.started_at.unwrap_or(clock)
            }
            None if !self.shared.statistics.contains_key(&guest.vmid) => clock - LONG_RUNNING,
            _ => clock,
        }
    }

    pub fn store(&mut self, mut guest: Guest) {
        if guest.host.is_empty() {
            guest.host.clone_from(&self.hosts[0].name);
        }
        guest.started_at = guest.is_running().then(|| self.process_start(&guest));
        let clock = self.uptime_clock();
        let (now, immediate) = (self.now, self.statistics == Statistics::Immediate);
        let index = self.host(&guest.host).id - 1;
        if immediate {
            publish(
                &guest,
                &mut self.hosts[index],
                &mut self.shared.statistics,
                (now, clock),
            );
        }
        self.shared.guests.insert(guest.vmid, guest);
    }

    pub fn set_statistics(&mut self, statistics: Statistics) {
        self.statistics = statistics;
        self.published_at = self.now;
        self.advance(Duration::ZERO);
    }

    pub fn advance(&mut self, time: Duration) {
        self.now += time;
        self.recover_ha_guests();
        let (now, clock) = (self.now, self.uptime_clock());
        let due = match self.statistics {
            Statistics::Immediate => true,
            Statistics::Lagging => now >= self.published_at + STATISTICS_LAG,
            Statistics::Frozen => false,
        };
        if due {
            self.published_at = now;
            for host in &mut self.hosts {
                host.lacks_statistics = false;
            }
            for guest in self.shared.guests.values() {
                let index = self.host(&guest.host).id - 1;
                publish(
                    guest,
                    &mut self.hosts[index],
                    &mut self.shared.statistics,
                    (now, clock),
                );
            }
        }
        let frozen = self
            .hosts
            .iter_mut()
            .filter_map(|host| host.frozen.as_mut());
        for replica in frozen.chain([&mut self.shared]) {
            let statistics = &mut replica.statistics;
            statistics.retain(|_, published| now < published.at + STATISTICS_LIFETIME);
        }
    }

    fn recover_ha_guests(&mut self) {
        let healthy = |host: &&Host| host.is_connected() && self.is_quorate(host);
        let Some(refuge) = self.hosts.iter().find(healthy) else {
            return;
        };
        let stranded = self.ha_guests().filter(|guest| {
            let host = self.host(&guest.host);
            !host.is_connected() && self.now >= host.lost_at + MOVE_AFTER
        });
        let (refuge, stranded) = (refuge.name.clone(), Vec::from_iter(stranded.cloned()));
        for guest in stranded {
            if guest.is_running() {
                let start = self.host(&guest.host).lost_at + RECOVER_AFTER;
                self.recovering.insert(guest.vmid, start);
            }
            self.store(guest.on(&refuge).stopped());
        }
        let now = self.now;
        let due = Vec::from_iter(self.recovering.extract_if(.., |_, start| *start <= now));
        for (vmid, _) in due {
            if let Some(guest) = self.shared.guests.get(&vmid) {
                self.store(guest.clone().state("running"));
            }
        }
    }
}

/// A host publishes to the replica that it can reach: its own when cut off, none when dead.
fn publish(
    guest: &Guest,
    host: &mut Host,
    shared: &mut BTreeMap<u32, Published>,
    (at, clock): (Duration, u64),
) {
    if !host.alive || guest.is_stub() {
        return;
    }
    let fields = format!(
        r#""status":{},"name":{},"template":{},"maxcpu":{},"maxmem":{},"uptime":{}"#,
        json!(guest.state),
        json!(guest.listed_name()),
        u8::from(guest.get("template").is_some()),
        guest.cpus(),
        guest.memory_bytes(),
        guest.uptime(clock),
    );
    let statistics = host
        .frozen
        .as_mut()
        .map_or(shared, |own| &mut own.statistics);
    statistics.insert(guest.vmid, Published { fields, at });
}
