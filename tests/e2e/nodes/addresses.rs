//! Addresses from the kubelet, the guest agent and cloud-init.

use support::kubernetes::Node;
use support::proxmox::{Agent, Guest};
use support::{World, wait_for_eq};

use crate::helpers::labels::HOST;
use crate::world;

const SECOND_NIC: &str = "BC:24:11:00:00:02";

/// Creates the guest, and gives its Node without a `--node-ip`.
fn boot(world: &World, guest: Guest) -> Node {
    let guest = world.pve.create(guest);
    Node::new(&guest.name).uuid(&guest.uuid.unwrap_or_default())
}

#[track_caller]
fn addresses(world: &World, name: &str) -> String {
    world.k8s.wait_until_initialised(name).addresses.join(", ")
}

#[test]
fn without_a_node_ip_the_agent_comes_first_then_cloud_init_then_a_warning() {
    let world = world();
    world.pve.allow_guest_agent();
    world.pve.grant("/vms/104", &["VM.Audit"]);
    let vm = |vmid, name| Guest::vm(vmid, name).ipconfig(0, "ip=192.0.2.50/24,gw=192.0.2.1");
    let bonded = Guest::vm(106, "bonded").nic(SECOND_NIC).addresses(&[]);
    let bonded = bonded
        .interface("bond0", SECOND_NIC, &["192.0.2.6/24"])
        .interface("bond0.20", SECOND_NIC, &["198.51.100.6/24"])
        .interface("docker0", "02:42:ac:11:00:01", &["172.17.0.1/16"]);
    let expected = [
        (
            vm(101, "agent").addresses(&["192.0.2.100/32", "192.0.2.1/24"]),
            &["192.0.2.1"][..],
        ),
        (vm(102, "no-agent"), &["192.0.2.50"]),
        (
            vm(103, "mute-agent").agent(Agent::NotRunning),
            &["192.0.2.50"],
        ),
        (
            vm(104, "forbidden").addresses(&["192.0.2.4/24"]),
            &["192.0.2.50"],
        ),
        (
            Guest::container(105, "lxc").addresses(&["192.0.2.5/24"]),
            &["192.0.2.5"],
        ),
        (bonded, &["192.0.2.6", "198.51.100.6"]),
        (
            Guest::vm(107, "dhcp")
                .ipconfig(0, "ip=dhcp")
                .agent(Agent::NotRunning),
            &[],
        ),
    ]
    .map(|(guest, ips)| (world.k8s.join(&boot(&world, guest)).name, ips));
    let provided = boot(&world, vm(108, "provided").addresses(&["192.0.2.8/24"]));
    world.k8s.join(&provided.node_ip("172.16.0.8"));

    let _controller = world.start();

    for (name, ips) in expected {
        let internal: String = ips.iter().map(|ip| format!("InternalIP {ip}, ")).collect();
        // The second of two silent agents on one host is not waited for.
        wait_for_eq(
            || addresses(&world, &name),
            format!("{internal}Hostname {name}"),
        );
    }
    assert_eq!(
        addresses(&world, "provided"),
        "InternalIP 172.16.0.8, Hostname provided"
    );
    assert_eq!(world.pve.log().count("/108/agent"), 0);
    assert_eq!(
        world.k8s.wait_for_event("dhcp", "NoAddress").kind,
        "Warning"
    );

    world.pve.edit(107, |vm| vm.addresses(&["192.0.2.7/24"]));
    wait_for_eq(
        || addresses(&world, "dhcp"),
        "InternalIP 192.0.2.7, Hostname dhcp",
    );
}

#[test]
fn modes_qemu_and_auto_type_sort_and_hide_and_the_node_ip_always_wins() {
    let world = world();
    world.pve.allow_guest_agent();
    for (mode, vmid, no_ipv6, ipv6) in [
        ("qemu", 100, true, ""),
        ("auto", 200, false, "InternalIP 2001:db8::5, "),
    ] {
        let vm = |vmid, name: &str| {
            let second = ["203.0.113.5/24", "198.51.100.5/24", "172.16.0.5/24"];
            Guest::vm(vmid, name)
                .addresses(&["192.0.2.5/24", "2001:db8::5/64"])
                .nic(SECOND_NIC)
                .interface("eth1", SECOND_NIC, &second)
        };
        let provided = format!("{mode}-provided");
        world.k8s.join(&boot(&world, vm(vmid, mode)));
        world
            .k8s
            .join(&boot(&world, vm(vmid + 1, &provided)).node_ip("172.16.0.5"));
        let settings = format!(
            "features:\n  network:\n    mode: {mode}\n    ipv6_support_disabled: {no_ipv6}\n    \
             external_ip_cidrs: '203.0.113.0/24,!172.16.0.0/12'\n    \
             ip_sort_order: 198.51.100.0/24"
        );

        let controller = world.launch().settings(&settings).start();

        assert_eq!(
            addresses(&world, mode),
            format!(
                "InternalIP 198.51.100.5, InternalIP 192.0.2.5, {ipv6}Hostname {mode}, ExternalIP 203.0.113.5"
            )
        );
        assert_eq!(
            addresses(&world, &provided),
            format!("InternalIP 172.16.0.5, Hostname {provided}, ExternalIP 203.0.113.5")
        );
        assert_eq!(controller.terminate(), Some(0));
    }
}

#[test]
fn a_floating_address_displaces_nothing_an_outage_erases_nothing_and_a_new_address_is_followed() {
    let world = world();
    world.pve.allow_guest_agent();
    let vm = |vmid, name| {
        let vm = Guest::vm(vmid, name).addresses(&["192.0.2.5/24"]);
        boot(&world, vm.ipconfig(0, "ip=198.51.100.5/24"))
    };
    let names = [
        "floating",
        "stopped-agent",
        "slow-agent",
        "no-right",
        "renumbered",
    ];
    for (vmid, name) in (101..).zip(names) {
        world.k8s.join(&vm(vmid, name));
    }
    world.k8s.join(&boot(
        &world,
        Guest::vm(106, "static").ipconfig(0, "ip=192.0.2.5/24"),
    ));
    let _controller = world.launch().settings("features: {network: auto}").start();
    let before = names.map(|name| addresses(&world, name));
    assert_eq!(
        addresses(&world, "static"),
        "InternalIP 192.0.2.5, Hostname static"
    );

    world
        .pve
        .edit(101, |vm| vm.addresses(&["192.0.2.2/24", "192.0.2.5/24"]));
    world.pve.edit(102, |vm| vm.agent(Agent::NotRunning));
    world.pve.edit(103, |vm| vm.agent(Agent::TimesOut));
    world.pve.grant("/vms/104", &["VM.Audit"]);
    world.pve.edit(105, |vm| vm.addresses(&["192.0.2.6/24"]));
    world.pve.edit(106, |vm| vm.ipconfig(0, "ip=192.0.2.6/24"));
    // A guest that has moved is asked again at once.
    (101..=106).for_each(|vmid| world.pve.migrate(vmid, "pve2"));

    for (name, internal) in [
        ("floating", "InternalIP 192.0.2.5, InternalIP 192.0.2.2"),
        ("renumbered", "InternalIP 192.0.2.6"),
        ("static", "InternalIP 192.0.2.6"),
    ] {
        wait_for_eq(
            || addresses(&world, name),
            format!("{internal}, Hostname {name}"),
        );
    }
    world.wait_for_listings(1);
    for index in 1..=3 {
        let after = world.k8s.wait_for_label(names[index], HOST, "pve2");
        assert_eq!(after.addresses.join(", "), before[index]);
        assert_ne!(
            world
                .pve
                .log()
                .count(&format!("pve2/qemu/{}/agent", 101 + index)),
            0
        );
    }
}
