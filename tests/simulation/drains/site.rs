//! A Kubernetes cluster with Pods, on the hosts of one region.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use proxmox_ccm::model::{NodeName, NodeView};

use super::cordons::Memory;
use super::workload::Workload;
use crate::change::Change::{self, NewLeader, StopController};
use crate::cluster::{At, Cluster, Condition, Guest, Health, Time, seconds};
use crate::world::World;

pub const EAST: usize = 0;

/// Proxmox's `shutdown_policy`. On a reboot, `conditional` is `freeze`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Freeze,
    Failover,
    Migrate,
}

/// How far a host's reboot has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Up,
    /// It waits for the drain unit.
    Draining,
    /// Its `stopall` task runs.
    StoppingGuests,
    /// HA stops or moves the rest.
    LeavingHa,
    Off,
}

#[derive(Clone, Default)]
pub struct Host {
    pub phase: Phase,
    pub runs_a_command: bool,
    /// After its `drain --wait`, the Nodes that have yet to reboot or leave, with their processes.
    pub turn: Vec<(NodeName, Time)>,
    /// Whether it has evicted a Pod.
    pub has_begun: bool,
    /// Since when its drain unit could have seen that no majority stays up.
    pub doomed_since: Option<Time>,
}

pub struct Site {
    pub world: World,
    pub workload: Workload,
    pub hosts: Vec<Host>,
    pub policy: Policy,
    /// The hosts that HA shows in maintenance mode.
    pub maintained: Vec<usize>,
    /// The machines that run etcd, and those that run an API server.
    pub etcd: BTreeSet<u32>,
    pub api_servers: BTreeSet<u32>,
    /// Until then no API server answers, though they run.
    pub outage_until: Time,
    pub last_outage: Option<Time>,
    /// Whether faults come between the drains and the two APIs.
    pub is_troubled: bool,
    /// Whether the hosts take turns, and nothing else befalls the Nodes.
    pub is_patching: bool,
    pub was_called_off: bool,
    pub memories: BTreeMap<NodeName, Memory>,
    /// The Pods that were evicted.
    pub evicted: BTreeSet<usize>,
    pub next_tick: Time,
}

/// What the cluster's own clocks show at that time.
pub fn wall_clock(time: Time) -> Timestamp {
    Timestamp::UNIX_EPOCH + seconds(1_800_000_000) + time
}

impl Site {
    pub fn cluster(&self) -> &Cluster {
        &self.world.clusters[EAST]
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeView> {
        self.world.store.nodes.values().map(|node| &node.view)
    }

    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.world.store.nodes.get(name).map(|node| &node.view)
    }

    pub fn timeout(&self) -> Time {
        self.world.config.drain.unwrap().timeout
    }

    pub fn guest_of(&self, node: &str) -> Option<(At, &Guest)> {
        let mut guests = self.world.guests();
        guests.find(|(_, guest)| *guest.kubelet.node == *node)
    }

    /// The Nodes that run there, each with its guest.
    pub fn nodes_on(&self, host: usize) -> impl Iterator<Item = (&NodeView, At, &Guest)> {
        let running = self
            .world
            .guests()
            .filter(move |(_, it)| it.host == host && it.running);
        running.filter_map(|(at, guest)| {
            Some((
                &self.world.store.nodes.get(&guest.kubelet.node)?.view,
                at,
                guest,
            ))
        })
    }

    /// Whether Kubernetes works with just those machines. One without roles runs elsewhere.
    pub fn control_plane_holds(&self, is_up: impl Fn(&Guest) -> bool) -> bool {
        let count = |machines: &BTreeSet<u32>| {
            let guests = self.world.guests().map(|(_, guest)| guest);
            guests
                .filter(|it| machines.contains(&it.machine) && is_up(it))
                .count()
        };
        self.etcd.is_empty()
            || (count(&self.etcd) * 2 > self.etcd.len() && count(&self.api_servers) > 0)
    }

    pub fn kubernetes_answers(&self) -> bool {
        self.world.now >= self.outage_until && self.control_plane_holds(|guest| guest.running)
    }

    pub fn apply(&mut self, change: Change) {
        self.world.apply(change);
        self.watch_cordons();
    }

    pub fn turn_host(&mut self, host: usize, from: Condition, to: Condition) {
        if self.cluster().hosts[host].condition == from {
            self.apply(Change::SetHost(EAST, host, to));
        }
    }

    /// HA's guests are left to HA.
    pub fn migrate(&mut self, at: At, host: usize) {
        if !self.cluster().ha.wanted.contains_key(&at.1) {
            self.apply(Change::Migrate(at, host));
        }
    }

    pub fn start_guests(&mut self) {
        let stopped = self.world.guests().filter(|(_, guest)| !guest.running);
        let starts = Vec::from_iter(stopped.map(|(at, _)| Change::Start(at)));
        self.world.apply_all(starts);
    }

    /// Tells of something that has happened beside the world's changes.
    pub fn note(&mut self, line: String) {
        self.world.changed = self.world.now;
        self.world.note(line);
    }

    pub fn run_until(&mut self, time: Time) {
        while self.next_tick <= time {
            self.world
                .run(self.next_tick.saturating_sub(self.world.now));
            self.next_tick += seconds(1);
            self.tick();
        }
        if time > self.world.now {
            self.world.run(time - self.world.now);
        }
    }

    fn tick(&mut self) {
        let answers = self.kubernetes_answers();
        if answers != self.world.leader.is_some() {
            self.apply(if answers { NewLeader } else { StopController });
        }
        if !answers {
            self.last_outage = Some(self.world.now);
        } else {
            let is_alive = |it: &Guest| it.running && it.kubelet.health != Health::Silent;
            let alive = self.world.guests().filter(|(_, guest)| is_alive(guest));
            let alive = Vec::from_iter(alive.map(|(_, guest)| &*guest.kubelet.node));
            let has_kubelet = |node: &str| alive.contains(&node);
            self.workload
                .tick(&self.world.store, has_kubelet, self.world.now);
        }
        let hosts = 0..self.hosts.len();
        let maintained = hosts.filter(|host| self.cluster().database.ha.shows_maintenance(*host));
        let maintained = Vec::from_iter(maintained);
        if maintained != self.maintained {
            self.note(format!("HA shows maintenance on {maintained:?}"));
            self.maintained = maintained;
        }
        self.report_status();
        self.watch_cordons();
        self.watch_shutdowns();
        self.watch_turns();
    }

    /// The parts of a Node's status that only a drain reads.
    fn report_status(&mut self) {
        let mut news = Vec::new();
        for (name, node) in &self.world.store.nodes {
            let guest = self.guest_of(name).filter(|(_, it)| it.kubelet.registered);
            let boot = guest.map(|(_, guest)| boot_id(guest));
            let boot = boot.filter(|boot| *boot != node.view.boot_id);
            let has_volumes = self.workload.attachments.iter().any(|it| it.node == *name);
            let since = wall_clock(node.changed);
            if boot.is_some()
                || (has_volumes, since) != (node.view.has_volumes, node.view.ready_since)
            {
                news.push((name.clone(), boot, has_volumes, since));
            }
        }
        for (name, boot, has_volumes, since) in news {
            self.world.store.edit(&name, |view| {
                view.boot_id = boot.unwrap_or(view.boot_id.clone());
                (view.has_volumes, view.ready_since) = (has_volumes, since);
            });
        }
    }
}

pub fn boot_id(guest: &Guest) -> Box<str> {
    guest.started.as_millis().to_string().into()
}
