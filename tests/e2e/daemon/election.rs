//! One instance leads, among our own kind and against client-go.

use serde_json::json;
use support::kubernetes::{ControllerManager, LEASE_NAME, LEASES, Proxy, Request, Rights};
use support::proxmox::Guest;
use support::{Controller, Launch, World, wait_until};

use crate::world;

/// Runs out while a test waits.
const SHORT_LEASE: &[&str] = &[
    "--leader-elect-lease-duration=10s",
    "--leader-elect-renew-deadline=8s",
    "--leader-elect-retry-period=1s",
];

/// Outlasts any test, so only a release can end it.
const LONG_LEASE: &[&str] = &[
    "--leader-elect-lease-duration=1h",
    "--leader-elect-renew-deadline=30m",
];

/// Starts a controller, and waits until it has seen who holds the Lease.
fn start_standby(world: &World, launch: Launch) -> (Controller, Proxy) {
    let proxy = world.proxy();
    world.k8s.wait_for_leader();
    let standby = launch.through(&proxy).start();
    standby.wait_for_status("the leader is");
    (standby, proxy)
}

/// The real client-go, contending for our Lease.
pub fn start_rival(world: &World, flags: &[&str]) -> ControllerManager {
    let name = format!("--leader-elect-resource-name={LEASE_NAME}");
    let flags = [&["--leader-elect=true", &name], flags].concat();
    world.k8s.controller_manager("ttl", &flags)
}

/// Waits until the holder has renewed for longer than a short Lease lasts.
pub fn assert_keeps_the_lease(world: &World) {
    let first = world.k8s.wait_for_leader();
    let time = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_second();
    let last = world
        .k8s
        .wait_for_lease(|lease| time(&lease.renew_time) > time(&first.renew_time) + 15);
    assert_eq!(
        (last.holder, last.transitions, last.acquire_time),
        (first.holder, first.transitions, first.acquire_time)
    );
}

#[test]
fn a_standby_writes_nothing_while_the_leader_renews() {
    let world = world();
    let _leader = world.launch().flags(SHORT_LEASE).start();
    let (_standby, proxy) = start_standby(&world, world.launch().flags(SHORT_LEASE));

    world.initialised(Guest::vm(101, "worker-1"));
    assert_keeps_the_lease(&world);

    assert_eq!(proxy.count(Request::is_write), 0);
}

#[test]
fn after_sigterm_the_standby_learns_of_the_release_from_its_watch() {
    let world = world();
    let leader = world.launch().flags(LONG_LEASE).start();
    let never_polls = world
        .launch()
        .flags(LONG_LEASE)
        .flag("--leader-elect-retry-period=10m");
    let (_standby, proxy) = start_standby(&world, never_polls);
    proxy.wait_for_request(|request| request.is_election() && request.is_watch());
    let first = world.k8s.wait_for_leader();

    assert_eq!(leader.terminate(), Some(0));

    let second = world.k8s.wait_for_leader_other_than(&first.holder);
    assert_eq!((first.transitions, second.transitions), (0, 1));
    world.initialised(Guest::vm(101, "worker-1"));
}

#[test]
fn a_standby_that_may_not_watch_the_lease_polls_it() {
    let world = world();
    let leader = world.launch().flags(LONG_LEASE).start();
    let _standby = start_standby(&world, world.launch().rights(Rights::GoController));

    assert_eq!(leader.terminate(), Some(0));

    world.initialised(Guest::vm(101, "worker-1"));
}

#[test]
fn after_sigkill_the_standby_takes_over_when_the_lease_runs_out() {
    let world = world();
    let leader = world.launch().flags(SHORT_LEASE).start();
    let _standby = start_standby(&world, world.launch().flags(SHORT_LEASE));

    leader.kill();
    let last = world.k8s.wait_for_leader();

    world.initialised(Guest::vm(101, "worker-1"));
    let next = world.k8s.wait_for_leader_other_than(&last.holder);
    let time = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_second();
    assert!(
        time(&next.acquire_time) >= time(&last.renew_time) + 10,
        "{last:?}, then {next:?}"
    );
}

#[test]
fn client_go_stands_by_while_we_lead_and_takes_over_when_we_release() {
    let world = world();
    let leader = world.launch().flags(SHORT_LEASE).start();
    let ours = world.k8s.wait_for_leader();
    let rival = start_rival(&world, SHORT_LEASE);
    rival.wait_for_log("attempting to acquire leader lease");

    assert_keeps_the_lease(&world);
    assert_eq!(world.k8s.wait_for_leader().holder, ours.holder);
    assert_eq!(leader.terminate(), Some(0));

    rival.wait_for_log("successfully acquired lease");
    assert_eq!(
        world
            .k8s
            .wait_for_leader_other_than(&ours.holder)
            .transitions,
        1
    );
}

#[test]
fn we_stand_by_while_client_go_leads_and_take_over_when_it_dies() {
    let world = world();
    let rival = start_rival(&world, SHORT_LEASE);
    let (_standby, proxy) = start_standby(&world, world.launch().flags(SHORT_LEASE));
    world.join(Guest::vm(101, "worker-1"));

    assert_keeps_the_lease(&world);
    assert_eq!(proxy.count(Request::is_write), 0);
    rival.kill();

    world.k8s.wait_until_initialised("worker-1");
    assert_eq!(world.k8s.wait_for_leader().transitions, 1);
}

#[test]
fn the_flags_name_the_lease_and_set_its_duration() {
    let world = world();
    let flags = [
        "--leader-elect-resource-namespace=kube-node-lease",
        "--leader-elect-resource-name=ours",
        "--leader-elect-lease-duration=1m",
    ];
    let _controller = world
        .launch()
        .rights(Rights::GoController)
        .flags(&flags)
        .start();

    let path = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/ours";
    wait_until("the Lease", || world.k8s.api().find(path).is_some());

    assert_eq!(
        world.k8s.api().get(path)["spec"]["leaseDurationSeconds"],
        60
    );
    assert_eq!(world.k8s.lease(), None);
}

#[test]
fn without_election_it_works_and_takes_no_lease() {
    let world = world();
    let _controller = world.launch().flag("--leader-elect=false").start();

    world.initialised(Guest::vm(101, "worker-1"));

    assert_eq!(world.k8s.lease(), None);
}

#[test]
fn a_lease_that_has_counted_all_the_transitions_it_can_is_still_taken() {
    let world = world();
    let lease = json!({"metadata": {"name": LEASE_NAME}, "spec": {"leaseTransitions": i32::MAX}});
    world.k8s.api().create(LEASES, &lease);
    let _controller = world.start();

    world.initialised(Guest::vm(101, "worker-1"));
}
