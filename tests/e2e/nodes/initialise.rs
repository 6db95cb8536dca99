//! cloud-node: what a joining Node gets.

use serde_json::json;
use support::kubernetes::{ControlPlane, Node, Request, Rights, UNINITIALIZED};
use support::proxmox::{Guest, Proxmox, TOKEN_ID, TOKEN_SECRET};
use support::{REGION, World, config, wait_until};

use crate::{BINARY, world};

#[test]
fn a_joining_node_gets_its_id_labels_addresses_and_an_event() {
    let pve = Proxmox::builder()
        .hosts(&["pve-node-1", "pve-node-2", "pve-node-3"])
        .start();
    let world = World::of(BINARY, pve, ControlPlane::pooled());
    world.pve.only_vm_audit();
    let _controller = world.start();
    let vm = world.pve.create(
        Guest::vm(123, "worker-1")
            .on("pve-node-1")
            .cores(2)
            .memory(2048),
    );

    world.k8s.join(
        &Node::new("worker-1")
            .uuid(&vm.system_uuid())
            .node_ip("172.16.0.31"),
    );

    let node = world.k8s.wait_until_initialised("worker-1");
    assert_eq!(node.provider_id, "proxmox://cluster-1/123");
    assert_eq!(
        node.label_list(),
        [
            "beta.kubernetes.io/instance-type=2VCPU-2GB",
            "failure-domain.beta.kubernetes.io/region=cluster-1",
            "failure-domain.beta.kubernetes.io/zone=pve-node-1",
            "kubernetes.io/hostname=worker-1",
            "node.kubernetes.io/instance-type=2VCPU-2GB",
            "proxmox-ccm/host=pve-node-1",
            "topology.kubernetes.io/region=cluster-1",
            "topology.kubernetes.io/zone=pve-node-1",
            "topology.proxmox.sinextra.dev/region=cluster-1",
            "topology.proxmox.sinextra.dev/zone=pve-node-1",
        ]
    );
    assert_eq!(
        node.addresses,
        ["InternalIP 172.16.0.31", "Hostname worker-1"]
    );
    assert_eq!(node.taints, [""; 0]);
    assert_eq!(
        world.k8s.wait_for_event("worker-1", "Synced").kind,
        "Normal"
    );
    let described = world.k8s.kubectl(&["describe", "node", "worker-1"]);
    assert!(described.stdout.contains("Synced"), "{described:#?}");
}

#[test]
fn addresses_come_first_and_one_write_does_the_rest() {
    let world = world();
    let node = world.boot(Guest::vm(101, "worker-1"));
    world.k8s.join(&node.address("InternalIP", "10.244.0.1"));
    let (_controller, proxy) = world.start_behind_proxy();

    world.k8s.wait_for_event("worker-1", "Synced");
    world.settle();

    assert_eq!(
        proxy.writes(),
        [
            "PATCH /api/v1/nodes/worker-1/status",
            "PATCH /api/v1/nodes/worker-1",
            "POST /api/v1/namespaces/default/events",
        ]
    );
    let methods = world
        .pve
        .log()
        .requests()
        .into_iter()
        .map(|request| request.method);
    assert_eq!(methods.filter(|method| method != "GET").count(), 0);
}

#[test]
fn both_addresses_of_a_dual_stack_node_are_kept_in_order() {
    let world = world();
    let _controller = world.start();
    let uuid = world.pve.create(Guest::vm(101, "worker-1")).system_uuid();
    // Only the annotation names them, so that the list must be the controller's work.
    let ips = "2001:db8::31,172.16.0.31";
    let node = Node::new("worker-1").annotation("alpha.kubernetes.io/provided-node-ip", ips);

    world.k8s.join(&node.uuid(&uuid));

    assert_eq!(
        world.k8s.wait_until_initialised("worker-1").addresses,
        [
            "InternalIP 2001:db8::31",
            "InternalIP 172.16.0.31",
            "Hostname worker-1"
        ]
    );
}

#[test]
fn a_provider_id_from_the_kubelet_is_kept_in_either_form() {
    let world = world();
    let _controller = world.start();
    let first = world.boot(Guest::vm(101, "worker-1").on("pve2"));
    let second = world.boot(Guest::vm(102, "worker-2").on("pve2"));
    let by_uuid = format!("proxmox://{}", world.pve.uuid(102));

    for (node, id) in [(first, "proxmox://cluster-1/101"), (second, &by_uuid)] {
        let name = world.k8s.join(&node.provider_id(id)).name;

        let node = world.k8s.wait_until_initialised(&name);
        assert_eq!(node.provider_id, id);
        assert_eq!(node.label("topology.kubernetes.io/zone"), Some("pve2"));
    }
}

#[test]
fn one_vmid_in_two_regions_is_told_apart_by_uuid() {
    let world = world();
    let west = Proxmox::builder().name("west").start();
    let clusters = [
        world.cluster("east", &world.pve),
        world.cluster("west", &west),
    ];
    let _controller = world.launch().config(config(&clusters)).start();
    let in_east = world.pve.create(Guest::vm(101, "worker"));
    let in_west = west.create(Guest::vm(101, "worker").rebuilt());

    world.k8s.join(
        &Node::new("worker")
            .uuid(&in_west.system_uuid())
            .node_ip("172.16.1.1"),
    );
    world.k8s.join(
        &Node::new("other")
            .uuid(&in_east.system_uuid())
            .node_ip("172.16.0.1"),
    );

    let id = |name| world.k8s.wait_until_initialised(name).provider_id;
    assert_eq!(
        [id("worker"), id("other")],
        ["proxmox://west/101", "proxmox://east/101"]
    );
}

#[test]
fn the_uuid_decides_whatever_its_case_and_the_names() {
    let world = world();
    let _controller = world.start();
    world.pve.create(Guest::vm(101, "worker-1"));
    let uuid = world.pve.create(Guest::vm(102, "renamed")).system_uuid();
    world.pve.restore_copy(102, 100);

    world.k8s.join(
        &Node::new("worker-1")
            .uuid(&uuid.to_uppercase())
            .node_ip("172.16.0.1"),
    );

    let node = world.k8s.wait_until_initialised("worker-1");
    assert_eq!(node.provider_id, "proxmox://cluster-1/102");
}

#[test]
fn joins_are_served_by_the_watch_and_not_by_a_timer() {
    let world = world();
    let _controller = world.start();
    let mut vmid = 101;
    let mut latest = world.join(Guest::vm(vmid, "worker-101"));

    // Each waits for the one before. At one for each tick of a timer, this would outlast the wait.
    wait_until("25 Nodes to be initialised in turn", || {
        if world.k8s.node(&latest.name).is_initialised() {
            vmid += 1;
            latest = world.join(Guest::vm(vmid, &format!("worker-{vmid}")));
        }
        vmid > 125
    });
}

#[test]
fn labels_and_taints_written_in_the_same_instant_survive() {
    let world = world();
    let (_controller, proxy) = world.start_behind_proxy();
    let hold = proxy.hold(|request| request.line() == "PATCH /api/v1/nodes/worker-1");
    world.k8s.join(
        &world
            .boot(Guest::vm(101, "worker-1"))
            .taint("early=1:NoSchedule"),
    );

    hold.wait();
    world
        .k8s
        .add_taint("worker-1", "karpenter.sh/unregistered:NoExecute");
    world.k8s.set_label("worker-1", "team", "blue");
    hold.release();

    let node = world.k8s.wait_until_initialised("worker-1");
    assert_eq!(
        node.taints,
        ["early=1:NoSchedule", "karpenter.sh/unregistered:NoExecute"]
    );
    assert_eq!(node.label("team"), Some("blue"));
}

#[test]
fn a_node_without_a_vm_keeps_its_taint_and_holds_up_nobody() {
    let world = world();
    let _controller = world.start();
    let late = Guest::vm(101, "worker-1").uuid("0b7c1f52-6d0e-4a39-9c41-2f8e5d7a3b60");
    let joined = world.k8s.join(
        &Node::new("worker-1")
            .uuid(&late.system_uuid())
            .node_ip("172.16.0.1"),
    );

    assert_eq!(
        world
            .k8s
            .wait_for_event("worker-1", "InitializationFailed")
            .kind,
        "Warning"
    );
    world.initialised(Guest::vm(102, "worker-2"));
    assert_eq!(world.k8s.node("worker-1"), joined);

    world.pve.create(late);
    assert_eq!(
        world.k8s.wait_until_initialised("worker-1").provider_id,
        "proxmox://cluster-1/101"
    );
}

#[test]
fn two_running_guests_with_one_uuid_are_reported_and_neither_is_picked() {
    let world = world();
    let node = world.boot(Guest::vm(101, "worker-1"));
    world.pve.restore_copy(101, 202);
    world.pve.start(202);
    let joined = world.k8s.join(&node);
    let _controller = world.start();

    let event = world.k8s.wait_for_event("worker-1", "AmbiguousGuest");

    assert_eq!(event.kind, "Warning");
    assert!(
        event.message.contains("101") && event.message.contains("202"),
        "{event:?}"
    );
    world.settle();
    assert_eq!(world.k8s.node("worker-1"), joined);
}

#[test]
fn a_provider_id_that_names_another_vm_is_reported_and_nothing_is_written() {
    let world = world();
    world.pve.create(Guest::vm(102, "worker-2"));
    let node = world
        .boot(Guest::vm(101, "worker-1"))
        .provider_id("proxmox://cluster-1/102");
    let joined = world.k8s.join(&node);
    let _controller = world.start();

    assert_eq!(
        world.k8s.wait_for_event("worker-1", "StaleProviderID").kind,
        "Warning"
    );

    world.settle();
    assert_eq!(world.k8s.node("worker-1"), joined);
}

#[test]
fn the_lifecycle_controller_alone_initialises_nothing() {
    let world = world();
    let fresh = world.join(Guest::vm(101, "worker-1"));
    let node = world
        .boot(Guest::vm(102, "worker-2"))
        .provider_id("proxmox://cluster-1/102");
    let by_talos = world
        .k8s
        .join(&node.untainted().address("InternalIP", "10.244.0.1"));
    let _controller = world
        .launch()
        .flag("--controllers=cloud-node-lifecycle")
        .start();

    world.settle();

    for before in [fresh, by_talos] {
        let after = world.k8s.node(&before.name);
        assert_eq!(after.labels, before.labels);
        assert_eq!(after.addresses, before.addresses);
        assert_eq!(after.json["spec"], before.json["spec"]);
    }
    assert!(world.k8s.node("worker-1").has_taint(UNINITIALIZED));
}

#[test]
fn the_token_may_be_in_files_and_the_certificate_unchecked() {
    let world = world();
    let cluster = json!({
        "region": REGION,
        "url": world.pve.url(),
        "insecure": true,
        "token_id_file": world.files.write("id", format!("{TOKEN_ID}\n")),
        "token_secret_file": world.files.write("secret", format!("{TOKEN_SECRET}\n")),
    });
    let _controller = world.launch().config(config(&[cluster])).start();

    assert_eq!(
        world.initialised(Guest::vm(101, "worker-1")).provider_id,
        "proxmox://cluster-1/101"
    );
}

#[test]
fn without_a_ca_file_only_the_systems_roots_are_trusted() {
    let world = world();
    let mut cluster = world.cluster(REGION, &world.pve);
    let ca_file = cluster.as_object_mut().unwrap().remove("ca_file").unwrap();
    let launch = || {
        world
            .launch()
            .config(config(std::slice::from_ref(&cluster)))
    };
    let joined = world.join(Guest::vm(101, "worker-1"));

    let wary = launch().start();
    wary.wait_for_log("ca_file");
    assert_eq!(wary.terminate(), Some(0));
    assert_eq!(
        (world.pve.log().count(""), world.k8s.node("worker-1")),
        (0, joined)
    );

    let _trusting = launch()
        .env("SSL_CERT_FILE", ca_file.as_str().unwrap())
        .start();
    world.k8s.wait_until_initialised("worker-1");
}

#[test]
fn the_go_controllers_role_is_enough() {
    let world = world();
    let proxy = world.proxy();
    let _controller = world
        .launch()
        .rights(Rights::GoController)
        .through(&proxy)
        .start();

    world.initialised(Guest::vm(101, "worker-1"));

    world.k8s.wait_for_event("worker-1", "Synced");
    let refused = |request: &Request| request.status == Some(403) && !request.is_election();
    assert_eq!(proxy.count(refused), 0);
}
