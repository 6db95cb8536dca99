//! `proxmox-ccm drain` and `undrain`.

use std::process::Command;

use support::kubernetes::{Node, Ready, Request};
use support::proxmox::Fault;
use support::{REGION, config, wait_for_eq, wait_until};

use super::*;
use crate::commands::machine::Machine;

fn is_eviction(request: &Request) -> bool {
    request.line().contains("/eviction")
}

fn spawn_under(wrapper: &[&str], launch: &Launch, args: &[&str]) -> Process {
    let (plain, mut command) = (launch.command(args), Command::new(wrapper[0]));
    command.args(&wrapper[1..]).arg(plain.get_program());
    Process::spawn(wrapper[0], command.args(plain.get_args()))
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
    let storage = Pod::new("storage-1", "here");
    k8s.run_pod(&storage.spec("priorityClassName", json!("system-node-critical")));
    k8s.run_pod(&Pod::new("job-1", "here").owned_by("Job"));
    set_pod_status(&world, "job-1", json!({"phase": "Succeeded"}));
    set_volume(&world, "here", true);
    let launch = launch(&world, "");

    let drain = spawn(&launch, &["drain"]);

    wait_for_line(&drain, "here  default/web-1  evicted");
    assert_eq!(k8s.cordoned(), ["here"]);
    // The scheduler had not yet heard of the cordon.
    k8s.run_pod(&Pod::new("web-3", "here"));
    wait_for_line(&drain, "default/web-3  evicted");
    // Evicting this one would never end.
    let tolerant = json!([{"operator": "Exists"}]);
    k8s.run_pod(&Pod::new("cache-2", "here").spec("tolerations", tolerant));
    // A kubelet reports an evicted Pod finished before it has cleaned up after it.
    for pod in ["cache-1", "web-1", "web-3"] {
        set_pod_status(&world, pod, json!({"phase": "Succeeded"}));
    }
    k8s.run_pod(&Pod::new("lone-2", "here").unowned());
    wait_for_line(&drain, "default/lone-2  left");
    assert!(k8s.pods().contains(&"storage-1".into()));
    let _kubelets = k8s.keep_ending_pods();
    wait_for_line(&drain, "waiting for its volumes");
    set_volume(&world, "here", false);
    let said = [
        "default/lone  left",
        "default/web-1  gone",
        "ignored  not drained",
    ];
    assert_ended(&drain.finish(), 0, &said);
    assert_eq!(
        k8s.pods(),
        [
            "agent-1",
            "cache-2",
            "etcd-here",
            "job-1",
            "lone",
            "lone-2",
            "web-2"
        ]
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

    let preview = launch.run(&["drain", "--dry-run"]);
    let said = [
        "db-1  would be blocked by budget keep-db",
        "web-1  would be evicted",
    ];
    assert_ended(&preview, 0, &said);

    let drain = spawn(&launch, &["drain"]);
    let event = world.k8s.wait_for_event("here", "DrainBlocked");
    assert_has(&event.message, &["default/db-1", "keep-db"]);
    assert_eq!(event.kind, "Warning");
    wait_for_eq(|| world.k8s.pods(), ["db-1"]);
    drain.signal("INT");
    let outcome = drain.finish();
    assert_ended(&outcome, 1, &[]);
    assert_eq!(outcome.stdout.matches("keep-db").count(), 1);
    assert_has(&outcome.stderr, &["default/db-1", "keep-db", "undrain"]);
    assert_eq!(world.k8s.cordoned(), ["here"]);

    let impatient = super::launch(&world, "timeout: 5s").run(&["drain", "-o", "json"]);
    let node = report(&impatient, 1)["nodes"][0].take();
    assert_eq!(
        json!([node["state"], node["blocked"][0]["pod"]]),
        json!(["blocked", "default/db-1"])
    );

    let drain = spawn_under(&["nohup"], &launch, &["drain"]);
    wait_for_line(&drain, "keep-db");
    drain.signal("HUP");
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
        &["here  would be cordoned", "default/web-1"],
    );

    for (arguments, code, words) in [
        (["drain", "othre"], 2, "did you mean other?"),
        (["drain", "spare"], 2, "is a Node, and runs on host other"),
        (["undrain", "nowhere/other"], 2, REGION),
        (["drain", "third"], 0, ""),
    ] {
        let outcome = launch.run(&arguments);
        assert_eq!(outcome.code, Some(code), "{outcome:#?}");
        assert_has(&outcome.stderr, &[words]);
    }

    let no_rights = world.launch().run(&["drain"]);
    assert_ended(&no_rights, 1, &["list pods", "setup kubernetes"]);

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
    control_plane_on_each_host(&world);
    // The same machine, under the name that it had before.
    let old = Node::new("old").uuid(&world.pve.guest(102).system_uuid());
    let old = old.provider_id(&format!("proxmox://{REGION}/102"));
    let old = old.label(CONTROL_PLANE, "").untainted();
    world.k8s.join(&old.ready(Ready::Unknown));
    let launch = launch(&world, "");
    assert_eq!(launch.run(&["drain", "--dry-run"]).code, Some(0));

    world.k8s.set_ready("third", Ready::Unknown);
    for arguments in [&["drain"][..], &["drain", "--dry-run"]] {
        let outcome = launch.run(arguments);
        assert_eq!(outcome.code, Some(1));
        assert_has(&outcome.stderr, &["1 of 3", "--force"]);
    }
    assert_untouched(&world);

    // Kubernetes has not noticed yet.
    world.k8s.set_ready("third", Ready::True);
    world.pve.stop(103);
    assert_ended(&launch.run(&["drain"]), 1, &["1 of 3"]);
    world.pve.start(103);
    assert_ended(&launch.run(&["drain", "third"]), 0, &[]);
    assert_ended(&launch.run(&["drain"]), 1, &["1 of 3"]);
    assert_ended(&launch.run(&["undrain", "third"]), 0, &[]);
    assert_ended(&launch.run(&["drain", "other"]), 0, &["old  not drained"]);
    // The annotation is enough, where Proxmox cannot say.
    world.pve.inject(Fault::status(500, "broken"));
    assert_ended(
        &launch.run(&["undrain", &format!("{REGION}/other")]),
        0,
        &[],
    );
    world.pve.heal();

    // The other host's drain comes between the first look and the cordon.
    let proxy = world.proxy();
    let cordon = proxy.hold(|request| request.is_write() && request.is_about_nodes());
    let late = super::launch(&world, "").through(&proxy);
    let drain = spawn(&late, &["drain"]);
    cordon.wait();
    assert_ended(&launch.run(&["drain", "third"]), 0, &[]);
    cordon.release();
    assert_ended(&drain.finish(), 1, &["1 of 3"]);
    assert_ended(&launch.run(&["undrain", "third"]), 0, &[]);
    assert_untouched(&world);

    // Either remedy will do.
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
fn a_node_is_found_by_its_uuid_whatever_its_provider_id_says() {
    let world = lab();
    let _kubelets = world.k8s.keep_ending_pods();
    for (vmid, name, id) in [
        (103, "talos", "talos://metal/192.0.2.7".into()),
        (104, "restored", format!("proxmox://{REGION}/999")),
    ] {
        let node = world.boot(Guest::vm(vmid, name).on(&this_host()));
        world.k8s.join(&node.provider_id(&id).untainted());
        world.k8s.run_pod(&Pod::new(&format!("on-{name}"), name));
    }
    assert_ended(&launch(&world, "").run(&["drain"]), 0, &[]);
    assert_eq!(world.k8s.pods(), NONE);

    // A host that shows offline may only be cut off.
    world.k8s.run_pod(&Pod::new("web-2", "spare"));
    world.pve.kill("other");
    let outcome = launch(&world, "timeout: 3s").run(&["drain", "other", "-o", "json"]);
    assert_eq!(report(&outcome, 1)["drained"], false);
}

#[test]
fn a_pod_is_evicted_only_if_another_node_would_take_it_and_a_guarded_one_is_never_given_up() {
    let world = lab();
    let _kubelets = world.k8s.keep_ending_pods();
    world.k8s.add_taint("spare", "dedicated=db:NoSchedule");
    let tolerant = json!([{"key": "dedicated", "value": "db"}]);
    world
        .k8s
        .run_pod(&Pod::new("cache-1", "here").spec("tolerations", tolerant));
    let launch = launch(&world, "timeout: 15m");
    assert_ended(&launch.run(&["drain"]), 1, &["web-1: kept back"]);
    assert_eq!(world.k8s.pods(), ["web-1"]);

    let _manager = world.k8s.controller_manager("disruption-controller", &[]);
    world.k8s.run_pod(&Pod::new("db-1", "here").unowned());
    world.k8s.budget("keep-db", "db", 1);
    let forced = super::launch(&world, "timeout: 5s").run(&["drain", "--force"]);
    assert_ended(&forced, 1, &["db-1: guarded by budget keep-db"]);
    assert_eq!(world.k8s.pods(), ["db-1"]);

    world.k8s.set_label("here", "proxmox-ccm/ignore", "true");
    let ignored = super::launch(&world, "timeout: 3s").run(&["drain"]);
    assert_ended(&ignored, 1, &["is ignored", "keep-db"]);
}

#[test]
fn an_uncordon_ends_the_evictions_and_the_promise() {
    let world = lab();
    let (k8s, proxy) = (&world.k8s, world.proxy());
    settled(&world, Guest::vm(103, "early").on(&this_host()));
    let launch = launch(&world, "timeout: 15m").through(&proxy);
    let drain = spawn(&launch, &["drain", "-o", "json"]);
    k8s.wait_for_event("early", "Drained");
    k8s.set_cordon("early", false);
    wait_until("the eviction", || k8s.pods() != ["web-1"]);
    k8s.end_terminating_pods();
    let nodes = report(&drain.finish(), 1)["nodes"].take();
    assert_eq!(
        [&nodes[0]["state"], &nodes[1]["state"]],
        ["uncordoned", "empty"]
    );

    k8s.run_pod(&Pod::new("web-0", "here"));
    proxy.refuse(409, is_eviction);
    // The tests themselves may run under nohup.
    let drain = spawn_under(&["env", "--default-signal=HUP"], &launch, &["drain"]);
    wait_for_line(&drain, "web-0  refused: the object was changed");
    drain.signal("HUP");
    assert_ended(&drain.finish(), 1, &["interrupted", "default/web-0"]);
    proxy.heal();

    (1..20).for_each(|number| k8s.run_pod(&Pod::new(&format!("web-{number}"), "here")));
    let first = proxy.hold(is_eviction);
    let drain = spawn(&launch, &["drain"]);
    first.wait();
    assert_ended(&launch.run(&["undrain"]), 0, &[]);
    first.release();
    assert_ended(&drain.finish(), 1, &["uncordon"]);
    k8s.end_terminating_pods();
    assert!(k8s.pods().len() >= 20 - 16);
}

fn install(machine: &Machine, folder: &str, world: &World, rights: Rights) {
    let path = |file| format!("etc/proxmox-ccm/{folder}/{file}");
    let settings = config(&[world.cluster(REGION, &world.pve)]);
    machine.files.write(&path("config.yaml"), settings);
    (machine.files).write(&path("kubeconfig"), world.k8s.kubeconfig(rights).text());
}

#[test]
fn every_instance_is_judged_before_any_is_touched() {
    let (machine, worlds) = (Machine::new(), [lab(), lab()]);
    let _kubelets = worlds.each_ref().map(|it| it.k8s.keep_ending_pods());
    let install = |folder, world, rights| install(&machine, folder, world, rights);
    install(".", &worlds[0], Rights::Draining);
    install("prod", &worlds[1], Rights::Shipped);
    let said = ["proxmox-ccm@prod", "list pods", "--instance"];
    assert_ended(&machine.run("proxmox-ccm drain"), 1, &said);
    worlds.iter().for_each(assert_untouched);
    let narrowed = machine.run("proxmox-ccm drain --instance . --dry-run");
    assert_ended(&narrowed, 0, &["leaves out proxmox-ccm@prod"]);

    install("prod", &worlds[1], Rights::Draining);
    let nodes = report(&machine.run("proxmox-ccm drain -o json"), 0)["nodes"].take();
    let instances = json!([nodes[0]["instance"], nodes[1]["instance"]]);
    assert_eq!(instances, json!([null, "prod"]));
    assert_ended(&machine.run("proxmox-ccm undrain"), 0, &[]);
    for world in &worlds {
        assert_eq!((world.k8s.pods(), world.k8s.cordoned()), (vec![], vec![]));
    }
}

#[test]
fn a_cluster_that_was_emptied_first_is_read_again_at_the_end() {
    let (machine, worlds) = (Machine::new(), [lab(), lab()]);
    for (folder, world) in [".", "prod"].iter().zip(&worlds) {
        install(&machine, folder, world, Rights::Draining);
    }
    let [quick, slow] = &worlds;
    let _kubelet = quick.k8s.keep_ending_pods();
    let drain = machine.spawn("proxmox-ccm drain");
    wait_for_line(&drain, "here  drained");

    settled(quick, Guest::vm(103, "newcomer").on("third"));
    quick.k8s.run_pod(&Pod::new("db-1", "newcomer"));
    quick.pve.migrate(103, &this_host());
    slow.k8s.end_terminating_pods();
    assert_ended(&drain.finish(), 0, &["default/db-1  evicted"]);
    assert_eq!(quick.k8s.cordoned(), ["here", "newcomer"]);
}

#[test]
fn the_pods_are_read_again_after_proxmox_was_away() {
    let world = lab();
    let (k8s, launch) = (&world.k8s, launch(&world, ""));
    let drain = spawn(&launch, &["drain"]);
    wait_for_line(&drain, "web-1  evicted");
    let look = world.pve.hold("/cluster/resources");
    look.wait_for(1);
    k8s.end_terminating_pods();
    // The look that is held still succeeds, and the last one fails.
    world.pve.inject(Fault::status(500, "away"));
    look.release();
    wait_for_line(&drain, "here  drained");
    k8s.run_pod(&Pod::new("late-1", "here"));
    world.pve.heal();

    let _kubelet = k8s.keep_ending_pods();
    assert_ended(&drain.finish(), 0, &["default/late-1  evicted"]);
}

#[test]
fn a_control_plane_node_that_no_cordon_could_stand_for_takes_force() {
    let world = lab();
    control_plane_on_each_host(&world);
    world.k8s.set_label("here", "proxmox-ccm/ignore", "true");
    let launch = launch(&world, "");
    assert_ended(&launch.run(&["drain"]), 1, &["none to cordon", "--force"]);
    assert_ended(&launch.run(&["drain", "--force"]), 0, &[]);
}
