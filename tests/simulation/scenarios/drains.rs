//! Random histories of drains: no cordon of ours goes early or outlives its cause, and nobody
//! else's is lifted.

use std::collections::BTreeSet;

use proxmox_ccm::config::Draining;
use proxmox_ccm::model::{Cause, Update};
use proxmox_ccm::plan::cordon;

use super::*;
use crate::cluster::{Condition, NAMES};
use crate::ha::Order;
use crate::nodes::patch;

const HISTORIES: u64 = 40;
const STEPS: usize = 30;
const LONGEST_SHUTDOWN: Duration = seconds(35 * 60);

/// What is true of one Node, whatever its annotation says.
#[derive(Default)]
struct Truth {
    /// An admin's cordon.
    is_theirs: bool,
    /// A drain whose cause holds, and when it began.
    drain: Option<(Cause, Time)>,
    /// An admin has had the last word on it.
    was_uncordoned: bool,
}

struct History {
    world: World,
    rng: Rng,
    truths: [Truth; 3],
    reached: BTreeSet<&'static str>,
}

fn name(index: usize) -> String {
    format!("node-{index}")
}

fn place(index: usize) -> At {
    At(EAST, 100 + index as u32)
}

impl History {
    fn new(seed: u64) -> Self {
        let mut world = empty();
        world.rng = Rng::with_seed(seed);
        world.config.drain = Some(Draining {
            on_maintenance: true,
            ..Draining::default()
        });
        (world.delays.kubernetes, world.delays.watch) = (seconds(1), seconds(1));
        world.apply(Reload);
        world.after((0..3).map(|index| vm(place(index), index, &name(index))));
        world.flaky = true;
        Self {
            world,
            rng: Rng::with_seed(!seed),
            truths: Default::default(),
            reached: BTreeSet::new(),
        }
    }

    fn node(&self, index: usize) -> &NodeView {
        &self.world.store.nodes[&*name(index)].view
    }

    fn host(&self, index: usize) -> usize {
        self.world.guest(place(index)).unwrap().host
    }

    fn write(&mut self, index: usize, update: Option<Box<Update>>) {
        if let Some(update) = update {
            self.world
                .note(format!("{}: by hand, {update}", name(index)));
            self.world
                .store
                .edit(&name(index), |view| patch(view, &update));
        }
    }

    fn step(&mut self) {
        let (index, other) = (self.rng.usize(..3), self.rng.usize(..3));
        let (node, host) = (self.node(index).clone(), self.host(index));
        let (region, host_name) = (NAMES[EAST].parse().unwrap(), format!("pve{host}"));
        let by_kubectl = |cordon| {
            let cordon = Some(cordon);
            Some(Box::new(Update {
                cordon,
                ..Update::default()
            }))
        };
        let (world, truth) = (&mut self.world, &mut self.truths[index]);
        match self.rng.u8(..13) {
            0..3 => {
                let cause = [Cause::Shutdown, Cause::Command][other % 2];
                let now = jiff::Timestamp::from_second(world.now.as_secs() as i64).unwrap();
                // An admin's drain outlasts a shutdown that is called off.
                if truth.drain.is_none_or(|(old, _)| old != Cause::Command) {
                    truth.drain = Some((cause, world.now));
                }
                // The leader has yet to see that an earlier drain of this host is over.
                let update = cordon::begin(&node, cause, &region, &host_name, now);
                let written = update.as_ref().and_then(|it| it.drain.as_ref()?.as_ref());
                if written.is_none_or(|drain| drain.cause == Cause::Command) {
                    truth.drain = Some((Cause::Command, world.now));
                }
                self.write(index, update);
            }
            3 => {
                truth.drain = None;
                let boot = world.now.as_micros().to_string();
                world.note(format!("{} reboots", node.name));
                world
                    .store
                    .edit(&node.name, |view| view.boot_id = boot.into());
            }
            4 => {
                world.apply(Migrate(place(index), other));
                if world.guest(place(index)).unwrap().host != host {
                    truth.drain = None;
                }
            }
            5 | 6 => world.apply(Ha(EAST, Order::Maintenance(other, self.rng.bool()))),
            // Kubernetes cannot tell a second cordon from ours, before the leader has seen ours go.
            7 if !node.cordoned && node.drain.as_ref().is_none_or(|drain| !drain.ours) => {
                truth.is_theirs = true;
                self.write(index, by_kubectl(true));
            }
            8 => {
                *truth = Truth {
                    was_uncordoned: true,
                    ..Truth::default()
                };
                self.write(index, by_kubectl(false));
            }
            9 => {
                let update = cordon::lift_by_hand(&node, &region, &host_name);
                (truth.drain, truth.was_uncordoned) = (None, true);
                self.write(index, update);
            }
            10 => world.apply([NewLeader, StopController, NewLeader][other].clone()),
            11 => {
                let health = [Health::Ready, Health::NotReady, Health::Silent][other];
                world.apply(SetKubelet(place(index), health));
            }
            _ => {
                let condition = [Condition::Up, Condition::Dead][other % 2];
                world.apply(SetHost(EAST, 2, condition));
            }
        }
        self.world.changed = self.world.now;
        let pause = [0, 1, 3, 20, 90][self.rng.usize(..5)];
        self.run(seconds(pause));
    }

    fn run(&mut self, period: Duration) {
        self.world.run(period);
        for index in 0..3 {
            let (now, cordoned) = (self.world.now, self.node(index).cordoned);
            let truth = &mut self.truths[index];
            truth.drain.take_if(|(cause, since)| {
                *cause == Cause::Shutdown && now + seconds(2) >= *since + LONGEST_SHUTDOWN
            });
            assert!(
                cordoned || !truth.is_theirs,
                "node-{index} lost an admin's cordon"
            );
            assert!(
                cordoned || truth.drain.is_none(),
                "node-{index} was uncordoned early"
            );
        }
    }

    /// With all well for long enough, each cordon that is left has its reason.
    fn end(&mut self) {
        self.world.flaky = false;
        self.world
            .apply_all([SetHost(EAST, 2, Condition::Up), NewLeader]);
        for index in 0..3 {
            self.world
                .apply_all([Start(place(index)), SetKubelet(place(index), Health::Ready)]);
        }
        self.run(LONGEST_SHUTDOWN + seconds(60));
        for index in 0..3 {
            let (node, truth) = (self.node(index), &self.truths[index]);
            let in_maintenance = self.world.clusters[EAST]
                .database
                .ha
                .shows_maintenance(self.host(index));
            // A guest that left and came back between two listings was not seen to move.
            let is_unseen = node.drain.as_ref().is_some_and(|drain| {
                let host = format!("pve{}", self.host(index));
                (drain.cause, &*drain.host, &drain.boot) == (Cause::Command, &host, &node.boot_id)
            });
            let reached = match node.cordoned {
                true if truth.is_theirs => "an admin's cordon",
                true if truth.drain.is_some() || is_unseen => "a command's cordon",
                true if in_maintenance => "a cordon for maintenance",
                true => panic!("a cordon outlives its cause: {node:#?}"),
                false if !in_maintenance && node.drain.is_none() => "a free Node",
                false if in_maintenance && truth.was_uncordoned => "an admin's uncordon",
                false => panic!("not cordoned, or not cleaned up: {node:#?}"),
            };
            self.reached.insert(reached);
        }
    }
}

#[test]
fn no_cordon_of_ours_goes_early_or_outlives_its_cause_and_no_other_is_lifted() {
    let mut reached = BTreeSet::new();
    for seed in 0..HISTORIES {
        let mut history = History::new(seed);
        history.world.note(format!("seed {seed}"));
        (0..STEPS).for_each(|_| history.step());
        history.end();
        reached.append(&mut history.reached);
    }
    assert_eq!(reached.len(), 5, "only {reached:?}");
}
