//! What the unit runs. With `timeout: 15m`, ending at all shows that it let go for another reason.

use support::proxmox::Fault;
use support::{REGION, config};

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

    assert_has(&journal, &["1 of 1 control-plane", "Nodes are drained"]);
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
        &["would be evicted"],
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
fn it_outwaits_a_budget_and_never_takes_an_attached_volume_for_drained() {
    let world = lab();
    let (_manager, _kubelets) = (guarded_pod(&world), world.k8s.keep_ending_pods());
    settled(&world, Guest::vm(103, "attached").on(&this_host()));
    set_volume(&world, "attached", true);
    let unit = shut_down(launch(&world, PATIENT));
    world.k8s.wait_for_event("here", "DrainBlocked");

    let event = world.k8s.wait_for_event("attached", "DrainBlocked");
    assert_has(&event.message, &["still attached: disk"]);
    set_volume(&world, "attached", false);
    world.k8s.run_pod(&Pod::new("db-2", "spare"));
    assert_has(&journal(unit), &["Nodes are drained"]);
}

#[test]
fn it_lets_go_of_a_pod_that_never_ends_and_leaves_a_warning() {
    let world = lab();
    let journal = journal(shut_down(launch(&world, "on_shutdown: true, timeout: 10s")));
    assert_has(&journal, &["drain.timeout", "default/web-1"]);
    let event = world.k8s.wait_for_event("here", "DrainBlocked");
    assert_has(&event.message, &["not drained", "default/web-1"]);
}

#[test]
fn it_lets_go_as_soon_as_no_majority_of_the_hosts_stays_up() {
    let world = lab();
    settled(&world, Guest::vm(103, "third").on("third"));
    world.pve.set_stopall("other", true);
    let unit = shut_down(launch(&world, PATIENT));
    unit.0.wait_for_log("default/web-1  evicted");

    let boot = &world.k8s.node("third").json["status"]["nodeInfo"]["bootID"];
    let drain = json!({
        "cause": "shutdown", "region": REGION, "host": "third", "boot": boot, "since": 0, "ours": true,
    });
    let metadata = json!({"annotations": {ANNOTATION: drain.to_string()}});
    let patch = json!({"metadata": metadata, "spec": {"unschedulable": true}});
    world.k8s.patch_node("third", &patch);
    assert_has(&journal(unit), &["quorum", "other and third"]);

    // The last host to be told lets go at once, but the others have to hear of it.
    launch(&world, "").run(&["undrain"]);
    world.pve.set_stopall("third", true);
    assert_has(&journal(shut_down(launch(&world, PATIENT))), &["quorum"]);
    assert_eq!(world.k8s.cordoned(), ["here", "third"]);
}

#[test]
fn urls_that_hang_and_replies_that_fail_do_not_cost_it_the_drain() {
    let world = lab();
    let _kubelets = world.k8s.keep_ending_pods();
    let silent = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = |index: usize| format!("https://{}", silent[index].local_addr().unwrap());
    let mut cluster = world.cluster(REGION, &world.pve);
    (cluster["url"], cluster["urls"]) = (json!(url(0)), json!([url(1), world.pve.url()]));
    world.pve.inject(Fault::hang().on("/config").times(1));
    let launch = world.launch().rights(Rights::Draining);
    let launch = launch.config(config(&[cluster]));

    let unit = shut_down(launch.settings(&format!("drain: {{{PATIENT}}}")));
    assert_has(&journal(unit), &["Nodes are drained"]);
    assert_eq!(world.k8s.pods(), NONE);
}

#[test]
fn it_lets_go_when_quorum_or_a_server_is_lost_before_or_during_the_drain() {
    let world = lab();
    let proxy = world.proxy();
    let start = || shut_down(launch(&world, PATIENT).through(&proxy));
    let midway = || {
        let unit = start();
        unit.0.wait_for_log("default/web-1  ");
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
    assert_has(&preview(), &["would be evicted"]);

    answer(policy("migrate"));
    assert_has(
        &journal(shut_down(launch(&world, PATIENT))),
        &["left to HA", "not drained"],
    );
    assert_untouched(&world);

    answer(Fault::status(403, "Permission check failed"));
    assert_has(&preview(), &["would be evicted"]);
}
