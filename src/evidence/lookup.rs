//! What every step of a lookup has to hand: the Node, and the cache as fresh as that Node needs it.

use std::time::{Duration, Instant};

use super::heartbeat::{HEARTBEAT_INTERVAL, HeartbeatWatch};
use super::pace::Pace;
use super::reason::Reason;
use super::stop::{Awaited, DeletionRule, Stop};
use crate::cache::{Cache, GuestId, Membership, Miss, Need, Priority};
use crate::config::Config;
use crate::model::{GuestConfig, LiveStatus, NodeView, ProviderId, Ready, Region, Taint, label};

pub struct Lookup<'a> {
    pub node: &'a NodeView,
    pub config: &'a Config,
    pub cache: &'a mut Cache,
    pub pace: &'a mut Pace,
    pub heartbeat: Option<&'a HeartbeatWatch>,
    pub now: Instant,
    pub wishes: Wishes,
    /// The rules of deletion that were seen to hold.
    pub met: Vec<DeletionRule>,
}

/// What a lookup asks of its caller. What it asks of Proxmox is in the cache's queue.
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

/// The host that its guest was last known to be on. The Go controller left that in the zone.
pub fn last_host(node: &NodeView) -> Option<&str> {
    match &node.record {
        Some(record) => record.host.as_deref(),
        None => node.labels.get(label::PROXMOX_ZONE),
    }
}

impl<'a> Lookup<'a> {
    pub fn is_joining(&self) -> bool {
        is_joining(self.node, self.config)
    }

    /// Whether the lifecycle controller has a say, and so needs live facts.
    pub fn is_watched(&self) -> bool {
        self.config.controllers.lifecycle
            && self.node.provider_id.is_proxmox()
            && !self.node.is_ready()
    }

    /// The period, for a Node that could still get the taint.
    pub fn out_of_service_after(&self) -> Option<Duration> {
        let could = self.is_watched()
            && !self.node.marks.keep
            && !self.node.has_taint(Taint::OUT_OF_SERVICE);
        self.config.lifecycle.out_of_service_after.filter(|_| could)
    }

    /// Where its guest should be, if that is in a configured region.
    pub fn home(&self) -> Option<GuestId> {
        let (region, vmid) = self.node.home()?;
        self.config.cluster(&region).map(|_| GuestId(region, vmid))
    }

    pub fn wake_at(&mut self, time: Instant) {
        self.wishes.wake_at = Some(self.wishes.wake_at.map_or(time, |it| it.min(time)));
    }

    /// Ends this lookup, for one at once in which everything is read again, ahead of other Nodes.
    pub fn read_all_again(&mut self) -> Stop {
        self.pace.refresh(self.now);
        self.pace.is_proving = true;
        self.wake_at(self.now);
        Stop::Wait(Awaited::Answer)
    }

    /// For facts as new as the last poll.
    pub fn fresh(&self) -> Need<'a> {
        Need {
            node: Some(&self.node.name),
            priority: match () {
                () if self.is_joining() => Priority::Join,
                () if self.pace.is_proving => Priority::Proof,
                () if self.is_watched() => Priority::NotReady,
                () => Priority::Upkeep,
            },
            began: self.pace.waiting_since.unwrap_or(self.now),
            since: Some(self.pace.fresh_since),
            retry_since: self.pace.live_since,
            now: self.now,
        }
    }

    /// For facts about single guests, which are read at the Node's pace.
    pub fn live(&self) -> Need<'a> {
        self.fresh().since(self.pace.live_since)
    }

    pub fn membership(&mut self, region: &Region, ask_quorum: bool) -> Result<&Membership, Miss> {
        let need = self.fresh();
        self.cache.region(region)?.membership(need, ask_quorum)
    }

    /// Whether the last listing speaks for the cluster about this Node's guest.
    pub fn is_quorate(&self, region: &Region) -> bool {
        let region = self.cache.get(region);
        region.is_some_and(|it| it.listings.is_quorate(last_host(self.node)))
    }

    /// Read once for a healthy Node, and again when the listing prompts it or the guest has been
    /// missing for a while.
    pub fn guest_config(&mut self, GuestId(region, vmid): &GuestId) -> Result<GuestConfig, Miss> {
        let need = match self.is_joining() || self.is_watched() {
            true => self.live(),
            false => self.fresh().since(self.pace.scan_since),
        };
        self.cache.region(region)?.config(*vmid, need)
    }

    pub fn guest_status(&mut self, GuestId(region, vmid): &GuestId) -> Result<LiveStatus, Miss> {
        let need = self.live();
        self.cache.region(region)?.status(*vmid, need)
    }

    /// Whether an answer about this guest is overdue.
    pub fn is_stalled(&self, GuestId(region, vmid): &GuestId) -> bool {
        self.cache
            .get(region)
            .is_some_and(|it| it.is_stalled(*vmid, self.now))
    }

    /// Has the kubelet's Lease read, unless that has just been done.
    pub fn listen(&mut self) -> Result<(), Stop> {
        let heard = self.heartbeat.and_then(|it| it.check_silent(self.now));
        self.wishes.read_heartbeat |= heard.is_none();
        heard.unwrap_or(Err(Stop::Wait(Awaited::Heartbeat)))
    }

    /// Rule 2.
    pub fn check_silent(&mut self) -> Result<(), Stop> {
        let silence = match self.node.ready {
            Ready::True => Err(Reason::KubeletAlive.under(DeletionRule::Silent)),
            Ready::False => self.listen(),
            Ready::Unknown => Ok(()),
        };
        match silence {
            Ok(()) => self.met.push(DeletionRule::Silent),
            Err(_) => self.wake_at(self.now + HEARTBEAT_INTERVAL),
        }
        silence
    }
}
