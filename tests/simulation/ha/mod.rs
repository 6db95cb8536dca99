//! Proxmox HA: one manager for the cluster, and on each host an LRM that feeds its watchdog.
//!
//! Whether a host resets follows from its watchdog alone, never from what the manager believes.

mod lrm;
mod manager;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

use proxmox_ccm::model::{HaHost, HaResource, LrmStatus, ManagerStatus};

use crate::cluster::{Cluster, Time, seconds, vmid};
pub use lrm::Lrm;

const ROUND: Time = seconds(10);
const LOCK_EXPIRES: Time = seconds(120);

/// What an administrator can do to HA. A number is a VMID or a host.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    Manage(u32),
    /// Keeps the resource, in the state `stopped`.
    KeepStopped(u32),
    /// Gives the resource a strict rule, so that no other host may take it.
    Pin(u32),
    Unmanage(u32),
    Maintenance(usize, bool),
    Disarm(bool),
    /// An upgrade stops the LRM and starts it again.
    StopLrm(usize),
    StartLrm(usize),
    /// As `soft_noboot` does.
    BreakWatchdog(usize),
    /// The manager hangs, or works again.
    StallManager(bool),
}

/// What is not in the cluster's database.
#[derive(Default)]
pub struct Ha {
    /// One for each host, once HA is in use.
    pub lrms: Vec<Lrm>,
    /// The resources, and whether each is to run.
    pub wanted: BTreeMap<u32, bool>,
    pinned: BTreeSet<u32>,
    /// The resources that came back under HA after they had left it.
    readded: BTreeSet<u32>,
    ever_managed: BTreeSet<u32>,
    maintenance: BTreeSet<usize>,
    disarm: bool,
    pub stalled: bool,
    /// The listing does not say which guests HA manages.
    pub unlisted: bool,
    /// A balancer sends each request for HA's status to this host.
    pub answered_by: Option<usize>,
    /// Its host, and when it last renewed its lock.
    manager: Option<(usize, Time)>,
    /// When the present manager last saw each host online, or first missed it.
    last_online: BTreeMap<usize, Time>,
}

/// HA's files in the cluster's database.
#[derive(Clone, Default)]
pub struct Files {
    timestamp: Option<Time>,
    pub disarmed: bool,
    maintenance: BTreeSet<usize>,
    hosts: BTreeMap<usize, &'static str>,
    pub services: BTreeMap<u32, Service>,
    records: BTreeMap<usize, Record>,
}

#[derive(Clone, Copy)]
pub struct Service {
    pub host: usize,
    state: &'static str,
}

/// An LRM's last word.
#[derive(Clone)]
struct Record {
    state: &'static str,
    mode: &'static str,
    results: BTreeMap<u32, &'static str>,
    timestamp: Time,
}

impl Files {
    pub fn shows_maintenance(&self, host: usize) -> bool {
        self.hosts.get(&host) == Some(&"maintenance")
    }
}

impl Cluster {
    pub fn order(&mut self, order: Order, now: Time) {
        let ha = &mut self.ha;
        ha.lrms.resize_with(self.hosts.len(), Lrm::default);
        match order {
            Order::Manage(vmid) => _ = ha.wanted.insert(vmid, true),
            Order::KeepStopped(vmid) => _ = ha.wanted.insert(vmid, false),
            Order::Pin(vmid) => _ = ha.pinned.insert(vmid),
            Order::Unmanage(vmid) => _ = ha.wanted.remove(&vmid),
            Order::Maintenance(host, true) => _ = ha.maintenance.insert(host),
            Order::Maintenance(host, false) => _ = ha.maintenance.remove(&host),
            Order::Disarm(disarm) => ha.disarm = disarm,
            Order::StopLrm(host) => self.stop_lrm(host, now),
            Order::StartLrm(host) => ha.lrms[host].start(),
            Order::BreakWatchdog(host) => ha.lrms[host].never_resets = true,
            Order::StallManager(stalled) => ha.stalled = stalled,
        }
    }

    /// One round, out of turn.
    pub fn rearm(&mut self, host: usize, now: Time) {
        self.lrm_round(host, now);
    }

    pub fn end_ha(&mut self) {
        (self.ha, self.database.ha) = Default::default();
    }

    /// Lets time pass, and returns the hosts that their watchdogs have reset.
    pub fn run_ha(&mut self, now: Time) -> Vec<usize> {
        let hosts = 0..self.ha.lrms.len();
        let reset = Vec::from_iter(hosts.clone().filter(|it| self.watchdog_fires(*it, now)));
        if !hosts.is_empty() && now.as_secs().is_multiple_of(ROUND.as_secs()) {
            self.manager_round(now);
            hosts.for_each(|host| self.lrm_round(host, now));
        }
        reset
    }

    /// HA's files as this host has them.
    fn files_on(&self, host: usize) -> &Files {
        let replica = self.hosts[host].replica.as_ref();
        &replica.unwrap_or(&self.database).ha
    }

    pub fn manager_status(&self, asked: usize, quorate: bool) -> ManagerStatus {
        let files = self.files_on(asked);
        let name = |host: usize| self.hosts[host].name.clone();
        let lrm = |record: &Record| {
            let started = record.results.iter().filter(|(_, it)| **it == "started");
            LrmStatus {
                state: record.state.into(),
                mode: record.mode.into(),
                timestamp: Some(record.timestamp.as_secs()),
                started: started.map(|(number, _)| vmid(*number)).collect(),
            }
        };
        let hosts = files.hosts.iter().map(|(host, state)| {
            let lrm = files.records.get(host).map(lrm).unwrap_or_default();
            let state = (*state).into();
            (name(*host), HaHost { state, lrm })
        });
        let resources = files.services.iter().map(|(number, service)| {
            let (host, state) = (name(service.host), service.state.into());
            (vmid(*number), HaResource { host, state })
        });
        ManagerStatus {
            quorate_host: quorate.then(|| name(asked)),
            timestamp: files.timestamp.map(|time| time.as_secs()),
            disarmed: files.disarmed,
            hosts: hosts.collect(),
            resources: resources.collect(),
        }
    }
}
