//! Zones hold still, and suit Proxmox CSI.

use serde_json::json;
use support::proxmox::Guest;
use support::{REGION, config};

use crate::helpers::labels::{self, BETA_ZONE, HOST, ZONE, ZONES};
use crate::world;

const CSI_ZONE: &str = "topology.proxmox.sinextra.dev/node";

#[test]
fn the_label_that_proxmox_csi_prefers_moves_with_the_zone() {
    let world = world();
    let node = world.boot(Guest::vm(101, "old")).label(ZONE, "pve1");
    world.k8s.join(&node.label(CSI_ZONE, "pve1"));
    let _controller = world.start();
    world.k8s.wait_until_initialised("old");
    world.initialised(Guest::vm(102, "new"));

    for (vmid, name, expected) in [(101, "old", "pve3"), (102, "new", "-")] {
        world.pve.migrate(vmid, "pve3");
        let node = world.k8s.wait_for_label(name, ZONE, "pve3");
        assert_eq!(labels::of(&node, [CSI_ZONE]), [expected]);
    }
}

#[test]
fn a_zone_stays_while_the_host_is_in_that_group_and_no_generated_name_wins() {
    let world = world();
    let rule = |name, nodes| json!({"rule": name, "type": "node-affinity", "nodes": nodes});
    world.pve.set_ha_rules(&[
        rule("ha-rule-3f9a1c2e-77b0", "pve1,pve2"),
        rule("rack-a", "pve1,pve2"),
        rule("rack-b", "pve1"),
    ]);
    let node = world.boot(Guest::vm(101, "of-go")).untainted();
    let node = node.provider_id("proxmox://cluster-1/101");
    world
        .k8s
        .join(&node.label(ZONE, "rack-b").label(BETA_ZONE, "rack-b"));
    let _controller = world
        .launch()
        .settings("features: {ha_group: true}")
        .start();

    let new = world.initialised(Guest::vm(102, "new"));
    assert_eq!(new.label(ZONE), Some("rack-a"));
    let node = world.k8s.wait_for_label("of-go", HOST, "pve1");
    assert_eq!(
        labels::of(&node, ZONES),
        ["rack-b", "rack-b", "rack-b", "pve1"]
    );
    world.pve.migrate(101, "pve2");
    let node = world.k8s.wait_for_label("of-go", HOST, "pve2");
    assert_eq!(
        labels::of(&node, ZONES),
        ["rack-a", "rack-a", "rack-a", "pve2"]
    );
}

#[test]
fn a_regions_zone_is_that_of_every_host_that_zones_does_not_name() {
    let world = world();
    let mut cluster = world.cluster(REGION, &world.pve);
    (cluster["zone"], cluster["zones"]) = (json!("main"), json!({"pve2": "annex"}));
    let _controller = world.launch().config(config(&[cluster])).start();
    for (vmid, host, zone) in [(101, "pve1", "main"), (102, "pve2", "annex")] {
        let node = world.initialised(Guest::vm(vmid, zone).on(host));
        assert_eq!(node.label(ZONE), Some(zone));
    }
}
