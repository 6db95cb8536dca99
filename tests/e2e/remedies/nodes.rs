//! What the service says about a Node.

use support::proxmox::Guest;

use super::{kubectl, told};
use crate::world;

#[test]
fn a_node_with_a_wrong_provider_id_is_registered_anew() {
    let world = world();
    let _controller = world.start();
    let node = world.boot(Guest::vm(101, "stale"));
    world
        .k8s
        .join(&node.clone().provider_id("proxmox://cluster-1/999"));

    kubectl(&world, &told(&world, "stale", "--provider-id"), "delete");
    world.k8s.join(&node);

    world.k8s.wait_until_initialised("stale");
}
