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
    pub url: Url,
    /// The hosts that have a row of their own.
    pub hosts: BTreeMap<Host, HostState>,
    /// The hosts in HA's maintenance mode, which one that is off stays in. Empty before Proxmox
    /// VE 8.3, and out of date while no HA manager runs.
    pub maintenance: BTreeSet<Host>,
    pub guests: Vec<Row>,
    pub quorum: Quorum,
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
pub enum Quorum {
    NotAsked,
    /// The token lacks `Sys.Audit`.
    Unreadable,
    Reported {
        by: Host,
        quorate: bool,
    },
}

impl Listing {
    /// Every host that a row names: a cut-off member may give a host row for itself alone.
    pub fn members(&self) -> BTreeSet<&Host> {
        let named = self.guests.iter().map(|row| &row.place.host);
        let mut members = BTreeSet::new();
        members.extend(self.hosts.keys().chain(named));
        members
    }

    pub fn online(&self) -> usize {
        self.hosts
            .values()
            .filter(|state| **state == HostState::Online)
            .count()
    }

    /// The host's own word, else a majority of the hosts being online.
    pub fn has_quorum(&self) -> bool {
        match &self.quorum {
            // A reporter that is offline in the listing was not the host that gave the listing.
            Quorum::Reported { by, quorate } => {
                *quorate
                    && self
                        .hosts
                        .get(by)
                        .is_some_and(|state| *state != HostState::Offline)
            }
            Quorum::NotAsked | Quorum::Unreadable => self.online() * 2 > self.members().len(),
        }
    }
}

/// A guest in the listing. `place`, `lock`, `tags` and `ha_managed` are current. The rest is
/// statistics, which lag, and may describe an earlier guest with the same VMID.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub place: Place,
    pub lock: Option<Box<str>>,
    /// In lower case, sorted.
    pub tags: Box<[Box<str>]>,
    /// HA may move or start it. HA's state itself is left out: it changes while the guest does not.
    pub ha_managed: bool,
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
}

/// `status/current`: the word of the guest's own host, now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveStatus {
    /// A process exists, paused or not. False only when the host says `stopped`.
    pub running: bool,
    pub lock: Option<Box<str>>,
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
    /// From a URL with quorum, if there is one. With `ask_quorum` it is never `Quorum::NotAsked`.
    fn listing(&self, ask_quorum: bool) -> Result<Listing, Failure>;
    fn config(&self, guest: &Place) -> Result<GuestConfig, Failure>;
    fn status(&self, guest: &Place) -> Result<LiveStatus, Failure>;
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
