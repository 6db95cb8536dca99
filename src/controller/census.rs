//! What the leader's metrics say of the hosts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::engine::Engine;
use crate::hosts::{Hosts, RegionFacts};
use crate::model::{Host, HostState, Region};
use crate::monitor::HostGauges;
use crate::plan::cordon::LONGEST_SHUTDOWN;

/// A count walks all guests, and the caller's loop turns for every answer.
const BETWEEN_COUNTS: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct HostCensus {
    counted: Option<Instant>,
    offline_since: BTreeMap<(Region, Host), Instant>,
}

impl HostCensus {
    /// `None` while the last count will do.
    pub fn count(&mut self, engine: &Engine, now: Instant) -> Option<HostGauges> {
        let is_due = self.counted.is_none_or(|at| now >= at + BETWEEN_COUNTS);
        let nodes = engine.nodes().filter(|_| is_due)?;
        self.counted = Some(now);
        let facts = RegionFacts::cached(engine.cache());
        let tainted = nodes
            .values()
            .filter(|it| it.has_our_out_of_service_taint());
        Some(HostGauges {
            out_of_service: tainted.count(),
            ..self.of(&Hosts::new(nodes.values(), &facts), now)
        })
    }

    fn of(&mut self, hosts: &Hosts, now: Instant) -> HostGauges {
        let mut gauges = HostGauges::default();
        for view in hosts.all() {
            let key = (view.region.name.clone(), view.name.clone());
            gauges
                .critical
                .insert(key.clone(), view.is_critical().into());
            if view.state != HostState::Offline {
                self.offline_since.remove(&key);
                continue;
            }
            let since = *self.offline_since.entry(key.clone()).or_insert(now);
            let is_rebooting = view.is_drained() && now < since + LONGEST_SHUTDOWN;
            if !is_rebooting && !view.nodes.is_empty() {
                gauges.offline_nodes.insert(key, view.nodes.len());
            }
        }
        gauges
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hosts::tests::site;

    #[test]
    fn a_drained_host_is_offline_only_once_its_reboot_has_taken_too_long() {
        let mut site = site(3);
        site.drain("worker-2", "pve2");
        site.switch_off("pve2");
        site.switch_off("pve3");
        let (hosts, start) = (Hosts::new(&site.nodes, &site.regions), Instant::now());
        let mut census = HostCensus::default();
        let mut offline = |now| {
            let counts = census.of(&hosts, now).offline_nodes;
            Vec::from_iter(counts.into_keys().map(|(_, host)| host.to_string()))
        };
        assert_eq!(offline(start), ["pve3"]);
        assert_eq!(offline(start + LONGEST_SHUTDOWN), ["pve2", "pve3"]);
    }
}
