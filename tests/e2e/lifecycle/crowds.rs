//! What Nodes in trouble cost, and whom they hold up. `tests/simulation` has the larger sites.

use std::time::Duration;

use serde_json::json;
use support::Process;
use support::kubernetes::Ready;
use support::proxmox::{Fault, Guest};

use crate::world;

fn worker(vmid: u32) -> Guest {
    Guest::vm(vmid, &format!("worker-{vmid}"))
}

#[test]
fn ten_deleted_nodes_that_a_finalizer_holds_cost_no_request() {
    let world = world();
    let (_controller, proxy) = world.start_behind_proxy();
    world.initialised(worker(100));
    let names = Vec::from_iter((101..=110).map(|vmid| world.initialised(worker(vmid)).name));
    let set_finalizers = |finalizers: &[&str]| {
        for name in &names {
            let patch = json!({"metadata": {"finalizers": finalizers}});
            world.k8s.patch_node(name, &patch);
        }
    };
    set_finalizers(&["example.com/hold"]);
    for (vmid, name) in (101..).zip(&names) {
        world.pve.destroy(vmid);
        world.k8s.set_ready(name, Ready::Unknown);
    }
    for name in &names {
        world.k8s.wait_for_event(name, "DeletingNode");
    }
    world.settle();
    world.pve.log().clear();
    let before = proxy.requests().len();

    world.outlast_a_deletion();

    let mut paths = world.pve.log().paths();
    let mut writes = proxy.requests().split_off(before);
    let held = world.k8s.node_names().len();
    set_finalizers(&[]);
    paths.retain(|path| !path.contains("/cluster/resources") && !path.contains("/cluster/ha/"));
    writes.retain(|request| request.method != "GET" && !request.line().contains("/leases/"));
    assert_eq!((held, paths, writes), (11, vec![], vec![]));
}

#[test]
fn among_2000_guests_check_and_status_say_what_takes_so_long() {
    let world = world();
    let with_id = |vmid, id: &str| world.boot(worker(vmid)).untainted().provider_id(id);
    world.k8s.join(&with_id(701, "proxmox://elsewhere/701"));
    let stopped = with_id(702, "proxmox://cluster-1/702");
    world.k8s.join(&stopped.ready(Ready::Unknown));
    world.pve.stop(702);
    for vmid in 10_000..12_000 {
        world.pve.create(worker(vmid));
    }
    // At this pace the search takes longer than the test waits for anything.
    let latency = Fault::latency(Duration::from_millis(500));
    world.pve.inject(latency.on("/qemu/1"));
    let launch = world.launch();
    let commands = ["check", "status"].map(|it| Process::spawn(it, &mut launch.command(&[it])));

    for command in &commands {
        command.wait_for_log("Searching for copies of worker-702");
    }
    world.pve.heal();

    let [check, status] = commands.map(Process::finish);
    assert!(check.stdout.contains("worker-701"), "{check:#?}");
    assert!(status.stdout.contains("worker-702"), "{status:#?}");
}
