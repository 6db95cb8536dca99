//! Drains, by each of their three triggers. The budgets are the real kube-controller-manager's.

mod check;
mod command;
mod maintenance;
mod shutdown;
mod turns;

use std::fs;

use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, ControllerManager, NODES, PODS, Pod, Rights};
use support::proxmox::Guest;
use support::{Launch, Outcome, Process, World};

use crate::BINARY;
use crate::helpers::site::quick_proxmox;

const ANNOTATION: &str = "proxmox-ccm/drain";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const NONE: [&str; 0] = [];

fn this_host() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    name.trim().split('.').next().unwrap().to_owned()
}

/// The Node `here` on the host that has this machine's name, and `spare` on the host `other`.
/// No controller runs.
fn lab() -> World {
    let pve = quick_proxmox().hosts(&[&this_host(), "other", "third"]);
    let world = World::of(BINARY, pve.start(), ControlPlane::pooled());
    settled(&world, Guest::vm(101, "here").on(&this_host()));
    settled(&world, Guest::vm(102, "spare").on("other"));
    world.k8s.run_pod(&Pod::new("web-1", "here"));
    world
}

/// Adds a Node that was initialised long ago.
fn settled(world: &World, guest: Guest) {
    let id = format!("proxmox://{}/{}", support::REGION, guest.vmid);
    world
        .k8s
        .join(&world.boot(guest).provider_id(&id).untainted());
}

fn launch(world: &World, drain: &str) -> Launch {
    let launch = world.launch().rights(Rights::Draining);
    launch.settings(&format!("drain: {{{drain}}}"))
}

/// The Pod `db-1` on `here`, which the budget `keep-db` holds until there is a second one.
fn guarded_pod(world: &World) -> ControllerManager {
    let manager = world.k8s.controller_manager("disruption-controller", &[]);
    world.k8s.run_pod(&Pod::new("db-1", "here"));
    world.k8s.budget("keep-db", "db", 1);
    manager
}

/// Gives it a `systemctl` that prints `answer` to `verb`: a shell, which runs the file of that name.
fn with_systemctl(launch: Launch, verb: &str, answer: &str) -> Launch {
    let files = launch.files();
    files.write(verb, format!("echo {answer}"));
    std::os::unix::fs::symlink("/bin/sh", files.path("systemctl")).unwrap();
    let folder = files.root().display().to_string();
    launch.env("PATH", &folder)
}

/// Adds the Node `third`, and makes all three the control plane.
fn control_plane_on_each_host(world: &World) {
    settled(world, Guest::vm(103, "third").on("third"));
    for node in ["here", "spare", "third"] {
        world.k8s.set_label(node, CONTROL_PLANE, "");
    }
}

fn set_pod_status(world: &World, pod: &str, status: Value) {
    let path = format!("{PODS}/{pod}/status");
    world.k8s.api().patch(&path, &json!({"status": status}));
}

/// Gives the Node a volume that is attached and mounted, or takes it away.
fn set_volume(world: &World, node: &str, is_attached: bool) {
    let attached = is_attached.then(|| json!([{"name": "disk", "devicePath": ""}]));
    let in_use = is_attached.then_some(["disk"]);
    let status = json!({"status": {"volumesAttached": attached, "volumesInUse": in_use}});
    (world.k8s.api()).patch(&format!("{NODES}/{node}/status"), &status);
}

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

/// It ended with `code`, and said all of `parts`, in lines that are not too long.
#[track_caller]
fn assert_ended(outcome: &Outcome, code: i32, parts: &[&str]) {
    assert_eq!(outcome.code, Some(code), "{outcome:#?}");
    let said = outcome.stdout.clone() + &outcome.stderr;
    assert!(said.lines().all(|line| line.len() <= 120), "{said}");
    assert_has(&said.replace("\n    ", " "), parts);
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[track_caller]
fn assert_untouched(world: &World) {
    assert_eq!(world.k8s.cordoned(), NONE);
    assert_eq!(world.k8s.node("here").annotation(ANNOTATION), None);
    assert_eq!(world.k8s.pods(), ["web-1"]);
}
