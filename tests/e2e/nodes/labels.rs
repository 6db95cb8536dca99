//! Labels and taints stay true while guests change, and Nodes that joined otherwise get theirs.

use serde_json::json;
use support::kubernetes::{Node, NodeState};
use support::proxmox::Guest;
use support::{REGION, World, config};

use crate::helpers::labels::{self, BETA_INSTANCE_TYPE, HOST, INSTANCE_TYPE, ZONES};
use crate::world;

const GPU_ROLE: &str = "node-role.kubernetes.io/gpu";
const GPU_TAINT: &str = "nvidia.com/gpu=true:NoSchedule";
const TAGS: &str = r#"
features:
  tags:
    gpu:
      labels: {node-role.kubernetes.io/gpu: ""}
      taints: ["nvidia.com/gpu=true:NoSchedule"]
"#;

#[test]
fn one_listing_carries_a_migration_a_resize_and_a_change_of_tags_to_the_nodes() {
    let world = world();
    world.join(Guest::vm(101, "moved"));
    world.join(Guest::vm(102, "resized"));
    world.join(Guest::vm(103, "tagged"));
    world.k8s.join(
        &world
            .boot(Guest::vm(104, "untagged").tags("k8s;GPU"))
            .taint("theirs:NoExecute"),
    );
    world.join(Guest::vm(105, "pending").pending("cores", 8));
    let _controller = world.launch().settings(TAGS).start();
    let names = ["moved", "resized", "tagged", "untagged", "pending"];
    let [.., born_tagged, pending] = names.map(|name| world.k8s.wait_until_initialised(name));
    assert_eq!(born_tagged.taints, ["theirs:NoExecute", GPU_TAINT]);
    assert_eq!(born_tagged.label(GPU_ROLE), Some(""));

    // The listing after this one is held for good, so this one has to do.
    let this = world.pve.hold("/cluster/resources");
    this.wait_for(1);
    world.pve.migrate(101, "pve3");
    world.pve.edit(102, |vm| vm.cores(4).memory(8192));
    world.pve.edit(103, |vm| vm.tags("gpu"));
    world.pve.edit(104, |vm| vm.tags("k8s"));
    let _later = world.pve.hold("/cluster/resources");
    this.release();

    let moved = world.k8s.wait_for_label("moved", HOST, "pve3");
    assert_eq!(labels::of(&moved, ZONES), ["pve3"; 4]);
    let resized = world
        .k8s
        .wait_for_label("resized", INSTANCE_TYPE, "4VCPU-8GB");
    assert_eq!(resized.label(BETA_INSTANCE_TYPE), Some("4VCPU-8GB"));
    assert_eq!(
        world.k8s.wait_for_label("tagged", GPU_ROLE, "").taints,
        [GPU_TAINT]
    );
    let untagged = world
        .k8s
        .wait_for_node("untagged", |node| node.label(GPU_ROLE).is_none());
    assert_eq!(untagged.taints, ["theirs:NoExecute"]);
    assert_eq!(pending.label(INSTANCE_TYPE), Some("2VCPU-2GB"));
    assert_eq!(world.k8s.node("pending"), pending);
}

#[test]
fn a_tags_taint_comes_in_the_write_that_makes_the_node_schedulable_and_a_restart_writes_nothing() {
    let world = world();
    world.join(Guest::vm(101, "worker-1").tags("gpu"));
    let proxy = world.proxy();
    let launch = || world.launch().settings(TAGS).through(&proxy);
    let first = launch().start();
    world.k8s.wait_for_event("worker-1", "Synced");
    assert_eq!(first.terminate(), Some(0));

    let _second = launch().start();
    world.settle();

    assert_eq!(world.k8s.node("worker-1").taints, [GPU_TAINT]);
    assert_eq!(
        proxy.writes(),
        [
            "PATCH /api/v1/nodes/worker-1",
            "POST /api/v1/namespaces/default/events"
        ]
    );
}

#[test]
fn zones_map_hosts_and_follow_migration_off_holds_the_standard_zone() {
    let world = world();
    let mut cluster = world.cluster(REGION, &world.pve);
    cluster["zones"] = json!({"pve1": "rack-a", "pve2": "rack-b"});
    let launch = world.launch().config(config(&[cluster]));
    let _controller = launch
        .settings("features: {follow_migration: false}")
        .start();
    let mapped = world.initialised(Guest::vm(101, "mapped"));
    let unmapped = world.initialised(Guest::vm(102, "unmapped").on("pve3"));
    assert_eq!(
        labels::of(&mapped, ZONES),
        ["rack-a", "rack-a", "rack-a", "pve1"]
    );
    assert_eq!(labels::of(&unmapped, ZONES), ["pve3"; 4]);

    world.pve.migrate(101, "pve2");

    let moved = world.k8s.wait_for_label("mapped", HOST, "pve2");
    assert_eq!(
        labels::of(&moved, ZONES),
        ["rack-a", "rack-a", "rack-b", "pve2"]
    );
}

#[test]
fn a_forged_or_broken_record_costs_nobody_a_label_or_a_taint() {
    let world = world();
    let _controller = world.launch().settings(TAGS).start();
    let node = world.boot(Guest::vm(101, "worker-1")).label("team", "blue");
    world.k8s.join(&node.taint("quarantine:NoExecute"));
    let before = world.k8s.wait_until_initialised("worker-1");
    let forged = json!({
        "v": 1, "region": REGION, "vmid": 101, "addresses": true,
        "labels": ["team", "kubernetes.io/hostname"], "taints": ["quarantine:NoExecute"],
    });

    for record in [forged.to_string(), "{not json".into()] {
        let patch = json!({"metadata": {"annotations": {"proxmox-ccm/record": record}}});
        world.k8s.patch_node("worker-1", &patch);

        let after = world
            .k8s
            .wait_for_node("worker-1", |node| node.annotations == before.annotations);
        assert_eq!(
            (&after.labels, &after.taints),
            (&before.labels, &before.taints)
        );
    }
}

/// A Node whose kubelet finds its own addresses, and whose agent reports another.
fn without_the_flag(world: &World, vmid: u32, name: &str) -> Node {
    let vm = world
        .pve
        .create(Guest::vm(vmid, name).addresses(&["192.0.2.5/24"]));
    let node = Node::new(name).uuid(&vm.system_uuid()).untainted();
    node.address("InternalIP", "172.16.0.9")
        .address("ExternalIP", "203.0.113.9")
}

/// Waits for the labels that the Node lacked, and checks that it lost nothing.
#[track_caller]
fn labelled(world: &World, before: &NodeState) -> NodeState {
    let after = world.k8s.wait_for_label(&before.name, HOST, "pve1");
    let mut expected = before.labels.clone();
    for (key, value) in labels::ALL {
        expected.entry(key.into()).or_insert(value.into());
    }
    assert_eq!(
        (&after.labels, &after.addresses),
        (&expected, &before.addresses)
    );
    after
}

#[test]
fn nodes_that_joined_without_the_flag_get_the_labels_they_lack_and_keep_the_rest() {
    let world = world();
    world.pve.allow_guest_agent();
    let capmox = without_the_flag(&world, 104, "capmox");
    let nodes = [
        without_the_flag(&world, 101, "plain"),
        without_the_flag(&world, 102, "k3s")
            .provider_id("k3s://k3s")
            .label(INSTANCE_TYPE, "k3s")
            .label(BETA_INSTANCE_TYPE, "k3s"),
        without_the_flag(&world, 103, "rke2").provider_id("rke2://rke2"),
        capmox.provider_id(&format!("proxmox://{}", world.pve.uuid(104))),
    ];
    let before = nodes.map(|node| world.k8s.join(&node));
    let foreign = world
        .k8s
        .join(&without_the_flag(&world, 105, "foreign").provider_id("talos://metal/172.16.0.9"));
    let launch = || world.launch().settings("features: {network: {mode: auto}}");
    let first = launch().start();

    let after = before.each_ref().map(|node| labelled(&world, node));
    let event = world
        .k8s
        .wait_for_event("plain", "JoinedWithoutCloudProvider");
    assert_eq!(first.terminate(), Some(0));
    let _second = launch().start();
    world.settle();

    for (before, after) in before.iter().zip(after) {
        assert_eq!(after.provider_id, before.provider_id);
        assert_eq!(world.k8s.node(&before.name), after);
    }
    assert_eq!(world.k8s.node("foreign"), foreign);
    for remedy in ["--cloud-provider=external", "adopt_nodes"] {
        assert!(event.message.contains(remedy), "{event:?}");
    }
    assert_eq!(world.k8s.events("plain"), [event]);
}

#[test]
fn adopt_nodes_gives_a_provider_id_only_where_there_is_none() {
    let world = world();
    let plain = world.k8s.join(&without_the_flag(&world, 101, "plain"));
    let k3s = world
        .k8s
        .join(&without_the_flag(&world, 102, "k3s").provider_id("k3s://k3s"));

    let _controller = world
        .launch()
        .settings("features: {adopt_nodes: true}")
        .start();

    assert_eq!(
        labelled(&world, &plain).provider_id,
        "proxmox://cluster-1/101"
    );
    assert_eq!(labelled(&world, &k3s).provider_id, "k3s://k3s");
}
