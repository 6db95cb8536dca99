//! What Proxmox says, once it is off the wire.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use super::{GuestAddress, Host, Mac, ManagerStatus, Problem, Uuid, VmId};

/// One of a region's URLs.
pub type Url = Arc<str>;
/// `/cluster/status`, which may give no address for a host that is offline.
pub type HostAddresses = BTreeMap<Host, Option<IpAddr>>;
/// The hosts of each HA group.
pub type HaGroups = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Vm,
    Container,
}

/// Where to ask about a guest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub host: Host,
    pub kind: Kind,
    pub vmid: VmId,
}

/// `/cluster/resources`, as one host sees it and as far as the token may.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub membership: Membership,
    pub guests: Vec<Row>,
}

/// A listing without its guests: who answered, and which hosts it sees.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub url: Url,
    /// Every member. One that only a guest's row names is offline.
    pub hosts: BTreeMap<Host, HostState>,
    /// The hosts in HA's maintenance mode, which one that is off stays in. Empty before Proxmox
    /// VE 8.3, and out of date while no HA manager runs.
    pub maintenance: BTreeSet<Host>,
    pub flag: QuorumFlag,
    pub quorum: Quorum,
    /// One host row: a standalone host, or a member that has lost its member list.
    alone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostState {
    Online,
    Offline,
    /// A member that publishes no statistics.
    Unknown,
}

/// What was said of quorum on the connection that then gave the listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuorumFlag {
    NotAsked,
    /// The token lacks `Sys.Audit`.
    Unreadable,
    Reported {
        by: Host,
        quorate: bool,
    },
}

/// Whether the host that gave a listing has quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    /// More than half of the hosts are online, and its flag does not say otherwise.
    Majority,
    /// Only its flag says so: by a QDevice, by votes, or because an administrator has forced it.
    FlagOnly,
    None,
}

impl Listing {
    /// `hosts` are those that have a row of their own.
    pub fn new(
        url: Url,
        mut hosts: BTreeMap<Host, HostState>,
        maintenance: BTreeSet<Host>,
        guests: Vec<Row>,
        flag: QuorumFlag,
    ) -> Self {
        let alone = hosts.len() == 1;
        for Row { place, .. } in &guests {
            if !hosts.contains_key(&place.host) {
                hosts.insert(place.host.clone(), HostState::Offline);
            }
        }
        let mut membership = Membership {
            url,
            hosts,
            maintenance,
            flag,
            quorum: Quorum::None,
            alone,
        };
        membership.quorum = match &membership.flag {
            // A reporter that is offline in the listing was not the host that gave the listing.
            QuorumFlag::Reported { by, quorate } if !quorate || membership.is_offline(by) => {
                Quorum::None
            }
            _ if membership.online() * 2 > membership.hosts.len() => Quorum::Majority,
            QuorumFlag::Reported { .. } => Quorum::FlagOnly,
            QuorumFlag::NotAsked | QuorumFlag::Unreadable => Quorum::None,
        };
        Self { membership, guests }
    }

    pub fn has_quorum(&self) -> bool {
        self.membership.has_quorum()
    }
}

impl Membership {
    pub fn has_quorum(&self) -> bool {
        self.quorum != Quorum::None
    }

    pub fn online(&self) -> usize {
        let states = self.hosts.values();
        states.filter(|state| **state == HostState::Online).count()
    }

    pub fn is_offline(&self, host: &str) -> bool {
        self.hosts
            .get(host)
            .is_none_or(|state| *state == HostState::Offline)
    }

    /// A member without its member list answers like a standalone host, but for the quorum flag.
    pub fn may_be_cut_off(&self) -> bool {
        self.alone && !matches!(self.flag, QuorumFlag::Reported { .. })
    }

    /// Whether this host speaks for the cluster about a guest that was last on `last_host`.
    /// `seen` are the hosts of earlier listings.
    pub fn is_quorate(&self, last_host: Option<&str>, seen: &BTreeSet<Host>) -> bool {
        let left_behind = last_host.is_some_and(|host| self.is_offline(host));
        let only_looks_alone =
            self.alone && (left_behind || seen.iter().any(|host| self.is_offline(host)));
        match self.quorum {
            Quorum::None => false,
            Quorum::Majority if !only_looks_alone => true,
            // A minority whose flag was forced knows nothing of what happens on the other side.
            _ => matches!(self.flag, QuorumFlag::Reported { .. }) && !left_behind,
        }
    }
}

/// A guest in the listing. `place`, `lock`, `tags` and HA's part are current. The rest is
/// statistics, which lag, and may describe an earlier guest with the same VMID.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub place: Place,
    pub lock: Option<Box<str>>,
    /// In lower case, sorted.
    pub tags: Box<[Box<str>]>,
    /// HA may move or start it. Its other states are left out: they change while the guest does not.
    pub ha_managed: bool,
    /// HA is moving it to another host.
    pub ha_migrating: bool,
    pub name: Option<Box<str>>,
    /// The status is exactly `running`.
    pub running: bool,
    /// Rounded up; 0 when absent, as are the next two.
    pub cpus: u32,
    pub memory_bytes: u64,
    pub uptime: u64,
}

/// The config that a guest runs with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuestConfig {
    /// A container's hostname.
    pub name: Option<Box<str>>,
    pub uuid: Option<Uuid>,
    /// Decoded, and not yet checked to be a label value.
    pub sku: Option<Box<str>>,
    pub template: bool,
    pub lock: Option<Box<str>>,
    /// `None` for a container that may use all of its host's.
    pub cpus: Option<u32>,
    pub memory_mib: u64,
    /// Whether the guest can be asked for its addresses: true for every container.
    pub agent: bool,
    pub macs: Box<[Mac]>,
    /// From cloud-init or a container's `ip=` and `ip6=`, in the order of the NICs.
    pub static_addresses: Box<[IpAddr]>,
    /// Their `gw=` and `gw6=`.
    pub gateways: Box<[IpAddr]>,
    /// Its host starts it at boot.
    pub onboot: bool,
}

/// `status/current`: the word of the guest's own host, now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveStatus {
    /// A process exists, paused or not. False only when the host says `stopped`.
    pub running: bool,
    pub lock: Option<Box<str>>,
}

impl LiveStatus {
    /// Of several answers about one guest, the one that shows the most life.
    pub fn most_alive(
        answers: impl IntoIterator<Item = Result<Self, Failure>>,
    ) -> Option<Result<Self, Failure>> {
        answers.into_iter().min_by_key(|answer| match answer {
            Ok(status) if status.running => 0,
            Ok(status) if status.lock.is_some() => 1,
            Ok(_) => 2,
            // An error may be that of a URL that never passed the question on.
            Err(failure) if failure.is_silence() => 3,
            Err(_) => 4,
        })
    }
}

/// Why a request gave no answer. It is never evidence about a guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    /// Shared, since one failure may stand for every guest of a host.
    pub problem: Arc<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// No connection, or no reply in time, from the URL or from the host that it forwards to.
    Unreachable,
    Tls,
    /// 401
    Rejected,
    /// 403
    Forbidden,
    /// Any other status, or a reply that is not the API's.
    BadReply,
}

impl Failure {
    pub fn is_silence(&self) -> bool {
        self.kind == FailureKind::Unreachable
    }

    /// One with no known remedy.
    pub fn new(kind: FailureKind, what: impl fmt::Display) -> Self {
        Self::with(kind, Problem::without_fix(what))
    }

    pub fn with(kind: FailureKind, problem: Problem) -> Self {
        let problem = Arc::new(problem);
        Self { kind, problem }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem.fmt(f)
    }
}

/// One region's Proxmox. Every call blocks, has a deadline, and only reads.
pub trait Proxmox {
    /// From a URL with quorum, if there is one. With `ask_quorum` it is never `NotAsked`.
    fn listing(&self, ask_quorum: bool) -> Result<Listing, Failure>;
    fn config(&self, guest: &Place) -> Result<GuestConfig, Failure>;
    fn status(&self, guest: &Place) -> Result<LiveStatus, Failure>;
    /// For a guest whose host is listed as offline, and may still answer at its own URL. Every URL
    /// is asked at once, and [`LiveStatus::most_alive`] picks the answer.
    fn status_at_every_url(&self, guest: &Place) -> Result<LiveStatus, Failure>;
    fn addresses(&self, guest: &Place) -> Result<Vec<GuestAddress>, Failure>;
    fn ha_groups(&self) -> Result<HaGroups, Failure>;
    fn manager_status(&self) -> Result<ManagerStatus, Failure>;
    /// Like `listing(true)`, and keeps the connection that gave it.
    fn connect(&self) -> Result<(Listing, Box<dyn Connection + '_>), Failure>;
    /// Asks at most one URL that has failed whether it is back, if one is due.
    fn retry_failed_url(&self);
}

/// One TCP connection, and so one host even behind a load balancer. It never reconnects: once
/// Proxmox has closed it, as it does after every error and every taken VMID, each call fails.
pub trait Connection {
    fn config(&mut self, guest: &Place) -> Result<GuestConfig, Failure>;
    /// `/cluster/nextid`, which no ACL filters. False only for "already exists".
    fn is_free(&mut self, vmid: VmId) -> Result<bool, Failure>;
}
