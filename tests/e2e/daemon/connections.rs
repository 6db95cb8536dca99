//! The way to the API server: slow is not dead, silent is, and a refusal is passed on.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, NODES, Node, Ready, Rights, Tunnel};
use support::proxmox::{Fault, Guest, Proxmox};
use support::{World, wait_for, wait_until};

use crate::helpers::site::warnings;
use crate::{BINARY, world};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

fn private_world() -> World {
    World::of(BINARY, Proxmox::start(), ControlPlane::private())
}

fn on_nodes(operation: &str) -> Value {
    json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": [operation]}])
}

/// Tries a request on a Node without making it, and gives its status.
fn dry_run(world: &World, method: &str, node: &str) -> u16 {
    let body = if method == "PATCH" {
        json!({})
    } else {
        Value::Null
    };
    let path = format!("{NODES}/{node}?dryRun=All");
    world.k8s.api().send(method, &path, &body).unwrap().status
}

/// Any HTTPS server will do for a webhook that gives no answer, so this is a second simulator.
fn add_webhook(world: &World, failure_policy: &str) -> Proxmox {
    let server = Proxmox::builder().error_delay(Duration::ZERO).start();
    let webhook = json!({"metadata": {"name": "guard"}, "webhooks": [{
        "name": "guard.example.com",
        "clientConfig": {"url": server.url(), "caBundle": BASE64_STANDARD.encode(server.ca_pem())},
        "rules": on_nodes("UPDATE"),
        "failurePolicy": failure_policy,
        "timeoutSeconds": 30,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }]});
    let webhooks = format!("{ADMISSION}/validatingwebhookconfigurations");
    world.k8s.api().create(&webhooks, &webhook);
    world.k8s.join(&Node::new("probe"));
    wait_until("the webhook to be called", || {
        dry_run(world, "PATCH", "probe");
        server.log().count("") > 0
    });
    world.k8s.delete_node("probe");
    server
}

fn wait_for_warning(world: &World, node: &str, text: &str) -> String {
    let has_text = |warning: &String| warning.contains(text);
    wait_for(text, || warnings(world, node).into_iter().find(has_text))
}

#[test]
fn a_webhook_that_fails_open_after_the_longest_time_is_outwaited() {
    let world = private_world();
    let webhook = add_webhook(&world, "Ignore");
    webhook.inject(Fault::hang());
    webhook.log().clear();
    let controller = world.start();

    world.initialised(Guest::vm(101, "worker-1"));

    assert_eq!(webhook.log().count(""), 1);
    assert_eq!(controller.log_lines_with("WARN"), [""; 0]);
}

#[test]
fn a_webhook_that_is_down_is_named_in_the_servers_words() {
    let world = private_world();
    let webhook = add_webhook(&world, "Fail");
    webhook.endpoint("pve1").refuse();
    let _controller = world.start();

    world.join(Guest::vm(101, "worker-1"));

    let said = wait_for_warning(&world, "worker-1", "guard.example.com");
    assert!(!said.contains("unreachable"), "{said}");
}

#[test]
fn a_policys_refusal_is_passed_on_and_not_blamed_on_rbac() {
    let world = private_world();
    let _controller = world.start();
    world.initialised(Guest::vm(101, "worker-1"));
    world.initialised(Guest::vm(102, "witness"));
    let rule =
        json!({"expression": "false", "reason": "Forbidden", "message": "Nodes cannot be deleted"});
    let policy =
        json!({"matchConstraints": {"resourceRules": on_nodes("DELETE")}, "validations": [rule]});
    let binding = json!({"policyName": "keep", "validationActions": ["Deny"]});
    for (kind, spec) in [("policies", policy), ("policybindings", binding)] {
        let object = json!({"metadata": {"name": "keep"}, "spec": spec});
        let path = format!("{ADMISSION}/validatingadmission{kind}");
        world.k8s.api().create(&path, &object);
    }
    wait_until("the policy", || dry_run(&world, "DELETE", "witness") == 403);

    world.pve.destroy(101);
    world.k8s.set_ready("worker-1", Ready::Unknown);

    let said = wait_for_warning(&world, "worker-1", "Nodes cannot be deleted");
    assert!(!said.contains("RBAC"), "{said}");
}

#[test]
fn a_refusal_by_a_server_that_is_not_ready_is_not_blamed_on_rbac() {
    let world = world();
    let proxy = world.proxy();
    proxy.refuse(500, |request| request.path == "/readyz");
    let launch = world.launch().rights(Rights::Without("list", "nodes"));
    let controller = launch.through(&proxy).start();

    let line = controller.wait_for_log("is not ready");
    assert!(line.contains("cannot list resource \"nodes\""), "{line}");
    assert_eq!(controller.log_lines_with("RBAC"), [""; 0]);

    proxy.heal();
    controller.wait_for_log("lacks the RBAC rule \"list nodes\"");
}

#[test]
fn one_silent_connection_ends_the_use_of_all_that_were_open() {
    let world = world();
    let tunnel = Tunnel::to(&world.k8s);
    let kubeconfig = world.k8s.kubeconfig(Rights::Shipped).at(&tunnel.url());
    let nodes: Vec<_> = (101..=112)
        .map(|vmid| world.join(Guest::vm(vmid, &format!("worker-{vmid}"))).name)
        .collect();
    let launch = world.launch().kubeconfig(kubeconfig);
    let _controller = launch.flag("--leader-elect=false").start();
    for name in &nodes {
        world.k8s.wait_for_event(name, "Synced");
    }
    assert!(
        tunnel.opened() > 2,
        "writes side by side leave several connections"
    );

    tunnel.silence();

    world.initialised(Guest::vm(200, "after"));
    // The watch may have been renewed on one.
    assert!(tunnel.tried_in_vain() <= 1, "{}", tunnel.tried_in_vain());
}

#[test]
fn an_address_that_drops_packets_is_passed_over_for_the_names_next_one() {
    let world = world();
    // With its queue full, a listener lets the kernel drop what else arrives.
    let dead = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = dead.local_addr().unwrap();
    let connect = || {
        TcpStream::connect_timeout(&address, Duration::from_secs(2))
            .map(drop)
            .ok()
    };
    std::iter::from_fn(connect).for_each(drop);
    let _alive = Tunnel::on(&format!("127.0.0.2:{}", address.port()), &world.k8s);
    let kubeconfig = world.k8s.kubeconfig(Rights::Shipped);
    let launch = world
        .launch()
        .kubeconfig(kubeconfig.at(&format!("https://localhost:{}", address.port())));
    launch
        .files()
        .write("hosts", "127.0.0.1 localhost\n127.0.0.2 localhost\n");

    let script = r#"exec unshare -rm sh -c 'mount --bind hosts /etc/hosts && exec "$@"' - "$@""#;
    let _controller = super::process::start_by_script(&launch, script);

    world.initialised(Guest::vm(101, "worker-1"));
}

#[test]
fn its_writes_bear_its_name() {
    let world = world();
    let _controller = world.start();
    world.initialised(Guest::vm(101, "worker-1"));
    let node = world.k8s.api().get(&format!("{NODES}/worker-1"));
    let mut writers = node["metadata"]["managedFields"].as_array().unwrap().iter();
    assert!(writers.any(|it| it["manager"] == "proxmox-ccm"), "{node}");
}
