//! Honest kubelets get their certificates, whatever others send.

use serde_json::json;
use support::kubernetes::{Node, Ready, Request, Rights, SIGNING_REQUESTS, SigningRequest};
use support::proxmox::Guest;

use super::{ON, PENDING, approver, assert_approved, worker};
use crate::world;

fn is_about_certificates(request: &Request) -> bool {
    let kinds = ["certificatesigningrequests", "service", "endpointslices"];
    kinds.iter().any(|kind| request.path.contains(kind))
}

#[test]
fn every_kind_of_node_gets_its_certificate_and_its_renewal_without_a_warning() {
    let world = world();
    let control_plane = "node-role.kubernetes.io/control-plane";
    let dual_stack = world.boot(Guest::vm(102, "dual"));
    let holder = world.boot(Guest::vm(104, "cp")).label(control_plane, "");
    world.pve.create(Guest::container(103, "lxc"));
    let cases = [
        (
            world.boot(Guest::vm(101, "dhcp").without("agent")),
            vec!["172.16.0.101"],
        ),
        (
            dual_stack.node_ip("172.16.0.102,2001:db8::2"),
            vec!["172.16.0.102", "2001:db8::2"],
        ),
        (
            Node::new("lxc").node_ip("172.16.0.103"),
            vec!["172.16.0.103"],
        ),
        // The API server's certificate has this virtual IP.
        (holder.node_ip("192.0.2.100"), vec!["192.0.2.100"]),
    ];
    let requests = cases.map(|(node, ips)| {
        world.k8s.join(&node);
        let request = SigningRequest::new(&node.name, &ips);
        (node.name, world.k8s.request_certificate(&request), request)
    });
    let labelled = json!({"metadata": {"labels": {"kept": "yes"}}});
    let first = &requests[0].1;
    (world.k8s.api()).patch(&format!("{SIGNING_REQUESTS}/{first}"), &labelled);

    let _controller = approver(&world).start();

    for (node, name, renewal) in &requests {
        world.k8s.wait_until_approved(name);
        assert_approved(&world, renewal);
        assert!(!world.k8s.event_reasons(node).contains(&PENDING.into()));
    }
    let labels = &world.k8s.signing_request(first)["metadata"]["labels"];
    assert_eq!(*labels, json!({"kept": "yes"}));
}

#[test]
fn it_works_beside_the_talos_controller() {
    let world = world();
    let node = world.boot(Guest::vm(101, "talos-1")).untainted();
    let node = node.address("InternalDNS", "talos-1.lab.example");
    world.k8s.join(&node.provider_id("proxmox://cluster-1/101"));
    let _controller = approver(&world)
        .flag("--controllers=cloud-node-lifecycle")
        .start();

    let names = ["talos-1.lab.example", "172.16.0.101"];
    assert_approved(&world, &SigningRequest::new("talos-1", &names));
}

#[test]
fn a_foreign_id_a_left_over_node_and_a_template_are_no_obstacle() {
    let world = world();
    world.pve.create(
        Guest::vm(900, "template")
            .ipconfig(0, "ip=172.16.0.101/24")
            .template(),
    );
    let _controller = approver(&world).start();

    let talos = world.boot(Guest::vm(101, "talos-1")).untainted();
    world
        .k8s
        .join(&talos.provider_id("talos://nocloud/172.16.0.101"));
    assert_approved(&world, &SigningRequest::new("talos-1", &["172.16.0.101"]));

    let mut node = world.boot(Guest::vm(102, "old-name"));
    world.k8s.join(&node);
    node.name = "new-name".into();
    world.k8s.join(&node);
    world.k8s.wait_until_initialised("new-name");
    let request = SigningRequest::new("new-name", &["172.16.0.102"]);
    let request = world.k8s.request_certificate(&request);
    super::assert_pending(&world, "new-name", &request, "kubectl delete node old-name");
    world.k8s.set_ready("old-name", Ready::Unknown);
    world.k8s.wait_until_approved(&request);
}

#[test]
fn junk_and_a_flood_hold_up_nobody_and_cost_nothing_afterwards() {
    let world = world();
    let proxy = world.proxy();
    let _controller = approver(&world).through(&proxy).start();
    let (flood, honest) = (worker(&world, 1), worker(&world, 2));
    worker(&world, 3);
    let huge = SigningRequest::new("worker-3", &vec!["worker-3.example"; 10_000]);
    let huge = world.k8s.request_certificate(&huge);
    let mut foreign = honest.clone();
    foreign.signer = "example.com/other";
    let foreign = world.k8s.request_certificate(&foreign);

    let mut flooded: Vec<_> = (0..100)
        .map(|_| world.k8s.request_certificate(&flood))
        .collect();
    assert_approved(&world, &honest);
    world.k8s.wait_until_approved(&flooded.pop().unwrap());
    super::assert_pending(&world, "worker-3", &huge, "16 KiB");

    let requests = || proxy.count(|it| is_about_certificates(it) && !it.is_watch());
    let before = requests();
    world.settle();
    assert_eq!(requests(), before);
    assert_eq!(world.pve.log().count("/cluster/status"), 1);
    assert_eq!(world.k8s.decisions(&foreign), [""; 0]);
    let reasons = world.k8s.event_reasons("worker-3");
    assert_eq!(reasons.iter().filter(|it| *it == PENDING).count(), 1);
}

#[test]
fn nothing_is_watched_until_a_reload_turns_it_on_and_then_only_the_newest_counts() {
    let world = world();
    let proxy = world.proxy();
    let launch = world.launch().rights(Rights::Admin);
    let controller = launch.through(&proxy).start();
    let request = worker(&world, 1);
    let [older, newer] = [(); 2].map(|()| world.k8s.request_certificate(&request));
    worker(&world, 2);
    assert_eq!(proxy.count(is_about_certificates), 0);

    let config = controller.files().read("config.yaml");
    controller.files().write("config.yaml", config + ON);
    controller.signal("HUP");

    world.k8s.wait_until_approved(&newer);
    assert_eq!(world.k8s.decisions(&older), [""; 0]);
}

#[test]
fn an_approval_that_fails_is_said_and_tried_again() {
    let world = world();
    let proxy = world.proxy();
    proxy.refuse(403, |request| request.path.contains("/approval"));
    let _controller = approver(&world).through(&proxy).start();
    let name = world.k8s.request_certificate(&worker(&world, 1));

    super::assert_pending(&world, "worker-1", &name, "its approval failed");
    proxy.heal();
    world.k8s.wait_until_approved(&name);
}

#[test]
fn a_dry_run_says_what_it_would_approve() {
    let world = world();
    // The leader has the key off.
    let _leader = world.start();
    let name = world.k8s.request_certificate(&worker(&world, 1));
    let proxy = world.proxy();

    let trial = approver(&world).through(&proxy).flag("--dry-run").start();

    let line = format!("would approve certificate request {name} for worker-1, 172.16.0.101");
    trial.wait_for_log(&line);
    worker(&world, 2);
    assert_eq!(trial.terminate(), Some(0));
    assert_eq!(trial.log_lines_with(&line).len(), 1);
    assert_eq!(proxy.count(Request::is_write), 0);
}
