//! One instance writes, though leaders are frozen, cut off or killed, and clocks disagree.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use support::kubernetes::{HEARTBEATS, LEASE_NAME, LEASES, Node, NodeState, Proxy, Ready, Request};
use support::proxmox::Guest;
use support::{Controller, Launch, World, wait_until};

use crate::helpers::site::said;
use crate::world;

const SHORT_LEASE: &[&str] = &[
    "--leader-elect-lease-duration=10s",
    "--leader-elect-renew-deadline=6s",
    "--leader-elect-retry-period=1s",
];

fn start(world: &World, launch: Launch) -> (Controller, Proxy) {
    let proxy = world.proxy();
    (launch.flags(SHORT_LEASE).through(&proxy).start(), proxy)
}

/// A leader writes to such a Node as soon as it sees it, without asking Proxmox.
fn bare_metal(name: &str) -> Node {
    Node::new(name).label("proxmox-ccm/bare-metal", "true")
}

#[test]
fn a_leader_frozen_beyond_its_lease_starts_no_write_when_it_wakes() {
    let world = world();
    let (frozen, proxy) = start(&world, world.launch());
    let first = world.k8s.wait_for_leader();
    // It will find a Node to initialise, a patch to repeat and an Event to post again.
    let is_refused = |it: &Request| it.path.ends_with("/events") || it.path.ends_with("/refused");
    proxy.refuse(503, is_refused);
    world.initialised(Guest::vm(101, "worker-1"));
    world.k8s.join(&bare_metal("refused"));
    proxy.wait_for_request(|request| request.path.ends_with("/refused"));

    frozen.signal("STOP");
    world.k8s.join(&bare_metal("new"));
    let idle = world.launch().flag("--controllers=cloud-node-lifecycle");
    let (successor, _successors_proxy) = start(&world, idle);
    world.k8s.wait_for_leader_other_than(&first.holder);
    proxy.heal();
    let writes = proxy.count(Request::is_write);
    frozen.signal("CONT");

    frozen.wait_for_log("standing by; the leader is");
    assert_eq!(proxy.count(Request::is_write), writes);
    assert!(!world.k8s.node("new").is_initialised());
    assert_eq!(successor.terminate(), Some(0));
    world.k8s.wait_until_initialised("new");
}

#[test]
fn a_leader_that_is_cut_off_stops_before_another_starts_and_stands_by() {
    let world = world();
    let (first, first_proxy) = start(&world, world.launch());
    world.k8s.wait_for_leader();
    let (second, second_proxy) = start(&world, world.launch());
    second.wait_for_status("the leader is");

    // Only its renewals hang, so nothing but its own clock keeps it from writing.
    let renewals = first_proxy.hold(Request::is_election);
    second.wait_for_log("leading as");
    assert_eq!(first.log_lines_with("lost the Lease").len(), 1);
    world.initialised(Guest::vm(101, "worker-1"));
    drop(renewals);
    first.wait_for_log("standing by; the leader is");
    assert_eq!(first_proxy.writes(), [""; 0]);

    second_proxy.cut_off();
    wait_until("the first to lead again", || {
        first.log_lines_with("leading as").len() == 2
    });
    assert_eq!(second.log_lines_with("lost the Lease").len(), 1);
    second_proxy.heal();
    second.wait_for_status("the leader is");
    world.initialised(Guest::vm(102, "worker-2"));
    assert_eq!(said(&second, "worker-2", ""), [""; 0]);
}

/// A Lease as a machine writes it whose clock is this many hours ahead.
fn lease(name: &str, hours: i64) -> Value {
    let time = format!(
        "{:.6}",
        Timestamp::now() + SignedDuration::from_hours(hours)
    );
    json!({
        "metadata": {"name": name},
        "spec": {"holderIdentity": "other", "leaseDurationSeconds": 8, "renewTime": time},
    })
}

#[test]
fn a_leaders_clock_that_is_hours_off_neither_loses_nor_keeps_it_the_lease() {
    let world = world();
    let (api, path) = (world.k8s.api(), format!("{LEASES}/{LEASE_NAME}"));
    api.create(LEASES, &lease(LEASE_NAME, -5));
    let (standby, proxy) = start(&world, world.launch());
    standby.wait_for_status("the leader is other");
    let since = Timestamp::now();

    wait_until("more than the Lease's duration of renewals", || {
        api.patch(&path, &lease(LEASE_NAME, -5));
        Timestamp::now() > since + SignedDuration::from_secs(10)
    });
    assert_eq!(proxy.count(Request::is_write), 0);

    api.patch(&path, &lease(LEASE_NAME, 5));
    world.initialised(Guest::vm(101, "worker-1"));
}

#[test]
fn a_kubelets_clock_that_is_hours_off_makes_it_neither_silent_nor_alive() {
    let world = world();
    let _controller = world.start();
    world.initialised(Guest::vm(100, "witness"));
    let api = world.k8s.api();
    for (vmid, name, hours) in [(101, "behind-and-alive", -5), (102, "ahead-and-dead", 5)] {
        world.initialised(Guest::vm(vmid, name));
        api.create(HEARTBEATS, &lease(name, hours));
        world.pve.destroy(vmid);
        world.k8s.set_ready(name, Ready::False);
    }
    let alive = world.k8s.node("behind-and-alive");

    wait_until("the dead one to go", || {
        let path = format!("{HEARTBEATS}/{}", alive.name);
        api.patch(&path, &lease(&alive.name, -5));
        world.k8s.find_node("ahead-and-dead").is_none()
    });

    assert_eq!(world.k8s.node(&alive.name), alive);
    let event = world.k8s.wait_for_event(&alive.name, "DeletionHeldBack");
    assert!(
        event.message.contains("still sends heartbeats"),
        "{event:?}"
    );
}

#[test]
fn the_next_leader_finishes_a_node_wherever_the_last_was_killed() {
    let world = world();
    let (leader, proxy) = start(&world, world.launch());
    let join = |vmid, name: &str, host| {
        let node = world.boot(Guest::vm(vmid, name).on(host));
        // Its addresses differ from the kubelet's, so they have to be written.
        world.k8s.join(&node.address("InternalIP", "172.16.9.9"));
        (vmid, name.to_owned(), host)
    };
    let mut nodes = vec![join(100, "undisturbed", "pve1")];
    let model = world.k8s.wait_until_initialised("undisturbed");

    // Each write is caught on its way. It is then lost, or arrives after its sender's death.
    let mut holds = Vec::new();
    for (vmid, name, suffix, arrives) in [
        (101, "addresses-lost", "/status", false),
        (102, "addresses-arrive", "/status", true),
        (103, "update-lost", "", false),
        (104, "update-arrives", "", true),
    ] {
        let line = format!("PATCH /api/v1/nodes/{name}{suffix}");
        let hold = proxy.hold(move |request| request.line() == line);
        nodes.push(join(vmid, name, "pve1"));
        hold.wait();
        holds.push((hold, arrives));
    }
    let mut gates = Vec::new();
    for (vmid, name, host, path) in [
        (105, "reading-its-config", "pve2", "/105/config"),
        (106, "reading-the-list", "pve3", "/cluster/resources"),
    ] {
        let gate = world.pve.hold(path);
        nodes.push(join(vmid, name, host));
        gate.wait_for(1);
        gates.push(gate);
    }

    leader.kill();
    drop(gates);
    for (hold, _) in holds.into_iter().filter(|(_, arrives)| *arrives) {
        hold.release();
    }
    let _next = start(&world, world.launch());

    let keys = |node: &NodeState| {
        let keys = node.labels.keys().chain(node.annotations.keys());
        keys.cloned().collect::<Vec<_>>()
    };
    for (vmid, name, host) in nodes {
        let node = world.k8s.wait_until_initialised(&name);
        assert_eq!(node.provider_id, format!("proxmox://cluster-1/{vmid}"));
        assert_eq!(node.label("proxmox-ccm/host"), Some(host));
        assert_eq!((keys(&node), &node.taints), (keys(&model), &model.taints));
        let addresses = [
            format!("InternalIP 172.16.0.{vmid}"),
            format!("Hostname {name}"),
        ];
        assert_eq!(node.addresses, addresses);
    }
}
