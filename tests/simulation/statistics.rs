//! The statistics in a listing. Each host publishes those of its guests, keyed by VMID alone.

use std::time::Duration;

use crate::cluster::{Cluster, Statistics, Time, seconds};

const INTERVAL: u64 = 10;
const EXPIRY: Duration = seconds(300);

impl Cluster {
    /// To be called on each tick.
    pub fn publish_statistics(&mut self, now: Time) {
        if now.as_secs().is_multiple_of(INTERVAL) {
            self.gather_statistics(now);
            if self.statistics_lag {
                return;
            }
        }
        self.database.statistics.extend(self.unpublished.drain(..));
    }

    fn gather_statistics(&mut self, now: Time) {
        let database = &mut self.database;
        database
            .statistics
            .retain(|_, it| now < it.published + EXPIRY);
        for host in self.hosts.iter_mut().filter(|host| !host.stalled) {
            host.published = now;
        }
        for (vmid, guest) in &database.guests {
            let host = &self.hosts[guest.host];
            if host.condition.is_member() && !host.stalled && !guest.is_stub() {
                let uptime = (now - guest.process_since).as_secs() + 1;
                let new = Statistics {
                    name: guest.name.clone(),
                    running: guest.running,
                    cpus: guest.cpus,
                    uptime: if guest.running { uptime } else { 0 },
                    published: now,
                };
                self.unpublished.push((*vmid, new));
            }
        }
    }

    /// Whether a host still has what was published then. A restart of its pmxcfs wipes it all.
    pub fn remembers(&self, host: usize, published: Time) -> bool {
        self.hosts[host].wiped.is_none_or(|wiped| published > wiped)
    }

    /// Whether a host has statistics of another, or of itself, and so calls it online.
    pub fn hears_from(&self, host: usize, other: usize, now: Time) -> bool {
        let published = self.hosts[other].published;
        now < published + EXPIRY && self.remembers(host, published)
    }
}
