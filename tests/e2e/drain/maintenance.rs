//! The leader drains a host in HA maintenance mode.

use support::kubernetes::{Ready, Request};
use support::{Port, wait_for_eq, wait_until};

use super::*;

const ON: &str = "on_maintenance: true";

fn is_about_pods(request: &Request) -> bool {
    request.line().contains("/pods")
}

#[test]
fn a_new_leader_carries_on_until_the_budget_allows_it_and_uncordons_afterwards() {
    let world = lab();
    let k8s = &world.k8s;
    let (_manager, _kubelets) = (guarded_pod(&world), k8s.keep_ending_pods());
    settled(&world, Guest::vm(103, "migrates").on(&this_host()));
    world.pve.ha_manage(103);
    world.pve.set_ha_migrating(103, true);
    k8s.set_label("here", CONTROL_PLANE, "");
    let first = launch(&world, ON).start();

    world.pve.set_maintenance(&this_host(), true);

    assert_has(
        &k8s.wait_for_event("here", "DrainBlocked").message,
        &["db-1", "keep-db"],
    );
    k8s.wait_for_event("here", "ControlPlaneAtRisk");
    world.settle();
    assert_eq!(first.log_lines_with("keep-db").len(), 1);
    assert_eq!(k8s.cordoned(), ["here"]);
    assert_eq!(k8s.pods(), ["db-1"]);

    first.terminate();
    let _second = launch(&world, ON).start();
    k8s.run_pod(&Pod::new("db-2", "spare"));
    k8s.wait_for_event("here", "Drained");
    assert_eq!(k8s.pods(), ["db-2"]);

    world.pve.set_maintenance(&this_host(), false);
    wait_for_eq(|| k8s.cordoned(), NONE);
    assert_eq!(k8s.node("here").annotation(ANNOTATION), None);
}

#[test]
fn what_ha_leaves_behind_is_drained_and_a_stuck_pod_and_an_uncordon_are_warned_of() {
    let world = lab();
    let k8s = &world.k8s;
    let brief = Pod::new("stuck-1", "here").spec("terminationGracePeriodSeconds", json!(1));
    k8s.run_pod(&brief);
    settled(&world, Guest::vm(103, "pinned").on(&this_host()));
    world.pve.ha_manage(103);
    let _leader = launch(&world, ON).start();

    world.pve.set_maintenance(&this_host(), true);

    k8s.wait_for_event("here", "Draining");
    assert_eq!(k8s.cordoned(), ["here"]);
    let event = k8s.wait_for_event("here", "DrainBlocked");
    assert_has(&event.message, &["stuck-1: stuck in Terminating"]);
    k8s.wait_for_event("pinned", "Drained");

    k8s.set_cordon("pinned", false);
    assert_eq!(k8s.wait_for_event("pinned", "DrainBlocked").kind, "Warning");
    k8s.run_pod(&Pod::new("web-2", "pinned"));
    k8s.set_cordon("pinned", true);
    world.settle();
    assert!(k8s.pods().contains(&"web-2".into()));
}

#[test]
fn pods_are_asked_about_only_during_a_drain_that_the_config_asks_for() {
    let world = lab();
    let (proxy, _kubelets) = (world.proxy(), world.k8s.keep_ending_pods());
    world.pve.set_maintenance(&this_host(), true);
    let unasked = launch(&world, "on_shutdown: true").through(&proxy).start();
    world.settle();
    assert_untouched(&world);
    assert_eq!(proxy.count(is_about_pods), 0);
    unasked.terminate();

    let _leader = launch(&world, ON).through(&proxy).start();
    world.k8s.wait_for_event("here", "Drained");
    let requests = proxy.count(is_about_pods);
    world.settle();
    assert_eq!(proxy.count(is_about_pods), requests);

    assert_eq!(launch(&world, ON).run(&["drain"]).code, Some(0));
    assert_eq!(launch(&world, ON).run(&["undrain"]).code, Some(0));
    world.k8s.run_pod(&Pod::new("web-2", "here"));
    world.settle();
    assert_eq!(world.k8s.cordoned(), NONE);
    assert_eq!(world.k8s.pods(), ["web-2"]);
}

#[test]
fn a_cordon_that_outlives_its_cause_shows_in_the_metrics_the_status_and_an_event() {
    let (world, port) = (lab(), Port::reserve());
    let flag = format!("--metrics-address={}", port.address());
    let _leader = launch(&world, ON).flag(&flag).start();
    let wait_for_one = |cause: &str| {
        let line = format!("proxmox_ccm_cordons{{cause=\"{cause}\"}} 1");
        wait_until(&line, || {
            let mut curl = std::process::Command::new("curl");
            let url = format!("http://{}/metrics", port.address());
            let page = curl
                .args(["--silent", "--noproxy", "*", &url])
                .output()
                .unwrap();
            String::from_utf8_lossy(&page.stdout).contains(&line)
        });
    };
    world.pve.set_maintenance(&this_host(), true);
    wait_for_one("maintenance");

    world.k8s.set_ready("here", Ready::Unknown);
    world.pve.set_maintenance(&this_host(), false);

    wait_for_one("over");
    world.k8s.wait_for_event("here", "StillCordoned");
    let status = launch(&world, ON).run(&["status", "here", "-o", "json"]);
    let status: serde_json::Value = serde_json::from_str(&status.stdout).unwrap();
    assert_eq!(status["nodes"][0]["drain"]["outlived"], true);
    assert_eq!(world.k8s.cordoned(), ["here"]);
    world.k8s.set_ready("here", Ready::True);
    wait_for_eq(|| world.k8s.cordoned(), NONE);
}
