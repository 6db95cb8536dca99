//! `proxmox-ccm status`. What it shares with `check` is tested there.

use std::time::Duration;

use serde_json::{Value, json};
use support::kubernetes::{Node, Pod, Ready, Rights};
use support::proxmox::{Fault, Guest};
use support::{Launch, Process, REGION, World, config, wait_for, wait_for_eq};

use crate::world;

/// Lets a Node join that has had its providerID for long.
fn veteran(world: &World, guest: Guest, ready: Ready) {
    let id = format!("proxmox://cluster-1/{}", guest.vmid);
    let node = world.boot(guest).untainted().provider_id(&id);
    world.k8s.join(&node.ready(ready));
}

#[track_caller]
fn entries(launch: &Launch, node: &[&str]) -> Vec<Value> {
    let outcome = launch.run(&[&["status", "-o", "json"], node].concat());
    assert_eq!((outcome.code, &*outcome.stderr), (Some(0), ""));
    let status: Value = serde_json::from_str(&outcome.stdout).unwrap();
    status["nodes"].as_array().unwrap().clone()
}

/// A Node's name and its six rules: `+` met, `-` not met, `.` not reached.
fn rules(entry: &Value) -> Option<String> {
    let sign = |rule: &Value| match rule["result"].as_str().unwrap() {
        "met" => '+',
        "not_met" => '-',
        other => (other == "not_reached").then_some('.').unwrap(),
    };
    let signs: String = entry["deletion_rules"]
        .as_array()?
        .iter()
        .map(sign)
        .collect();
    Some(format!("{} {signs}", entry["name"].as_str()?))
}

fn all_rules(launch: &Launch) -> Vec<String> {
    entries(launch, &[]).iter().filter_map(rules).collect()
}

#[test]
fn the_table_says_what_the_controller_then_does() {
    let world = world();
    let controller = world.start();
    for (vmid, name, host) in [
        (101, "fine", "pve1"),
        (102, "gone", "pve2"),
        (103, "stopped", "pve2"),
        (104, "cut-off", "pve3"),
        (105, "moved", "pve1"),
        (106, "hung", "pve1"),
    ] {
        world.initialised(Guest::vm(vmid, name).on(host));
    }
    controller.terminate();
    world.pve.destroy(102);
    world.pve.stop(103);
    world.pve.migrate(105, "pve2");
    world.pve.kill("pve3");
    for name in ["gone", "stopped", "cut-off", "hung"] {
        world.k8s.set_ready(name, Ready::Unknown);
    }
    world
        .k8s
        .join(&world.boot(Guest::vm(107, "new")).ready(Ready::False));
    world
        .k8s
        .join(&Node::new("other").untainted().provider_id("aws:///i-1"));

    let expected = "\
NODE     READY    REGION     VMID  HOST  VM       CONTROLLER
cut-off  Unknown  cluster-1  104   pve3  unknown  not deleted: host pve3 is offline
fine     True     cluster-1  101   pve1  running  up to date
gone     Unknown  cluster-1  102   pve2  gone     would delete the Node
hung     Unknown  cluster-1  106   pve1  running  not deleted: its guest is running
moved    True     cluster-1  105   pve2  running  would update its labels
new      False    cluster-1  107   pve1  running  would initialise it
other    True     -          -     -     unknown  left alone: another provider's
stopped  Unknown  cluster-1  103   pve2  stopped  would taint it as shut down

Leader: nobody holds the Lease, so no controller is at work";
    let shown = world.launch().run(&["status"]).stdout;
    assert!(shown.starts_with(expected), "{shown}");

    let _controller = world.start();
    let left = [
        "cut-off", "fine", "hung", "moved", "new", "other", "stopped",
    ];
    wait_for_eq(|| world.k8s.node_names(), left);
    let shown = world.launch().run(&["status"]).stdout;
    assert!(shown.contains("\nLeader: proxmox-ccm on "), "{shown}");
}

#[test]
fn the_json_of_a_node_has_the_promised_fields() {
    let world = world();
    world.join(Guest::vm(101, "worker-1"));
    let joining = &entries(&world.launch(), &[])[0];
    let changes = joining["changes"].as_array().unwrap();
    let actions: Vec<_> = changes.iter().map(|change| &change["action"]).collect();
    let expected = json!(["uninitialized", ["initialize"]]);
    assert_eq!(json!([joining["state"], actions]), expected);

    let _controller = world.start();
    world.k8s.wait_until_initialised("worker-1");
    let expected = json!({
        "name": "worker-1",
        "ready": "True",
        "provider_id": "proxmox://cluster-1/101",
        "system_uuid": world.pve.uuid(101),
        "region": "cluster-1",
        "vmid": 101,
        "host": "pve1",
        "guest_state": "running",
        "state": "ok",
        "out_of_service": false,
        "summary": "up to date",
        "evidence": "VM 101 on pve1 in cluster-1 has the Node's UUID, and is running",
        "changes": [],
        "notices": [],
        "drain": null,
        "certificate_request": null,
        "deletion_rules": null,
    });
    assert_eq!(entries(&world.launch(), &["worker-1"]), [expected]);
}

#[test]
fn a_rule_is_met_only_where_that_was_established() {
    let world = world();
    veteran(&world, Guest::vm(100, "witness"), Ready::True);
    for (vmid, name) in (101..).zip(["gone", "hidden", "kept", "restored", "running"]) {
        veteran(&world, Guest::vm(vmid, name), Ready::Unknown);
    }
    veteran(&world, Guest::vm(106, "beating"), Ready::False);
    veteran(&world, Guest::vm(107, "sick"), Ready::False);
    let _heartbeat = world.k8s.keep_beating("beating");
    world.k8s.set_label("kept", "proxmox-ccm/keep", "true");
    world.pve.hide(102);
    world.pve.restore_copy(104, 204);
    world.pve.start(204);
    for vmid in [101, 103, 104, 106] {
        world.pve.destroy(vmid);
    }

    let expected = [
        "beating +-..+.",
        "gone ++++++",
        "hidden ++-.+.",
        "kept -+....",
        "restored ++.-..",
        "running ++-...",
        "sick +.-...",
    ];
    assert_eq!(all_rules(&world.launch()), expected);
}

#[test]
fn the_budget_counts_the_other_nodes_that_are_due() {
    let world = world();
    veteran(&world, Guest::vm(100, "witness"), Ready::True);
    for (vmid, name) in [(101, "a"), (102, "b")] {
        veteran(&world, Guest::vm(vmid, name), Ready::Unknown);
        world.pve.destroy(vmid);
    }
    let launch = world
        .launch()
        .settings("lifecycle: {max_deletions_per_minute: 1}");
    assert_eq!(rules(&entries(&launch, &["a"])[0]).unwrap(), "a +++++-");
}

#[test]
fn one_node_gets_the_whole_reasoning() {
    let world = world();
    veteran(&world, Guest::vm(101, "last"), Ready::Unknown);
    let uuid = world.pve.uuid(101);
    world.pve.destroy(101);

    let why = entries(&world.launch(), &["last"])[0]["evidence"].clone();
    let why = why.as_str().unwrap();
    let story = world.launch().run(&["status", "last"]).stdout;
    let leader = story
        .lines()
        .find_map(|line| line.strip_prefix("Leader:      "));
    let leader = leader.filter(|it| it.starts_with("nobody holds")).unwrap();
    let expected = format!(
        "\
Node:        last
Ready:       Unknown
ProviderID:  proxmox://cluster-1/101
UUID:        {uuid}
Region:      cluster-1
VMID:        101
Host:        -
VM:          unknown
Evidence:    {why}
Controller:  not deleted: the URL may lead to another Proxmox cluster
Leader:      {leader}

A Node is deleted only when all six rules are met:
  1  met          This controller may delete it
                    it is the Node of VMID 101 in cluster-1
  2  met          Its kubelet is silent
                    Ready is Unknown
  3  not reached  Its guest is proven gone
  4  not reached  Its guest has no copy, and has not moved
  5  not met      The URL leads to the right Proxmox cluster
                    {why}
  6  not reached  The limit on deletions is not used up

If its machine is gone for good, run: kubectl delete node last
"
    );
    assert_eq!(story, expected);
}

#[test]
fn a_proxmox_that_is_down_still_gives_a_table() {
    let world = world();
    veteran(&world, Guest::vm(101, "worker-1"), Ready::Unknown);
    world.pve.endpoint("pve1").refuse();
    let entry = &entries(&world.launch(), &[])[0];
    let expected = json!([101, "not deleted: region cluster-1 cannot be read"]);
    assert_eq!(json!([entry["vmid"], entry["summary"]]), expected);
}

#[test]
fn text_from_a_node_cannot_drive_the_terminal() {
    let world = world();
    world
        .k8s
        .join(&Node::new("odd").provider_id("x://\x1b[2J\n"));
    let text = world.launch().run(&["status", "odd"]).stdout;
    assert!(
        text.contains("ProviderID:  x://\\u{1b}[2J\\n\n") && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn a_record_with_an_endless_host_does_not_break_the_table() {
    let world = world();
    let host = "\x7f".repeat(12_000);
    let record = json!({"v": 1, "region": "cluster-1", "vmid": 101, "host": host});
    let node = Node::new("odd").untainted();
    world
        .k8s
        .join(&node.annotation("proxmox-ccm/record", &record.to_string()));
    let outcome = world.launch().run(&["status"]);
    assert_eq!((outcome.code, outcome.stdout.lines().count()), (Some(0), 4));
}

#[test]
fn a_misspelt_node_and_a_bad_config_are_errors_in_either_format() {
    let world = world();
    world.join(Guest::vm(101, "worker-1"));
    let said = "there is no Node wroker-1; did you mean worker-1?";
    let outcome = world.launch().run(&["status", "wroker-1"]);
    assert_eq!(
        (outcome.code, outcome.stderr),
        (Some(1), format!("proxmox-ccm: {said}\n"))
    );

    let outcome = world.launch().config("").run(&["status", "-o", "json"]);
    let error: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!((outcome.code, error["error"].is_string()), (Some(2), true));
}

#[test]
fn the_nodes_that_need_no_search_are_shown_while_it_runs() {
    let world = world();
    veteran(&world, Guest::vm(101, "fine"), Ready::True);
    veteran(&world, Guest::vm(102, "stopped"), Ready::Unknown);
    world.pve.stop(102);
    for vmid in 200..400 {
        world.pve.create(Guest::vm(vmid, &format!("other-{vmid}")));
    }
    world
        .pve
        .inject(Fault::latency(Duration::from_secs(2)).on("/qemu/2"));
    world
        .pve
        .inject(Fault::latency(Duration::from_secs(2)).on("/qemu/3"));
    let launch = world.launch();
    let status = Process::spawn("status", &mut launch.command(&["status"]));

    let early = status.wait_while_running("the first table", || match status.stdout() {
        text if text.contains("\nfine ") => Ok(text),
        text => Err(text),
    });
    assert!(!early.contains("stopped"), "{early}");
    world.pve.heal();

    let outcome = status.finish();
    let rows = ["\nfine ", "\nstopped "].map(|row| outcome.stdout.matches(row).count());
    assert_eq!(rows, [1, 1], "{outcome:#?}");
    assert!(outcome.stderr.contains("Searching"), "{outcome:#?}");
}

#[test]
fn a_leader_that_cannot_reach_proxmox_is_not_said_to_be_at_work() {
    let world = world();
    world.join(Guest::vm(101, "worker-1"));
    let mut cluster = world.cluster(REGION, &world.pve);
    cluster["token_secret"] = json!("00000000-0000-4000-8000-000000000000");
    let _leader = world.launch().config(config(&[cluster])).start();

    let status = wait_for("the leader to say so", || {
        let status = world.launch().run(&["status", "-o", "json"]).stdout;
        let status: Value = serde_json::from_str(&status).unwrap();
        let says_so = status["leader"]["message"]
            .to_string()
            .contains("cannot use region");
        says_so.then_some(status)
    });
    assert_eq!(status["leader"]["at_work"], false);
    assert_eq!(status["nodes"][0]["summary"], "would initialise it");
}

#[test]
fn a_cordon_to_come_and_the_pods_that_a_drain_has_left_are_named() {
    let world = world();
    veteran(&world, Guest::vm(101, "worker-1").on("pve2"), Ready::True);
    veteran(&world, Guest::vm(102, "spare"), Ready::True);
    let _budgets = world.k8s.controller_manager("disruption-controller", &[]);
    world.k8s.run_pod(&Pod::new("db-1", "worker-1"));
    world.k8s.budget("keep-db", "db", 1);
    world.pve.set_maintenance("pve2", true);
    let launch = || {
        let launch = world.launch().rights(Rights::Draining);
        launch.settings("drain: {on_maintenance: true}")
    };
    for command in ["status", "check"] {
        let shown = launch().run(&[command]).stdout;
        assert!(shown.contains("would cordon it"), "{shown}");
    }

    let _controller = launch().start();
    world.k8s.wait_for_event("worker-1", "DrainBlocked");
    let story = launch().run(&["status", "worker-1"]).stdout;
    let mut left = story.lines().filter(|line| line.starts_with("Left:"));
    assert!(
        left.any(|it| it.contains("default/db-1") && it.contains("keep-db")),
        "{story}"
    );
    assert!(!story.contains("up to date"), "{story}");
    assert!(entries(&launch(), &["worker-1"])[0]["drain"]["left"][0].is_string());
}

#[test]
fn our_taint_is_shown_and_confirm_down_is_no_longer_advised() {
    let world = world();
    veteran(&world, Guest::vm(101, "lost").on("pve3"), Ready::Unknown);
    world.pve.kill("pve3");
    let said = || [&["status", "lost"][..], &["check"]].map(|it| world.launch().run(it).stdout);
    assert!(said().iter().all(|text| text.contains("confirm-down")));

    let confirmed = world.launch().run(&["confirm-down", "pve3", "--apply"]);
    assert_eq!(confirmed.code, Some(0), "{confirmed:#?}");
    for text in said() {
        assert!(
            text.contains("out-of-service taint") && !text.contains("confirm-down"),
            "{text}"
        );
    }
}
