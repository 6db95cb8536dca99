//! Each runbook of the manual, step by step. That for retiring a host is with the tests of `setup`.

use serde_json::{Value, json};
use support::kubernetes::{NODES, Node, OUT_OF_SERVICE, Ready};
use support::manual::block;
use support::proxmox::{Guest, Proxmox};
use support::{Launch, REGION, World, config, wait_for_eq};

use crate::world;

const PAGE: &str = "docs/runbooks.md";

/// Runs that line of the block which begins with `opening`.
#[track_caller]
fn kubectl(world: &World, opening: &str) {
    let block = block(PAGE, opening);
    let line = block.lines().find(|it| it.starts_with(opening)).unwrap();
    let outcome = world.k8s.kubectl(&Vec::from_iter(line.split(' ').skip(1)));
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
}

/// One field of each Node in `status`.
fn status(launch: &Launch, field: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(&launch.run(&["status", "-ojson"]).stdout).unwrap();
    let nodes = all["nodes"].as_array().unwrap().iter();
    nodes.map(|node| node[field].clone()).collect()
}

#[track_caller]
fn wait_until_all_is_well(launch: &Launch, nodes: usize) {
    wait_for_eq(|| status(launch, "summary"), vec!["up to date"; nodes]);
}

/// Gives its new providerID.
fn register_anew(world: &World, name: &str, uuid: &str) -> String {
    world.k8s.delete_node(name);
    let node = Node::new(name).uuid(uuid).node_ip("172.16.0.9");
    world.k8s.join(&node);
    world.k8s.wait_until_initialised(name).provider_id
}

/// `worker-1` in VM 101 on pve2, and `worker-2` in VM 102 on pve1.
fn two_workers(world: &World) {
    world.initialised(Guest::vm(101, "worker-1").on("pve2"));
    world.initialised(Guest::vm(102, "worker-2"));
}

#[test]
fn a_cluster_that_exists_already() {
    let world = world();
    let old = |vmid, name| world.boot(Guest::vm(vmid, name)).untainted();
    world.k8s.join(&old(101, "plain"));
    world.k8s.join(&old(102, "k3s").provider_id("k3s://k3s"));
    let launch = || world.launch().settings("features: {adopt_nodes: true}");
    let _controller = launch().start();

    let adopted = "proxmox://cluster-1/101";
    wait_for_eq(|| world.k8s.node("plain").provider_id, adopted);
    let k3s = world.k8s.wait_for_label("k3s", "proxmox-ccm/host", "pve1");
    assert_eq!(k3s.provider_id, "k3s://k3s");
    let id = register_anew(&world, "k3s", &world.pve.uuid(102));
    assert_eq!(id, "proxmox://cluster-1/102");
    wait_until_all_is_well(&launch(), 2);
}

#[test]
fn resizing_a_vm() {
    let world = world();
    let _controller = world.start();
    world.initialised(Guest::vm(101, "worker-1"));

    kubectl(&world, "kubectl drain");
    let resize = |vm: Guest| vm.pending("cores", 4).pending("memory", "8192");
    world.pve.edit(101, resize);
    world.pve.stop(101);
    world.pve.start(101);
    kubectl(&world, "kubectl uncordon");

    let size = "node.kubernetes.io/instance-type";
    world.k8s.wait_for_label("worker-1", size, "4VCPU-8GB");
    wait_until_all_is_well(&world.launch(), 1);
}

#[test]
fn replacing_a_vm_with_terraform() {
    let world = world();
    let _controller = world.start();
    for (vmid, name) in (101..).zip(["renamed", "same", "renumbered", "untouched"]) {
        world.initialised(Guest::vm(vmid, name));
    }

    world.pve.destroy(101);
    world.k8s.set_ready("renamed", Ready::Unknown);
    world.initialised(Guest::vm(111, "renamed-2"));

    world.pve.replace(world.pve.guest(102).rebuilt());
    let before = world.k8s.set_ready("same", Ready::Unknown);

    world.k8s.delete_node("renumbered");
    world.pve.destroy(103);
    world.initialised(Guest::vm(113, "renumbered"));

    world.k8s.wait_until_deleted("renamed");
    let taken_over = json!({"status": {"nodeInfo": {"systemUUID": world.pve.uuid(102)}}});
    let path = format!("{NODES}/same/status");
    world.k8s.api().patch(&path, &taken_over);
    assert_eq!(world.k8s.set_ready("same", Ready::True).uid, before.uid);
    wait_until_all_is_well(&world.launch(), 4);
}

#[test]
fn restoring_a_vm() {
    let world = world();
    let _controller = world.start();
    two_workers(&world);
    let backup = world.pve.guest(101);

    kubectl(&world, "kubectl label node worker-1 proxmox-ccm/keep=");
    world.pve.destroy(101);
    world.k8s.set_ready("worker-1", Ready::Unknown);
    world.outlast_a_deletion();
    world.pve.create(backup);
    world.k8s.set_ready("worker-1", Ready::True);
    kubectl(&world, "kubectl label node worker-1 proxmox-ccm/keep-");
    wait_until_all_is_well(&world.launch(), 2);

    world.pve.restore_copy(101, 201);
    world.pve.destroy(101);
    world.k8s.set_ready("worker-1", Ready::Unknown);
    world.outlast_a_deletion();
    world.pve.start(201);
    world.k8s.set_ready("worker-1", Ready::True);
    world.k8s.wait_for_event("worker-1", "StaleProviderID");
    let id = register_anew(&world, "worker-1", &world.pve.uuid(201));
    assert_eq!(id, "proxmox://cluster-1/201");
    wait_until_all_is_well(&world.launch(), 2);
}

#[test]
fn moving_a_vm_to_another_proxmox_cluster() {
    let (world, target) = (world(), Proxmox::start());
    target.create(Guest::vm(100, "resident"));
    let regions = [(REGION, &world.pve), ("cluster-2", &target)];
    let both = config(&regions.map(|(name, pve)| world.cluster(name, pve)));
    let _controller = world.launch().config(&both).start();
    two_workers(&world);

    target.create(world.pve.guest(101));
    world.pve.destroy(101);

    world.k8s.wait_for_event("worker-1", "StaleProviderID");
    let id = register_anew(&world, "worker-1", &target.uuid(101));
    assert_eq!(id, "proxmox://cluster-2/101");
    wait_until_all_is_well(&world.launch().config(&both), 2);
}

#[test]
fn a_power_cut() {
    let world = world();
    let before = world.start();
    two_workers(&world);
    before.kill();
    for (vmid, name) in [(101, "worker-1"), (102, "worker-2")] {
        world.pve.stop(vmid);
        world.k8s.set_ready(name, Ready::Unknown);
    }
    world.pve.kill("pve2");
    world.pve.kill("pve3");

    let controller = world.start();
    controller.wait_for_status("no quorum");
    world.pve.revive("pve2");
    world.pve.revive("pve3");
    world.pve.start(102);
    world.k8s.set_ready("worker-2", Ready::True);

    world.k8s.wait_for_event("worker-1", "GuestStopped");
    let guests = status(&world.launch(), "guest_state");
    assert_eq!(guests, ["stopped", "running"]);
    world.pve.start(101);
    world.k8s.set_ready("worker-1", Ready::True);
    wait_until_all_is_well(&world.launch(), 2);
}

#[test]
fn a_dead_host() {
    let world = world();
    let _controller = world.start();
    two_workers(&world);
    world.pve.stop(101);
    world.pve.kill("pve2");
    world.k8s.set_ready("worker-1", Ready::Unknown);

    let line = block(PAGE, "confirm-down");
    let arguments = Vec::from_iter(line.split_whitespace().skip(1));
    let outcome = world.launch().run(&arguments);
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    assert!(world.k8s.node("worker-1").has_taint(OUT_OF_SERVICE));

    world.pve.revive("pve2");
    world.pve.start(101);
    wait_for_eq(
        || world.k8s.node("worker-1").has_taint(OUT_OF_SERVICE),
        false,
    );
    world.k8s.set_ready("worker-1", Ready::True);
    wait_until_all_is_well(&world.launch(), 2);
}
