//! What the unit runs. With `timeout: 15m`, ending at all shows that it let go for another reason.

use serde_json::json;
use support::Process;
use support::proxmox::Fault;

use super::*;

const PATIENT: &str = "on_shutdown: true, timeout: 15m";

fn stop(launch: Launch, system: &str) -> (Process, Launch) {
    let launch = with_systemctl(launch, "is-system-running", system);
    let mut command = launch.command(&["drain", "--on-shutdown"]);
    (Process::spawn("proxmox-ccm", &mut command), launch)
}

fn shut_down(launch: Launch) -> (Process, Launch) {
    stop(launch, "stopping")
}

#[track_caller]
fn journal((unit, _files): (Process, Launch)) -> String {
    let outcome = unit.finish();
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    outcome.stderr
}

#[test]
fn it_drains_and_warns_of_the_control_plane_and_the_leader_uncordons() {
    let world = lab();
    let _kubelets = world.k8s.keep_ending_pods();
    world.k8s.set_label("here", CONTROL_PLANE, "");
    let _leader = world.start();

    let journal = journal(shut_down(launch(&world, PATIENT)));

    assert_has(&journal, &["0 of 1 control-plane", "Nodes are drained"]);
    assert_eq!(world.k8s.cordoned(), ["here"]);
    assert_eq!(world.k8s.pods(), NONE);
    world.k8s.wait_for_event("here", "ControlPlaneAtRisk");
    world.pve.migrate(101, "third");
    support::wait_for_eq(|| world.k8s.cordoned(), NONE);
}

#[test]
fn it_does_nothing_unless_it_is_asked_and_able() {
    let world = lab();
    let asked = || launch(&world, PATIENT);
    assert_has(&journal(stop(asked(), "running")), &["not shutting down"]);
    assert_has(&journal(stop(asked(), "")), &["cannot tell"]);
    assert_eq!(
        journal(shut_down(launch(&world, "on_maintenance: true"))),
        ""
    );
    assert_has(
        &journal(shut_down(asked().config("drain: ["))),
        &["config.yaml"],
    );
    assert_has(
        &journal(shut_down(asked().rights(Rights::Shipped))),
        &["list pods"],
    );
    assert_has(
        &journal(shut_down(asked().flag("--dry-run"))),
        &["would evict"],
    );
    world.pve.cut_off(&this_host());
    assert_has(&journal(shut_down(asked())), &["no quorum"]);
    assert_untouched(&world);
}

#[test]
fn when_all_hosts_stop_no_pod_is_evicted() {
    let world = lab();
    let proxy = world.proxy();
    // The other host's cordon comes after this one has looked at the Nodes.
    let cordon = proxy.hold(|request| request.is_write() && request.is_about_nodes());
    let unit = shut_down(launch(&world, PATIENT).through(&proxy));
    cordon.wait();
    world.k8s.set_cordon("spare", true);
    cordon.release();

    assert_has(&journal(unit), &["no other Node", "default/web-1"]);
    assert_eq!(world.k8s.pods(), ["web-1"]);
}

#[test]
fn it_lets_go_of_a_budget_that_never_allows_it() {
    let world = lab();
    let (_manager, _kubelets) = (guarded_pod(&world), world.k8s.keep_ending_pods());
    let unit = shut_down(launch(&world, PATIENT));
    world.k8s.wait_for_event("here", "DrainBlocked");

    let journal = journal(unit);
    let last_words = String::from_iter(journal.lines().rev().take(2));
    assert_has(
        &last_words,
        &["has been refused", "default/db-1", "keep-db"],
    );
    assert_eq!(world.k8s.pods(), ["db-1"]);
}

#[test]
fn it_lets_go_of_a_pod_that_never_ends() {
    let world = lab();
    let journal = journal(shut_down(launch(&world, "on_shutdown: true, timeout: 15s")));
    assert_has(&journal, &["drain.timeout", "default/web-1"]);
}

#[test]
fn it_lets_go_when_quorum_or_a_server_is_lost_before_or_during_the_drain() {
    let world = lab();
    let proxy = world.proxy();
    let start = || shut_down(launch(&world, PATIENT).through(&proxy));
    let midway = || {
        let unit = start();
        unit.0.wait_for_log("waiting for default/web-1");
        unit
    };

    let unit = midway();
    world.pve.cut_off(&this_host());
    assert_has(&journal(unit), &["no quorum"]);
    world.pve.rejoin(&this_host());

    let unit = midway();
    world.pve.inject(Fault::hang());
    for unit in [start(), unit] {
        assert_has(&journal(unit), &["10s without Proxmox"]);
    }
    world.pve.heal();

    let unit = midway();
    proxy.cut_off();
    for unit in [start(), unit] {
        assert_has(&journal(unit), &["API server", "goes on without"]);
    }
}

#[test]
fn an_ha_guest_is_left_out_only_if_it_is_known_to_migrate() {
    let world = lab();
    let _kubelets = world.k8s.keep_ending_pods();
    world.pve.ha_manage(101);
    let answer = |reply: Fault| {
        world.pve.heal();
        world.pve.inject(reply.on("/cluster/options"));
    };
    let policy = |name| Fault::json(json!({"data": {"ha": {"shutdown_policy": name}}}));
    answer(policy("conditional"));
    let preview = || journal(shut_down(launch(&world, PATIENT).flag("--dry-run")));
    assert_has(&preview(), &["would evict"]);

    answer(policy("migrate"));
    assert_has(
        &journal(shut_down(launch(&world, PATIENT))),
        &["live-migrate"],
    );
    assert_untouched(&world);

    answer(Fault::status(403, "Permission check failed"));
    assert_has(&preview(), &["would evict"]);
}
