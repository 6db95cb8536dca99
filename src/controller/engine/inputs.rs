//! What the engine hears: of Nodes, and of the tasks that it gave out.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Engine;
use super::task::{Outcome, Task, Write};
use super::tracked::Tracked;
use crate::cache::{Answer, Query};
use crate::evidence::Heartbeat;
use crate::model::{EventReason, NodeName, NodeView, Notice, Region};
use crate::plan::Action;

impl Engine {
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
        let name = node.name.clone();
        match old
            .filter(|old| old.uid == node.uid)
            .zip(self.tracked.get_mut(&name))
        {
            Some((old, tracked)) => tracked.node_changed(old, &node, now),
            None => {
                let mut tracked = Box::new(Tracked::new(now));
                tracked.writing = self.untrack(&name).is_some_and(|old| old.writing);
                *self.counts.entry(tracked.state).or_default() += 1;
                self.tracked.insert(name.clone(), tracked);
            }
        }
        match node.drain {
            Some(_) => self.drained.insert(name.clone()),
            None => self.drained.remove(&name),
        };
        self.nodes.insert(node.name.clone(), node);
        self.awaiting_budget.remove(&name);
        self.make_due(&name);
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
        self.drained.remove(name);
        self.untrack(name);
        self.awaiting_budget.remove(name);
    }

    fn untrack(&mut self, name: &NodeName) -> Option<Box<Tracked>> {
        self.set_alarm(name, None);
        let tracked = self.tracked.remove(name)?;
        self.counts
            .entry(tracked.state)
            .and_modify(|count| *count -= 1);
        Some(tracked)
    }

    pub fn answered(&mut self, region: &Region, query: &Query, answer: Answer, now: Instant) {
        let Some(woken) = self.cache.take_answer(region, query, answer, now) else {
            return;
        };
        woken.askers.iter().for_each(|name| self.make_due(name));
        let Some((poll, cache)) = woken.poll.zip(self.cache.get(region)) else {
            return;
        };
        let is_elsewhere = |(home, _)| home != *region && self.config.cluster(&home).is_some();
        for node in self.nodes.values() {
            if let Some(tracked) = self.tracked.get_mut(&node.name)
                && !node.home().is_some_and(is_elsewhere)
            {
                tracked.memory.polled(cache, poll);
                self.due.insert(super::turn_of(node));
            }
        }
    }

    pub fn heartbeat_read(
        &mut self,
        name: &NodeName,
        heartbeat: Heartbeat,
        asked: Instant,
        now: Instant,
    ) {
        self.awaiting_heartbeat.remove(name);
        if let Some(tracked) = self.tracked.get_mut(name) {
            tracked.memory.heartbeat_read(heartbeat, asked, now);
            self.make_due(name);
        }
    }

    pub fn written(&mut self, write: Write, outcome: Outcome, now: Instant) {
        let Write {
            node: subject,
            action,
            ..
        } = write;
        self.writes_in_flight = self.writes_in_flight.saturating_sub(1);
        if let Action::Delete(_) = action {
            self.budget.end(&subject.uid, &outcome, now);
        }
        if matches!(outcome, Outcome::Patched(_) | Outcome::Deleted) {
            let notices = match self.tracked.get_mut(&subject.name) {
                Some(tracked) => tracked.said.announce(&action, now),
                // The watch was quicker to say that it is deleted.
                None => action.announcements(),
            };
            let say = |notice| Task::Say(subject.clone(), notice);
            self.tasks.extend(notices.into_iter().map(say));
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
                        now.saturating_duration_since(tracked.memory.first_seen()),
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
        self.make_due(&name);
    }
}
