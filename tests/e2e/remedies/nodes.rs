//! What the service says about a Node that it cannot initialise, or does not delete.

use std::time::Duration;

use serde_json::json;
use support::kubernetes::{NODES, Node, OUT_OF_SERVICE, Ready, Rights, SHUTDOWN, SigningRequest};
use support::proxmox::{Guest, Proxmox};
use support::{REGION, World, config};

use super::{command, kubectl, reload_with, told};
use crate::helpers::labels::HOST;
use crate::world;

const UUID: &str = "3f6c1d52-8a47-4e0b-9c31-7d2e5b90a614";
const LET_IT_SEE: &str = "VM.Audit on it, and remove any NoAccess";

/// A Node, words of the remedy, and what those say to do. That is given the message.
type Case<'a> = (&'a str, &'a str, &'a dyn Fn(&str));

fn let_it_see(world: &World, vmid: u32) {
    world.pve.grant(&format!("/vms/{vmid}"), &["VM.Audit"]);
}

/// Lets a Node join that has had its providerID for long.
fn veteran(world: &World, guest: Guest, ready: Ready) {
    let id = format!("proxmox://{REGION}/{}", guest.vmid);
    let node = world.boot(guest).untainted().provider_id(&id);
    world.k8s.join(&node.ready(ready));
}

#[test]
fn a_node_whose_guest_is_not_found_joins() {
    let world = world();
    let World { pve, k8s, .. } = &world;
    let join = |vmid, name| world.join(Guest::vm(vmid, name));
    let restart_with = |vmid, uuid: &str| {
        pve.stop(vmid);
        pve.edit(vmid, |vm| vm.uuid(uuid));
        pve.start(vmid);
    };
    let run_copy = |source, vmid| {
        pve.restore_copy(source, vmid);
        pve.start(vmid);
    };
    join(101, "hidden");
    pve.hide(101);
    k8s.join(&Node::new("physical").uuid(&UUID.replace('3', "4")));
    pve.create(Guest::vm(102, "vm-102").no_uuid());
    pve.create(Guest::container(103, "ct-103"));
    k8s.join(&Node::new("no-uuid").uuid(""));
    k8s.join(&Node::new("container").uuid(""));
    world.join(Guest::vm(104, "stopped").stopped());
    let named = world.boot(Guest::vm(105, "stopped-with-id").stopped());
    k8s.join(&named.provider_id("proxmox://cluster-1/105"));
    world.join(Guest::vm(106, "behind-a-copy").stopped());
    run_copy(106, 206);
    pve.hide(206);
    for (vmid, name) in [(107, "twin"), (108, "other-twin")] {
        join(vmid, name);
        run_copy(vmid, vmid + 100);
    }
    // So that a restart shows in the uptime.
    pve.advance(Duration::from_secs(3600));
    let _controller = world.start();

    let cases: [Case; _] = [
        ("hidden", LET_IT_SEE, &|_| let_it_see(&world, 101)),
        ("physical", "physical", &|it| kubectl(&world, it, "label")),
        ("no-uuid", "SMBIOS settings", &|_| {
            restart_with(102, UUID);
            let status = json!({"status": {"nodeInfo": {"systemUUID": UUID}}});
            k8s.api().patch(&format!("{NODES}/no-uuid/status"), &status);
        }),
        ("container", "the Node's name", &|_| {
            pve.rename(103, "container")
        }),
        ("stopped", "start it", &|_| pve.start(104)),
        ("stopped-with-id", "start it", &|_| pve.start(105)),
        ("behind-a-copy", LET_IT_SEE, &|_| let_it_see(&world, 206)),
        ("twin", "stop those", &|_| pve.stop(207)),
        ("other-twin", "its own name and UUID", &|_| {
            pve.rename(208, "clone");
            restart_with(208, &UUID.replace('3', "5"));
        }),
    ];
    let messages = cases.map(|(node, words, cure)| (told(&world, node, words), cure));
    messages.iter().for_each(|(message, cure)| cure(message));

    for (node, ..) in cases {
        k8s.wait_until_initialised(node);
    }
}

#[test]
fn a_node_with_a_wrong_provider_id_or_none_gets_the_right_one() {
    let world = world();
    let (k8s, west) = (&world.k8s, Proxmox::builder().name("west").start());
    let controller = world.start();
    let id = |vmid| format!("proxmox://{REGION}/{vmid}");
    let without_flag = |vmid, name| Node::new(name).uuid(&world.pve.uuid(vmid)).untainted();
    for (vmid, (name, wrong)) in (101..).zip([
        ("stale", "proxmox://cluster-1/999"),
        ("malformed", "proxmox:///102"),
        ("misspelt", "proxmox://Cluster-1/103"),
        ("misnamed", "proxmox://lab/104"),
        ("no-flag", ""),
    ]) {
        let node = world.boot(Guest::vm(vmid, name));
        k8s.join(&match wrong {
            "" => without_flag(vmid, name),
            wrong => node.clone().provider_id(wrong),
        });
        let message = told(&world, name, "then drain the Node");
        assert_eq!(k8s.kubectl(&["drain", name]).code, Some(0));
        kubectl(&world, &message, "delete");
        k8s.join(&node);
        assert_eq!(k8s.wait_until_initialised(name).provider_id, id(vmid));
    }

    // What the config can mend.
    world.pve.create(Guest::vm(106, "adopted"));
    let abroad = west.create(Guest::vm(107, "abroad")).system_uuid();
    let abroad = Node::new("abroad").uuid(&abroad);
    k8s.join(&without_flag(106, "adopted"));
    k8s.join(&abroad.provider_id("proxmox://west/107"));
    told(&world, "adopted", "set features.adopt_nodes to true");
    told(&world, "abroad", "add it under clusters");
    let both = [
        world.cluster(REGION, &world.pve),
        world.cluster("west", &west),
    ];
    reload_with(&controller, config(&both) + "features: {adopt_nodes: true}");
    k8s.wait_for_node("adopted", |node| node.provider_id == id(106));
    k8s.wait_until_initialised("abroad");

    let renamed = world.boot(Guest::vm(108, "renamed"));
    k8s.join(&renamed.provider_id("proxmox://east/108"));
    told(&world, "renamed", "correct region in the config");
    reload_with(&controller, config(&[world.cluster("east", &world.pve)]));
    k8s.wait_until_initialised("renamed");
}

#[test]
fn a_node_that_is_held_back_is_dealt_with() {
    let world = world();
    let World { pve, k8s, .. } = &world;
    let silent = |guest| veteran(&world, guest, Ready::Unknown);
    veteran(&world, Guest::vm(100, "witness"), Ready::True);
    silent(Guest::vm(101, "hidden").stopped());
    silent(Guest::vm(102, "locked").stopped().lock("backup"));
    silent(Guest::vm(103, "namesake"));
    pve.destroy(103);
    pve.create(Guest::container(203, "namesake"));
    veteran(&world, Guest::vm(104, "beating"), Ready::False);
    let _heartbeat = k8s.keep_beating("beating");
    veteran(&world, Guest::vm(105, "unlisted"), Ready::True);
    veteran(&world, Guest::vm(107, "restored"), Ready::True);
    pve.restore_copy(107, 207);
    pve.start(207);
    pve.replace(Guest::vm(107, "newcomer").rebuilt());
    let hidden = [101, 104, 105, 207];
    hidden.into_iter().for_each(|vmid| pve.hide(vmid));
    silent(Guest::vm(106, "server"));
    k8s.set_label("server", "node-role.kubernetes.io/etcd", "true");
    pve.replace(Guest::vm(106, "stranger").rebuilt());
    let controller = world.start();

    told(&world, "hidden", LET_IT_SEE);
    told(&world, "beating", LET_IT_SEE);
    for ready in ["unlisted", "restored"] {
        let line = controller.wait_for_log(&format!("Node {ready}: "));
        assert!(line.contains(LET_IT_SEE), "{line}");
    }
    for vmid in hidden {
        let_it_see(&world, vmid);
    }
    let message = told(&world, "locked", "Only if no host runs such a task");
    assert_eq!(command(&message, "qm unlock"), ["qm", "unlock", "102"]);
    pve.edit(102, |vm| vm.without("lock"));
    told(&world, "namesake", "rename it");
    pve.rename(203, "another");
    let message = told(&world, "server", "its etcd member is to be removed");
    kubectl(&world, &message, "delete");

    k8s.wait_for_taint("hidden", SHUTDOWN);
    k8s.wait_for_taint("locked", SHUTDOWN);
    k8s.wait_for_label("beating", HOST, "pve1");
    k8s.wait_for_label("unlisted", HOST, "pve1");
    told(&world, "restored", "its VM is now VMID 207");
    k8s.wait_until_deleted("namesake");
    k8s.wait_until_deleted("server");
}

#[test]
fn the_pods_of_a_node_on_a_dead_host_are_freed() {
    let world = world();
    veteran(&world, Guest::vm(101, "lost").on("pve2"), Ready::Unknown);
    world.pve.kill("pve2");
    let _controller = world.start();

    let message = told(&world, "lost", "which is offline");
    let mut words = command(&message, "confirm-down");
    let preview = world.launch().run(&words).stdout;
    assert!(preview.contains("two writers") && preview.contains("--apply"));
    words.push("--apply");
    assert_eq!(world.launch().run(&words).code, Some(0));

    assert!(world.k8s.node("lost").has_taint(OUT_OF_SERVICE));
}

#[test]
fn a_certificate_request_that_stays_pending_is_approved_by_hand() {
    let world = world();
    let launch = world.launch().rights(Rights::Admin);
    let _controller = launch.settings("certificates: {approve: true}").start();
    world.initialised(Guest::vm(101, "worker-1"));
    let request = SigningRequest::new("worker-1", &["198.51.100.7"]);
    let name = world.k8s.request_certificate(&request);

    kubectl(&world, &told(&world, "worker-1", "pose as"), "certificate");

    world.k8s.wait_until_approved(&name);
}
