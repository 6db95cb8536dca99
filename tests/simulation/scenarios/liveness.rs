//! Every wait ends: how long it takes on a slow and crowded Proxmox, and for how many requests.

use proxmox_ccm::model::{EventReason, Ready};

use super::load::{crowd, member};
use super::*;
use crate::cluster::{Agent, Condition, address};

const MINUTE: Duration = seconds(60);

/// The time that something took, and the requests that were made in it.
#[derive(Debug)]
struct Cost {
    seconds: u64,
    requests: usize,
}

impl Cost {
    #[track_caller]
    fn assert_within(self, seconds: u64, requests: usize) {
        assert!(
            self.seconds <= seconds && self.requests <= requests,
            "{self:?}"
        );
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

    /// These Nodes turn silent as their VMs change, as in the benchmark.
    fn silence_at_once(&mut self, members: impl Iterator<Item = u32>, change: fn(At) -> Change) {
        for index in members {
            self.apply(change(member(index)));
            let node = self.store.nodes.get_mut(&*format!("guest-{index}"));
            node.unwrap().heartbeat = Time::ZERO;
        }
        self.store.mark_silent(seconds(20), self.now);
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
    cost.assert_within(60, 900);
}

#[test]
fn among_100_nodes_that_are_not_ready_one_is_deleted_within_a_minute() {
    for health in [Health::NotReady, Health::Silent] {
        let mut world = crowd(101, 101).with_latency(200);
        world.after((1..101).map(|index| SetKubelet(member(index), health)));
        world.cost_of_deleting(0).assert_within(30, 1200);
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
    cost.assert_within(1, 10);
    assert!(world.requests_in(seconds(1)).len() >= 10, "no search ran");
}

#[test]
fn a_join_waits_for_less_than_one_of_eight_silent_agents() {
    let mut world = crowd(10, 0).with_latency(10);
    for index in 0..8 {
        let (at, name) = (member(100 + index), format!("slow-{index}"));
        let create = Create(at, index as usize % 2, name, Make::Vm, Joins::WithoutNodeIp);
        world.at_once([create, SetAgent(at, Agent::Silent)]);
    }
    world.apply(Create(
        WORKER,
        2,
        "worker".into(),
        Make::Vm,
        Joins::WithoutNodeIp,
    ));
    world.cost_until(|world| world.names().contains(&"worker"));
    let cost = world.cost_until(|world| world.worker().published_ips().next().is_some());
    cost.assert_within(1, 40);
}

#[test]
fn a_host_that_hangs_costs_a_search_two_time_outs_not_one_for_each_guest() {
    let mut world = crowd(300, 10).with_latency(10);
    world.apply(SetHost(EAST, 2, Condition::Hanging));
    world.silence_at_once(1..2, Destroy);
    let cost = world.cost_until(|world| !world.deletions().is_empty());
    cost.assert_within(20, 250);
}

#[test]
fn every_config_is_read_for_certificates_and_again_when_it_is_old() {
    let mut world = crowd(300, 1).with_latency(10);
    world.at_once([bystander(COPY, "edge", Make::Container), Ail(EAST, 1, true)]);
    world.run(seconds(10));
    let configs_read = |world: &mut World| {
        world.requests.clear();
        for _ in 0..20 {
            let now = world.instant();
            let engine = &mut world.leader.as_mut().unwrap().engine;
            if engine.read_all_configs(10 * MINUTE, now) {
                return world.requests.iter().filter(|it| **it == "config").count();
            }
            world.run(seconds(1));
        }
        panic!("the host that cannot be read holds it up");
    };
    assert!((200..=210).contains(&configs_read(&mut world)));
    world.run(8 * MINUTE);
    assert_eq!(configs_read(&mut world), 0);
    world.run(2 * MINUTE);
    assert!((200..=210).contains(&configs_read(&mut world)));
}

#[test]
fn among_500_guests_the_first_deletion_takes_at_most_600_requests() {
    let mut world = crowd(500, 10).with_latency(10);
    world.cost_of_deleting(0).assert_within(15, 600);
}

#[test]
fn a_later_deletion_takes_at_most_60_requests_whatever_the_number_of_guests() {
    for guests in [50, 500, 5000] {
        let mut world = crowd(guests, 10).with_latency(10);
        world.cost_of_deleting(0);
        for index in [1, 2] {
            world.run(5 * MINUTE);
            // It waits for the statistics to move.
            world.cost_of_deleting(index).assert_within(25, 60);
        }
    }
}

#[test]
fn twenty_deletions_among_5000_guests_take_one_search_and_then_the_budgets_minute() {
    let mut world = crowd(5000, 30).with_latency(100);
    world.silence_at_once(0..20, Destroy);
    // Two requests at a time for each of three hosts read them all in 84 s.
    let cost = world.cost_until(|world| world.deletions().len() == 20);
    cost.assert_within(171, 5500);
}

#[test]
fn fifty_nodes_that_are_not_ready_for_good_come_to_rest() {
    for health in [Health::NotReady, Health::Silent] {
        let mut world = crowd(100, 100).with_latency(10);
        world.at_once((0..50).map(|index| SetKubelet(member(index), health)));
        let minutes = world.requests_at_rest();
        assert!(minutes.iter().all(|it| *it <= 12), "{minutes:?}");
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
    assert!(minutes.iter().all(|it| *it <= 12), "{minutes:?}");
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
    assert!(requests.len() <= 6, "{requests:?}");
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
