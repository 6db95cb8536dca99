//! `lifecycle.out_of_service_after`: when a Node's Pods are freed, and when they must not be.

use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, OUT_OF_SERVICE, Ready, SHUTDOWN};
use support::proxmox::{Guest, Proxmox};
use support::{World, wait_for};

use crate::{BINARY, world};

const SETTINGS: &str = "lifecycle: {out_of_service_after: 3s}";
pub const POD: &str = "/api/v1/namespaces/default/pods/db-0";

pub fn stateful_set(node: &str) -> Value {
    let labels = json!({"app": "db"});
    json!({
        "metadata": {"name": "db"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"nodeName": node, "containers": [{"name": "db", "image": "db.example/db"}]},
            },
        },
    })
}

#[test]
fn a_stateful_sets_pod_is_freed_from_a_stopped_vm_and_the_taint_goes_when_it_runs() {
    let world = World::of(BINARY, Proxmox::start(), ControlPlane::private());
    // Eviction needs an index that the node lifecycle controller makes.
    let controllers = "statefulset,nodelifecycle,taint-eviction-controller,podgc,serviceaccount";
    let _manager = world
        .k8s
        .controller_manager(controllers, &["--node-monitor-grace-period=1h"]);
    let _controller = world.launch().settings(SETTINGS).start();
    world.initialised(Guest::vm(101, "worker-1"));
    let api = world.k8s.api();
    api.create(
        "/apis/apps/v1/namespaces/default/statefulsets",
        &stateful_set("worker-1"),
    );
    let uid = || Some(api.find(POD)?["metadata"]["uid"].clone());
    let stuck = wait_for("the Pod", uid);

    world.pve.stop(101);
    world.k8s.set_ready("worker-1", Ready::Unknown);

    let node = world.k8s.wait_for_taint("worker-1", OUT_OF_SERVICE);
    assert!(
        node.taints
            .contains(&format!("{OUT_OF_SERVICE}=nodeshutdown:NoExecute")),
        "{node:?}"
    );
    assert_eq!(
        world.k8s.wait_for_event("worker-1", "OutOfService").kind,
        "Warning"
    );
    // No kubelet confirms the old Pod's end, so only the taint can make room for a new one.
    wait_for("a new Pod", || uid().filter(|uid| *uid != stuck));

    world.pve.start(101);
    let booting = world
        .k8s
        .wait_for_node("worker-1", |node| !node.has_taint(OUT_OF_SERVICE));
    assert!(booting.has_taint(SHUTDOWN), "{booting:?}");
    world.k8s.set_ready("worker-1", Ready::True);
    world
        .k8s
        .wait_for_node("worker-1", |node| node.taints.is_empty());
}

pub fn out_of_service(world: &World) -> Vec<String> {
    let nodes = world.k8s.nodes().into_iter();
    nodes
        .filter(|node| node.has_taint(OUT_OF_SERVICE))
        .map(|node| node.name)
        .collect()
}

#[test]
fn a_guest_that_may_write_again_never_brings_the_taint() {
    let world = world();
    let _controller = world.launch().settings(SETTINGS).start();
    let names = [
        "hibernated",
        "restored",
        "paused",
        "in-backup",
        "beating",
        "kept",
        "dead-host",
        "stopped",
    ];
    for (vmid, name) in (101..).zip(names) {
        let host = if name == "dead-host" { "pve3" } else { "pve1" };
        world.initialised(Guest::vm(vmid, name).on(host));
    }
    world.k8s.set_label("kept", "proxmox-ccm/keep", "true");
    let _heartbeat = world.k8s.keep_beating("beating");

    world.pve.hibernate(101);
    world.pve.restore_copy(102, 202);
    world.pve.rename(202, "copy");
    world.pve.start(202);
    world.pve.pause(103);
    world.pve.lock(104, "backup");
    [102, 104, 105, 106, 107, 108]
        .into_iter()
        .for_each(|vmid| world.pve.stop(vmid));
    world.pve.kill("pve3");
    for name in names {
        let ready = if name == "beating" {
            Ready::False
        } else {
            Ready::Unknown
        };
        world.k8s.set_ready(name, ready);
    }

    world.k8s.wait_for_taint("stopped", OUT_OF_SERVICE);
    world.k8s.wait_for_taint("hibernated", SHUTDOWN);
    world.wait_for_listings(3);
    assert_eq!(out_of_service(&world), ["stopped"]);
}

#[test]
fn a_host_without_quorum_brings_the_taint_only_once_it_has_rejoined() {
    let world = world();
    let _controller = world.launch().settings(SETTINGS).start();
    world.initialised(Guest::vm(101, "worker-1"));

    world.pve.stop(101);
    world.pve.cut_off("pve1");
    let silent = world.k8s.set_ready("worker-1", Ready::Unknown);

    let event = world.k8s.wait_for_event("worker-1", "DeletionHeldBack");
    assert!(event.message.contains("quorum"), "{event:?}");
    world.settle();
    assert_eq!(world.k8s.node("worker-1"), silent);

    world.pve.rejoin("pve1");
    world.k8s.wait_for_taint("worker-1", OUT_OF_SERVICE);
}
