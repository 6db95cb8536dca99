//! The cluster's HA manager. It never learns whether a host has reset: it takes the host's lock.

use super::{LOCK_EXPIRES, Service};
use crate::cluster::{Cluster, Time, seconds};

const FENCES_AFTER: Time = seconds(60);

impl Cluster {
    pub(super) fn manager_round(&mut self, now: Time) {
        if self.ha.stalled || !self.has_manager(now) {
            return;
        }
        self.follow_hosts(now);
        self.follow_config();
        for vmid in Vec::from_iter(self.database.ha.services.keys().copied()) {
            self.advance(vmid, now);
        }
        for host in 0..self.hosts.len() {
            self.fence(host, now);
        }
        for vmid in Vec::from_iter(self.database.ha.services.keys().copied()) {
            self.recover(vmid, now);
        }
        self.database.ha.timestamp = Some(now);
    }

    /// A successor waits for the lock, and knows nothing of how long a host has been away.
    fn has_manager(&mut self, now: Time) -> bool {
        let host = match self.ha.manager {
            Some((host, _)) if self.is_quorate(host) => Some(host),
            Some((_, renewed)) if now < renewed + LOCK_EXPIRES => None,
            _ => {
                self.ha.last_online.clear();
                (0..self.hosts.len()).rfind(|host| self.is_quorate(*host))
            }
        };
        self.ha.manager = host.map(|host| (host, now)).or(self.ha.manager);
        host.is_some()
    }

    fn mode_of(&self, host: usize) -> Option<&'static str> {
        Some(self.database.ha.records.get(&host)?.mode)
    }

    fn follow_hosts(&mut self, now: Time) {
        for host in 0..self.hosts.len() {
            let is_member = self.hosts[host].condition.is_member();
            let last_online = self.ha.last_online.entry(host).or_insert(now);
            if is_member {
                *last_online = now;
            }
            let in_maintenance = self.mode_of(host) == Some("maintenance");
            let state = self.database.ha.hosts.entry(host).or_insert("unknown");
            *state = match *state {
                "fence" => "fence",
                "maintenance" if in_maintenance => "maintenance",
                _ if !is_member => "unknown",
                _ if in_maintenance => "maintenance",
                _ => "online",
            };
        }
    }

    fn follow_config(&mut self) {
        let (guests, files) = (&self.database.guests, &mut self.database.ha);
        files.maintenance.clone_from(&self.ha.maintenance);
        files.disarmed = self.ha.disarm;
        if files.disarmed {
            return;
        }
        self.ha.wanted.retain(|vmid, _| guests.contains_key(vmid));
        let wanted = &self.ha.wanted;
        files.services.retain(|vmid, _| wanted.contains_key(vmid));
        for (vmid, is_to_run) in wanted {
            let state = if *is_to_run {
                "started"
            } else {
                "request_stop"
            };
            let host = guests[vmid].host;
            files.services.entry(*vmid).or_insert_with(|| {
                if !self.ha.ever_managed.insert(*vmid) {
                    self.ha.readded.insert(*vmid);
                }
                Service { host, state }
            });
        }
    }

    fn advance(&mut self, vmid: u32, now: Time) {
        let Service { mut host, state } = self.database.ha.services[&vmid];
        let files = &self.database.ha;
        let record = files.records.get(&host);
        let result = record.and_then(|record| record.results.get(&vmid).copied());
        let is_to_run = self.ha.wanted.get(&vmid) == Some(&true);
        let state = match state {
            "fence" | "recovery" => state,
            _ if files.disarmed || self.mode_of(host) == Some("restart") => "freeze",
            "freeze" if self.mode_of(host) != Some("active") => state,
            _ if now >= self.ha.last_online[&host] + FENCES_AFTER => "fence",
            _ if is_to_run => "started",
            "stopped" => state,
            "request_stop" if result == Some("request_stop") => "stopped",
            _ => "request_stop",
        };
        if let (Some("migrate"), Some(guest)) = (result, self.database.guests.get(&vmid)) {
            host = guest.host;
        }
        let services = &mut self.database.ha.services;
        services.insert(vmid, Service { host, state });
    }

    /// A lock that nobody holds is taken at once.
    fn fence(&mut self, host: usize, now: Time) {
        let files = &mut self.database.ha;
        let services = files.services.values_mut();
        let waiting = Vec::from_iter(services.filter(|it| it.host == host && it.state == "fence"));
        if waiting.is_empty() && files.hosts[&host] != "fence" {
            return;
        }
        let locked = self.ha.lrms[host].locked;
        if locked.is_some_and(|renewed| now < renewed + LOCK_EXPIRES) {
            files.hosts.insert(host, "fence");
            return;
        }
        files.hosts.insert(host, "unknown");
        waiting.into_iter().for_each(|it| it.state = "recovery");
    }

    pub(super) fn refuge(&self) -> Option<usize> {
        let mut hosts = self.database.ha.hosts.iter();
        let refuge = hosts.find(|(host, state)| **state == "online" && self.is_quorate(**host));
        refuge.map(|(host, _)| *host)
    }

    fn recover(&mut self, vmid: u32, now: Time) {
        let Service { host: lost, state } = self.database.ha.services[&vmid];
        let host = match self.ha.pinned.contains(&vmid) {
            true => Some(lost).filter(|host| self.database.ha.hosts[host] == "online"),
            false => self.refuge(),
        };
        let Some(host) = host.filter(|_| state == "recovery") else {
            return;
        };
        let guest = self.database.guests.get_mut(&vmid);
        if let Some(guest) = guest.filter(|guest| guest.host == lost) {
            guest.set_running(false, now);
            guest.host = host;
        }
        let state = match self.ha.wanted.get(&vmid) {
            Some(true) => "started",
            _ => "request_stop",
        };
        let services = &mut self.database.ha.services;
        services.insert(vmid, Service { host, state });
    }
}
