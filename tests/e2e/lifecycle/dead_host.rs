//! A host has died: its Nodes' Pods are freed by HA's proof or by an administrator's word.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, ControllerManager, NODES, Node, OUT_OF_SERVICE, Ready};
use support::proxmox::{Guest, Proxmox};
use support::{Launch, Process, World, wait_for};

use super::out_of_service::{POD, out_of_service, stateful_set};
use crate::commands::machine::Machine;
use crate::{BINARY, world};

const SETTINGS: &str = "lifecycle: {out_of_service_when_fenced: true}";
const MANAGER_STATUS: &str = "/manager_status";

fn world_with_pods(pve: Proxmox) -> (World, ControllerManager) {
    let world = World::of(BINARY, pve, ControlPlane::private());
    let controllers = "statefulset,nodelifecycle,taint-eviction-controller,podgc,serviceaccount";
    let flags = ["--node-monitor-grace-period=1h"];
    let manager = world.k8s.controller_manager(controllers, &flags);
    (world, manager)
}

fn pod_uid(world: &World) -> Option<Value> {
    Some(world.k8s.api().find(POD)?["metadata"]["uid"].clone())
}

fn run_pod(world: &World, node: &str) -> Value {
    let path = "/apis/apps/v1/namespaces/default/statefulsets";
    world.k8s.api().create(path, &stateful_set(node));
    wait_for("the Pod", || pod_uid(world))
}

fn arm(world: &World, vmid: u32, host: &str) {
    world.pve.create(Guest::vm(vmid, "anchor").on(host));
    world.pve.ha_manage(vmid);
}

/// The exit status, and each Node's name and result.
#[track_caller]
fn confirm(launch: &Launch, arguments: &[&str]) -> (i32, Vec<String>) {
    let outcome = launch.run(&[&["confirm-down", "-o", "json"], arguments].concat());
    let all: Value =
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:#?}"));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let each = |node: &Value| format!("{} {}", text(&node["name"]), text(&node["result"]));
    let lines = match all["nodes"].as_array() {
        Some(nodes) => nodes.iter().map(each).collect(),
        None => vec![text(&all["error"])],
    };
    (outcome.code.unwrap(), lines)
}

#[track_caller]
fn assert_refused(launch: &Launch, host: &str, status: i32, words: &str) {
    for arguments in [&[host][..], &[host, "--apply"]] {
        let (code, said) = confirm(launch, arguments);
        assert!(code == status && said[0].contains(words), "{code} {said:?}");
    }
}

/// The one test that waits out the real two minutes, so four hosts are lost in it.
#[test]
fn a_fenced_hosts_pod_is_freed_and_no_other_hosts() {
    let hosts = [
        "pve1", "pve2", "pve3", "pve4", "pve5", "pve6", "pve7", "pve8", "pve9",
    ];
    let (world, _manager) = world_with_pods(Proxmox::builder().hosts(&hosts).start());
    let first = world.launch().settings(SETTINGS).start();
    let nodes = [
        ("fenced", "pve2"),
        ("idle", "pve3"),
        ("survivor", "pve4"),
        ("quiet", "pve5"),
    ];
    for (vmid, (name, host)) in (101..).zip(nodes) {
        world.initialised(Guest::vm(vmid, name).on(host));
    }
    arm(&world, 201, "pve2");
    world.initialised(Guest::vm(110, "alive").on("pve5"));
    arm(&world, 202, "pve4");
    arm(&world, 203, "pve5");
    let stuck = run_pod(&world, "fenced");
    assert!(
        !world
            .pve
            .log()
            .paths()
            .iter()
            .any(|it| it.contains(MANAGER_STATUS))
    );
    first.terminate();

    world.pve.kill("pve2");
    world.pve.kill("pve3");
    // Nothing answers there, but one of its kubelets stays Ready.
    world.pve.kill("pve5");
    // Its watchdog fails to reset it.
    world.pve.cut_off("pve4");
    world.pve.advance(Duration::from_secs(120));
    for (name, _) in nodes {
        world.k8s.set_ready(name, Ready::Unknown);
    }
    let started = Instant::now();
    let _leader = world.launch().settings(SETTINGS).start();

    let lack = world
        .k8s
        .wait_for_event("idle", "OutOfServiceHeldBack")
        .message;
    assert!(
        lack.contains("not armed") && lack.contains("confirm-down cluster-1/pve3"),
        "{lack}"
    );
    while started.elapsed() < Duration::from_secs(105) {
        world.pve.log().wait_for_more(MANAGER_STATUS, 1);
        let tainted = out_of_service(&world);
        assert!(tainted.is_empty() || started.elapsed() >= Duration::from_secs(120));
    }
    world.k8s.wait_for_taint("fenced", OUT_OF_SERVICE);
    assert!(started.elapsed() >= Duration::from_secs(120));
    let proof = world.k8s.wait_for_event("fenced", "OutOfService").message;
    assert!(
        proof.contains("pve2") && proof.contains("HA guest 201"),
        "{proof}"
    );
    wait_for("a new Pod", || pod_uid(&world).filter(|uid| *uid != stuck));
    let lack = world
        .k8s
        .wait_for_event("survivor", "OutOfServiceHeldBack")
        .message;
    assert!(lack.contains("still runs guest 103"), "{lack}");
    let lack = world.k8s.wait_for_event("quiet", "OutOfServiceHeldBack");
    assert!(lack.message.contains("Node alive on that host"), "{lack:?}");
    assert_eq!(out_of_service(&world), ["fenced"]);
    let reasons = world.k8s.event_reasons("idle");
    assert_eq!(
        reasons
            .iter()
            .filter(|it| *it == "OutOfServiceHeldBack")
            .count(),
        1
    );

    world.pve.migrate(101, "pve1");
    world
        .k8s
        .wait_for_node("fenced", |node| !node.has_taint(OUT_OF_SERVICE));
    assert_eq!(world.k8s.node_names().len(), 5);
}

#[test]
fn an_administrators_word_frees_a_pod_and_any_controller_lifts_the_taint() {
    let (world, _manager) = world_with_pods(Proxmox::start());
    let controller = world.launch().flag("--controllers=cloud-node").start();
    let names = ["db", "ha", "hibernated", "kept", "late"];
    for (vmid, name) in (101..).zip(names) {
        world.initialised(Guest::vm(vmid, name).on("pve2"));
    }
    world.initialised(Guest::vm(110, "other").on("pve3"));
    let stuck = run_pod(&world, "db");
    world.pve.ha_manage(102);
    world.pve.hibernate(103);
    world.k8s.set_label("kept", "proxmox-ccm/keep", "true");
    world.pve.kill("pve2");
    for name in ["db", "ha", "hibernated", "kept", "other"] {
        world.k8s.set_ready(name, Ready::Unknown);
    }
    let launch = world.launch().flag("--controllers=cloud-node");
    let results = |freed| {
        let results = [freed, "left_alone", "left_alone", "left_alone", freed];
        Vec::from_iter(
            names
                .iter()
                .zip(results)
                .map(|(name, it)| format!("{name} {it}")),
        )
    };

    // It waits for Kubernetes to miss the last kubelet, and marks no Node before that.
    let apply = ["cluster-1/pve2", "--apply"];
    let command = launch.command(&[&["confirm-down"][..], &apply].concat());
    let waiting = Process::spawn("confirm-down", &mut { command });
    waiting.wait_for_log("to miss Node late");
    assert_eq!(out_of_service(&world), [""; 0]);
    world.k8s.set_ready("late", Ready::Unknown);
    // The hibernated VM's Node is not freed, and nobody has asked for that.
    assert_eq!(waiting.finish().code, Some(1));
    let event = world.k8s.wait_for_event("db", "OutOfService");
    assert!(event.message.contains("administrator"), "{event:?}");
    wait_for("a new Pod", || pod_uid(&world).filter(|uid| *uid != stuck));
    world
        .k8s
        .set_label("hibernated", "proxmox-ccm/keep", "true");
    assert_eq!(confirm(&launch, &apply), (0, results("already_tainted")));
    world.settle();
    assert_eq!(out_of_service(&world), ["db", "late"]);

    world.pve.migrate(101, "pve1");
    world
        .k8s
        .wait_for_node("db", |node| !node.has_taint(OUT_OF_SERVICE));
    world.k8s.set_ready("late", Ready::True);
    world
        .k8s
        .wait_for_node("late", |node| !node.has_taint(OUT_OF_SERVICE));
    controller.assert_running();
}

/// A Node that no controller of ours has seen.
fn silent_veteran(world: &World, guest: Guest) {
    let id = format!("proxmox://cluster-1/{}", guest.vmid);
    let node = world.boot(guest).untainted().provider_id(&id);
    world.k8s.join(&node.ready(Ready::Unknown));
}

#[test]
fn the_word_is_refused_for_a_host_that_may_be_running() {
    let world = world();
    silent_veteran(&world, Guest::vm(101, "stopped").on("pve2").stopped());
    silent_veteran(&world, Guest::vm(102, "worker").on("pve2"));
    let launch = world.launch();

    assert_refused(&launch, "pve9", 2, "no host pve9");
    assert_refused(&launch, "pve2", 1, "online");
    world.pve.cut_off("pve2");
    assert_refused(&launch, "pve2", 1, "guest 102 is running");
    // Its neighbours no longer reach it, and it answers at its own URL.
    world.pve.isolate("pve2");
    let mut cluster = world.cluster("cluster-1", &world.pve);
    cluster.as_object_mut().unwrap().remove("url");
    cluster["urls"] = json!(world.pve.urls());
    let with_all_urls = world.launch().config(support::config(&[cluster]));
    assert_refused(&with_all_urls, "pve2", 1, "guest 102 is running");
    world.pve.kill("pve2");
    world.pve.kill("pve3");
    assert_refused(&launch, "pve2", 1, "quorum");
    assert_eq!(out_of_service(&world), [""; 0]);
}

#[test]
fn the_word_serves_two_hosts_and_spares_a_node_that_runs_as_a_copy() {
    let pve = Proxmox::builder().hosts(&["pve1", "pve2"]).start();
    let world = World::of(BINARY, pve, ControlPlane::pooled());
    silent_veteran(&world, Guest::vm(101, "copied").on("pve2"));
    silent_veteran(&world, Guest::vm(102, "worker").on("pve2"));
    world.pve.restore_copy(101, 201);
    world.pve.edit(201, |vm| vm.on("pve1").name("other"));
    world.pve.start(201);
    world.pve.kill("pve2");
    // As a QDevice would.
    world.pve.force_quorum("pve1");

    let (code, results) = confirm(&world.launch(), &["pve2", "--apply"]);
    assert_eq!(
        (code, json!(results)),
        (1, json!(["copied left_alone", "worker tainted"]))
    );

    let _controller = world.start();
    world.settle();
    assert_eq!(out_of_service(&world), ["worker"]);
    world.pve.revive("pve2");
    world
        .k8s
        .wait_for_node("worker", |node| !node.has_taint(OUT_OF_SERVICE));
}

#[test]
fn the_word_frees_a_node_by_its_record_and_says_what_to_run_for_one_without() {
    let world = world();
    let _controller = world.start();
    let ids = [
        ("k3s", "k3s://k3s"),
        ("plain", ""),
        ("talos", "talos://metal/10.0.0.3"),
    ];
    for (vmid, (name, id)) in (101..).zip(ids) {
        let node = world.boot(Guest::vm(vmid, name).on("pve2")).untainted();
        world.k8s.join(&node.provider_id(id));
    }
    for name in ["k3s", "plain"] {
        world.k8s.wait_for_label(name, "proxmox-ccm/host", "pve2");
    }
    [101, 102].into_iter().for_each(|vmid| world.pve.stop(vmid));
    world.pve.cut_off("pve2");
    for (name, _) in ids {
        world.k8s.set_ready(name, Ready::Unknown);
    }
    assert_refused(&world.launch(), "pve2", 1, "guest 103 is running");
    world.pve.kill("pve2");

    let preview = world.launch().run(&["confirm-down", "pve2"]);
    for words in [
        "two writers",
        "kubectl taint node talos",
        "out-of-service-`",
    ] {
        assert!(preview.stdout.contains(words), "{preview:#?}");
    }
    assert_eq!(out_of_service(&world), [""; 0]);
    let (code, results) = confirm(&world.launch(), &["pve2", "--apply"]);
    let expected = json!(["k3s tainted", "plain tainted", "talos left_alone"]);
    assert_eq!((code, json!(results)), (1, expected));

    world.pve.migrate(101, "pve1");
    world.pve.start(101);
    world.k8s.set_ready("plain", Ready::True);
    wait_for("their return", || {
        out_of_service(&world).is_empty().then_some(())
    });
}

#[test]
fn the_word_covers_every_instance_and_a_sign_of_life_in_one_refuses_for_all() {
    let (main, prod, machine) = (world(), world(), Machine::new());
    for (world, folder, vmid) in [(&main, "", 101), (&prod, "prod/", 102)] {
        let config = support::config(&[main.cluster("cluster-1", &main.pve)]);
        let kubeconfig = std::fs::read(world.launch().files().path("kubeconfig")).unwrap();
        machine
            .files
            .write(&format!("etc/proxmox-ccm/{folder}config.yaml"), config);
        machine
            .files
            .write(&format!("etc/proxmox-ccm/{folder}kubeconfig"), kubeconfig);
        let node = main.boot(Guest::vm(vmid, &format!("n{vmid}")).on("pve2"));
        let node = node.provider_id(&format!("proxmox://cluster-1/{vmid}"));
        world.k8s.join(&node.untainted().ready(Ready::Unknown));
    }
    let line = "proxmox-ccm confirm-down pve2 --apply -o json";
    main.pve.stop(101);
    main.pve.cut_off("pve2");
    assert_eq!(machine.run(line).code, Some(1));
    assert_eq!(out_of_service(&main), [""; 0]);

    main.pve.kill("pve2");
    let outcome = machine.run(line);
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let instances = [0, 1].map(|index| report["nodes"][index]["instance"].clone());
    assert_eq!(
        (outcome.code, json!(instances)),
        (Some(0), json!([null, "prod"]))
    );
    assert_eq!([&main, &prod].map(out_of_service), [["n101"], ["n102"]]);
}

#[test]
fn check_names_each_host_with_nodes_whose_watchdog_is_not_armed() {
    let findings = |launch: Launch| {
        let report: Value =
            serde_json::from_str(&launch.run(&["check", "-o", "json"]).stdout).unwrap();
        let all = report["findings"].as_array().unwrap().iter();
        let ours = all.filter(|it| it["check"] == "proxmox.fencing");
        Value::from_iter(ours.map(|it| json!([it["level"], it["subject"]])))
    };
    let world = world();
    world.join(Guest::vm(101, "worker-1").on("pve1"));
    world.join(Guest::vm(102, "worker-2").on("pve2"));
    arm(&world, 201, "pve1");
    let with_key = || world.launch().settings(SETTINGS);

    assert_eq!(findings(world.launch()), json!([]));
    assert_eq!(findings(with_key()), json!([["warning", "cluster-1/pve2"]]));
    world.pve.set_maintenance("pve2", true);
    assert_eq!(findings(with_key()), json!([["ok", "cluster-1"]]));
    world.pve.set_maintenance("pve2", false);
    arm(&world, 202, "pve2");
    assert_eq!(findings(with_key()), json!([["ok", "cluster-1"]]));

    let two = Proxmox::builder().hosts(&["pve1", "pve2"]).start();
    let config = support::config(&[world.cluster("two", &two)]);
    let launch = world.launch().config(config).settings(SETTINGS);
    assert_eq!(findings(launch), json!([["warning", "two"]]));
}

#[test]
fn a_node_that_was_drained_for_its_hosts_reboot_gets_no_warning() {
    let world = world();
    let _controller = world.start();
    for (vmid, name) in [(101, "drained"), (102, "surprised")] {
        world.initialised(Guest::vm(vmid, name).on("pve2"));
    }
    let boot = world.k8s.api().find(&format!("{NODES}/drained")).unwrap();
    let boot = boot["status"]["nodeInfo"]["bootID"].clone();
    let drain = json!({"cause": "shutdown", "region": "cluster-1", "host": "pve2", "boot": boot, "since": 1, "ours": true});
    let annotations = json!({"proxmox-ccm/drain": drain.to_string()});
    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}});
    world.k8s.patch_node("drained", &patch);

    world.pve.kill("pve2");
    for name in ["drained", "surprised"] {
        world.k8s.set_ready(name, Ready::Unknown);
    }
    world.k8s.wait_for_event("surprised", "DeletionHeldBack");
    world.settle();
    assert_eq!(world.k8s.event_reasons("drained"), ["Synced"]);
}

#[test]
fn a_ready_node_that_fits_no_guest_elsewhere_may_be_on_the_host() {
    let world = world();
    silent_veteran(&world, Guest::vm(101, "quiet").on("pve2"));
    for (vmid, name, host) in [(102, "alive", "pve2"), (103, "far", "pve1")] {
        let guest = world.pve.create(Guest::vm(vmid, "talos").on(host));
        let node = Node::new(name).uuid(&guest.system_uuid()).untainted();
        world.k8s.join(&node.provider_id("talos://metal/1"));
    }
    world.pve.isolate("pve2");
    let launch = world.launch();
    assert_eq!(confirm(&launch, &["pve2", "--apply"]).0, 1);
    assert_eq!(out_of_service(&world), [""; 0]);

    world.k8s.set_ready("alive", Ready::Unknown);
    let results = confirm(&launch, &["pve2"]).1;
    assert_eq!(results, ["alive left_alone", "quiet would_taint"]);
}

#[test]
fn the_word_names_a_node_that_was_restored_onto_the_host() {
    let world = world();
    let _controller = world.start();
    world.initialised(Guest::vm(101, "db").on("pve1"));
    world.initialised(Guest::vm(102, "witness").on("pve1"));
    world.pve.restore_copy(101, 201);
    world.pve.edit(201, |vm| vm.on("pve2").name("other"));
    world.pve.destroy(101);
    world.pve.start(201);
    world.k8s.wait_for_event("db", "StaleProviderID");
    world.settle();
    world.pve.kill("pve2");
    world.k8s.set_ready("db", Ready::Unknown);

    let (code, results) = confirm(&world.launch(), &["pve2", "--apply"]);
    assert_eq!((code, json!(results)), (1, json!(["db left_alone"])));
}
