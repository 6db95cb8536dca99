//! Addresses on interfaces that are in no `netN`, and Nodes that have none.

use serde_json::Value;
use support::kubernetes::Node;
use support::proxmox::{Agent, Guest};
use support::{World, wait_for_eq};

use crate::world;

const OWN_MAC: &str = "7E:11:5C:00:00:01";

fn without_node_ip(world: &World, guest: Guest) -> Node {
    let guest = world.pve.create(guest);
    Node::new(&guest.name).uuid(&guest.system_uuid())
}

#[test]
fn a_bridge_a_passed_through_nic_and_a_named_vpn_give_addresses() {
    let world = world();
    world.pve.allow_guest_agent();
    let vm = |vmid, name, on_nic| Guest::vm(vmid, name).addresses(on_nic);
    let bridged =
        vm(101, "bridged", &["10.9.0.5/24"]).interface("br0", OWN_MAC, &["192.0.2.50/24"]);
    let bridged = without_node_ip(&world, bridged).address("InternalIP", "192.0.2.50");
    let passed = vm(102, "passed", &[]).interface("enp1s0", OWN_MAC, &["192.0.2.51/24"]);
    let vpn = vm(103, "vpn", &["192.0.2.52/24"]).interface("wg0", "", &["203.0.113.5/32"]);
    let vpn = vpn.interface("tailscale0", "", &["100.64.0.5/32"]);
    for node in [
        bridged,
        without_node_ip(&world, passed),
        without_node_ip(&world, vpn),
    ] {
        world.k8s.join(&node);
    }

    // The second range holds the Pods' and the Services' addresses.
    let ranges = "features: {network: {mode: auto, external_ip_cidrs: '203.0.113.0/24,10.64.0.0/10,10.244.0.0/16'}}";
    let _controller = world.launch().settings(ranges).start();

    for (name, expected) in [
        (
            "bridged",
            "InternalIP 192.0.2.50, InternalIP 10.9.0.5, Hostname bridged",
        ),
        ("passed", "InternalIP 192.0.2.51, Hostname passed"),
        (
            "vpn",
            "InternalIP 192.0.2.52, Hostname vpn, ExternalIP 203.0.113.5",
        ),
    ] {
        assert_eq!(
            world.k8s.wait_until_initialised(name).addresses.join(", "),
            expected
        );
    }
}

#[test]
fn a_node_without_an_address_is_told_why_once_and_is_not_ok() {
    let world = world();
    world.pve.allow_guest_agent();
    world.pve.grant("/vms/103", &["VM.Audit"]);
    let causes = [
        (Guest::vm(101, "no-agent"), "has no guest agent"),
        (
            Guest::vm(102, "silent").agent(Agent::NotRunning),
            "does not answer",
        ),
        (
            Guest::vm(103, "no-right").addresses(&["192.0.2.3/24"]),
            "may not ask",
        ),
        (
            Guest::vm(104, "hidden").addresses(&["198.51.100.4/24"]),
            "hidden",
        ),
    ]
    .map(|(guest, cause)| (world.k8s.join(&without_node_ip(&world, guest)).name, cause));
    let launch = || {
        world
            .launch()
            .settings("features: {network: {ip_sort_order: '!198.51.100.0/24'}}")
    };
    let _controller = launch().start();

    for (name, cause) in &causes {
        let message = world.k8s.wait_for_event(name, "NoAddress").message;
        assert!(message.contains(cause), "{message}");
    }
    world.wait_for_listings(3);
    let status: Value =
        serde_json::from_str(&launch().run(&["status", "-o", "json"]).stdout).unwrap();
    for (index, (name, _)) in causes.iter().enumerate() {
        let said = world.k8s.event_reasons(name);
        assert_eq!(said.iter().filter(|it| *it == "NoAddress").count(), 1);
        assert_eq!(status["nodes"][index]["state"], "no_address");
    }

    world.pve.edit(102, |vm| vm.addresses(&["192.0.2.2/24"]));
    wait_for_eq(
        || world.k8s.node("silent").addresses,
        ["InternalIP 192.0.2.2", "Hostname silent"],
    );
}

#[test]
fn a_first_address_that_is_slow_to_come_up_after_a_reboot_stays_first() {
    let world = world();
    world.pve.allow_guest_agent();
    let with_vpn = |guest: Guest| guest.interface("tailscale0", "", &["100.64.0.5/32"]);
    let guest = with_vpn(Guest::vm(101, "vpn").addresses(&["192.0.2.50/24"]));
    let node = without_node_ip(&world, guest).address("InternalIP", "100.64.0.5");
    world.k8s.join(&node);
    let _controller = world.start();
    let before = world.k8s.wait_until_initialised("vpn").addresses;
    assert_eq!(
        before[..2],
        ["InternalIP 100.64.0.5", "InternalIP 192.0.2.50"]
    );

    world.pve.stop(101);
    world
        .pve
        .edit(101, |guest| guest.interface("tailscale0", "", &[]));
    world.pve.log().clear();
    world.pve.start(101);
    let asked = || {
        let paths = world.pve.log().paths();
        paths.iter().filter(|it| it.contains("/agent/")).count()
    };
    wait_for_eq(|| asked() >= 2, true);

    assert_eq!(world.k8s.wait_until_initialised("vpn").addresses, before);
}
