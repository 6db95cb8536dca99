//! No cordon of ours goes early or outlives its cause, and nobody else's is lifted.

use proxmox_ccm::model::{Cause, NodeName, NodeView};
use proxmox_ccm::plan::cordon;

use super::acts::region;
use super::site::Site;
use crate::cluster::{Time, seconds};
use crate::nodes::patch;

/// After that, a shutdown must have been called off.
pub const LONGEST_SHUTDOWN: Time = seconds(35 * 60);

/// What is true of one Node, whatever its annotation says.
#[derive(Clone, Default)]
pub struct Memory {
    /// An admin has cordoned it.
    pub is_theirs: bool,
    /// An admin has lifted a cordon, which ends a drain for maintenance.
    pub was_uncordoned: bool,
    pub promise: Option<Promise>,
    /// When it last took Pods, was cordoned, and carried no drain.
    pub last_open: Option<Time>,
    pub last_cordoned: Option<Time>,
    pub last_free: Time,
    /// When it was last not Ready.
    pub last_unready: Option<Time>,
    /// Whether it has had an Event that says how its drain stands.
    pub was_reported: bool,
}

/// The Node was called drained, so its cordon has to stay until it reboots or leaves that host.
#[derive(Clone, Copy)]
pub struct Promise {
    pub host: usize,
    pub cause: Cause,
    /// When the drain began.
    pub since: Time,
    /// The guest's process then.
    pub process: Time,
}

/// The host that the Node's annotation names.
pub fn drained_for(node: &NodeView) -> Option<usize> {
    node.carried_drain()?.host.strip_prefix("pve")?.parse().ok()
}

impl Site {
    pub fn memory(&mut self, node: &str) -> &mut Memory {
        self.memories.entry(node.into()).or_default()
    }

    /// Nothing tells a second cordon from ours, until the leader has seen ours go.
    pub fn cordon_by_hand(&mut self, name: &str) {
        let is_open = |it: &NodeView| !it.cordoned && it.drain.as_ref().is_none_or(|it| !it.ours);
        if self.node(name).is_some_and(is_open) {
            self.note(format!("kubectl cordon {name}"));
            self.memory(name).is_theirs = true;
            self.world.store.edit(name, |view| view.cordoned = true);
        }
    }

    pub fn uncordon_by_hand(&mut self, name: &str) {
        self.note(format!("kubectl uncordon {name}"));
        self.watch_cordons();
        self.release(name);
        self.memory(name).is_theirs = false;
        self.world.store.edit(name, |view| view.cordoned = false);
    }

    pub fn undrain(&mut self, host: usize) {
        let host = self.cluster().hosts[host].name.clone();
        self.note(format!("undrain {host}"));
        let lift = |node: &NodeView| {
            Some((
                node.name.clone(),
                cordon::lift_by_hand(node, &region(), &host)?,
            ))
        };
        for (name, update) in Vec::from_iter(self.nodes().filter_map(lift)) {
            self.release(&name);
            self.world.store.edit(&name, |view| patch(view, &update));
        }
    }

    /// An admin has had the last word on the Node.
    fn release(&mut self, name: &str) {
        let memory = self.memory(name);
        (memory.promise, memory.was_uncordoned) = (None, true);
        for host in &mut self.hosts {
            host.turn.retain(|(node, _)| **node != *name);
        }
    }

    /// A command that is refused, or gives up waiting, lifts what it has set if it can, unless a
    /// shutdown has come to need that cordon.
    pub fn judge_retreat(&self, host: usize, were_open: &[NodeName]) {
        let could_write = !self.world.flaky && !self.is_recent(self.last_outage, seconds(30));
        for node in were_open.iter().filter_map(|name| self.node(name)) {
            let is_commanded = node
                .drain
                .as_ref()
                .is_some_and(|it| it.cause == Cause::Command && !it.stopping);
            let is_left = is_commanded && drained_for(node) == Some(host);
            assert!(!(is_left && could_write), "{} is left cordoned", node.name);
        }
    }

    pub fn watch_cordons(&mut self) {
        let (now, mut memories) = (self.world.now, std::mem::take(&mut self.memories));
        for node in self.nodes() {
            let (name, memory) = (&node.name, memories.entry(node.name.clone()).or_default());
            memory.promise.take_if(|promise| {
                let guest = self.guest_of(name).map(|(_, guest)| guest);
                let is_same =
                    guest.is_some_and(|it| it.running && it.process_since == promise.process);
                !is_same
                    || (promise.cause == Cause::Shutdown && now >= promise.since + LONGEST_SHUTDOWN)
            });
            memory.last_unready = (!node.is_ready()).then_some(now).or(memory.last_unready);
            if drained_for(node).is_none() {
                memory.last_free = now;
            }
            if node.cordoned {
                memory.last_cordoned = Some(now);
                continue;
            }
            assert!(!memory.is_theirs, "{name} has lost an admin's cordon");
            assert!(memory.promise.is_none(), "{name} was uncordoned early");
            memory.last_open = node.is_ready().then_some(now).or(memory.last_open);
        }
        self.memories = memories;
    }

    /// Whether one is cordoned for a shutdown, and runs where and as it did before that.
    pub fn has_a_node_that_came_back(&self) -> bool {
        self.nodes()
            .any(|node| self.is_as_drained(node, Cause::Shutdown))
    }

    fn is_as_drained(&self, node: &NodeView, cause: Cause) -> bool {
        let both = node.drain.as_ref().zip(self.guest_of(&node.name));
        both.is_some_and(|(drain, (_, guest))| {
            let host = &self.cluster().hosts[guest.host].name;
            (drain.cause, &*drain.host, &drain.boot) == (cause, &**host, &node.boot_id)
        })
    }

    /// Once all is well and holds still, each cordon has its reason, and each reason its cordon.
    pub fn check_cordons(&self) -> Result<Vec<&'static str>, String> {
        let judge = |node: &NodeView| {
            let Some((_, guest)) = self.guest_of(&node.name) else {
                return Ok("a Node with no guest");
            };
            let memory = &self.memories[&node.name];
            let in_maintenance =
                self.cluster().database.ha.shows_maintenance(guest.host) && !node.marks.ignore;
            let is_commanded = self.is_as_drained(node, Cause::Command);
            match node.cordoned {
                true if memory.is_theirs => Ok("an admin's cordon"),
                true if is_commanded => Ok("a command's cordon"),
                true if in_maintenance && (memory.was_reported || memory.was_uncordoned) => {
                    Ok("a cordon for maintenance")
                }
                true if in_maintenance => Err("nothing is said of its drain"),
                true => Err("a cordon outlives its cause"),
                false if !in_maintenance && node.drain.is_none() => Ok("a free Node"),
                false if in_maintenance && memory.was_uncordoned => Ok("an admin's uncordon"),
                false => Err("it is not cordoned, or not cleaned up"),
            }
        };
        let judge = |node| judge(node).map_err(|why| format!("{why}: {node:?}"));
        self.nodes().map(judge).collect()
    }
}
