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
use crate::evidence::{Awaited, Conclusion, Presence};
use crate::model::{Host, NodeName, NodeView, Nodes, Notice};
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

/// The time of day at `instant`. The start of a drain outlives every process, so it is one too.
pub fn wall_clock(instant: Instant) -> jiff::Timestamp {
    jiff::Timestamp::now() + instant.saturating_duration_since(Instant::now())
}

pub struct Engine {
    config: Arc<Config>,
    dry_run: bool,
    /// For a command: the Nodes that it has yet to hear about. No other is looked up.
    unjudged: Option<BTreeSet<NodeName>>,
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
            unjudged: None,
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
            tracked.memory.stir(now);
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

    /// The last one about this Node, though a new lookup may be under way.
    pub fn conclusion(&self, name: &str) -> Option<&Conclusion> {
        self.tracked.get(name)?.memory.last_conclusion()
    }

    /// The same, unless a new lookup is under way. Only this may be acted on.
    pub fn current_conclusion(&self, name: &str) -> Option<&Conclusion> {
        self.tracked.get(name)?.memory.conclusion().ok()
    }

    /// Has it come to one conclusion about each of these Nodes, and write and say nothing.
    pub fn only_judge(&mut self, names: BTreeSet<NodeName>) {
        self.unjudged = Some(names);
    }

    /// Takes an administrator's word that this host is powered off, for the Nodes that it has now.
    pub fn confirm_down(&mut self, host: &Host) {
        self.tracked
            .values_mut()
            .for_each(|it| it.memory.confirm_down(host));
    }

    /// Those of [`Self::only_judge`] that are left, and what each waits for.
    pub fn unjudged(&self) -> impl Iterator<Item = (&NodeName, Awaited)> {
        self.unjudged.iter().flatten().filter_map(|name| {
            let awaited = self.tracked.get(name)?.memory.conclusion().err();
            Some((name, awaited.unwrap_or(Awaited::Answer)))
        })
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
        let is_wanted = self.unjudged.as_ref().is_none_or(|it| it.contains(name));
        if tracked.writing || self.awaiting_budget.contains(name) || !is_wanted {
            return;
        }
        if node.terminating && self.unjudged.is_none() {
            return tracked.set_state(State::Gone, &mut self.counts);
        }
        let memory = &mut tracked.memory;
        let wishes = memory.look_up(node, &self.nodes, &self.config, &mut self.cache, now);
        let is_judged = memory.conclusion().is_ok() && !memory.awaits_agent();
        self.set_alarm(name, wishes.wake_at);
        if wishes.read_heartbeat && self.awaiting_heartbeat.insert(name.clone()) {
            self.tasks.push(Task::ReadHeartbeat(name.clone()));
        }
        match &mut self.unjudged {
            None => self.act(name, now),
            Some(unjudged) if is_judged => drop(unjudged.remove(name)),
            Some(_) => {}
        }
    }

    fn act(&mut self, name: &NodeName, now: Instant) {
        let (Some(node), Some(tracked)) = (self.nodes.get(name), self.tracked.get_mut(name)) else {
            return;
        };
        let presence = tracked.memory.conclusion().map(|it| &it.presence);
        let mut plan = match presence {
            Ok(presence) => plan(node, presence, &self.config),
            Err(_) => while_waiting(node, &self.config),
        };
        if let Ok(presence) = presence {
            // First, so that no Pod is scheduled on a Node that joins during a drain.
            let cordon = cordon::follow(node, presence, &self.config, wall_clock(now));
            plan.actions.splice(..0, cordon.update.map(Action::Update));
            plan.notices.extend(cordon.notice);
        }
        let is_overdue = tracked.memory.is_overdue(node, &self.config, now);
        plan.notices.extend(is_overdue.then(notice::overdue));
        let guest = match presence {
            Ok(Presence::Present(guest)) => Some((guest.region.clone(), guest.place.vmid)),
            _ => node.home(),
        };
        // A Node is looked up afresh on every poll, and keeps its state meanwhile.
        if presence.is_ok() || plan.state != State::Unknown {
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
            guest,
        };
        let resource_version = node.resource_version.clone();
        let turn = turn_of(node);
        for notice in plan.notices {
            self.say_once(&subject, notice);
        }
        if self.dry_run {
            for action in plan.actions {
                // Else it would be proven gone again and again, for as long as it stays.
                if let (Action::Delete(_), Some(node)) = (&action, self.nodes.get_mut(name)) {
                    node.terminating = true;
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
