//! One short story for each rule. The invariants watch these too.

/// The `ReasonKind` that this pattern of a `Reason` describes.
macro_rules! is {
    ($pattern:pat $(if $guard:expr)?) => {
        (|reason| {
            use proxmox_ccm::evidence::Reason::*;
            matches!(reason, $pattern $(if $guard)?)
        }) as ReasonKind
    };
}

mod copies;
mod deletion;
mod drains;
mod fencing;
mod identity;
mod limits;
mod liveness;
mod load;
mod moves;
mod power;
mod witness;

use std::time::Duration;

use fastrand::Rng;
use proxmox_ccm::cache::GuestId;
use proxmox_ccm::evidence::{Presence, Reason};
use proxmox_ccm::model::{NodeView, Taint};
use proxmox_ccm::plan::Action;

use crate::change::Change::{self, *};
use crate::cluster::{At, Cluster, Health, Joins, Make, NAMES, Rights, Route, Time, seconds, vmid};
use crate::world::{Delays, World, config};

type ReasonKind = fn(&Reason) -> bool;

const EAST: usize = 0;
const WEST: usize = 1;
/// On pve0, where the URL leads.
const WITNESS: At = At(EAST, 100);
/// On pve1.
const WORKER: At = At(EAST, 101);
const COPY: At = At(EAST, 102);
const SILENCE: Change = SetKubelet(WORKER, Health::Silent);
const BOTH_TOKENS: [Rights; 2] = [Rights::SysAudit, Rights::VmAudit];

/// Two regions of three hosts, with a leader and no guest.
fn empty() -> World {
    let quick = Duration::from_millis(2);
    let delays = Delays {
        proxmox: quick,
        fixed: false,
        kubernetes: quick,
        watch: quick,
        grace: seconds(40),
    };
    let clusters = [(); 3].map(|()| Cluster::new(3, vec![Route::Host(0)], Rights::VmAudit));
    let mut world = World::new(Rng::with_seed(0), config(2), delays, clusters);
    world.apply(NewLeader);
    world
}

/// With the Nodes `witness` and `worker`, both initialised.
fn lab() -> World {
    lab_with(Make::Vm, Joins::Tainted)
}

fn lab_with(make: Make, joins: Joins) -> World {
    let mut world = empty();
    world.after([vm(WITNESS, 0, "witness"), worker(make, joins)]);
    world
}

/// `worker` is `Unknown`, and its VM runs.
fn silent() -> World {
    let mut world = lab();
    world.after([SILENCE]);
    world
}

fn id(at: At) -> GuestId {
    GuestId(NAMES[at.0].parse().unwrap(), vmid(at.1))
}

fn vm(at: At, host: usize, name: &str) -> Change {
    Create(at, host, name.into(), Make::Vm, Joins::Tainted)
}

fn worker(make: Make, joins: Joins) -> Change {
    Create(WORKER, 1, "worker".into(), make, joins)
}

/// A guest that is no Node.
fn bystander(at: At, name: &str, make: Make) -> Change {
    Create(at, 2, name.into(), make, Joins::Never)
}

/// A running copy of `worker`, on pve2.
fn copy(at: At, health: Health) -> [Change; 3] {
    [Restore(WORKER, at, 2), SetKubelet(at, health), Start(at)]
}

impl World {
    fn at_once(&mut self, changes: impl IntoIterator<Item = Change>) -> &mut Self {
        self.apply_all(changes);
        self
    }

    /// Gives the controller ample time to act on them.
    fn after(&mut self, changes: impl IntoIterator<Item = Change>) -> &mut Self {
        self.at_once(changes).run(seconds(120));
        self
    }

    fn names(&self) -> Vec<&str> {
        self.store.nodes.keys().map(|name| &**name).collect()
    }

    fn worker(&self) -> &NodeView {
        &self.store.nodes["worker"].view
    }

    fn taints(&self) -> Vec<&str> {
        self.worker().taints.iter().map(|it| &*it.key).collect()
    }

    fn deletions(&self) -> Vec<Time> {
        let writes = self.writes.iter();
        let deletions = writes.filter(|(_, write)| matches!(write.action, Action::Delete(_)));
        deletions.map(|(time, _)| *time).collect()
    }

    /// Whether a write after the first `writes` was of more than our own annotations.
    fn has_changed_a_node_since(&self, writes: usize) -> bool {
        let is_note = |action: &Action| matches!(action, Action::Update(it) if !it.is_visible());
        !self.writes[writes..].iter().all(|it| is_note(&it.1.action))
    }

    #[track_caller]
    fn assert_said(&self, words: &str) {
        let mut said = self.said.iter().filter(|(name, _)| &**name == "worker");
        let was_said = said.any(|(_, notice)| notice.message.contains(words));
        assert!(was_said, "nobody said {words:?}");
    }

    #[track_caller]
    fn assert_deleted(&self, proof: &str) {
        assert!(!self.names().contains(&"worker"), "the Node is still there");
        self.assert_said(proof);
    }

    /// The Node is there, the engine has this reason to leave it alone, and has said so.
    #[track_caller]
    fn assert_kept(&mut self, is_expected: ReasonKind) -> &mut Self {
        assert!(self.names().contains(&"worker"), "the Node was deleted");
        let conclusion = self.leader.as_ref().unwrap().engine.conclusion("worker");
        match conclusion.map(|it| &it.presence) {
            Some(Presence::Unknown(why)) if is_expected(why) => {
                self.assert_said(&why.problem().what)
            }
            other => panic!("the engine has concluded {other:?}"),
        }
        self
    }

    #[track_caller]
    fn assert_initialised_as(&self, at: At) {
        let node = self.worker();
        let state = (&node.provider_id, node.is_uninitialized());
        assert_eq!(state, (&at.provider_id(), false));
    }

    #[track_caller]
    fn assert_uninitialised(&mut self, why: ReasonKind) -> &mut Self {
        assert_eq!(self.taints(), [Taint::UNINITIALIZED]);
        assert_eq!(self.worker().record, None);
        self.assert_kept(why)
    }
}
