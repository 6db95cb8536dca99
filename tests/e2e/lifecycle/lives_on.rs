//! A machine that lives on, in another cluster or under another VMID, keeps its Node.

use support::kubernetes::{OUT_OF_SERVICE, Ready};
use support::proxmox::Guest;

use super::out_of_service::out_of_service;
use crate::world;

#[test]
fn a_vm_that_moved_away_or_was_restored_keeps_its_node_and_its_volumes() {
    let world = world();
    let launch = || {
        world
            .launch()
            .settings("lifecycle: {out_of_service_after: 3s}")
    };
    let first = launch().start();
    let names = ["copied", "destroyed", "moved", "restored", "witness"];
    for (vmid, name) in (101..).zip(names) {
        world.initialised(Guest::vm(vmid, name));
    }
    // `qm remote-migrate`, without and with `--delete`.
    let beating = ["copied", "moved"].map(|name| world.k8s.keep_beating(name));
    world.pve.stop(101);
    world.pve.destroy(103);
    world.outlast_a_deletion();
    for name in ["copied", "moved"] {
        assert_eq!(world.k8s.wait_for_event(name, "GuestMoved").kind, "Warning");
    }
    drop(beating);
    first.terminate();

    world.pve.restore_copy(104, 204);
    world.pve.rename(204, "other");
    world.pve.destroy(104);
    world.pve.destroy(102);
    for name in &names[..4] {
        world.k8s.set_ready(name, Ready::Unknown);
    }
    let _second = launch().start();
    world.k8s.wait_until_deleted("destroyed");
    let held_back = world.k8s.wait_for_event("restored", "DeletionHeldBack");
    assert!(held_back.message.contains("VMID 204"), "{held_back:?}");
    world.settle();
    assert_eq!(
        world.k8s.node_names(),
        ["copied", "moved", "restored", "witness"]
    );
    assert_eq!(out_of_service(&world), [""; 0]);

    world.pve.destroy(204);
    world.k8s.wait_until_deleted("restored");

    // Once its VM has run here again, it is a Node like any other.
    world.pve.start(101);
    world.k8s.wait_for_node("copied", |node| {
        !node
            .annotation("proxmox-ccm/record")
            .unwrap()
            .contains("moved")
    });
    world.pve.stop(101);
    world.k8s.wait_for_taint("copied", OUT_OF_SERVICE);
}
