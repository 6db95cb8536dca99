//! The truth about one Proxmox cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use proxmox_ccm::model::{Host, Kind, ProviderId, Region, Uuid, VmId};

use crate::ha::{Files, Ha};

/// Since the history began.
pub type Time = Duration;

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The cluster that is in no config, and that a wrong URL leads to.
pub const STRANGER: usize = 2;
pub const NAMES: [&str; 3] = ["east", "west", "stranger"];

/// A cluster and a VMID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct At(pub usize, pub u32);

impl At {
    pub fn of(region: &Region, vmid: VmId) -> Option<Self> {
        let cluster = NAMES.iter().position(|name| *name == region.as_str())?;
        Some(Self(cluster, number(vmid)))
    }

    pub fn provider_id(self) -> ProviderId {
        ProviderId::Vm(NAMES[self.0].parse().unwrap(), vmid(self.1))
    }
}

impl fmt::Debug for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", NAMES[self.0], self.1)
    }
}

pub fn vmid(number: u32) -> VmId {
    u64::from(number).try_into().unwrap()
}

pub fn number(vmid: VmId) -> u32 {
    vmid.to_string().parse().unwrap()
}

pub fn uuid(machine: u32) -> Uuid {
    let text = format!("{machine:08x}-0102-4304-8506-0708090a0b0c");
    text.parse().unwrap()
}

pub fn address(guest: &Guest) -> IpAddr {
    Ipv4Addr::from(0x0a00_0000 + (guest.leases << 16) + guest.machine).into()
}

/// The machine that `address` gave this one to.
pub fn machine_at(ip: IpAddr) -> u32 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits() & 0xffff,
        IpAddr::V6(_) => panic!("no guest has {ip}"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Make {
    Vm,
    /// Its kubelet reports the UUID byte-swapped.
    OldFirmware,
    WithoutUuid,
    Container,
}

/// How a guest's kubelet registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joins {
    Never,
    Tainted,
    Untainted,
    WithVmId,
    WithUuid,
    /// Tainted. Its guest alone has an agent.
    WithoutNodeIp,
    As(&'static str),
}

impl Joins {
    /// With an ID from its distribution, and no taint.
    pub const K3S: Self = Self::As("k3s://node");
}

#[derive(Clone)]
pub struct Guest {
    /// Which installation it is: a restored copy has the same, a clone another.
    pub machine: u32,
    pub make: Make,
    pub name: Arc<str>,
    pub host: usize,
    pub running: bool,
    pub lock: Option<&'static str>,
    pub template: bool,
    pub cpus: u32,
    pub gpu: bool,
    /// The token has no right to it.
    pub hidden: bool,
    pub kubelet: Kubelet,
    pub agent: Agent,
    /// How often DHCP has given it another address.
    pub leases: u32,
    /// Since when it has had this VMID and name.
    pub arrived: Time,
    pub started: Time,
    /// What its uptime counts from. A live migration gives it a new process.
    pub process_since: Time,
    pub stopped: Time,
    /// Whether it is stopped with no lock, on a host with quorum, and when that last changed.
    pub off: bool,
    pub off_changed: Time,
    /// Since when nothing has stood between it and the controller.
    pub readable_since: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Answers,
    Silent,
}

#[derive(Clone)]
pub struct Kubelet {
    pub node: Arc<str>,
    pub joins: Joins,
    /// It registers once after each start.
    pub registered: bool,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    NotReady,
    Silent,
}

impl Guest {
    pub fn kind(&self) -> Kind {
        match self.make {
            Make::Container => Kind::Container,
            _ => Kind::Vm,
        }
    }

    pub fn has_agent(&self) -> bool {
        self.kubelet.joins == Joins::WithoutNodeIp
    }

    pub fn has_uuid(&self) -> bool {
        matches!(self.make, Make::Vm | Make::OldFirmware)
    }

    pub fn uuid(&self) -> Option<Uuid> {
        self.has_uuid().then(|| uuid(self.machine))
    }

    pub fn system_uuid(&self) -> Option<Uuid> {
        match self.make {
            Make::Vm => self.uuid(),
            Make::OldFirmware => self.uuid().map(Uuid::swapped),
            Make::WithoutUuid => None,
            // A container sees its host's.
            Make::Container => Some(uuid(u32::MAX)),
        }
    }

    /// A guest that is restored live has the lock of one, and runs with its whole config.
    pub fn is_stub(&self) -> bool {
        matches!(self.lock, Some("create" | "clone" | "destroyed")) && !self.running
    }

    pub fn set_running(&mut self, running: bool, now: Time) {
        match (self.running, running) {
            (false, true) => (self.started, self.process_since) = (now, now),
            (true, false) => self.stopped = now,
            _ => return,
        }
        self.running = running;
        self.kubelet.registered = false;
    }
}

/// What a guest's host last published of it. It is keyed by VMID alone.
#[derive(Clone)]
pub struct Statistics {
    pub name: Arc<str>,
    pub running: bool,
    pub cpus: u32,
    pub uptime: u64,
    pub published: Time,
}

#[derive(Clone, Default)]
pub struct Database {
    pub ha: Files,
    pub guests: BTreeMap<u32, Guest>,
    pub statistics: BTreeMap<u32, Statistics>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Up,
    /// A member whose API never answers.
    Hanging,
    Dead,
    CutOff,
    /// Cut off from every network. It looks dead, and its guests run on.
    Unplugged,
    /// Cut off so that its neighbours cannot pass requests on to it. It answers at its own URL.
    Isolated,
    /// Cut off, and without its member list.
    LooksStandalone,
    /// Cut off, and told by an administrator that it has quorum.
    ForcedQuorum,
}

impl Condition {
    pub fn is_member(self) -> bool {
        matches!(self, Self::Up | Self::Hanging)
    }
}

pub struct Server {
    pub name: Host,
    pub condition: Condition,
    /// The database as it was when the host left the cluster.
    pub replica: Option<Database>,
    /// While pmxcfs restarts, the host knows of no guest.
    pub blank_until: Time,
    /// It answers about its guests with an error, and slowly.
    pub ailing: bool,
    /// Its pvestatd hangs, so the rows of its guests stand still.
    pub stalled: bool,
    pub last_stalled: Time,
    pub published: Time,
    /// When its pmxcfs last restarted.
    pub wiped: Option<Time>,
    /// Whether something stands between its guests and the controller, and when that last ended.
    pub unreadable: bool,
    pub recovered: Option<Time>,
    /// When it was last seen outside the cluster.
    pub last_away: Option<Time>,
}

/// Where a URL leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Host(usize),
    BalancedByConnection,
    BalancedByRequest,
    Stranger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    SysAudit,
    VmAudit,
    Nothing,
    Revoked,
}

pub struct Cluster {
    pub hosts: Vec<Server>,
    pub database: Database,
    pub ha: Ha,
    /// One for each URL.
    pub routes: Vec<Route>,
    /// The URLs that led to true answers when last seen.
    pub were_sound: Vec<usize>,
    /// When a URL last ceased to lead to the stranger.
    pub astray_until: Option<Time>,
    pub rights: Rights,
    /// Caches hold the statistics back for a tick, and `unpublished` has them meanwhile.
    pub statistics_lag: bool,
    pub unpublished: Vec<(u32, Statistics)>,
    pub ha_fails: bool,
    pub quorum_fails: bool,
    /// The load balancer's place in its round.
    pub turn: usize,
}

impl Cluster {
    pub fn new(hosts: usize, routes: Vec<Route>, rights: Rights) -> Self {
        let server = |index| Server {
            name: format!("pve{index}").into(),
            condition: Condition::Up,
            replica: None,
            blank_until: Time::ZERO,
            ailing: false,
            stalled: false,
            last_stalled: Time::ZERO,
            published: Time::ZERO,
            wiped: None,
            unreadable: false,
            recovered: None,
            last_away: None,
        };
        Self {
            hosts: (0..hosts).map(server).collect(),
            database: Database::default(),
            ha: Ha::default(),
            routes,
            were_sound: Vec::new(),
            astray_until: None,
            rights,
            statistics_lag: false,
            unpublished: Vec::new(),
            ha_fails: false,
            quorum_fails: false,
            turn: 0,
        }
    }

    /// Whether the host belongs to a majority, and so can change the database.
    pub fn is_quorate(&self, host: usize) -> bool {
        let members = self.hosts.iter().filter(|it| it.condition.is_member());
        self.hosts[host].condition.is_member() && members.count() * 2 > self.hosts.len()
    }

    fn is_sound(&self, host: usize, now: Time) -> bool {
        let server = &self.hosts[host];
        server.condition == Condition::Up && now >= server.blank_until
    }

    pub fn sound_urls(&self, now: Time) -> Vec<usize> {
        let is_dead = |host: usize| self.hosts[host].condition == Condition::Dead;
        let leads_well = |url: &usize| match self.routes[*url] {
            Route::Host(host) => self.is_sound(host, now),
            Route::Stranger => false,
            _ => (0..self.hosts.len()).all(|host| self.is_sound(host, now) || is_dead(host)),
        };
        (0..self.routes.len()).filter(leads_well).collect()
    }

    /// Whether a request about a guest of that host would get a true answer. A URL whose host is
    /// down or has no quorum does not prevent that, as long as another one works.
    pub fn is_readable(&self, host: usize, now: Time) -> bool {
        let is_passed_over = |url: usize| {
            let is_out = |it| !matches!(it, Condition::Up | Condition::ForcedQuorum);
            matches!(self.routes[url], Route::Host(host) if is_out(self.hosts[host].condition))
        };
        matches!(self.rights, Rights::SysAudit | Rights::VmAudit)
            && self.is_sound(host, now)
            && !self.hosts[host].ailing
            && self.is_quorate(host)
            && !self.were_sound.is_empty()
            && (0..self.routes.len())
                .all(|url| self.were_sound.contains(&url) || is_passed_over(url))
    }

    /// The VMIDs that a cut-off host lists while it answers just as a standalone host would.
    pub fn seemingly_standalone(&self) -> impl Iterator<Item = u32> {
        let listed = move |(host, server): (usize, &Server)| {
            let guests = server.replica.iter().flat_map(|replica| &replica.guests);
            let visible = guests.filter(|(_, guest)| !guest.hidden);
            let passes = self.rights != Rights::SysAudit
                && server.condition == Condition::LooksStandalone
                && visible.clone().all(|(_, guest)| guest.host == host);
            passes.then(|| Vec::from_iter(visible.map(|(vmid, _)| *vmid)))
        };
        self.hosts.iter().enumerate().filter_map(listed).flatten()
    }
}
