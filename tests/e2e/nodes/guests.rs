//! Nodes that are not a plain VM of the same name, and the marks that an owner can set.

use support::kubernetes::{Node, Ready, SHUTDOWN};
use support::proxmox::Guest;

use crate::helpers::labels::{self, HOST, INSTANCE_TYPE};
use crate::world;

/// A container sees its host's UUID.
const HOSTS_UUID: &str = "4c4c4544-0031-3510-8052-b4c04f4e3732";
const MACHINE_ID: &str = "9d1f3c7b52a84e6f8b0c2d4e6f8a0b1c";

fn node(name: &str, uuid: &str) -> Node {
    Node::new(name).uuid(uuid).node_ip("172.16.0.1")
}

#[test]
fn a_guest_without_a_uuid_is_found_by_its_name_or_by_the_kubelets_provider_id() {
    let world = world();
    let by_id = node("by-id", "").provider_id("proxmox://cluster-1/105");
    let pairs = [
        (
            Guest::container(101, "lxc-1").on("pve2").cores(4),
            node("lxc-1", HOSTS_UUID),
        ),
        (
            Guest::container(102, "lxc-2").on("pve2"),
            node("lxc-2.k8s.example", HOSTS_UUID),
        ),
        (
            Guest::vm(103, "Old-VM.k8s.example").no_uuid(),
            node("old-vm", MACHINE_ID),
        ),
        (
            Guest::vm(104, "short"),
            node("short.k8s.example", &Guest::vm(104, "short").system_uuid()),
        ),
        (Guest::vm(105, "another-name").no_uuid(), by_id),
    ];
    let expected =
        pairs.map(|(guest, node)| (world.pve.create(guest).vmid, world.k8s.join(&node).name));
    world.pve.create(Guest::container(201, "twin"));
    world.pve.create(Guest::container(202, "twin").on("pve2"));
    world.pve.create(Guest::vm(203, "namesake"));
    let refused = [
        ("twin", "AmbiguousGuest"),
        ("namesake", "InitializationFailed"),
    ];
    let refused = refused.map(|(name, reason)| (world.k8s.join(&node(name, HOSTS_UUID)), reason));

    let _controller = world.start();

    for (vmid, name) in expected {
        let id = world.k8s.wait_until_initialised(&name).provider_id;
        assert_eq!(id, format!("proxmox://cluster-1/{vmid}"));
    }
    assert_eq!(
        labels::of(&world.k8s.node("lxc-1"), [HOST, INSTANCE_TYPE]),
        ["pve2", "4VCPU-2GB"]
    );
    for (joined, reason) in refused {
        world.k8s.wait_for_event(&joined.name, reason);
        assert_eq!(world.k8s.node(&joined.name), joined);
    }
}

#[test]
fn a_containers_node_is_tainted_when_it_stops_and_deleted_when_it_is_gone() {
    let world = world();
    let _controller = world.start();
    world.initialised(Guest::vm(100, "witness"));
    world.pve.create(Guest::container(101, "lxc-1"));
    world.k8s.join(&node("lxc-1", HOSTS_UUID));
    world.k8s.wait_until_initialised("lxc-1");

    world.pve.stop(101);
    world.k8s.set_ready("lxc-1", Ready::Unknown);
    world.k8s.wait_for_taint("lxc-1", SHUTDOWN);

    world.pve.destroy(101);
    world.k8s.wait_until_deleted("lxc-1");
}

#[test]
fn bare_metal_keep_and_ignore_hold_as_labels_and_as_annotations() {
    let world = world();
    let _controller = world.start();
    world.initialised(Guest::vm(100, "witness"));
    world.initialised(Guest::vm(101, "unmarked"));
    let marks: [fn(Node, &str, &str) -> Node; 2] = [Node::label, Node::annotation];
    let mut untouched = Vec::new();
    for (mark, base) in marks.into_iter().zip([200, 300]) {
        let join = |node, key| world.k8s.join(&mark(node, key, "true"));
        let boot = |vmid| world.boot(Guest::vm(vmid, &format!("worker-{vmid}")));

        let metal = join(
            node(&format!("metal-{base}"), HOSTS_UUID),
            "proxmox-ccm/bare-metal",
        );
        let lifted = world.k8s.wait_until_initialised(&metal.name);
        assert_eq!(
            (
                &*lifted.provider_id,
                lifted.labels,
                lifted.annotations,
                lifted.addresses
            ),
            ("", metal.labels, metal.annotations, metal.addresses)
        );
        untouched.push(world.k8s.set_ready(&metal.name, Ready::Unknown));

        untouched.push(join(boot(base), "proxmox-ccm/ignore"));
        let id = format!("proxmox://cluster-1/{}", base + 1);
        let ignored = join(
            boot(base + 1).untainted().provider_id(&id),
            "proxmox-ccm/ignore",
        );
        let kept = join(boot(base + 2), "proxmox-ccm/keep");
        world.k8s.wait_until_initialised(&kept.name);
        for (vmid, node) in [(base + 1, ignored), (base + 2, kept)] {
            world.pve.destroy(vmid);
            untouched.push(world.k8s.set_ready(&node.name, Ready::Unknown));
        }
    }

    world.pve.destroy(101);
    world.k8s.set_ready("unmarked", Ready::Unknown);
    world.k8s.wait_until_deleted("unmarked");
    world.wait_for_listings(1);

    for node in untouched {
        assert_eq!(world.k8s.node(&node.name), node);
    }
}
