//! The other tests prove something only if the harness does what it says.

use serde_json::{Value, json};
use support::kubernetes::{Api, NODES, Node, Ready, Request, Rights, SHUTDOWN};
use support::proxmox::Guest;
use support::wait_until;

use crate::world;

fn status(api: &Api, method: &str, path: &str) -> Option<u16> {
    let body = if method == "GET" {
        Value::Null
    } else {
        json!({})
    };
    api.send(method, path, &body).ok().map(|reply| reply.status)
}

#[test]
fn each_identity_has_its_rights_and_no_more() {
    let k8s = world().k8s;
    k8s.join(&Node::new("worker-1"));
    let allowed = |rights| {
        let api = k8s.kubeconfig(rights).api();
        [
            ("PATCH", "/api/v1/nodes/worker-1/status"),
            (
                "GET",
                "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/worker-1",
            ),
            ("GET", "/api/v1/namespaces/kube-system/secrets"),
        ]
        .map(|(method, path)| status(&api, method, path) != Some(403))
    };

    assert_eq!(allowed(Rights::Admin), [true, true, true]);
    assert_eq!(allowed(Rights::Shipped), [true, true, false]);
    assert_eq!(allowed(Rights::GoController), [true, true, false]);
    assert_eq!(
        allowed(Rights::Without("patch", "nodes/status")),
        [false, true, false]
    );
    assert_eq!(
        allowed(Rights::WithoutRole("proxmox-ccm-heartbeats")),
        [true, false, false]
    );
}

#[test]
fn the_proxy_refuses_holds_and_cuts_off() {
    let world = world();
    let proxy = world.proxy();
    let api = world.k8s.kubeconfig(Rights::Shipped).at(&proxy.url()).api();
    let path = format!("{NODES}/worker-1");
    world.k8s.join(&Node::new("worker-1"));

    proxy.refuse(409, Request::is_write);
    assert_eq!(status(&api, "PATCH", &path), Some(409));
    proxy.cut_off();
    assert_eq!(status(&api, "GET", NODES), None);
    proxy.heal();

    let hold = proxy.hold(Request::is_write);
    std::thread::scope(|scope| {
        let held = scope.spawn(|| status(&api, "PATCH", &path));
        hold.wait();
        world.k8s.delete_node("worker-1");
        hold.release();
        assert_eq!(held.join().unwrap(), Some(404));
    });
    assert_eq!(proxy.writes(), ["PATCH /api/v1/nodes/worker-1"; 2]);
}

#[test]
fn the_proxy_ends_a_watch_with_a_410() {
    let world = world();
    let proxy = world.proxy();
    let api = world.k8s.kubeconfig(Rights::Shipped).at(&proxy.url()).api();

    let watch = std::thread::spawn(move || {
        api.get(&format!(
            "{NODES}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Dnobody"
        ))
    });
    wait_until("the watch to open", || {
        proxy.count(|request| request.status.is_some()) == 1
    });
    proxy.expire_watches();

    assert_eq!(watch.join().unwrap()["object"]["code"], 410);
}

#[test]
fn the_waits_that_show_inaction_leave_time_for_the_action() {
    let world = world();
    let _controller = world.start();
    world.initialised(Guest::vm(101, "destroyed"));
    world.initialised(Guest::vm(102, "stopped"));

    world.pve.destroy(101);
    world.k8s.set_ready("destroyed", Ready::Unknown);
    world.outlast_a_deletion();
    assert_eq!(world.k8s.node_names(), ["stopped"]);

    world.pve.stop(102);
    world.k8s.set_ready("stopped", Ready::Unknown);
    world.settle();
    assert!(world.k8s.node("stopped").has_taint(SHUTDOWN));
}
