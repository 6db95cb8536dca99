//! `proxmox-ccm hosts`, and the same warnings in `check`.

use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, Rights};
use support::proxmox::{Fault, Guest, Profile, Proxmox};
use support::{Launch, REGION, World, config};

use super::machine::Machine;
use crate::{BINARY, world};

/// On each host a control-plane Node with our providerID, and a worker with Talos's.
fn site() -> World {
    let world = world();
    for n in 1..=3 {
        let boot = |id: u32, role| {
            world.boot(Guest::vm(id + n, &format!("{role}-{n}")).on(&format!("pve{n}")))
        };
        let control_plane = boot(100, "cp").provider_id(&format!("proxmox://{REGION}/10{n}"));
        world
            .k8s
            .join(&control_plane.label("node-role.kubernetes.io/control-plane", ""));
        world
            .k8s
            .join(&boot(200, "worker").provider_id(&format!("talos://metal/{n}")));
    }
    world
}

/// The exit status, and one field of each host.
fn column(launch: &Launch, field: &str) -> (i32, Value) {
    let outcome = launch.run(&["hosts", "-o", "json"]);
    (outcome.code.unwrap(), field_of(&outcome.stdout, field))
}

fn field_of(report: &str, field: &str) -> Value {
    let report: Value = serde_json::from_str(report).unwrap();
    report["hosts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|host| host[field].clone())
        .collect()
}

/// The check and the message of each warning.
fn warnings_of_check(launch: &Launch) -> Vec<(String, String)> {
    let report: Value = serde_json::from_str(&launch.run(&["check", "-o", "json"]).stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let all = report["findings"].as_array().unwrap().iter();
    let warnings = all.filter(|it| it["level"] == "warning");
    warnings
        .map(|it| (text(&it["check"]), text(&it["message"])))
        .collect()
}

#[test]
fn it_says_whose_turn_it_is_and_what_would_hurt() {
    let world = site();
    let launch = world.launch();
    assert_eq!(
        column(&launch, "can_reboot"),
        (0, json!([true, true, true]))
    );
    assert_eq!(column(&launch, "warnings").1, json!([[], [], []]));

    world.pve.edit(203, |guest| guest.without("onboot"));
    world.pve.set_maintenance("pve1", true);
    let drain = json!({
        "cause": "maintenance", "region": REGION, "host": "pve1", "boot": "", "since": 0, "ours": true,
    });
    let cordon = json!({
        "metadata": {"annotations": {"proxmox-ccm/drain": drain.to_string()}},
        "spec": {"unschedulable": true},
    });
    world.k8s.patch_node("cp-1", &cordon);
    world.k8s.patch_node("worker-1", &cordon);
    let shown = support::manual::block("docs/maintenance.md", "$ proxmox-ccm hosts");
    assert_eq!(
        launch.run(&["hosts"]).stdout,
        shown.split_once('\n').unwrap().1
    );

    world.pve.migrate(102, "pve3");
    let said = column(&launch, "warnings").1.to_string();
    let found = warnings_of_check(&launch);
    for check in ["nodes.onboot", "nodes.control_plane"] {
        let (_, message) = found.iter().find(|it| it.0 == check).expect(check);
        assert!(said.contains(message), "{said} lacks {message}");
    }
}

#[test]
fn drain_gives_the_warnings_of_hosts_and_check_gives_like_ones_together() {
    let world = site();
    for vmid in [201, 202] {
        world.pve.edit(vmid, |guest| guest.without("onboot"));
    }
    let launch = world.launch().rights(Rights::Draining);
    let launch = launch.settings("lifecycle: {out_of_service_when_fenced: true}");
    let said = |arguments: &[&str]| {
        let outcome = launch.run(arguments);
        let text = outcome.stdout + &outcome.stderr;
        Vec::from_iter(text.split_whitespace()).join(" ")
    };
    let drain = said(&["drain", "pve1", "--dry-run"]);
    assert!(drain.contains("qm set 201 --onboot 1"), "{drain}");
    for text in [drain, said(&["hosts"]), said(&["check"])] {
        assert_eq!(text.matches("ha-manager rules add").count(), 1, "{text}");
    }
}

#[test]
fn a_guest_that_hangs_puts_only_its_own_host_in_doubt() {
    let world = site();
    world.pve.inject(Fault::hang().on("/qemu/202/config"));
    let launch = world.launch();
    assert_eq!(
        column(&launch, "can_reboot"),
        (0, json!([true, false, true]))
    );

    world.pve.endpoint("pve1").refuse();
    assert_eq!(column(&launch, "host"), (1, json!([])));
}

#[test]
fn a_control_plane_node_that_may_be_on_a_dead_host_is_not_counted_on() {
    let world = site();
    world.k8s.delete_node("cp-3");
    world
        .k8s
        .set_label("worker-3", "node-role.kubernetes.io/control-plane", "");
    world.pve.kill("pve3");
    let drain = world
        .launch()
        .rights(Rights::Draining)
        .run(&["drain", "pve1"]);
    assert_eq!(drain.code, Some(1), "{drain:#?}");
    assert!(drain.stderr.contains("1 of 3"), "{drain:#?}");
}

#[test]
fn it_covers_every_instance_and_counts_on_none_that_it_cannot_read() {
    let (world, machine) = (site(), Machine::new());
    let second = World::of(BINARY, Proxmox::start(), ControlPlane::pooled());
    second
        .k8s
        .join(&world.boot(Guest::vm(301, "prod-1").on("pve2")));
    for (folder, region, k8s) in [(".", REGION, &world.k8s), ("prod", "lab", &second.k8s)] {
        let write = |name, text| {
            machine
                .files
                .write(&format!("etc/proxmox-ccm/{folder}/{name}"), text)
        };
        write("config.yaml", config(&[world.cluster(region, &world.pve)]));
        write("kubeconfig", k8s.kubeconfig(Rights::Shipped).text());
    }
    let both = machine.run("proxmox-ccm hosts -o json");
    assert_eq!(
        field_of(&both.stdout, "nodes")[1],
        json!(["cp-2", "worker-2", "prod-1"])
    );

    let mut locked_out = world.cluster("lab", &world.pve);
    locked_out["token_secret"] = "00000000-0000-4000-8000-000000000000".into();
    for (name, text) in [
        ("config.yaml", config(&[locked_out])),
        ("kubeconfig", String::new()),
    ] {
        machine
            .files
            .write(&format!("etc/proxmox-ccm/prod/{name}"), text);
        let broken = machine.run("proxmox-ccm hosts -o json");
        assert_eq!(broken.code, Some(1), "{broken:#?}");
        assert!(broken.stdout.contains("--instance prod"), "{broken:#?}");
        assert_eq!(
            field_of(&broken.stdout, "can_reboot"),
            json!([false, false, false])
        );
    }
}

#[test]
fn check_warns_of_a_drain_that_cannot_work() {
    let pve = Proxmox::builder().profile(Profile::Pve7).start();
    let world = World::of(BINARY, pve, ControlPlane::pooled());
    world.join(Guest::vm(101, "worker-1"));
    let cannot_work = |drain| {
        let found = warnings_of_check(&world.launch().settings(drain))
            .into_iter()
            .map(|it| it.0);
        Vec::from_iter(found.filter(|it| it == "drain.room" || it == "proxmox.version"))
    };
    assert!(cannot_work("drain: {}").is_empty());
    let both = "drain: {on_shutdown: true, on_maintenance: true}";
    assert_eq!(cannot_work(both), ["drain.room", "proxmox.version"]);
}
