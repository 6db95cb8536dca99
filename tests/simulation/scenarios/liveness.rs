//! Every wait ends: how long it takes on a slow and crowded Proxmox, and for how many requests.
//!
//! The figures are exact, so that a change of the scheduling shows. Each name has the promise.

use proxmox_ccm::model::{EventReason, Ready};

use super::load::{crowd, member};
use super::*;
use crate::cluster::{Agent, address};

const MINUTE: Duration = seconds(60);

/// The time that something took, and the requests that were made in it.
#[derive(Debug, PartialEq)]
struct Cost {
    seconds: u64,
    requests: usize,
}

impl Cost {
    #[track_caller]
    fn assert_is(self, seconds: u64, requests: usize) {
        assert_eq!(self, Self { seconds, requests });
    }
}

impl World {
    fn with_latency(mut self, milliseconds: u64) -> Self {
        self.delays.proxmox = Duration::from_millis(milliseconds);
        self.delays.fixed = true;
        self
    }

    fn count(&self, holds: impl Fn(&NodeView) -> bool) -> usize {
        let nodes = self.store.nodes.values();
        nodes.filter(|node| holds(&node.view)).count()
    }

    /// Gives up after a quarter of an hour.
    #[track_caller]
    fn cost_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Cost {
        let (start, before) = (self.now, self.requests.len());
        while !is_done(self) {
            let requests = self.requests.len() - before;
            assert!(
                self.now < start + 15 * MINUTE,
                "not done after {requests} requests"
            );
            self.run(Duration::from_millis(50));
        }
        Cost {
            seconds: (self.now - start).as_secs_f64().round() as u64,
            requests: self.requests.len() - before,
        }
    }

    /// Runs until Kubernetes has found one more Node silent, which is when our part begins.
    fn await_silence(&mut self) -> &mut Self {
        let silent = |world: &Self| world.count(|node| node.ready == Ready::Unknown);
        let before = silent(self);
        self.cost_until(|world| silent(world) > before);
        self
    }

    /// The requests count from the VM's end, and the time from the Node's silence.
    #[track_caller]
    fn cost_of_deleting(&mut self, index: u32) -> Cost {
        let before = self.deletions().len();
        self.requests.clear();
        self.at_once([Destroy(member(index))]).await_silence();
        let cost = self.cost_until(|world| world.deletions().len() > before);
        Cost {
            requests: self.requests.len(),
            ..cost
        }
    }

    /// In each of the five minutes that follow the first five.
    fn requests_at_rest(&mut self) -> [usize; 5] {
        self.run(5 * MINUTE);
        [(); 5].map(|()| self.requests_in(MINUTE).len())
    }

    fn times_said(&self, reason: EventReason) -> usize {
        let said = self.said.iter();
        said.filter(|(_, it)| it.event == Some(reason)).count()
    }
}

#[test]
fn when_60_vms_of_one_host_stop_all_are_out_of_service_within_a_minute() {
    let mut world = crowd(300, 180).with_latency(100);
    world.config.lifecycle.out_of_service_after = Some(seconds(10));
    world.after([Reload]);
    world.at_once((0..180).step_by(3).map(member).map(Stop));
    let tainted = |world: &World| world.count(|node| node.has_taint(Taint::OUT_OF_SERVICE));
    let cost = world.await_silence().cost_until(|it| tainted(it) == 60);
    cost.assert_is(45, 444);
}

#[test]
fn among_100_nodes_that_are_not_ready_one_is_deleted_within_a_minute() {
    for (health, seconds, requests) in [(Health::NotReady, 12, 214), (Health::Silent, 26, 517)] {
        let mut world = crowd(101, 101).with_latency(200);
        world.after((1..101).map(|index| SetKubelet(member(index), health)));
        world.cost_of_deleting(0).assert_is(seconds, requests);
    }
}

#[test]
fn a_join_waits_for_at_most_10_requests_of_a_search_of_1000_guests() {
    let mut world = crowd(1000, 0).with_latency(100);
    world.at_once([vm(COPY, 1, "lost"), Hide(COPY, true)]);
    world.run(seconds(8));
    world.apply(vm(WORKER, 1, "worker"));
    world.cost_until(|world| world.names().contains(&"worker"));
    let cost = world.cost_until(|world| !world.worker().is_uninitialized());
    cost.assert_is(0, 10);
    assert!(world.requests_in(seconds(1)).len() >= 10, "no search ran");
}

#[test]
fn among_500_guests_the_first_deletion_takes_at_most_600_requests() {
    let mut world = crowd(500, 10).with_latency(10);
    world.cost_of_deleting(0).assert_is(13, 521);
}

#[test]
fn a_later_deletion_takes_at_most_60_requests_whatever_the_number_of_guests() {
    for guests in [50, 500, 5000] {
        let mut world = crowd(guests, 10).with_latency(10);
        world.cost_of_deleting(0);
        for (index, requests) in [(1, 26), (2, 25)] {
            world.run(5 * MINUTE);
            // It waits for the statistics to move.
            world.cost_of_deleting(index).assert_is(23, requests);
        }
    }
}

#[test]
fn twenty_deletions_among_5000_guests_take_one_search_and_then_the_budgets_pace() {
    let mut world = crowd(5000, 30).with_latency(100);
    world
        .at_once((0..20).map(member).map(Destroy))
        .await_silence();
    // Two requests at a time read them all in 250 s.
    let first = world.cost_until(|world| !world.deletions().is_empty());
    first.assert_is(225, 4494);
    let rest = world.cost_until(|world| world.deletions().len() == 20);
    rest.assert_is(81, 244);
}

#[test]
fn fifty_nodes_that_are_not_ready_for_good_come_to_rest() {
    for health in [Health::NotReady, Health::Silent] {
        let mut world = crowd(100, 100).with_latency(10);
        world.at_once((0..50).map(|index| SetKubelet(member(index), health)));
        let minutes = world.requests_at_rest();
        assert_eq!(minutes, [7, 8, 8, 7, 8]);
    }
}

#[test]
fn three_unmatched_nodes_among_5000_guests_come_to_rest() {
    let mut world = crowd(5000, 10).with_latency(10);
    for at in [WITNESS, WORKER, COPY] {
        world.at_once([vm(at, 1, &format!("lost-{}", at.1)), Hide(at, true)]);
    }
    let minutes = world.requests_at_rest();
    assert_eq!(world.count(NodeView::is_uninitialized), 3);
    assert_eq!(minutes, [7, 8, 10, 7, 8]);
}

#[test]
fn a_node_that_cannot_join_comes_to_rest_with_two_regions_too() {
    let mut world = empty();
    world.at_once([StopController, worker(Make::Vm, Joins::Tainted)]);
    world.after(copy(At(WEST, 100), Health::Ready));
    world.at_once([NewLeader]).run(30 * MINUTE);
    world.assert_uninitialised(is!(Ambiguous(_)));
    let mut requests = world.requests_in(5 * MINUTE);
    requests.retain(|what| !["listing", "HA groups"].contains(what));
    requests.sort();
    assert_eq!(requests, ["config", "config", "status", "status"]);
}

#[test]
fn ten_deleted_nodes_that_a_finalizer_holds_cost_nothing() {
    let mut world = crowd(50, 20).with_latency(10);
    world.at_once((0..10).map(|index| Finalizer(format!("guest-{index}"), true)));
    world.at_once((0..10).map(member).map(Destroy));
    world.cost_until(|world| world.count(|node| node.terminating) == 10);
    world.run(seconds(10));
    let mut requests = world.requests_in(MINUTE);
    requests.retain(|what| !["listing", "HA groups"].contains(what));
    assert_eq!(requests, [""; 0]);
}

#[test]
fn addresses_are_refreshed_while_the_ha_lookup_fails() {
    for discover in [false, true] {
        let mut world = lab_with(Make::Vm, Joins::WithoutNodeIp);
        world.config.features.network.discover = discover;
        world.after([
            Reload,
            SetRights(EAST, Rights::SysAudit),
            FailHa(EAST, true),
        ]);
        for _ in 0..3 {
            world.after([NewLease(WORKER)]);
            let lease = address(world.guest(WORKER).unwrap());
            assert_eq!(Vec::from_iter(world.worker().published_ips()), [lease]);
        }
    }
}

#[test]
fn a_silent_agent_is_said_once() {
    let mut world = empty();
    world.at_once([
        worker(Make::Vm, Joins::WithoutNodeIp),
        SetAgent(WORKER, Agent::Silent),
    ]);
    world.run(10 * MINUTE);
    assert_eq!(world.times_said(EventReason::NoAddress), 1);
}

#[test]
fn a_taint_that_another_controller_undoes_is_said_once() {
    let mut world = lab();
    world.at_once([Meddle(true), Stop(WORKER)]).run(10 * MINUTE);
    assert!(world.writes.len() > 20, "the taint was not put back");
    assert_eq!(world.times_said(EventReason::GuestStopped), 1);
}
