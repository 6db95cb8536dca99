//! What the service says about a Node that has no address.

use serde_json::json;
use support::kubernetes::Node;
use support::proxmox::{Agent, Guest};
use support::wait_for_eq;

use super::{command, reload_with, told};
use crate::world;

#[test]
fn a_node_without_an_address_gets_one() {
    let world = world();
    let (pve, k8s) = (&world.pve, &world.k8s);
    pve.allow_guest_agent();
    pve.grant("/vms/102", &["VM.Audit"]);
    let vpn = Guest::vm(104, "vpn").addresses(&[]);
    let cases = [
        (Guest::vm(101, "no-agent"), "stop and start the VM"),
        (
            Guest::vm(102, "no-right").addresses(&["192.0.2.102/24"]),
            "run commands as root",
        ),
        (
            Guest::vm(103, "hidden").addresses(&["192.0.2.103/24"]),
            "take out the range",
        ),
        (
            vpn.interface("wg0", "", &["192.0.2.104/24"]),
            "name its range",
        ),
        (Guest::vm(105, "no-lease").addresses(&[]), "DHCP"),
        (
            Guest::vm(106, "blocked").agent(Agent::Refuses),
            "guest-network-get-interfaces",
        ),
        (Guest::vm(107, "node-ip"), "--node-ip"),
    ]
    .map(|(guest, words)| {
        let guest = pve.create(guest);
        k8s.join(&Node::new(&guest.name).uuid(&guest.system_uuid()));
        (guest, words)
    });
    let plain = world.launch().files().read("config.yaml");
    let sorted = |range| format!("{plain}features: {{network: {{ip_sort_order: '{range}'}}}}");
    let controller = world.launch().config(sorted("!192.0.2.103/32")).start();
    let messages = (cases.each_ref()).map(|(guest, words)| told(&world, &guest.name, words));
    let wait_for_address = |guest: &Guest| {
        let expected = format!("InternalIP 192.0.2.{}", guest.vmid);
        let first = || k8s.node(&guest.name).addresses.into_iter().next();
        wait_for_eq(first, Some(expected));
    };

    // First, so that the others cannot owe their cure to the reload.
    reload_with(&controller, sorted("192.0.2.104/32"));
    wait_for_address(&cases[2].0);
    wait_for_address(&cases[3].0);

    assert_eq!(
        command(&messages[0], "qm")[1..],
        ["set", "101", "--agent", "1"]
    );
    pve.stop(101);
    pve.edit(101, |vm| vm.addresses(&["192.0.2.101/24"]));
    pve.start(101);
    pve.grant("/vms/102", &["VM.Audit", "VM.GuestAgent.Audit"]);
    pve.edit(105, |vm| vm.addresses(&["192.0.2.105/24"]));
    pve.edit(106, |vm| vm.addresses(&["192.0.2.106/24"]));
    let provided = json!({"alpha.kubernetes.io/provided-node-ip": "192.0.2.107"});
    k8s.patch_node("node-ip", &json!({"metadata": {"annotations": provided}}));

    cases.iter().for_each(|(guest, _)| wait_for_address(guest));
}
