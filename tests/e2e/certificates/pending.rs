//! Each fact that can stop a request is really read, from Proxmox or from the API server.

use serde_json::json;
use support::kubernetes::{ControlPlane, Node, Rights, SigningRequest};
use support::proxmox::{Fault, Guest, Proxmox};
use support::{Launch, REGION, World, config, wait_until};

use super::{ON, approver, assert_approved, assert_pending, worker};
use crate::{BINARY, world};

/// A Node whose kubelet says that it has `ip`.
fn claiming(world: &World, vmid: u32, ip: &str) -> Node {
    let guest = world.pve.create(Guest::vm(vmid, &format!("node-{vmid}")));
    let node = Node::new(&guest.name).uuid(&guest.system_uuid());
    node.node_ip(ip)
}

fn joins_and_asks(world: &World, node: &Node, ip: &str) -> String {
    world.k8s.join(node);
    world.k8s.wait_until_initialised(&node.name);
    (world.k8s).request_certificate(&SigningRequest::new(&node.name, &[ip]))
}

#[test]
fn no_kubelet_gets_what_is_someone_elses() {
    let world = World::of(BINARY, Proxmox::start(), ControlPlane::private());
    let slice = json!({
        "metadata": {"name": "kubernetes"},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.101"]}],
    });
    let slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
    world.k8s.api().create(slices, &slice);
    let launch = world.launch().rights(Rights::Admin);
    let _controller = launch
        .settings("certificates: {approve: true, deny_cidrs: [203.0.113.0/24]}")
        .start();
    world.initialised(Guest::vm(101, "victim").ipconfig(0, "ip=192.0.2.50/24"));
    world
        .pve
        .create(Guest::vm(110, "no-node").ipconfig(0, "ip=192.0.2.60/24,gw=192.0.2.1"));
    world
        .pve
        .create(Guest::container(111, "lxc").option("net0", "name=eth0,ip=192.0.2.61/24"));
    let pods = json!({"spec": {"podCIDR": "10.244.0.0/24", "podCIDRs": ["10.244.0.0/24"]}});
    world.k8s.patch_node("victim", &pods);

    let cases = [
        ("172.16.0.101", "Node victim has too"),
        ("192.0.2.50", "config of guest 101"),
        ("192.0.2.12", "Proxmox host pve2"),
        ("10.244.0.9", "for Pods"),
        ("10.96.0.77", "for a Service"),
        ("203.0.113.5", "deny_cidrs"),
        // In its certificate, and among its endpoints.
        ("192.0.2.100", "the API server's"),
        ("192.0.2.101", "the API server's"),
        // Nothing but certificates calls for these guests' configs.
        ("192.0.2.60", "config of guest 110"),
        ("192.0.2.61", "config of guest 111"),
        ("192.0.2.1", "the gateway of guest 110"),
    ];
    let asked = Vec::from_iter((201..).zip(cases).map(|(vmid, (ip, why))| {
        let node = claiming(&world, vmid, ip);
        (joins_and_asks(&world, &node, ip), node.name, why)
    }));
    let mut impostor = SigningRequest::new("victim", &["172.16.0.101"]);
    impostor.sender = worker(&world, 2).sender;
    let impostor = world.k8s.request_certificate(&impostor);

    for (request, node, why) in &asked {
        assert_pending(&world, node, request, why);
    }
    assert_pending(&world, "worker-2", &impostor, "not its sender's");

    // The same requests pass once the rival has gone, and once the label is there.
    world.k8s.delete_node("victim");
    world.k8s.wait_until_approved(&asked[0].0);
    (world.k8s).set_label(&asked[6].1, "node-role.kubernetes.io/control-plane", "");
    world.k8s.wait_until_approved(&asked[6].0);
}

#[test]
fn without_servicecidrs_the_services_own_addresses_are_kept_out() {
    let k8s = ControlPlane::bare(&["--emulated-version=1.32"]);
    let world = World::of(BINARY, Proxmox::start(), k8s);
    let services = "/api/v1/namespaces/default/services";
    let service = json!({
        "metadata": {"name": "taken"},
        "spec": {"clusterIP": "10.96.0.53", "ports": [{"port": 53}]},
    });
    world.k8s.api().create(services, &service);
    let launch = Launch::new(BINARY).config(config(&[world.cluster(REGION, &world.pve)]));
    let launch = launch.kubeconfig(world.k8s.kubeconfig(Rights::Admin));
    let _controller = launch.settings(ON).start();

    let [taken, free] = [(201, "10.96.0.53"), (202, "10.96.0.54")]
        .map(|(vmid, ip)| joins_and_asks(&world, &claiming(&world, vmid, ip), ip));

    world.k8s.wait_until_approved(&free);
    assert_pending(&world, "node-201", &taken, "for a Service");
}

#[test]
fn nothing_is_approved_until_the_hosts_and_the_endpoints_can_be_read() {
    let world = world();
    world.pve.only_vm_audit();
    let proxy = world.proxy();
    proxy.refuse(500, |request| request.path.contains("endpointslices"));
    let controller = approver(&world).through(&proxy).start();
    let name = world.k8s.request_certificate(&worker(&world, 1));
    assert_pending(&world, "worker-1", &name, "Sys.Audit");

    world.pve.grant("/", &["VM.Audit", "Sys.Audit"]);
    controller.wait_for_log("the cluster's own addresses cannot be read");
    assert_eq!(world.k8s.decisions(&name), [""; 0]);

    proxy.heal();
    world.k8s.wait_until_approved(&name);
}

#[test]
fn a_ready_node_gets_nothing_while_its_guest_is_stopped_or_proxmox_is_down() {
    let world = world();
    let controller = approver(&world).start();
    let (stopped, running) = (worker(&world, 1), worker(&world, 2));
    assert_approved(&world, &running);

    world.pve.stop(101);
    world.settle();
    let stopped = world.k8s.request_certificate(&stopped);
    assert_pending(&world, "worker-1", &stopped, "not running");

    world.pve.kill("pve1");
    wait_until("the outage to be noticed", || {
        controller.log().contains("cannot be read")
    });
    let renewal = world.k8s.request_certificate(&running);
    assert_pending(&world, "worker-2", &renewal, "cluster-1");

    world.pve.revive("pve1");
    world.pve.start(101);
    world.k8s.wait_until_approved(&renewal);
    world.k8s.wait_until_approved(&stopped);
}

#[test]
fn nothing_is_approved_while_the_nodes_cannot_be_listed() {
    let world = world();
    let proxy = world.proxy();
    let _controller = approver(&world).through(&proxy).start();
    let request = worker(&world, 1);
    assert_approved(&world, &request);

    proxy.refuse(500, |request| request.is_about_nodes());
    proxy.expire_watches();
    wait_until("a second failed list", || {
        proxy.count(|request| request.is_about_nodes() && request.status == Some(500)) > 1
    });
    let name = world.k8s.request_certificate(&request);
    world.wait_for_listings(2);
    assert_eq!(world.k8s.decisions(&name), [""; 0]);

    proxy.heal();
    world.k8s.wait_until_approved(&name);
}

#[test]
fn a_node_gets_8_addresses_until_its_vm_is_restarted_and_a_reload_does_not_help() {
    let world = world();
    let controller = approver(&world).start();
    let node = world.boot(Guest::vm(101, "hoarder")).untainted();
    world.k8s.join(&node.provider_id("proxmox://cluster-1/101"));
    let ask_for = |numbers: std::ops::RangeInclusive<u8>| {
        let ips = Vec::from_iter(numbers.map(|n| format!("198.51.100.{n}")));
        let listed = Vec::from_iter(
            ips.iter()
                .map(|ip| json!({"type": "InternalIP", "address": ip})),
        );
        let status = json!({"status": {"addresses": listed}});
        world
            .k8s
            .api()
            .patch("/api/v1/nodes/hoarder/status", &status);
        let ips = Vec::from_iter(ips.iter().map(String::as_str));
        world
            .k8s
            .request_certificate(&SigningRequest::new("hoarder", &ips))
    };
    world.k8s.wait_until_approved(&ask_for(1..=5));
    world.k8s.wait_until_approved(&ask_for(4..=8));
    controller.signal("HUP");
    controller.wait_for_log("reloaded");

    let ninth = ask_for(9..=9);
    assert_pending(&world, "hoarder", &ninth, "stop the guest and start it");
    world.k8s.wait_until_approved(&ask_for(1..=1));

    world.pve.stop(101);
    world.pve.start(101);
    world.k8s.wait_until_approved(&ask_for(9..=9));
}

/// Takes over a minute, the time until a config is tried again.
#[test]
fn a_config_that_fails_once_is_waited_for_and_one_that_always_fails_is_not() {
    let world = world();
    world
        .pve
        .create(Guest::vm(900, "hiccup").ipconfig(0, "ip=192.0.2.60/24"));
    world.pve.create(Guest::vm(901, "broken").on("pve2"));
    let failing = |path| Fault::status(500, "broken").on(path);
    world.pve.inject(failing("/qemu/900/config").times(1));
    world.pve.inject(failing("/qemu/901/config"));
    let _controller = approver(&world).start();

    let greedy = joins_and_asks(&world, &claiming(&world, 201, "192.0.2.60"), "192.0.2.60");
    assert_approved(&world, &worker(&world, 1));
    assert_pending(&world, "node-201", &greedy, "config of guest 900");
}

#[test]
fn a_region_whose_first_listing_fails_is_waited_for() {
    let (world, far) = (world(), Proxmox::builder().name("far").start());
    far.create(Guest::vm(900, "db").ipconfig(0, "ip=192.0.2.60/24"));
    far.inject(Fault::status(500, "away").on("/cluster/resources").times(1));
    let regions = [
        world.cluster(REGION, &world.pve),
        world.cluster("far", &far),
    ];
    let launch = approver(&world).config(config(&regions));
    let _controller = launch.settings(ON).start();

    let greedy = joins_and_asks(&world, &claiming(&world, 201, "192.0.2.60"), "192.0.2.60");
    assert_pending(&world, "node-201", &greedy, "config of guest 900");
}
