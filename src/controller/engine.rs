//! The controller without its I/O: facts and the time go in, tasks come out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::tracked::Tracked;
use crate::config::Config;
use crate::evidence::{Answer, Evidence, Heartbeat, Presence, Query, Reason};
use crate::model::{NodeName, NodeView, Nodes, Region, VmId};
use crate::plan::{Action, EventReason, Notice, State, plan};

pub const MOST_WRITES_IN_FLIGHT: usize = 8;
/// Between steps, the Lease and the watch have their turn.
const NODES_PER_STEP: usize = 64;

/// Each task but the last two is to be answered, whatever becomes of it.
#[derive(Debug)]
pub enum Task {
    Ask(Region, Query),
    ReadHeartbeat(NodeName),
    Write(Write),
    Say(Subject, Notice),
    /// How long a Node waited, from when it was seen.
    Initialized(Duration),
}

#[derive(Clone, Debug)]
pub struct Subject {
    pub name: NodeName,
    pub uid: Box<str>,
    pub guest: Option<(Region, VmId)>,
}

/// Valid only for the very Node, in the very version, that it was planned for.
#[derive(Clone, Debug)]
pub struct Write {
    pub node: Subject,
    pub resource_version: Box<str>,
    pub action: Action,
}

#[derive(Debug)]
pub enum Outcome {
    Patched(Box<NodeView>),
    Deleted,
    /// Somebody was quicker. With it comes the Node as it is now, if that could be read.
    Conflict(Option<Box<NodeView>>),
    NotFound,
    Refused(String),
    /// It may or may not have been written.
    Failed(String),
}

/// Uninitialised Nodes sort first.
type Line = BTreeSet<(bool, NodeName)>;

pub struct Engine {
    config: Arc<Config>,
    dry_run: bool,
    evidence: Evidence,
    nodes: Nodes,
    /// False until the first list is whole: an absent witness would read as a missing one.
    synced: bool,
    tracked: BTreeMap<NodeName, Tracked>,
    counts: BTreeMap<State, usize>,
    due: Line,
    awaiting_slot: Line,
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
            due: Line::new(),
            awaiting_slot: Line::new(),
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

    /// From a list, which is the truth even if etcd has been restored to an earlier version.
    pub fn node_listed(&mut self, mut node: NodeView, now: Instant) {
        let mut old = self.nodes.get_mut(&node.name);
        if let Some(old) = &mut old {
            node.name = old.name.clone();
            old.resource_version.clone_from(&node.resource_version);
            // A heartbeat changes nothing that is kept here.
            if **old == node {
                return;
            }
        }
        let old = old.map(|old| &*old);
        self.evidence.node_seen(old, &node, now);
        let name = node.name.clone();
        if old.is_none_or(|old| old.uid != node.uid) {
            let mut tracked = Tracked::new(now);
            tracked.writing = self.untrack(&name).is_some_and(|old| old.writing);
            *self.counts.entry(tracked.state).or_default() += 1;
            self.tracked.insert(name.clone(), tracked);
        }
        self.nodes.insert(name.clone(), node);
        self.awaiting_budget.remove(&name);
        self.make_due(name);
    }

    /// From the watch or in reply to a write, either of which can overtake the other.
    pub fn node_changed(&mut self, node: NodeView, now: Instant) {
        let version = |node: &NodeView| node.resource_version.parse::<u64>().ok();
        let known = self.nodes.get(&node.name).and_then(version);
        if known
            .zip(version(&node))
            .is_none_or(|(known, new)| new > known)
        {
            self.node_listed(node, now);
        }
    }

    pub fn node_deleted(&mut self, name: &NodeName, uid: &str) {
        if self.nodes.get(name).is_some_and(|node| *node.uid == *uid) {
            self.forget(name);
        }
    }

    pub fn list_ended(&mut self, listed: &BTreeSet<NodeName>) {
        let gone: Vec<_> = self
            .nodes
            .keys()
            .filter(|name| !listed.contains(*name))
            .cloned()
            .collect();
        gone.iter().for_each(|name| self.forget(name));
        self.synced = true;
    }

    fn forget(&mut self, name: &NodeName) {
        self.nodes.remove(name);
        self.untrack(name);
        self.awaiting_budget.remove(name);
        self.evidence.node_gone(name);
    }

    fn untrack(&mut self, name: &NodeName) -> Option<Tracked> {
        let tracked = self.tracked.remove(name)?;
        self.counts
            .entry(tracked.state)
            .and_modify(|count| *count -= 1);
        Some(tracked)
    }

    pub fn answered(&mut self, region: &Region, query: &Query, answer: Answer, now: Instant) {
        self.evidence
            .take_answer(region, query, answer, &self.nodes, now);
    }

    pub fn heartbeat_read(
        &mut self,
        name: &NodeName,
        heartbeat: Heartbeat,
        asked: Instant,
        now: Instant,
    ) {
        self.awaiting_heartbeat.remove(name);
        self.evidence.take_heartbeat(name, heartbeat, asked, now);
    }

    pub fn written(&mut self, write: Write, outcome: Outcome, now: Instant) {
        let Write {
            node: subject,
            action,
            ..
        } = write;
        self.writes_in_flight = self.writes_in_flight.saturating_sub(1);
        if let Action::Delete(_) = action {
            self.budget.end(&subject.name, &outcome, now);
        }
        if matches!(outcome, Outcome::Patched(_) | Outcome::Deleted) {
            let say = |notice| Task::Say(subject.clone(), notice);
            self.tasks
                .extend(action.announcements().into_iter().map(say));
        }
        let Some(tracked) = self.tracked.get_mut(&subject.name) else {
            return;
        };
        tracked.end_write(
            matches!(outcome, Outcome::Refused(_) | Outcome::Failed(_)),
            now,
        );
        let name = subject.name.clone();
        let failure = match outcome {
            Outcome::Patched(node) => {
                if matches!(&action, Action::Update(update) if update.initializes) {
                    self.tasks.push(Task::Initialized(
                        now.saturating_duration_since(tracked.seen),
                    ));
                }
                self.node_changed(*node, now);
                None
            }
            Outcome::Conflict(node) => {
                node.into_iter()
                    .for_each(|node| self.node_changed(*node, now));
                None
            }
            // The watch will say whether it is gone or held by a finalizer.
            Outcome::Deleted | Outcome::NotFound => {
                if let Some(node) = self
                    .nodes
                    .get_mut(&name)
                    .filter(|node| node.uid == subject.uid)
                {
                    node.terminating = true;
                }
                None
            }
            Outcome::Refused(why) => Some(why),
            Outcome::Failed(why) => tracked.has_long_failed().then_some(why),
        };
        if let Some(why) = failure {
            self.say_once(
                &subject,
                Notice::event(
                    EventReason::WriteFailed,
                    format!("cannot be changed: {why}"),
                ),
            );
        }
        self.make_due(name);
    }

    fn make_due(&mut self, name: NodeName) {
        if let Some(node) = self.nodes.get(&name) {
            self.due.insert((!node.is_uninitialized(), name));
        }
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
        woken.into_iter().for_each(|name| self.make_due(name));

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
        let plan = plan(node, &finding.presence, &self.config);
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
        let line = (!node.is_uninitialized(), name.clone());
        for notice in plan.notices {
            self.say_once(&subject, notice);
        }
        if self.dry_run {
            for action in plan.actions {
                self.say_once(&subject, Notice::info(format!("dry run: would {action}")));
            }
        } else if let Some(action) = plan.actions.into_iter().next() {
            // The rest is planned anew from the Node that this write returns.
            self.apply(
                Write {
                    node: subject,
                    resource_version,
                    action,
                },
                line,
                now,
            );
        }
    }

    fn apply(&mut self, write: Write, line: (bool, NodeName), now: Instant) {
        let name = write.node.name.clone();
        let limit = self.config.lifecycle.max_deletions_per_minute;
        let deletes = matches!(write.action, Action::Delete(_));
        if deletes && !self.budget.has_room_for(&name, limit, now) {
            let why = format!(
                "its guest is gone, and it waits its turn: lifecycle.max_deletions_per_minute is {limit}"
            );
            self.say_once(&write.node, Notice::held_back(why));
            if let Some(tracked) = self.tracked.get_mut(&name) {
                tracked.set_state(State::HeldBack, &mut self.counts);
            }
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
            self.awaiting_slot.insert(line);
        } else {
            tracked.begin_write(now);
            self.writes_in_flight += 1;
            if deletes {
                self.budget.begin();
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
