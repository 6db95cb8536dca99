//! Findings about Nodes.

use serde_json::json;
use support::kubernetes::{Node, Ready};
use support::proxmox::Guest;
use support::{REGION, World, config};

use super::Report;
use crate::helpers::labels::{BETA_ZONE, HOST, ZONE};
use crate::world;

const UUID: &str = "3f6c1d52-8a47-4e0b-9c31-7d2e5b90a614";

#[test]
fn each_fault_of_a_node_has_its_finding() {
    let world = world();
    let boot = |vmid, name| world.boot(Guest::vm(vmid, name));
    world
        .pve
        .create(Guest::vm(120, "copy-a").uuid(UUID).onboot());
    world
        .pve
        .create(Guest::vm(121, "copy-b").uuid(UUID).onboot());
    let bare = world.pve.create(Guest::vm(122, "no-address").onboot());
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
        "failure nodes.provider_id elsewhere",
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
    assert_eq!(Report::of(&world.launch(), &[]).problems("nodes"), [""; 0]);
}

#[test]
fn many_nodes_with_one_fault_do_not_flood_the_text() {
    let world = world();
    for vmid in 101..=108 {
        let node = world.boot(Guest::vm(vmid, &format!("worker-{vmid}")));
        world.k8s.join(&node.untainted());
    }
    let text = world.launch().run(&["check"]).stdout;
    assert_eq!(text.matches("no providerID").count(), 1, "{text}");
    assert!(text.contains("worker-101, worker-102"), "{text}");
    assert!(text.ends_with("No failures, 2 warnings.\n"), "{text}");
}

/// Runs each `kubectl` command that a finding of this kind offers.
#[track_caller]
fn follow_remedies(world: &World, report: &Report, check: &str) {
    for finding in report.findings.iter().filter(|it| it["check"] == check) {
        let remedy = finding["remedy"].as_str().unwrap();
        let command = remedy.split_once("run: kubectl ").unwrap().1;
        let outcome = world.k8s.kubectl(&Vec::from_iter(command.split(' ')));
        assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    }
}

#[test]
fn the_commands_offered_for_labels_marks_and_a_lifted_taint_cure_them() {
    const CSI_ZONE: &str = "topology.proxmox.sinextra.dev/node";
    const REGION_LABEL: &str = "topology.kubernetes.io/region";
    let world = world();
    let boot = |vmid, name| world.boot(Guest::vm(vmid, name));
    let drivers = json!({"csi.proxmox.sinextra.dev": "split"}).to_string();
    let split = boot(103, "split").annotation("csi.volume.kubernetes.io/nodeid", &drivers);
    for node in [
        boot(101, "moved")
            .label(ZONE, "pve3")
            .label(BETA_ZONE, "pve3")
            .label(CSI_ZONE, "pve3"),
        boot(102, "renamed").label(REGION_LABEL, "lab"),
        split.label(ZONE, "pve1").label(CSI_ZONE, "pve2"),
        boot(104, "misspelt").annotation("proxmox-ccm.io/Keep", "true"),
        boot(105, "lifted").untainted(),
    ] {
        world.k8s.join(&node);
    }
    let _controller = world.start();
    for name in world.k8s.node_names() {
        world.k8s.wait_for_label(&name, HOST, "pve1");
    }

    world
        .k8s
        .join(&boot(106, "foreign").provider_id("aws:///i-1"));

    let report = Report::of(&world.launch(), &[]);
    let expected = [
        "warning nodes.cloud_provider lifted",
        "warning nodes.mark misspelt",
        "warning nodes.provider_id foreign",
        "warning nodes.region renamed",
        "warning nodes.zone moved",
        "warning nodes.zone split",
    ];
    assert_eq!(report.problems("nodes"), expected);
    for check in [
        "nodes.cloud_provider",
        "nodes.mark",
        "nodes.provider_id",
        "nodes.region",
        "nodes.zone",
    ] {
        follow_remedies(&world, &report, check);
    }

    world.k8s.wait_for_node("lifted", |node| {
        node.provider_id == "proxmox://cluster-1/105"
    });
    world.k8s.wait_for_label("renamed", REGION_LABEL, REGION);
    for name in ["moved", "split"] {
        let node = world.k8s.wait_for_label(name, ZONE, "pve1");
        assert_eq!(node.label(CSI_ZONE), Some("pve1"));
    }
    assert_eq!(Report::of(&world.launch(), &[]).problems("nodes"), [""; 0]);
}

#[test]
fn proxmox_csis_label_alone_is_no_sign_of_the_driver() {
    let world = world();
    let node = world.boot(Guest::vm(101, "worker-1"));
    world.pve.ha_group("rack", "pve1", &[101]);
    world
        .k8s
        .join(&node.label("topology.proxmox.sinextra.dev/node", "pve1"));
    let launch = world.launch().settings("features: {ha_group: true}");
    assert_eq!(Report::of(&launch, &[]).problems("nodes"), [""; 0]);
}

#[test]
fn a_region_in_another_letter_case_is_a_failure_whose_remedy_adds_no_region() {
    let world = world();
    let node = world.boot(Guest::vm(148, "worker-1"));
    world.k8s.join(&node.provider_id("proxmox://Cluster-1/148"));

    let report = Report::of(&world.launch(), &[]);
    assert_eq!(
        report.problems("nodes"),
        ["failure nodes.provider_id worker-1"]
    );
    report.assert_says("nodes.provider_id", "the config spells it cluster-1");
    let status = world.launch().run(&["status", "-o", "json"]).stdout;
    assert!(status.contains(r#""state": "uninitialized""#), "{status}");

    report.assert_says("nodes.provider_id", "correct region in the config");
    let corrected = config(&[world.cluster("Cluster-1", &world.pve)]);
    let _controller = world.launch().config(corrected).start();
    world.k8s.wait_until_initialised("worker-1");
}

#[test]
fn only_a_server_is_warned_that_its_node_takes_its_etcd_member_along() {
    let world = world();
    let k3s = |vmid, name| {
        let node = world.boot(Guest::vm(vmid, name)).untainted();
        node.provider_id(&format!("k3s://{name}"))
    };
    world.k8s.join(&k3s(101, "agent"));
    world
        .k8s
        .join(&k3s(102, "server").label("node-role.kubernetes.io/etcd", "true"));

    let report = Report::of(&world.launch(), &[]);
    let warned = report
        .findings
        .iter()
        .filter(|it| it["remedy"].to_string().contains("etcd"));
    assert_eq!(Vec::from_iter(warned.map(|it| &it["subject"])), ["server"]);
}
