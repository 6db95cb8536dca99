//! `--dry-run`: the controller says what it would do, and does none of it.

use support::kubernetes::Ready;
use support::proxmox::Guest;

use crate::world;

#[test]
fn it_logs_each_change_once_and_neither_writes_nor_touches_the_lease() {
    let world = world();
    world.join(Guest::vm(101, "joining"));
    for (vmid, name) in [(102, "stopped"), (103, "gone")] {
        let node = world
            .boot(Guest::vm(vmid, name))
            .untainted()
            .ready(Ready::Unknown);
        world
            .k8s
            .join(&node.provider_id(&format!("proxmox://cluster-1/{vmid}")));
    }
    world.pve.stop(102);
    world.pve.destroy(103);
    let (proxy, before) = (world.proxy(), world.k8s.nodes());

    let controller = world.launch().through(&proxy).flag("--dry-run").start();
    controller.wait_for_log("Node gone: dry run: would delete");
    world.pve.log().clear();
    world.outlast_a_deletion();
    assert_eq!(world.pve.log().count("nextid"), 0, "it is proven once");
    assert_eq!(controller.terminate(), Some(0));

    let changes = [
        "Node joining: dry run: would set providerID proxmox://cluster-1/101",
        "add taint node.cloudprovider.kubernetes.io/shutdown",
        "Node gone: dry run: would delete",
        "dry run: would",
    ];
    let times = changes.map(|change| controller.log_lines_with(change).len());
    assert_eq!(times, [1, 1, 1, 3]);
    assert_eq!(
        proxy.count(|request| request.is_write() || request.is_election()),
        0
    );
    assert_eq!((world.k8s.nodes(), world.k8s.lease()), (before, None));
}

#[test]
fn it_works_beside_the_controller_that_holds_the_lease() {
    let world = world();
    let _leader = world.start();
    let holder = world.k8s.wait_for_leader().holder;
    world.initialised(Guest::vm(101, "worker-1"));

    let trial = world
        .launch()
        .flag("--dry-run")
        .settings("features: {tags: {gpu: {labels: {gpu: a}}}}")
        .start();
    world.pve.edit(101, |vm| vm.tags("gpu"));

    trial.wait_for_log("Node worker-1: dry run: would label gpu=a");
    assert_eq!(world.k8s.node("worker-1").label("gpu"), None);
    assert_eq!(world.k8s.wait_for_leader().holder, holder);
}
