//! The controller without its I/O: facts and the time go in, tasks come out.

mod budget;
mod inputs;
mod said;
mod task;
mod tracked;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use strum::IntoEnumIterator;

pub use task::{Outcome, Subject, Task, Write};

use crate::cache::Cache;
use crate::config::Config;
use crate::evidence::{Conclusion, NodeMemory};
use crate::model::{Host, NodeName, NodeView, Nodes, Notice, Region};
use crate::plan::{Action, State, cordon, notice, plan, while_waiting};
use budget::Budget;
use tracked::Tracked;

pub const MOST_WRITES_IN_FLIGHT: usize = 8;
/// Between steps, the Lease and the watch have their turn.
const NODES_PER_STEP: usize = 64;

/// Time for one batch of Nodes that waited for the budget to be proven gone anew.
const BETWEEN_BATCHES: Duration = Duration::from_secs(30);

/// Uninitialised Nodes sort first.
type Precedence = (bool, NodeName);

fn turn_of(node: &NodeView) -> Precedence {
    (!node.is_uninitialized(), node.name.clone())
}

pub struct Engine {
    config: Arc<Config>,
    dry_run: bool,
    cache: Cache,
    nodes: Nodes,
    /// False until the first list is whole: an absent witness would read as a missing one.
    synced: bool,
    /// Boxed, as the Nodes are.
    tracked: BTreeMap<NodeName, Box<Tracked>>,
    counts: BTreeMap<State, usize>,
    /// The Nodes with a drain annotation.
    drained: BTreeSet<NodeName>,
    due: BTreeSet<Precedence>,
    alarms: BTreeSet<(Instant, NodeName)>,
    awaiting_slot: BTreeSet<Precedence>,
    awaiting_budget: BTreeSet<NodeName>,
    next_batch: Instant,
    awaiting_heartbeat: BTreeSet<NodeName>,
    writes_in_flight: usize,
    budget: Budget,
    tasks: Vec<Task>,
}

impl Engine {
    pub fn new(config: Arc<Config>, dry_run: bool, now: Instant) -> Self {
        let mut cache = Cache::default();
        cache.configure(&config, now);
        Self {
            config,
            dry_run,
            cache,
            nodes: Nodes::default(),
            synced: false,
            tracked: BTreeMap::new(),
            counts: State::iter().map(|state| (state, 0)).collect(),
            drained: BTreeSet::new(),
            due: BTreeSet::new(),
            awaiting_slot: BTreeSet::new(),
            alarms: BTreeSet::new(),
            awaiting_budget: BTreeSet::new(),
            next_batch: now,
            awaiting_heartbeat: BTreeSet::new(),
            writes_in_flight: 0,
            budget: Budget::default(),
            tasks: Vec::new(),
        }
    }

    pub fn configure(&mut self, config: Arc<Config>, now: Instant) {
        let moved = self.cache.configure(&config, now);
        for tracked in self.tracked.values_mut() {
            tracked.memory.config_changed(now);
            if moved {
                tracked.memory.discard_proof();
            }
        }
        self.config = config;
        self.awaiting_budget.clear();
    }

    pub fn counts(&self) -> &BTreeMap<State, usize> {
        &self.counts
    }

    /// `None` until the first list is whole.
    pub fn nodes(&self) -> Option<&Nodes> {
        self.synced.then_some(&self.nodes)
    }

    pub fn drained(&self) -> impl Iterator<Item = &NodeView> {
        self.drained.iter().filter_map(|name| self.nodes.get(name))
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// See [`Cache::read_all_configs`].
    pub fn read_all_configs(&mut self, max_age: Duration, now: Instant) -> bool {
        self.cache.read_all_configs(max_age, now)
    }

    /// The last one about this Node, though a new lookup may be under way.
    pub fn conclusion(&self, name: &str) -> Option<&Conclusion> {
        self.tracked.get(name)?.memory.last_conclusion()
    }

    /// The same, unless a new lookup is under way. Only this may be acted on.
    pub fn current_conclusion(&self, name: &str) -> Option<&Conclusion> {
        self.tracked.get(name)?.memory.conclusion()
    }

    pub fn memory(&self, name: &str) -> Option<&NodeMemory> {
        Some(&self.tracked.get(name)?.memory)
    }

    /// What its last conclusion calls for.
    pub fn cordon_of(&self, name: &str, now: Instant) -> Option<cordon::Cordon> {
        let (node, ages) = (self.nodes.get(name)?, self.tracked.get(name)?.ages(now));
        Some(cordon::follow(
            node,
            self.conclusion(name)?,
            &self.config,
            ages,
        ))
    }

    /// Until it changes, this Node is not looked up. It still serves as a witness.
    pub fn set_aside(&mut self, name: &str) {
        if let Some(tracked) = self.tracked.get_mut(name) {
            tracked.is_set_aside = true;
        }
    }

    /// Takes an administrator's word that this host is powered off, for the Nodes that it has now.
    pub fn confirm_down(&mut self, region: &Region, host: &Host) {
        self.tracked
            .values_mut()
            .for_each(|it| it.memory.confirm_down(region, host));
    }

    fn set_alarm(&mut self, name: &NodeName, alarm: Option<Instant>) {
        if let Some(tracked) = self.tracked.get_mut(name) {
            if let Some(old) = std::mem::replace(&mut tracked.alarm, alarm) {
                self.alarms.remove(&(old, name.clone()));
            }
            self.alarms.extend(alarm.map(|alarm| (alarm, name.clone())));
        }
    }

    fn make_due(&mut self, name: &NodeName) {
        self.due.extend(self.nodes.get(name).map(turn_of));
    }

    /// Does a bounded amount of work. Call it after every input, and at [`Self::wake_at`].
    pub fn step(&mut self, now: Instant) -> Vec<Task> {
        if !self.synced {
            return Vec::new();
        }
        self.cache.poll_if_due(&self.config, now);
        let mut woken = Vec::new();
        while self.alarms.first().is_some_and(|(alarm, _)| now >= *alarm) {
            woken.extend(self.alarms.pop_first().map(|(_, name)| name));
        }
        // Only as many as may go are proven again, however many wait.
        let limit = self.config.lifecycle.max_deletions_per_minute;
        if self.budget.has_room(limit, now)
            && now >= self.next_batch
            && !self.awaiting_budget.is_empty()
        {
            self.next_batch = now + BETWEEN_BATCHES;
            woken.extend((0..limit).map_while(|_| self.awaiting_budget.pop_first()));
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
        while let Some((region, query)) = self.cache.next_query(now) {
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
        let alarm = self.alarms.first().map(|(alarm, _)| *alarm);
        let budget = match self.next_batch {
            _ if self.awaiting_budget.is_empty() => None,
            next if next > now => Some(next),
            _ => self.budget.grows_at(),
        };
        [self.cache.wake_at(), alarm, budget]
            .into_iter()
            .flatten()
            .min()
    }

    fn has_slot(&self) -> bool {
        self.writes_in_flight < MOST_WRITES_IN_FLIGHT
    }

    /// Looks one Node up, and acts on what that gives.
    fn attend(&mut self, name: &NodeName, now: Instant) {
        let (Some(node), Some(tracked)) = (self.nodes.get(name), self.tracked.get_mut(name)) else {
            return;
        };
        if tracked.writing || tracked.is_set_aside || self.awaiting_budget.contains(name) {
            return;
        }
        let memory = &mut tracked.memory;
        let wishes = memory.look_up(node, &self.nodes, &self.config, &mut self.cache, now);
        tracked.note_ages(node, now);
        self.set_alarm(name, wishes.wake_at);
        if wishes.read_heartbeat && self.awaiting_heartbeat.insert(name.clone()) {
            self.tasks.push(Task::ReadHeartbeat(name.clone()));
        }
        self.act(name, now);
    }

    fn act(&mut self, name: &NodeName, now: Instant) {
        let (Some(node), Some(tracked)) = (self.nodes.get(name), self.tracked.get_mut(name)) else {
            return;
        };
        let conclusion = tracked.memory.conclusion();
        let mut plan = match conclusion {
            Some(conclusion) => plan(node, conclusion, &self.config, tracked.ages(now)),
            None => while_waiting(node, &self.config),
        };
        let is_overdue = tracked.memory.is_overdue(node, &self.config, now);
        plan.notices.extend(is_overdue.then(notice::overdue));
        let guest = conclusion.and_then(Conclusion::guest);
        let guest = guest.map(|it| (it.region.clone(), it.place.vmid));
        // A Node is looked up afresh on every poll, and keeps its state meanwhile.
        if conclusion.is_some() || plan.state != State::Unknown {
            tracked.set_state(plan.state, &mut self.counts);
        }
        if plan.actions.is_empty() && plan.notices.is_empty() {
            if plan.state == State::Ok && node.is_ready() {
                tracked.said.is_well(now);
            }
            return;
        }

        let subject = Subject {
            name: name.clone(),
            uid: node.uid.clone(),
            guest: guest.or_else(|| node.home()),
        };
        let resource_version = node.resource_version.clone();
        let turn = turn_of(node);
        for notice in plan.notices {
            self.say_once(&subject, notice);
        }
        if self.dry_run {
            for action in plan.actions {
                // Else it would be proven gone again and again, for as long as it stays.
                if let Action::Delete(_) = action {
                    self.set_aside(name);
                }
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

    fn apply(&mut self, write: Write, turn: Precedence, now: Instant) {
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
                tracked.memory.discard_proof();
            }
            self.awaiting_budget.insert(name);
            return;
        }
        let has_slot = self.has_slot();
        let Some(tracked) = self.tracked.get_mut(&name) else {
            return;
        };
        if now < tracked.next_write {
            let alarm = tracked.alarm.into_iter().chain([tracked.next_write]).min();
            self.set_alarm(&name, alarm);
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
            .is_some_and(|tracked| tracked.said.is_news(&notice))
        {
            self.tasks.push(Task::Say(subject.clone(), notice));
        }
    }
}
