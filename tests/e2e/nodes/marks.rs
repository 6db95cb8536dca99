//! A mark protects a Node however its value is spelt.

use support::kubernetes::Ready;
use support::proxmox::Guest;

use crate::world;

#[test]
fn keep_and_ignore_count_with_any_value_but_a_plainly_false_one() {
    let world = world();
    world.join(Guest::vm(100, "witness"));
    let marks = [
        ("keep-yes", "keep", "yes"),
        ("keep-empty", "keep", ""),
        ("ignore-forever", "ignore", "forever"),
        ("keep-false", "keep", "False"),
        ("ignore-no", "ignore", "no"),
    ];
    for (vmid, (name, mark, value)) in (101..).zip(marks) {
        let node = world.boot(Guest::vm(vmid, name)).untainted();
        let node = node.provider_id(&format!("proxmox://cluster-1/{vmid}"));
        let node = node.label(&format!("proxmox-ccm/{mark}"), value);
        world.k8s.join(&node.ready(Ready::Unknown));
        world.pve.destroy(vmid);
    }

    let _controller = world.start();

    world.k8s.wait_until_deleted("keep-false");
    world.k8s.wait_until_deleted("ignore-no");
    world.outlast_a_deletion();
    let left = ["ignore-forever", "keep-empty", "keep-yes", "witness"];
    assert_eq!(world.k8s.node_names(), left);
}
