//! A state that holds still is said once, and comes to cost next to nothing.

use std::time::Duration;

use proxmox_ccm::model::{NodeName, Notice};

use crate::cluster::seconds;
use crate::exemptions::{Allowed::Exempt, Exemption::Flaps};
use crate::nodes::Node;
use crate::world::World;

/// How long the requests may take to fall to the resting rate.
const WINDING_DOWN: Duration = seconds(300);
const MINUTES_MEASURED: usize = 2;
/// In a minute: seven listings, and an HA reading a little more than once.
const QUERIES_FOR_A_REGION: usize = 9;
const QUERIES_FOR_AN_AGENT: usize = 2;
/// In a minute, for a Node that is not Ready or has no guest that runs.
const QUERIES_FOR_AN_UNWELL_NODE: usize = 3;
/// In a minute, in which its Ready changes twelve times.
const QUERIES_FOR_A_FLAPPING_NODE: usize = 48;
const FEW_GUESTS: usize = 32;

impl World {
    /// Panics if the same was said of the same Node before, and nothing has happened since.
    pub fn hear(&mut self, name: &NodeName, uid: &str, notice: &Notice) {
        let node = self.store.nodes.get(name);
        let Some(node) = node.filter(|node| *node.view.uid == *uid) else {
            return;
        };
        let since = self.changed.max(node.changed);
        let last = self
            .last_said
            .insert((uid.into(), notice.clone()), self.now);
        if let Some(last) = last.filter(|last| *last > since) {
            panic!("said of {name} at {last:?} and now again: {notice:?}");
        }
    }

    /// For a world that has converged.
    pub fn come_to_rest(&mut self) {
        let start = self.now;
        self.run(WINDING_DOWN);
        let (queries, writes, said) = (self.queries, self.writes.len(), self.said.len());
        self.run(seconds(60 * MINUTES_MEASURED as u64));
        let flaps = |name: &NodeName| {
            self.store
                .nodes
                .get(name)
                .is_some_and(|it| it.changed > start)
        };
        let written = self.writes[writes..].iter().map(|(_, it)| &it.node.name);
        assert_eq!(
            written.filter(|it| !flaps(it)).count(),
            0,
            "it writes at rest"
        );
        let said = self.said[said..].iter().find(|(name, _)| !flaps(name));
        assert_eq!(said, None, "it speaks at rest");
        let flapping = self.store.nodes.keys().filter(|name| flaps(name)).count();
        let nodes = self.store.nodes.values().map(|it| self.resting_queries(it));
        let rate = self.config.clusters.len() * QUERIES_FOR_A_REGION
            + nodes.sum::<usize>()
            + flapping * QUERIES_FOR_A_FLAPPING_NODE;
        let (queries, most) = (
            self.queries - queries,
            rate * MINUTES_MEASURED + self.searches(),
        );
        assert!(queries <= most, "{queries} queries at rest, not {most}");
        self.reach("rest");
        self.reached.extend((flapping > 0).then_some(Exempt(Flaps)));
    }

    /// Each Node that matches nothing is searched for ever more rarely. No uptime vouches for a
    /// stopped guest, and a few running ones are simply read.
    fn searches(&self) -> usize {
        let is_unmatched = |node: &Node| node.view.is_uninitialized() || node.view.record.is_none();
        let unmatched = self
            .store
            .nodes
            .values()
            .filter(|it| is_unmatched(it))
            .count();
        let running = self.guests().filter(|(_, guest)| guest.running).count();
        unmatched * (self.guests().count() - running + running.min(FEW_GUESTS))
    }

    fn resting_queries(&self, node: &Node) -> usize {
        if node.view.terminating {
            return 0;
        }
        let guest = node.home().and_then(|at| Some((at, self.guest(at)?)));
        let runs = guest.is_some_and(|(at, it)| it.running && self.is_recognisable(node, at, it));
        let is_well = runs && node.view.is_ready() && !node.view.is_uninitialized();
        let agent = usize::from(node.view.provided_ips.is_empty()) * QUERIES_FOR_AN_AGENT;
        agent + usize::from(!is_well) * QUERIES_FOR_AN_UNWELL_NODE
    }
}
