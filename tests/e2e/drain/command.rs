//! `proxmox-ccm drain` and `undrain`.

use serde_json::{Value, json};
use support::kubernetes::{NODES, Ready};
use support::{Outcome, Process, REGION, config, wait_for_eq, wait_until};

use super::*;

fn spawn(launch: &Launch, arguments: &[&str]) -> Process {
    Process::spawn("proxmox-ccm", &mut launch.command(arguments))
}

#[track_caller]
fn wait_for_line(process: &Process, text: &str) {
    process.wait_while_running(text, || {
        let said = process.stdout();
        said.contains(text).then_some(()).ok_or(said)
    });
}

#[track_caller]
fn report(outcome: &Outcome, code: i32) -> Value {
    assert_eq!(outcome.code, Some(code), "{outcome:#?}");
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[test]
fn it_ends_with_0_once_the_pods_and_volumes_are_gone_and_the_leader_uncordons_after_a_reboot() {
    let world = lab();
    let k8s = &world.k8s;
    let scratch = json!([{"name": "scratch", "emptyDir": {}}]);
    k8s.run_pod(&Pod::new("cache-1", "here").spec("volumes", scratch));
    k8s.run_pod(&Pod::new("agent-1", "here").owned_by("DaemonSet"));
    k8s.run_pod(&Pod::new("etcd-here", "here").mirror());
    k8s.run_pod(&Pod::new("lone", "here").unowned());
    k8s.run_pod(&Pod::new("web-2", "spare"));
    // Proxmox says where a guest is.
    k8s.set_label("spare", "proxmox-ccm/host", &this_host());
    settled(&world, Guest::vm(103, "ignored").on(&this_host()));
    k8s.set_label("ignored", "proxmox-ccm/ignore", "true");
    let attach = |volumes: Value| {
        let status = json!({"status": {"volumesAttached": volumes}});
        k8s.api().patch(&format!("{NODES}/here/status"), &status);
    };
    attach(json!([{"name": "disk", "devicePath": ""}]));
    let launch = launch(&world, "");

    let drain = spawn(&launch, &["drain"]);

    wait_for_line(&drain, "waiting for default/cache-1, default/web-1 to end");
    assert_eq!(k8s.cordoned(), ["here"]);
    k8s.end_terminating_pods();
    // It tolerates the cordon, say. Evicting it again would never end.
    k8s.run_pod(&Pod::new("cache-2", "here"));
    wait_for_line(&drain, "waiting for its volumes");
    attach(Value::Null);
    let outcome = drain.finish();
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    assert_has(
        &outcome.stdout,
        &["except for default/lone", "Node ignored: left out"],
    );
    assert_eq!(
        k8s.pods(),
        ["agent-1", "cache-2", "etcd-here", "lone", "web-2"]
    );
    assert_eq!(k8s.event_reasons("here"), ["Draining", "Drained"]);
    assert_has(&launch.run(&["status"]).stdout, &["cordoned"]);

    let _leader = world.start();
    world.settle();
    assert_eq!(k8s.cordoned(), ["here"]);
    k8s.set_boot_id("here", "second");
    wait_for_eq(|| k8s.cordoned(), NONE);
    assert_eq!(k8s.node("here").annotation(ANNOTATION), None);
    k8s.wait_for_event("here", "Uncordoned");
}

#[test]
fn a_budget_is_named_and_obeyed_and_a_second_run_carries_on() {
    let world = lab();
    let (_manager, _kubelets) = (guarded_pod(&world), world.k8s.keep_ending_pods());
    let launch = launch(&world, "");

    let drain = spawn(&launch, &["drain"]);
    let event = world.k8s.wait_for_event("here", "DrainBlocked");
    assert_has(&event.message, &["default/db-1", "keep-db"]);
    assert_eq!(event.kind, "Warning");
    wait_for_eq(|| world.k8s.pods(), ["db-1"]);
    drain.signal("INT");
    let outcome = drain.finish();
    assert_eq!(outcome.code, Some(1));
    assert_has(
        &outcome.stderr,
        &["default/db-1", "keep-db", "proxmox-ccm undrain"],
    );
    assert_eq!(world.k8s.cordoned(), ["here"]);

    let impatient = super::launch(&world, "timeout: 12s").run(&["drain", "-o", "json"]);
    let node = report(&impatient, 1)["nodes"][0].take();
    assert_eq!(
        json!([node["state"], node["blocked"][0]["pod"]]),
        json!(["blocked", "default/db-1"])
    );

    let drain = spawn(&launch, &["drain"]);
    wait_for_line(&drain, "keep-db");
    world.k8s.run_pod(&Pod::new("db-2", "spare"));
    assert_eq!(drain.wait_for_exit(), Some(0));
    assert_eq!(world.k8s.pods(), ["db-2"]);
}

#[test]
fn undrain_lifts_our_cordons_and_no_others() {
    let world = lab();
    let _kubelets = world.k8s.keep_ending_pods();
    settled(&world, Guest::vm(103, "theirs").on(&this_host()));
    world.k8s.set_cordon("theirs", true);
    world.k8s.run_pod(&Pod::new("web-2", "theirs"));
    let (launch, host) = (launch(&world, ""), format!("{REGION}/{}", this_host()));

    assert_eq!(
        report(&launch.run(&["drain", &host, "-o", "json"]), 0)["drained"],
        true
    );
    assert_eq!(world.k8s.pods(), NONE);

    let undrain = |more: &[&str]| {
        let outcome = launch.run(&[&["undrain", "-o", "json"], more].concat());
        report(&outcome, 0)["uncordoned"].take()
    };
    assert_eq!(undrain(&["other"]), json!([]));
    assert_eq!(undrain(&["--dry-run"]), json!(["here"]));
    assert_eq!(world.k8s.cordoned(), ["here", "theirs"]);
    assert_eq!(undrain(&[]), json!(["here"]));
    assert_eq!(world.k8s.cordoned(), ["theirs"]);
    assert_eq!(world.k8s.node("theirs").annotation(ANNOTATION), None);
}

#[test]
fn a_preview_and_a_refusal_write_nothing() {
    let world = lab();
    let launch = launch(&world, "");
    let preview = launch.run(&["drain", "--dry-run"]);
    assert_eq!(preview.code, Some(0), "{preview:#?}");
    assert_has(
        &preview.stdout,
        &["Node here: would be cordoned", "default/web-1"],
    );

    for (arguments, code, words) in [
        (["drain", "othre"], 2, "did you mean other?"),
        (["undrain", "nowhere/other"], 2, REGION),
        (["drain", "third"], 0, ""),
    ] {
        let outcome = launch.run(&arguments);
        assert_eq!(outcome.code, Some(code), "{outcome:#?}");
        assert_has(&outcome.stderr, &[words]);
    }

    let no_rights = world.launch().run(&["drain"]);
    assert_eq!(no_rights.code, Some(1));
    assert_has(&no_rights.stderr, &["list pods", "setup kubernetes"]);

    let twin = quick_proxmox().hosts(&[&this_host()]).start();
    let clusters = [
        world.cluster(REGION, &world.pve),
        world.cluster("twin", &twin),
    ];
    let twins = super::launch(&world, "").config(config(&clusters));
    for arguments in [&["drain"][..], &["drain", &this_host()]] {
        let outcome = twins.run(arguments);
        assert_eq!(outcome.code, Some(2));
        assert_has(&outcome.stderr, &[&format!("twin/{}", this_host())]);
    }
    assert_untouched(&world);
}

#[test]
fn it_takes_force_to_cost_the_control_plane_its_majority() {
    let world = lab();
    let _kubelets = world.k8s.keep_ending_pods();
    settled(&world, Guest::vm(103, "third").on("third"));
    for node in ["here", "spare", "third"] {
        world.k8s.set_label(node, CONTROL_PLANE, "");
    }
    let launch = launch(&world, "");
    assert_eq!(launch.run(&["drain", "--dry-run"]).code, Some(0));

    world.k8s.set_ready("third", Ready::Unknown);
    for arguments in [&["drain"][..], &["drain", "--dry-run"]] {
        let outcome = launch.run(arguments);
        assert_eq!(outcome.code, Some(1));
        assert_has(&outcome.stderr, &["1 of 3", "--force"]);
    }
    assert_untouched(&world);

    // Either remedy will do.
    world.k8s.set_ready("third", Ready::True);
    assert_eq!(launch.run(&["drain", "--dry-run"]).code, Some(0));
    world.k8s.set_ready("third", Ready::Unknown);
    world.pve.migrate(101, "third");
    assert_eq!(launch.run(&["drain", "--dry-run"]).code, Some(0));
    world.pve.migrate(101, &this_host());

    assert_eq!(launch.run(&["drain", "--force"]).code, Some(0));
    assert_eq!(world.k8s.pods(), NONE);
}

#[test]
fn a_silent_node_is_not_waited_for() {
    let world = lab();
    world.k8s.set_ready("here", Ready::Unknown);
    let outcome = launch(&world, "timeout: 15m").run(&["drain"]);
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    assert_eq!(world.k8s.pods(), ["web-1 (terminating)"]);
}

#[test]
fn a_node_that_cannot_be_placed_or_is_uncordoned_is_not_called_drained() {
    let world = lab();
    let launch = launch(&world, "timeout: 15m");
    let drain = spawn(&launch, &["drain", "-o", "json"]);
    wait_until("the eviction", || world.k8s.pods() != ["web-1"]);
    world.k8s.set_cordon("here", false);
    assert_eq!(
        report(&drain.finish(), 1)["nodes"][0]["state"],
        "uncordoned"
    );

    world.pve.kill("other");
    let outcome = launch.run(&["drain", "other", "-o", "json"]);
    assert_eq!(report(&outcome, 1)["left_out"][0]["name"], "spare");
    assert_eq!(world.k8s.cordoned(), NONE);
}
