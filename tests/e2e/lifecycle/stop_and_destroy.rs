//! cloud-node-lifecycle: what becomes of a Node whose VM stops or goes.

use support::kubernetes::{Ready, SHUTDOWN};
use support::proxmox::Guest;
use support::{World, wait_for_eq};

use crate::world;

/// `worker-1` is VM 101. `witness` shows that the URL leads to the right Proxmox cluster.
fn initialise_two(world: &World) {
    world.initialised(Guest::vm(101, "worker-1").on("pve2"));
    world.initialised(Guest::vm(102, "witness"));
}

#[test]
fn a_silent_node_whose_vm_is_gone_is_deleted_with_the_proof() {
    let world = world();
    world.pve.only_vm_audit();
    let (_controller, proxy) = world.start_behind_proxy();
    initialise_two(&world);

    world.pve.destroy(101);
    let silent = world.k8s.set_ready("worker-1", Ready::Unknown);

    wait_for_eq(|| world.k8s.node_names(), ["witness"]);
    let event = world.k8s.wait_for_event("worker-1", "DeletingNode");
    assert!(
        event.message.contains("101") && event.message.contains("cluster-1"),
        "{event:?}"
    );
    let delete = proxy.wait_for_request(|request| request.method == "DELETE");
    assert_eq!(delete.body["preconditions"]["uid"], silent.uid);
    assert!(
        delete.body["preconditions"]["resourceVersion"].is_string(),
        "{delete:?}"
    );
}

#[test]
fn a_ready_node_is_never_deleted() {
    let world = world();
    let _controller = world.start();
    initialise_two(&world);
    let before = world.k8s.node("worker-1");

    world.pve.destroy(101);

    world.outlast_a_deletion();
    assert_eq!(world.k8s.node("worker-1"), before);
}

#[test]
fn a_node_that_is_not_ready_stays_while_its_kubelet_beats() {
    let world = world();
    let _controller = world.start();
    initialise_two(&world);
    let heartbeat = world.k8s.keep_beating("worker-1");

    world.pve.destroy(101);
    let sick = world.k8s.set_ready("worker-1", Ready::False);

    // With 30 s of heartbeats, its machine would count as moved.
    world.k8s.wait_for_event("worker-1", "DeletionHeldBack");
    world.wait_for_listings(1);
    assert_eq!(world.k8s.node("worker-1"), sick);
    drop(heartbeat);
    world.k8s.wait_until_deleted("worker-1");
}

#[test]
fn a_node_with_no_ready_condition_and_no_heartbeat_goes_with_its_vm() {
    let world = world();
    let _controller = world.start();
    world.initialised(Guest::vm(102, "witness"));
    let node = world.boot(Guest::vm(101, "worker-1"));
    world.k8s.join(&node.without_conditions());
    world.k8s.wait_until_initialised("worker-1");

    world.pve.destroy(101);

    world.k8s.wait_until_deleted("worker-1");
}

#[test]
fn a_silent_node_whose_vm_runs_is_left_alone() {
    let world = world();
    let _controller = world.start();
    initialise_two(&world);

    let silent = world.k8s.set_ready("worker-1", Ready::Unknown);

    world.outlast_a_deletion();
    assert_eq!(world.k8s.node("worker-1"), silent);
}

#[test]
fn a_stopped_vms_node_is_tainted_until_it_is_ready_again() {
    let world = world();
    world.pve.only_vm_audit();
    let _controller = world.start();
    initialise_two(&world);

    world.pve.stop(101);
    world.k8s.set_ready("worker-1", Ready::Unknown);
    let tainted = world.k8s.wait_for_taint("worker-1", SHUTDOWN);
    assert_eq!(tainted.taints, [format!("{SHUTDOWN}:NoSchedule")]);

    world.pve.start(101);
    world.settle();
    assert_eq!(world.k8s.node("worker-1"), tainted);

    world.k8s.set_ready("worker-1", Ready::True);
    wait_for_eq(|| world.k8s.node("worker-1").taints, [""; 0]);
}

#[test]
fn a_ready_node_is_not_tainted_though_its_vm_is_listed_as_stopped() {
    let world = world();
    let _controller = world.start();
    let ready = world.initialised(Guest::vm(101, "worker-1"));

    world.pve.stop(101);

    world.settle();
    assert_eq!(world.k8s.node("worker-1"), ready);
}

#[test]
fn a_node_without_a_witness_stays_and_an_event_says_how_to_remove_it() {
    let world = world();
    let node = world
        .boot(Guest::vm(101, "worker-1"))
        .provider_id("proxmox://cluster-1/101");
    world.pve.destroy(101);
    world.pve.create(Guest::vm(900, "unrelated"));
    let silent = world.k8s.join(&node.untainted().ready(Ready::Unknown));
    let _controller = world.start();

    let event = world.k8s.wait_for_event("worker-1", "DeletionHeldBack");

    assert_eq!(event.kind, "Warning");
    assert!(
        event.message.contains("kubectl delete node worker-1"),
        "{event:?}"
    );
    world.outlast_a_deletion();
    assert_eq!(world.k8s.node("worker-1"), silent);
}

#[test]
fn the_lifecycle_controller_alone_deletes_and_taints() {
    let world = world();
    for (vmid, name) in [(101, "destroyed"), (102, "stopped"), (103, "witness")] {
        let id = format!("proxmox://cluster-1/{vmid}");
        world.k8s.join(
            &world
                .boot(Guest::vm(vmid, name))
                .provider_id(&id)
                .untainted(),
        );
    }
    let _controller = world
        .launch()
        .flag("--controllers=*,-cloud-node-controller")
        .start();

    world.pve.destroy(101);
    world.pve.stop(102);
    world.k8s.set_ready("destroyed", Ready::Unknown);
    world.k8s.set_ready("stopped", Ready::Unknown);

    let stopped = world.k8s.wait_for_taint("stopped", SHUTDOWN);
    assert_eq!(stopped.label_list(), ["kubernetes.io/hostname=stopped"]);
    wait_for_eq(|| world.k8s.node_names(), ["stopped", "witness"]);
}

#[test]
fn the_node_controller_alone_neither_deletes_nor_taints() {
    let world = world();
    let _controller = world.launch().flag("--controllers=cloud-node").start();
    initialise_two(&world);
    world.initialised(Guest::vm(103, "worker-3"));

    world.pve.destroy(101);
    world.pve.stop(103);
    world.k8s.set_ready("worker-1", Ready::Unknown);
    world.k8s.set_ready("worker-3", Ready::Unknown);

    let before = world.k8s.nodes();
    world.outlast_a_deletion();
    assert_eq!(world.k8s.nodes(), before);
}
