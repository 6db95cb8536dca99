//! It outlives whatever the API server does, and names what it is refused.

use support::kubernetes::{ControlPlane, LEASE_NAME, LEASES, Proxy, Ready, Request, Rights};
use support::proxmox::{Guest, Proxmox};
use support::{World, wait_until};

use crate::helpers::site::{said, warnings};
use crate::{BINARY, world};

fn is_node_watch(request: &Request) -> bool {
    request.is_about_nodes() && request.is_watch()
}

fn wait_for_refusals(proxy: &Proxy, count: usize, matches: impl Fn(&Request) -> bool) {
    let refused = |request: &Request| request.status == Some(429) && matches(request);
    wait_until("refused requests", || proxy.count(refused) >= count);
}

#[test]
fn it_catches_up_after_a_restart_of_the_api_server() {
    let world = World::of(BINARY, Proxmox::start(), ControlPlane::private());
    let controller = world.start();
    world.initialised(Guest::vm(101, "worker-1"));

    world.k8s.stop_api_server();
    world.pve.migrate(101, "pve2");
    controller.wait_for_log("is unreachable");
    controller.wait_for_log("lost the Lease");
    assert_eq!(controller.log_lines_with("is unreachable").len(), 1);
    world.k8s.start_api_server();

    world.initialised(Guest::vm(102, "worker-2"));
    world
        .k8s
        .wait_for_label("worker-1", "proxmox-ccm/host", "pve2");
}

#[test]
fn a_watch_that_expires_or_goes_silent_is_replaced_without_a_complaint() {
    let world = world();
    let (controller, proxy) = world.start_behind_proxy();
    let open = |request: &Request| is_node_watch(request) && request.status == Some(200);
    let lists = |request: &Request| request.path == "/api/v1/nodes" && !request.is_watch();
    wait_until("a watch", || proxy.count(open) > 0);

    proxy.expire_watches();
    wait_until("a new list", || proxy.count(lists) == 2);
    world.initialised(Guest::vm(101, "after-410"));

    wait_until("a new watch", || proxy.count(open) > 1);
    proxy.silence_watches();
    world.initialised(Guest::vm(102, "after-silence"));

    assert_eq!(proxy.count(lists), 3);
    assert_eq!(controller.log_lines_with("API server"), [""; 0]);
}

#[test]
fn a_watch_that_is_refused_again_and_again_is_reported_once() {
    let world = world();
    let proxy = world.proxy();
    proxy.refuse(429, is_node_watch);
    let controller = world.launch().through(&proxy).start();

    world.initialised(Guest::vm(101, "found-by-a-list"));
    wait_for_refusals(&proxy, 5, is_node_watch);

    let lines = controller.log_lines_with("API server");
    assert!(
        matches!(&lines[..], [line] if line.contains("429")),
        "{lines:#?}"
    );
    proxy.heal();
    world.initialised(Guest::vm(102, "worker-2"));
    controller.wait_for_log("the API server answers again");
}

#[test]
fn throttled_writes_are_made_later_and_use_up_no_deletions() {
    let world = world();
    let proxy = world.proxy();
    let launch = world.launch().through(&proxy);
    let _controller = launch
        .settings("lifecycle: {max_deletions_per_minute: 1}")
        .start();
    for (vmid, name) in [(101, "destroyed"), (102, "silent")] {
        world.initialised(Guest::vm(vmid, name));
        world.k8s.wait_for_event(name, "Synced");
    }

    proxy.refuse(429, |request| request.is_write() && !request.is_election());
    world.pve.destroy(101);
    world.k8s.set_ready("destroyed", Ready::Unknown);
    world.k8s.set_ready("silent", Ready::Unknown);
    world.join(Guest::vm(103, "joining"));
    wait_for_refusals(&proxy, 3, |request| request.method == "DELETE");
    wait_for_refusals(&proxy, 3, |request| request.method == "PATCH");
    proxy.heal();

    world.k8s.wait_until_initialised("joining");
    world.k8s.wait_for_event("silent", "DeletionHeldBack");
    world.k8s.wait_for_event("destroyed", "DeletingNode");
    assert!(
        !world
            .k8s
            .event_reasons("destroyed")
            .contains(&"DeletionHeldBack".into())
    );
    assert_eq!(warnings(&world, "silent").len(), 1);
}

#[test]
fn a_404_from_a_proxy_is_not_taken_for_a_deleted_node() {
    let world = world();
    let (_controller, proxy) = world.start_behind_proxy();
    proxy.refuse(404, |it| it.is_write() && it.is_about_nodes());
    world.join(Guest::vm(101, "worker-1"));
    proxy.wait_for_request(|it| it.is_about_nodes() && it.status == Some(404));

    proxy.heal();

    world.k8s.wait_until_initialised("worker-1");
}

#[test]
fn a_conflict_on_every_other_write_stops_nothing() {
    let world = world();
    let proxy = world.proxy();
    for matches in [Request::is_about_nodes, Request::is_election] {
        let mut refuse = false;
        proxy.refuse(409, move |request| {
            let counts = request.is_write() && matches(request);
            refuse ^= counts;
            counts && refuse
        });
    }
    let controller = world.launch().through(&proxy).start();

    world.initialised(Guest::vm(101, "worker-1"));
    world.initialised(Guest::vm(102, "witness"));
    world.pve.destroy(101);
    world.k8s.set_ready("worker-1", Ready::Unknown);

    world.k8s.wait_until_deleted("worker-1");
    let refused = |it: &Request| it.is_about_nodes() && it.status == Some(409);
    assert!(proxy.count(refused) >= 3);
    assert_eq!(controller.log_lines_with("lost the Lease"), [""; 0]);
    assert_eq!(controller.log_lines_with("cannot be changed"), [""; 0]);
}

#[test]
fn a_lease_deleted_by_hand_is_made_again_by_its_holder() {
    let world = world();
    let _leader = world.start();
    let before = world.k8s.wait_for_leader();
    let (standby, proxy) = world.start_behind_proxy();
    standby.wait_for_status("the leader is");

    world.k8s.api().delete(&format!("{LEASES}/{LEASE_NAME}"));

    assert_eq!(world.k8s.wait_for_leader().holder, before.holder);
    world.initialised(Guest::vm(101, "worker-1"));
    assert_eq!(proxy.count(Request::is_write), 0);
}

#[test]
fn a_refused_write_names_the_missing_rule_once() {
    let world = world();
    let start_without = |verb, resource| {
        let launch = world.launch().rights(Rights::Without(verb, resource));
        launch.flag("--leader-elect=false").start()
    };
    let assert_names = |verb, resource, node: &str| {
        let proxy = world.proxy();
        let launch = world.launch().rights(Rights::Without(verb, resource));
        let controller = launch.through(&proxy).flag("--leader-elect=false").start();
        let refused = |it: &Request| it.status == Some(403) && it.path.contains(node);
        wait_until("three tries", || proxy.count(refused) >= 3);
        let lines = said(&controller, node, "cannot be changed");
        let rule = format!("lacks the RBAC rule \"{verb} {resource}\"");
        assert!(
            matches!(&lines[..], [line] if line.contains(&rule)),
            "{lines:#?}"
        );
        wait_until("the Event", || warnings(&world, node).contains(&lines[0]));
    };
    // Its addresses differ from the kubelet's, so they have to be written.
    let node = world.boot(Guest::vm(101, "worker-1"));
    world.k8s.join(&node.address("InternalIP", "172.16.9.9"));

    assert_names("patch", "nodes/status", "worker-1");
    assert_names("patch", "nodes", "worker-1");

    let controller = start_without("create", "events");
    world.k8s.wait_until_initialised("worker-1");
    world.initialised(Guest::vm(102, "witness"));
    controller.wait_for_log("lacks the RBAC rule \"create events in default\"");
    assert_eq!(controller.log_lines_with("lacks the RBAC rule").len(), 1);
    drop(controller);

    world.pve.destroy(101);
    world.k8s.set_ready("worker-1", Ready::Unknown);
    assert_names("delete", "nodes", "worker-1");
}
