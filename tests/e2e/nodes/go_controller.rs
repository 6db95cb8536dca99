//! What the Go controller does, and its Nodes and config files as they are.

use std::time::Duration;

use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, Node, NodeState, Ready, SHUTDOWN};
use support::proxmox::{Fault, Guest, PASSWORD, Profile, Proxmox, TOKEN_ID, USER};
use support::{REGION, World, config, wait_for_eq};

use crate::helpers::labels::{self, BETA_ZONE, HOST, INSTANCE_TYPE, PROXMOX_ZONE, ZONE, ZONES};
use crate::{BINARY, world};

const INSTANCE_ID: &str = "proxmox.sinextra.dev/instance-id";

#[test]
fn capmox_gives_a_lower_case_uuid_and_the_vmid_and_the_sku_is_the_instance_type() {
    let world = world();
    let uuid = "3F6C1D52-8A47-4E0B-9C31-7D2E5B90A614";
    // In base64 this SKU ends in padding.
    world.join(Guest::vm(101, "typed").uuid(uuid).sku("c1.4VCPU-16GB"));
    world.join(
        Guest::vm(102, "sized")
            .sku("not a label")
            .sockets(2)
            .memory(3584),
    );
    let _controller = world
        .launch()
        .settings("features: {provider: capmox}")
        .start();

    let typed = world.k8s.wait_until_initialised("typed");
    let sized = world.k8s.wait_until_initialised("sized");

    assert_eq!(
        typed.provider_id,
        format!("proxmox://{}", uuid.to_lowercase())
    );
    assert_eq!(typed.annotation(INSTANCE_ID), Some("101"));
    assert_eq!(typed.label(INSTANCE_TYPE), Some("c1.4VCPU-16GB"));
    assert_eq!(sized.label(INSTANCE_TYPE), Some("4VCPU-3GB"));

    world.pve.stop(101);
    world.k8s.set_ready("typed", Ready::Unknown);
    world.k8s.wait_for_taint("typed", SHUTDOWN);
}

/// The Node of a guest on pve1, as the Go controller leaves it.
fn initialised_by_go(world: &World, vmid: u32, name: &str) -> Node {
    let node = world.boot(Guest::vm(vmid, name)).untainted();
    let labels = labels::ALL.iter().filter(|(key, _)| *key != HOST);
    labels
        .fold(node, |node, (key, value)| node.label(key, value))
        .provider_id(&format!("proxmox://{REGION}/{vmid}"))
}

#[test]
fn taking_over_changes_nothing_that_is_there_until_forced_and_the_way_back_works() {
    let world = world();
    let by_uuid = initialised_by_go(&world, 103, "capmox")
        .provider_id(&format!("proxmox://{}", world.pve.uuid(103)))
        .annotation(INSTANCE_ID, "103");
    let by_hand = initialised_by_go(&world, 102, "by-hand")
        .label(ZONE, "basement")
        .label(BETA_ZONE, "basement")
        .label(INSTANCE_TYPE, "large")
        .label(labels::BETA_INSTANCE_TYPE, "large")
        .taint("dedicated=db:NoSchedule");
    let nodes = [initialised_by_go(&world, 101, "plain"), by_hand, by_uuid];
    let before = nodes.map(|node| world.k8s.join(&node));
    let controller = world.start();

    for node in &before {
        let mut after = world.k8s.wait_for_label(&node.name, HOST, "pve1");
        after.labels.remove(HOST);
        after.annotations.remove("proxmox-ccm/record");
        assert_eq!(content(&after), content(node));
    }
    controller.wait_for_log("kubectl label node by-hand topology.kubernetes.io/zone-");
    assert_eq!(controller.terminate(), Some(0));

    let commands = way_back();
    assert_eq!(commands.len(), 2);
    for command in commands {
        let outcome = world.k8s.kubectl(&command);
        assert_eq!(outcome.stderr, "");
    }
    for node in &before {
        assert_eq!(content(&world.k8s.node(&node.name)), content(node));
    }

    let _forcing = world
        .launch()
        .settings("features: {force_update_labels: true}")
        .start();
    let forced = world.k8s.wait_for_label("by-hand", ZONE, "pve1");
    assert_eq!(
        labels::of(&forced, [BETA_ZONE, INSTANCE_TYPE]),
        ["pve1", "large"]
    );
    world.pve.migrate(101, "pve2");
    wait_for_eq(|| labels::of(&world.k8s.node("plain"), ZONES), ["pve2"; 4]);
}

/// A Node without its version.
fn content(node: &NodeState) -> Value {
    json!([
        node.labels,
        node.annotations,
        node.json["spec"],
        node.addresses
    ])
}

/// The arguments of the manual's commands that take our marks off every Node.
fn way_back() -> Vec<Vec<&'static str>> {
    let lines = include_str!("../../../docs/migrating.md").lines();
    let commands = lines.filter_map(|line| line.strip_prefix("kubectl "));
    let of_all = commands.filter(|command| command.contains("nodes --all"));
    of_all.map(|command| command.split(' ').collect()).collect()
}

#[test]
fn ha_groups_give_labels_and_the_zone_on_every_version() {
    let world = world();
    let versions = [
        ("v7", Profile::Pve7),
        ("v8", Profile::Pve8),
        ("v9", Profile::Pve9),
    ];
    let regions = versions.map(|(name, profile)| {
        let pve = Proxmox::builder().profile(profile).start();
        let vm = pve.create(Guest::vm(101, name));
        pve.ha_group("rack-b", "pve1:2,pve2", &[101]);
        pve.create(Guest::vm(102, "other"));
        pve.ha_group("rack-a", "pve1", &[102]);
        world.k8s.join(
            &Node::new(name)
                .uuid(&vm.system_uuid())
                .node_ip("172.16.0.1"),
        );
        (name, pve)
    });
    let lonely = regions[2].1.create(Guest::vm(103, "lonely").on("pve3"));
    world.k8s.join(
        &Node::new("lonely")
            .uuid(&lonely.system_uuid())
            .node_ip("172.16.0.3"),
    );
    let clusters = regions
        .each_ref()
        .map(|(name, pve)| world.cluster(name, pve));
    let launch = world.launch().config(config(&clusters));
    let _controller = launch.settings("features: {ha_group: true}").start();

    for (name, pve) in &regions {
        let node = world.k8s.wait_until_initialised(name);
        assert_eq!(
            labels::of(&node, ZONES),
            ["rack-a", "rack-a", "rack-a", "pve1"]
        );
        assert_eq!(labels::groups(&node), ["rack-a", "rack-b"]);
        pve.migrate(101, "pve2");
    }
    let refusal = world.k8s.wait_for_event("lonely", "InitializationFailed");
    assert!(
        refusal.message.contains("pve3 is in no HA group"),
        "{refusal:?}"
    );
    assert!(!world.k8s.node("lonely").is_initialised());
    for (name, _) in &regions {
        let node = world.k8s.wait_for_label(name, HOST, "pve2");
        assert_eq!(
            labels::of(&node, ZONES),
            ["rack-b", "rack-b", "rack-b", "pve2"]
        );
        assert_eq!(labels::groups(&node), ["rack-b"]);
    }
}

#[test]
fn a_failed_ha_lookup_blocks_no_node_and_removes_no_label_and_a_later_one_catches_up() {
    let pve = Proxmox::builder().profile(Profile::Pve8).start();
    let world = World::of(BINARY, pve, ControlPlane::pooled());
    world.pve.ha_group("old", "pve1", &[]);
    let first = world.start();
    let before = world.initialised(Guest::vm(101, "worker-1"));
    assert_eq!(labels::groups(&before), ["old"]);
    assert_eq!(first.terminate(), Some(0));

    world
        .pve
        .inject(Fault::status(500, "broken").on("/cluster/ha/"));
    let _second = world.start();
    let joined = world.initialised(Guest::vm(102, "worker-2"));
    world.wait_for_listings(1);
    assert_eq!(joined.label(PROXMOX_ZONE), Some("pve1"));
    assert_eq!(world.k8s.node("worker-1"), before);

    world.pve.remove_ha_group("old");
    world.pve.ha_group("new", "pve1", &[]);
    world.pve.heal();
    for name in ["worker-1", "worker-2"] {
        wait_for_eq(|| labels::groups(&world.k8s.node(name)), ["new"]);
    }
}

#[test]
fn a_password_works_past_the_end_of_its_ticket_and_is_never_logged() {
    let world = world();
    let cluster = json!({
        "region": REGION, "url": world.pve.url(), "insecure": true,
        "username": USER, "password": PASSWORD,
    });
    let controller = world
        .launch()
        .config(config(&[cluster]))
        .flag("--v=9")
        .start();
    world.initialised(Guest::vm(101, "worker-1"));
    let logins = world.pve.log().count("/access/ticket");

    world.pve.advance(Duration::from_secs(3 * 3600));

    world.initialised(Guest::vm(102, "worker-2"));
    assert!(world.pve.log().count("/access/ticket") > logins);
    assert_eq!(controller.log_lines_with(PASSWORD), [""; 0]);
}

#[test]
fn a_pinned_certificate_passes_and_a_refused_one_is_told_with_its_remedy() {
    let world = world();
    let [stranger, repinned, misnamed] = [(); 3].map(|()| Proxmox::start());
    world.pve.custom_certificate("pve1", &["elsewhere.example"]);
    misnamed.reissue_certificate("pve1", &["pve1.example"]);
    let pinned = |region, pve: &Proxmox, host| {
        let mut cluster = world.cluster(region, pve);
        cluster.as_object_mut().unwrap().remove("ca_file");
        cluster["fingerprints"] = json!([pve.fingerprint(host)]);
        cluster
    };
    let mut wrong_ca = world.cluster("stranger", &world.pve);
    wrong_ca["url"] = stranger.url().into();
    let clusters = [
        pinned(REGION, &world.pve, "pve1"),
        pinned("repinned", &repinned, "pve2"),
        wrong_ca,
        world.cluster("misnamed", &misnamed),
    ];
    let controller = world.launch().config(config(&clusters)).start();

    let node = world.initialised(Guest::vm(101, "worker-1"));

    assert_eq!(node.provider_id, "proxmox://cluster-1/101");
    for (pve, remedy) in [
        (&repinned, "not signed by a trusted CA"),
        (&stranger, "not signed by a trusted CA"),
        (&misnamed, "put one of its names in the URL (pve1.example)"),
    ] {
        let line = controller.wait_for_log(&pve.fingerprint("pve1"));
        assert!(line.contains(remedy), "{line}");
        assert_eq!(pve.log().count(""), 0);
    }
}

#[test]
fn every_wrapping_of_a_config_gives_the_same_node() {
    let world = world();
    let mut cluster = world.cluster(REGION, &world.pve);
    cluster["url"] = world.pve.url().replace("api2/json", "").into();
    cluster["token_id"] = format!(" {TOKEN_ID}\n").into();
    let clean = config(&[cluster]) + "features:\n  provider: capmox\n  controllerVmID: 9999\n";
    let indented = |text: &str| {
        text.lines()
            .map(|line| format!("    {line}\n"))
            .collect::<String>()
    };
    let values = format!("replicaCount: 2\nconfig:\n{}", indented(&clean));
    let file = format!(
        "--from-file=config.yaml={}",
        world.files.write("clean.yaml", &clean)
    );
    let secret = [
        "create",
        "secret",
        "generic",
        "ccm",
        &file,
        "--dry-run=client",
        "-o=yaml",
    ];
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let shapes: [Vec<u8>; 4] = [
        format!(
            "kind: HelmChart\nspec:\n  valuesContent: |\n{}",
            indented(&values)
        )
        .into(),
        values.into(),
        world.k8s.kubectl(&secret).stdout.into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    let node = world.boot(Guest::vm(101, "worker-1"));
    let outcome = |text: Vec<u8>| {
        world.k8s.join(&node);
        let controller = world.launch().config(text).start();
        let initialised = world.k8s.wait_until_initialised("worker-1");
        assert_eq!(controller.terminate(), Some(0));
        world.k8s.delete_node("worker-1");
        content(&initialised)
    };

    let expected = outcome(clean.into());

    assert_eq!(
        expected[2]["providerID"],
        format!("proxmox://{}", world.pve.uuid(101))
    );
    for shape in shapes {
        assert_eq!(outcome(shape), expected);
    }
}

#[test]
fn anchors_stray_markers_a_numeric_region_and_a_region_given_twice_are_read() {
    let world = world();
    let (cluster, nobody) = (world.cluster("", &world.pve), crate::nobody());
    let config = format!(
        "---
---
clusters:
  - &first
    region: 1.10
    url: https://{nobody}
    token_id: {}
    token_secret: {}
    ca_file: {}
    insecure: no
  - <<: *first
    url: {}
---
",
        cluster["token_id"], cluster["token_secret"], cluster["ca_file"], cluster["url"]
    );
    let controller = world.launch().config(config).start();

    let node = world.initialised(Guest::vm(101, "worker-1"));

    assert_eq!(node.provider_id, "proxmox://1.10/101");
    assert_eq!(controller.log_lines_with("list them under urls").len(), 1);
}

#[test]
fn helm_values_choose_the_controllers() {
    let world = world();
    let config = json!({"clusters": [world.cluster(REGION, &world.pve)]});
    let values = json!({"enabledControllers": ["cloud-node"], "config": config});
    let _controller = world.launch().config(values.to_string()).start();
    world.initialised(Guest::vm(101, "worker-1"));
    world.initialised(Guest::vm(102, "witness"));

    world.pve.destroy(101);
    let silent = world
        .k8s
        .set_ready("worker-1", support::kubernetes::Ready::Unknown);

    world.outlast_a_deletion();
    assert_eq!(world.k8s.node("worker-1"), silent);
}
