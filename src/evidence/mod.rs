//! Which guest is this Node, and is it gone?
//!
//! No I/O and no clock. [`Evidence::examine`] answers from what has been read, and queues a
//! [`Query`] for what has not. The caller puts each query to Proxmox, hands back the [`Answer`],
//! and examines the Nodes that are then due.

mod absence;
mod case;
mod examination;
mod guests;
mod identity;
mod inquiry;
mod look;
mod overview;
mod power;
mod presence;
mod query;
mod queue;
mod reason;
mod survey;
mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub use absence::{BETWEEN_READINGS, Proof, deletable_home};
pub use case::{Heartbeat, SILENCE};
pub use examination::is_joining;
pub use presence::{AgentAddresses, Guest, Power, Presence};
pub use query::{Answer, Query};
pub use queue::MOST_IN_FLIGHT;
pub use reason::{GuestId, Reason};

use crate::config::Config;
use crate::model::{NodeName, NodeView, Nodes, Ready, Region};
use case::Case;
use examination::Examination;
use survey::Survey;

/// How often each region is listed. With the 5 s of a proof it stays under 15 s.
pub const PASS: Duration = Duration::from_secs(9);
const OVERDUE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Evidence {
    surveys: Vec<Survey>,
    cases: BTreeMap<NodeName, Case>,
    alarms: BTreeSet<(Instant, NodeName)>,
    due: Vec<NodeName>,
    next_pass: Option<Instant>,
}

/// What an examination gave.
pub struct Finding {
    pub presence: Presence,
    /// The caller is to read the Node's heartbeat Lease, for [`Evidence::take_heartbeat`].
    pub wants_heartbeat: bool,
    /// The Node is silent, and has been `Pending` for longer than any proof should take.
    pub is_overdue: bool,
}

impl Evidence {
    /// Keeps what is known of the regions that stay, and begins a pass at once.
    pub fn configure(&mut self, config: &Config, now: Instant) {
        self.surveys
            .retain(|survey| config.cluster(&survey.region).is_some());
        for cluster in &config.clusters {
            if self.survey(&cluster.region).is_none() {
                self.surveys.push(Survey::new(cluster.region.clone(), now));
            }
            let survey = self.survey(&cluster.region);
            if survey.is_some_and(|survey| survey.set_urls(&cluster.urls)) {
                self.cases
                    .values_mut()
                    .for_each(|case| case.absent_since = None);
            }
        }
        self.next_pass = Some(now);
    }

    fn survey(&mut self, region: &Region) -> Option<&mut Survey> {
        self.surveys
            .iter_mut()
            .find(|survey| survey.region == *region)
    }

    pub fn node_seen(&mut self, old: Option<&NodeView>, new: &NodeView, now: Instant) {
        let case = self
            .cases
            .entry(new.name.clone())
            .or_insert_with(|| Case::new(now));
        if let Some(old) = old {
            case.node_changed(old, new, now);
        }
    }

    pub fn node_gone(&mut self, name: &NodeName) {
        if let Some(alarm) = self.cases.remove(name).and_then(|case| case.alarm) {
            self.alarms.remove(&(alarm, name.clone()));
        }
    }

    /// For a Node that is not examined for a while, and so would miss any other reading.
    pub fn discard_proof(&mut self, name: &NodeName) {
        if let Some(case) = self.cases.get_mut(name) {
            case.absent_since = None;
        }
    }

    pub fn examine(
        &mut self,
        node: &NodeView,
        nodes: &Nodes,
        config: &Config,
        now: Instant,
    ) -> Finding {
        let case = self
            .cases
            .entry(node.name.clone())
            .or_insert_with(|| Case::new(now));
        if let Some(alarm) = case.alarm.take() {
            self.alarms.remove(&(alarm, node.name.clone()));
        }
        let surveys = &mut self.surveys;
        let presence = Examination {
            node,
            nodes,
            config,
            case,
            surveys,
            now,
        }
        .run();
        self.alarms
            .extend(case.alarm.map(|alarm| (alarm, node.name.clone())));
        let has_waited = case.pending.is_some_and(|since| now >= since + OVERDUE);
        Finding {
            presence,
            is_overdue: has_waited
                && node.ready == Ready::Unknown
                && !node.is_uninitialized()
                && deletable_home(node, config).is_ok(),
            wants_heartbeat: std::mem::take(&mut case.wants_heartbeat),
        }
    }

    /// The Nodes for which an answer has come or a wait has ended.
    pub fn take_due(&mut self, config: &Config, now: Instant) -> Vec<NodeName> {
        if self.next_pass.is_some_and(|pass| now >= pass) {
            self.next_pass = Some(now + PASS);
            for survey in &mut self.surveys {
                survey.begin_pass(config.controllers.cloud_node, now);
            }
        }
        while self.alarms.first().is_some_and(|(alarm, _)| now >= *alarm) {
            self.due
                .extend(self.alarms.pop_first().map(|(_, name)| name));
        }
        std::mem::take(&mut self.due)
    }

    /// The next query that may be put now. Each must come back through [`Self::take_answer`].
    pub fn next_query(&mut self, now: Instant) -> Option<(Region, Query)> {
        let next = |survey: &mut Survey| {
            survey
                .queue
                .next(now)
                .map(|query| (survey.region.clone(), query))
        };
        self.surveys.iter_mut().find_map(next)
    }

    pub fn take_answer(
        &mut self,
        region: &Region,
        query: &Query,
        answer: Answer,
        nodes: &Nodes,
        now: Instant,
    ) {
        let Some(woken) = self
            .survey(region)
            .and_then(|survey| survey.take(query, answer, now))
        else {
            return;
        };
        self.due.extend(woken.askers);
        let Some(pass) = woken.pass else { return };
        let is_elsewhere = |node: &NodeView| {
            let is_configured =
                |home: &Region| self.surveys.iter().any(|survey| survey.region == *home);
            node.home()
                .is_some_and(|(home, _)| home != *region && is_configured(&home))
        };
        for node in nodes.values().filter(|node| !is_elsewhere(node)) {
            if let Some(case) = self
                .cases
                .get_mut(&node.name)
                .filter(|case| case.pending.is_none())
            {
                case.round = case.round.max(pass);
            }
            self.due.push(node.name.clone());
        }
    }

    pub fn take_heartbeat(
        &mut self,
        name: &NodeName,
        heartbeat: Heartbeat,
        asked: Instant,
        now: Instant,
    ) {
        if let Some(case) = self.cases.get_mut(name) {
            case.take_heartbeat(heartbeat, asked, now);
            self.due.push(name.clone());
        }
    }

    /// When there is next something to do, if no answer comes before.
    pub fn wake_at(&self) -> Option<Instant> {
        let rests = self
            .surveys
            .iter()
            .filter_map(|survey| survey.queue.wake_at());
        rests
            .chain(self.alarms.first().map(|(alarm, _)| *alarm))
            .chain(self.next_pass)
            .min()
    }
}
