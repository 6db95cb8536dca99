//! Findings about Nodes.

use serde_json::json;
use support::kubernetes::{Node, Ready};
use support::proxmox::Guest;
use support::{REGION, config};

use super::Report;
use crate::helpers::labels::ZONE;
use crate::world;

const UUID: &str = "3f6c1d52-8a47-4e0b-9c31-7d2e5b90a614";

#[test]
fn each_fault_of_a_node_has_its_finding() {
    let world = world();
    let boot = |vmid, name| world.boot(Guest::vm(vmid, name));
    world.pve.create(Guest::vm(120, "copy-a").uuid(UUID));
    world.pve.create(Guest::vm(121, "copy-b").uuid(UUID));
    let bare = world.pve.create(Guest::vm(122, "no-address"));
    for node in [
        boot(101, "fine"),
        boot(102, "no-flag").untainted(),
        boot(103, "k3s").untainted().provider_id("k3s://k3s"),
        boot(104, "stale").provider_id("proxmox://cluster-1/101"),
        boot(105, "malformed").provider_id("proxmox:///105"),
        boot(106, "foreign").provider_id("aws:///i-1"),
        boot(107, "elsewhere").provider_id("proxmox://cluster-2/107"),
        boot(108, "wrong-zone").label(ZONE, "pve3"),
        boot(109, "silent")
            .ready(Ready::Unknown)
            .provider_id("proxmox://cluster-1/109"),
        Node::new("twin")
            .uuid(&world.pve.uuid(101))
            .node_ip("192.0.2.1"),
        Node::new("no-address").uuid(&bare.system_uuid()),
        Node::new("ambiguous").uuid(UUID),
        Node::new("no-vm").uuid(&UUID.replace('3', "4")),
        Node::new("metal").label("proxmox-ccm/bare-metal", "true"),
    ] {
        world.k8s.join(&node);
    }

    let report = Report::of(&world.launch(), &[]);

    let expected = [
        "warning nodes.address no-address",
        "warning nodes.cloud_provider k3s",
        "warning nodes.cloud_provider no-flag",
        "failure nodes.guest no-vm",
        "warning nodes.kubelet silent",
        "warning nodes.provider_id elsewhere",
        "warning nodes.provider_id foreign",
        "failure nodes.provider_id malformed",
        "failure nodes.provider_id stale",
        "failure nodes.uuid ambiguous",
        "warning nodes.uuid twin",
        "warning nodes.zone wrong-zone",
    ];
    assert_eq!(report.problems("nodes"), expected);
    assert_eq!(report.code, Some(1));
}

#[test]
fn a_zone_from_the_config_is_a_warning_only_beside_proxmox_csi() {
    let world = world();
    world.join(Guest::vm(101, "worker-1"));
    let mut cluster = world.cluster(REGION, &world.pve);
    cluster["zones"] = json!({"pve1": "rack-a"});
    let launch = world.launch().config(config(&[cluster]));
    assert_eq!(Report::of(&launch, &[]).problems("nodes"), [""; 0]);

    let drivers = json!({"csi.proxmox.sinextra.dev": "worker-1"}).to_string();
    let annotations = json!({"csi.volume.kubernetes.io/nodeid": drivers});
    world.k8s.patch_node(
        "worker-1",
        &json!({"metadata": {"annotations": annotations}}),
    );
    assert_eq!(
        Report::of(&launch, &[]).problems("nodes"),
        ["warning nodes.zone worker-1"]
    );
}

#[test]
fn many_nodes_with_one_fault_do_not_flood_the_text() {
    let world = world();
    for vmid in 101..=108 {
        let node = world.boot(Guest::vm(vmid, &format!("worker-{vmid}")));
        world.k8s.join(&node.untainted());
    }
    let text = world.launch().run(&["check"]).stdout;
    let times = ["joined without", "more like these"].map(|said| text.matches(said).count());
    assert_eq!(times, [5, 1], "{text}");
    assert!(text.ends_with("No failures, 9 warnings.\n"), "{text}");
}
