//! The controller without its I/O: facts and the time go in, tasks come out.

mod budget;
mod inputs;
mod task;
mod tracked;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

pub use task::{Outcome, Subject, Task, Write};

use crate::config::Config;
use crate::evidence::{Evidence, Presence, Reason};
use crate::model::{NodeName, NodeView, Nodes, Notice};
use crate::plan::{Action, State, notice, plan};
use budget::Budget;
use tracked::Tracked;

pub const MOST_WRITES_IN_FLIGHT: usize = 8;
/// Between steps, the Lease and the watch have their turn.
const NODES_PER_STEP: usize = 64;

/// Uninitialised Nodes sort first.
type Turn = (bool, NodeName);

fn turn_of(node: &NodeView) -> Turn {
    (!node.is_uninitialized(), node.name.clone())
}

pub struct Engine {
    config: Arc<Config>,
    dry_run: bool,
    evidence: Evidence,
    nodes: Nodes,
    /// False until the first list is whole: an absent witness would read as a missing one.
    synced: bool,
    tracked: BTreeMap<NodeName, Tracked>,
    counts: BTreeMap<State, usize>,
    due: BTreeSet<Turn>,
    awaiting_slot: BTreeSet<Turn>,
    awaiting_pause: BTreeSet<(Instant, NodeName)>,
    awaiting_budget: BTreeSet<NodeName>,
    awaiting_heartbeat: BTreeSet<NodeName>,
    writes_in_flight: usize,
    budget: Budget,
    tasks: Vec<Task>,
}

impl Engine {
    pub fn new(config: Arc<Config>, dry_run: bool, now: Instant) -> Self {
        let mut evidence = Evidence::default();
        evidence.configure(&config, now);
        Self {
            config,
            dry_run,
            evidence,
            nodes: Nodes::new(),
            synced: false,
            tracked: BTreeMap::new(),
            counts: State::ALL.into_iter().map(|state| (state, 0)).collect(),
            due: BTreeSet::new(),
            awaiting_slot: BTreeSet::new(),
            awaiting_pause: BTreeSet::new(),
            awaiting_budget: BTreeSet::new(),
            awaiting_heartbeat: BTreeSet::new(),
            writes_in_flight: 0,
            budget: Budget::default(),
            tasks: Vec::new(),
        }
    }

    pub fn configure(&mut self, config: Arc<Config>, now: Instant) {
        self.evidence.configure(&config, now);
        self.config = config;
        self.awaiting_budget.clear();
    }

    pub fn counts(&self) -> &BTreeMap<State, usize> {
        &self.counts
    }

    fn make_due(&mut self, name: &NodeName) {
        self.due.extend(self.nodes.get(name).map(turn_of));
    }

    /// Does a bounded amount of work. Call it after every input, and at [`Self::wake_at`].
    pub fn step(&mut self, now: Instant) -> Vec<Task> {
        if !self.synced {
            return Vec::new();
        }
        let mut woken = self.evidence.take_due(&self.config, now);
        while self
            .awaiting_pause
            .first()
            .is_some_and(|(until, _)| now >= *until)
        {
            woken.extend(self.awaiting_pause.pop_first().map(|(_, name)| name));
        }
        if self
            .budget
            .has_room(self.config.lifecycle.max_deletions_per_minute, now)
        {
            woken.extend(std::mem::take(&mut self.awaiting_budget));
        }
        woken.iter().for_each(|name| self.make_due(name));

        for _ in 0..NODES_PER_STEP {
            let writer = self
                .has_slot()
                .then(|| self.awaiting_slot.pop_first())
                .flatten();
            let Some((_, name)) = writer.or_else(|| self.due.pop_first()) else {
                break;
            };
            self.attend(&name, now);
        }
        while let Some((region, query)) = self.evidence.next_query(now) {
            self.tasks.push(Task::Ask(region, query));
        }
        std::mem::take(&mut self.tasks)
    }

    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        if !self.synced {
            return None;
        }
        if !self.due.is_empty() || (self.has_slot() && !self.awaiting_slot.is_empty()) {
            return Some(now);
        }
        let pause = self.awaiting_pause.first().map(|(until, _)| *until);
        let budget = self
            .budget
            .grows_at()
            .filter(|_| !self.awaiting_budget.is_empty());
        [self.evidence.wake_at(), pause, budget]
            .into_iter()
            .flatten()
            .min()
    }

    fn has_slot(&self) -> bool {
        self.writes_in_flight < MOST_WRITES_IN_FLIGHT
    }

    /// Observes, plans and applies, for one Node.
    fn attend(&mut self, name: &NodeName, now: Instant) {
        let (Some(node), Some(tracked)) = (self.nodes.get(name), self.tracked.get_mut(name)) else {
            return;
        };
        if tracked.writing || self.awaiting_budget.contains(name) {
            return;
        }
        let finding = self.evidence.examine(node, &self.nodes, &self.config, now);
        if finding.wants_heartbeat && self.awaiting_heartbeat.insert(name.clone()) {
            self.tasks.push(Task::ReadHeartbeat(name.clone()));
        }
        let mut plan = plan(node, &finding.presence, &self.config);
        plan.notices
            .extend(finding.is_overdue.then(notice::overdue));
        // A Node is looked up afresh on every pass, and keeps its state meanwhile.
        let pending = finding.presence == Presence::Unknown(Reason::Pending);
        if !pending || plan.state != State::Unknown {
            tracked.set_state(plan.state, &mut self.counts);
        }
        if plan.actions.is_empty() && plan.notices.is_empty() {
            if plan.state == State::Ok && node.is_ready() {
                tracked.is_well();
            }
            return;
        }

        let guest = match &finding.presence {
            Presence::Present(guest) => Some((guest.region.clone(), guest.place.vmid)),
            _ => node.home(),
        };
        let subject = Subject {
            name: name.clone(),
            uid: node.uid.clone(),
            guest,
        };
        let resource_version = node.resource_version.clone();
        let turn = turn_of(node);
        for notice in plan.notices {
            self.say_once(&subject, notice);
        }
        if self.dry_run {
            for action in plan.actions {
                self.say_once(&subject, Notice::info(format!("dry run: would {action}")));
            }
        } else if let Some(action) = plan.actions.into_iter().next() {
            // The rest is planned anew from the Node that this write returns.
            let write = Write {
                node: subject,
                resource_version,
                action,
            };
            self.apply(write, turn, now);
        }
    }

    fn apply(&mut self, write: Write, turn: Turn, now: Instant) {
        let name = write.node.name.clone();
        let limit = self.config.lifecycle.max_deletions_per_minute;
        let deletes = matches!(write.action, Action::Delete(_));
        if deletes && !self.budget.has_room_for(&write.node.uid, limit, now) {
            let why = format!(
                "its guest is gone, and it waits its turn: lifecycle.max_deletions_per_minute is {limit}"
            );
            self.say_once(&write.node, notice::held_back(why));
            if let Some(tracked) = self.tracked.get_mut(&name) {
                tracked.set_state(State::HeldBack, &mut self.counts);
            }
            self.evidence.discard_proof(&name);
            self.awaiting_budget.insert(name);
            return;
        }
        let has_slot = self.has_slot();
        let Some(tracked) = self.tracked.get_mut(&name) else {
            return;
        };
        if now < tracked.next_write {
            self.awaiting_pause.insert((tracked.next_write, name));
        } else if !has_slot {
            self.awaiting_slot.insert(turn);
        } else {
            tracked.begin_write(now);
            self.writes_in_flight += 1;
            if deletes {
                self.budget.begin();
                // The reply may never come, and the journal is to have the proof even then.
                let intent = Notice::info(format!("about to {}", write.action));
                self.say_once(&write.node, intent);
            }
            self.tasks.push(Task::Write(write));
        }
    }

    fn say_once(&mut self, subject: &Subject, notice: Notice) {
        if self
            .tracked
            .get_mut(&subject.name)
            .is_some_and(|tracked| tracked.is_news(&notice))
        {
            self.tasks.push(Task::Say(subject.clone(), notice));
        }
    }
}
