//! A host's local resource manager, and its watchdog.

use std::collections::BTreeMap;

use super::Record;
use crate::cluster::{Cluster, Condition, Time, seconds};

const RESETS_AFTER: Time = seconds(70);
const IDLES_AFTER: Time = seconds(600);
const WAITING: &str = "wait_for_agent_lock";
const LOST: &str = "lost_agent_lock";

#[derive(Default)]
pub struct Lrm {
    process: Process,
    /// When it last renewed its lock, unless it has released it.
    pub(super) locked: Option<Time>,
    /// When it last fed the watchdog, while that is armed.
    fed: Option<Time>,
    pub never_resets: bool,
    /// The resources that it was running under its watchdog when it last had quorum.
    pub guarded: Vec<u32>,
    /// It has disarmed without quorum, so its record still says that it is armed.
    pub disarmed_unheard: bool,
    /// The host has gone down since its record was written.
    pub rebooted_unheard: bool,
}

struct Process {
    state: &'static str,
    mode: &'static str,
    results: BTreeMap<u32, &'static str>,
    last_busy: Time,
    stopping: bool,
    exited: bool,
}

impl Default for Process {
    fn default() -> Self {
        Self {
            state: WAITING,
            mode: "active",
            results: BTreeMap::new(),
            last_busy: Time::ZERO,
            stopping: false,
            exited: false,
        }
    }
}

impl Lrm {
    pub(super) fn start(&mut self) {
        if self.process.exited {
            self.process = Process::default();
        }
    }

    pub fn follow(&mut self, condition: Condition) {
        if condition == Condition::Dead {
            self.lose_power();
        } else if condition.is_member() && self.rebooted_unheard {
            // It may start guests now, before it is armed again.
            self.guarded.clear();
        }
    }

    /// The host goes down. Its lock lasts until it expires.
    fn lose_power(&mut self) {
        (self.process, self.fed) = (Process::default(), None);
        self.rebooted_unheard = true;
    }

    fn disarm(&mut self, quorate: bool) {
        self.disarmed_unheard |= self.fed.take().is_some() && !quorate;
        self.locked.take_if(|_| quorate);
    }
}

impl Cluster {
    /// The host boots again at once, and starts no guest by itself.
    pub(super) fn watchdog_fires(&mut self, host: usize, now: Time) -> bool {
        let lrm = &mut self.ha.lrms[host];
        let fires = !lrm.never_resets && lrm.fed.is_some_and(|fed| now >= fed + RESETS_AFTER);
        if fires {
            lrm.lose_power();
            let guests = self.database.guests.values_mut();
            for guest in guests.filter(|guest| guest.host == host) {
                guest.set_running(false, now);
            }
        }
        fires
    }

    pub(super) fn stop_lrm(&mut self, host: usize, now: Time) {
        let process = &mut self.ha.lrms[host].process;
        if process.exited || self.hosts[host].condition == Condition::Dead {
            return;
        }
        process.stopping = true;
        if process.mode != "maintenance" {
            process.mode = "restart";
        }
        self.write_record(host, now);
    }

    pub(super) fn lrm_round(&mut self, host: usize, now: Time) {
        if self.ha.lrms[host].process.exited || self.hosts[host].condition == Condition::Dead {
            return;
        }
        let (quorate, files) = (self.is_quorate(host), self.files_on(host));
        let own = files.services.values().filter(|it| it.host == host);
        let states = Vec::from_iter(own.map(|it| it.state));
        let is_busy = states.iter().any(|it| !["stopped", "freeze"].contains(it));
        let is_fenced = states.contains(&"fence") || files.hosts.get(&host) == Some(&"fence");
        let mode = match files.maintenance.contains(&host) {
            true => "maintenance",
            false if files.disarmed => "disarm",
            false => "active",
        };

        let lrm = &mut self.ha.lrms[host];
        let process = &mut lrm.process;
        if !process.stopping {
            process.mode = mode;
        }
        if !states.is_empty() {
            process.last_busy = now;
        }
        let (was, mode) = (process.state, process.mode);
        process.state = match was {
            WAITING if !is_busy || mode == "disarm" || !quorate || is_fenced => WAITING,
            _ if !quorate || is_fenced => LOST,
            _ if mode == "disarm" || now >= process.last_busy + IDLES_AFTER => WAITING,
            _ if mode == "maintenance" => "maintenance",
            "maintenance" if is_busy => "maintenance",
            _ => "active",
        };
        process.exited = process.stopping && (!is_busy || process.state == WAITING);
        match (process.state, process.exited) {
            (WAITING, _) | (_, true) => lrm.disarm(quorate),
            ("maintenance", _) if !is_busy => lrm.disarm(quorate),
            (LOST, _) => return,
            _ => {
                (lrm.locked, lrm.fed) = (Some(now), Some(now));
                self.run_services(host, now);
            }
        }
        self.write_record(host, now);
    }

    fn run_services(&mut self, host: usize, now: Time) {
        let leaving = self.ha.lrms[host].process.state == "maintenance"
            && self.database.ha.shows_maintenance(host);
        let refuge = self.refuge().filter(|_| leaving);
        let services = &self.database.ha.services;
        let results = &mut self.ha.lrms[host].process.results;
        for (vmid, service) in services.iter().filter(|(_, it)| it.host == host) {
            let guest = self.database.guests.get_mut(vmid);
            let Some(guest) = guest.filter(|it| it.lock.is_none() && !it.template) else {
                continue;
            };
            if let Some(refuge) =
                refuge.filter(|_| guest.host == host && !self.ha.pinned.contains(vmid))
            {
                (guest.host, guest.process_since) = (refuge, now);
            }
            let result = match service.state {
                "freeze" | "recovery" => continue,
                _ if guest.host != host => "migrate",
                state => {
                    guest.set_running(state == "started", now);
                    state
                }
            };
            // Old results are dropped only when there is a new one.
            results.retain(|vmid, _| services.get(vmid).is_some_and(|it| it.host == host));
            results.insert(*vmid, result);
        }
    }

    fn write_record(&mut self, host: usize, now: Time) {
        if !self.is_quorate(host) {
            return;
        }
        let (lrm, files) = (&mut self.ha.lrms[host], &mut self.database.ha);
        let Process { state, mode, .. } = lrm.process;
        let results = lrm.process.results.clone();
        let runs = |vmid: &u32| {
            let is_here = files.services.get(vmid).is_some_and(|it| it.host == host);
            is_here && results[vmid] == "started"
        };
        let is_guarding = lrm.fed.is_some() && (state, mode) == ("active", "active");
        lrm.guarded = Vec::from_iter(results.keys().copied().filter(|it| is_guarding && runs(it)));
        (lrm.disarmed_unheard, lrm.rebooted_unheard) = (false, false);
        let record = Record {
            state,
            mode,
            results,
            timestamp: now,
        };
        files.records.insert(host, record);
    }
}
