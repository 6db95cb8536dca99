//! What every step of a lookup has to hand: the Node, what is remembered of it, and the cache.

use std::time::{Duration, Instant};

use super::freshness::{Fresh, Freshness};
use super::heartbeat::{HEARTBEAT_INTERVAL, HeartbeatWatch};
use super::progress::{Departure, LastFound, Progress};
use super::reason::Reason;
use super::stop::{Awaited, DeletionRule, Stop};
use crate::cache::{Cache, GuestId, Miss, Need, Priority, Reader, Wants};
use crate::config::Config;
use crate::model::{
    GuestConfig, Host, LiveStatus, Membership, NodeView, Nodes, ProviderId, Ready, Region, Taint,
    Url, label,
};

pub struct Lookup<'a> {
    pub node: &'a NodeView,
    pub nodes: &'a Nodes,
    pub config: &'a Config,
    pub cache: &'a Cache,
    pub memory: &'a Remembered,
    pub now: Instant,
    pub notes: Notes,
}

/// What a lookup knows of earlier ones.
pub struct Remembered {
    pub freshness: Freshness,
    pub heartbeat: Option<Box<HeartbeatWatch>>,
    pub last_found: LastFound,
    /// An administrator says that this host is powered off.
    pub confirmed_down: Option<Box<(Region, Host)>>,
    /// It is on the last step of a proof, which goes before other Nodes' requests.
    pub is_ending: bool,
}

/// What a lookup gives beside its outcome.
#[derive(Default)]
pub struct Notes {
    /// These two begin as the last lookup left them.
    pub progress: Option<Progress>,
    pub departure: Option<Departure>,
    /// What the record is to say of a move, where that is known.
    pub moved: Option<bool>,
    /// The rules of deletion that were seen to hold.
    pub met: Vec<DeletionRule>,
    pub found_through: Option<Url>,
    pub matches_nothing: bool,
    pub awaits_agent: bool,
    /// What it needs of Proxmox.
    pub wants: Wants,
    pub wishes: Wishes,
}

/// What a lookup asks of its caller.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    /// When to look again though no answer has come.
    pub wake_at: Option<Instant>,
    pub read_heartbeat: bool,
}

/// Whether the Node is to be initialised or adopted. A providerID can never be corrected, so
/// nothing about such a Node is taken from the statistics or from its record.
pub fn is_joining(node: &NodeView, config: &Config) -> bool {
    config.controllers.cloud_node
        && match node.provider_id {
            ProviderId::Unset => node.is_uninitialized() || config.features.adopt_nodes,
            _ => node.is_uninitialized() && node.provider_id.is_proxmox(),
        }
}

impl<'a> Lookup<'a> {
    pub fn is_joining(&self) -> bool {
        is_joining(self.node, self.config)
    }

    /// Whether it may be deleted or tainted for what became of its guest, and so needs live facts.
    pub fn is_watched(&self) -> bool {
        self.config.controllers.lifecycle
            && self.node.provider_id.is_proxmox()
            && !self.node.is_ready()
    }

    /// The period, for a Node that could still get the taint.
    pub fn out_of_service_after(&self) -> Option<Duration> {
        let could = !self.node.marks.keep && !self.node.has_taint(Taint::OUT_OF_SERVICE);
        self.config.lifecycle.out_of_service_after.filter(|_| could)
    }

    /// Where its guest should be, if that is in a configured region.
    pub fn home(&self) -> Option<GuestId> {
        let (region, vmid) = self.node.home()?;
        self.config.cluster(&region).map(|_| GuestId(region, vmid))
    }

    pub fn wake_at(&mut self, time: Instant) {
        let wake_at = &mut self.notes.wishes.wake_at;
        *wake_at = Some(wake_at.map_or(time, |it| it.min(time)));
    }

    /// If that time has yet to come, the Node is looked up again then.
    pub fn has_come(&mut self, time: Instant) -> bool {
        if self.now < time {
            self.wake_at(time);
        }
        self.now >= time
    }

    pub fn since(&self, fresh: Fresh) -> Instant {
        self.memory.freshness.since(fresh)
    }

    /// No older than `age`, and from `earliest` on.
    pub fn within(&self, age: Duration, earliest: Instant) -> Fresh {
        Fresh::Since(self.now.checked_sub(age).unwrap_or(earliest).max(earliest))
    }

    pub fn need(&self, fresh: Fresh) -> Need<'a> {
        let is_absent = matches!(self.notes.progress, Some(Progress::Absent { .. }));
        Need {
            node: Some(&self.node.name),
            priority: match () {
                () if self.is_joining() => Priority::Join,
                () if self.memory.is_ending || is_absent => Priority::Proof,
                () if self.is_watched() => Priority::NotReady,
                () => Priority::Upkeep,
            },
            began: self.memory.freshness.waiting_since.unwrap_or(self.now),
            since: Some(self.since(fresh)),
            retry_since: self.since(Fresh::Live),
            now: self.now,
        }
    }

    pub fn read(&mut self, name: &Region) -> Result<Reader<'a, '_>, Miss> {
        let region = self.cache.get(name);
        let region = region.ok_or_else(|| Miss::Unconfigured(name.clone()))?;
        let wants = &mut self.notes.wants;
        Ok(Reader { region, wants })
    }

    pub fn membership(&mut self, region: &Region, ask_quorum: bool) -> Result<&Membership, Miss> {
        let need = self.need(Fresh::Poll);
        self.read(region)?.membership(need, ask_quorum)
    }

    /// The host that its guest was last known to be on. The Go controller left that in the zone.
    pub fn last_host(&self) -> Option<&'a str> {
        match &self.node.record {
            Some(record) => record.host.as_deref(),
            None => self.node.labels.get(label::PROXMOX_ZONE),
        }
    }

    /// Whether the last listing speaks for the cluster about a guest on that host.
    pub fn is_quorate(&self, region: &Region, host: Option<&str>) -> bool {
        self.cache.get(region).is_some_and(|region| {
            let membership = region.listings.membership();
            membership.is_some_and(|it| it.is_quorate(host, &region.listings.seen_hosts))
        })
    }

    pub fn guest_config(&mut self, GuestId(region, vmid): &GuestId) -> Result<GuestConfig, Miss> {
        // A new guest under a moved machine's VMID must not pass for its return.
        let is_in_doubt = self.is_joining() || self.is_watched() || self.node.has_moved();
        let need = self.need(match is_in_doubt {
            true => Fresh::Live,
            false => Fresh::Search,
        });
        self.read(region)?.config(*vmid, need)
    }

    pub fn guest_status(&mut self, guest: &GuestId, fresh: Fresh) -> Result<LiveStatus, Miss> {
        let need = self.need(fresh);
        self.read(&guest.0)?.status(guest.1, need)
    }

    /// What the kubelet's Lease has shown, or `None` until it has been read within `age`.
    pub fn heartbeat(&mut self, age: Duration) -> Option<&'a HeartbeatWatch> {
        let watch = self.memory.heartbeat.as_deref();
        let watch = watch.filter(|it| self.now < it.asked + age);
        self.notes.wishes.read_heartbeat |= watch.is_none();
        watch
    }

    pub fn check_silent(&mut self) -> Result<(), Stop> {
        let silence = match self.node.ready {
            Ready::True => Err(Reason::KubeletAlive.under(DeletionRule::Silent)),
            Ready::False => (self.heartbeat(HEARTBEAT_INTERVAL))
                .map_or(Err(Stop::Wait(Awaited::Heartbeat)), |it| it.check_silent()),
            Ready::Unknown => Ok(()),
        };
        match silence {
            Ok(()) => self.notes.met.push(DeletionRule::Silent),
            Err(_) => self.wake_at(self.now + HEARTBEAT_INTERVAL),
        }
        silence
    }
}
