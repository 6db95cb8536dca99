//! `make demo`: the controller's story, told from what a real API server shows.
//!
//! Every step waits for its outcome, and panics if it does not come.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use signal_hook::consts::{SIGINT, SIGTERM};
use support::kubernetes::{Ready, SHUTDOWN, tool};
use support::patching::Patching;
use support::proxmox::Guest;
use support::{Controller, World};

/// Shorter than the defaults, so that the take-over does not keep you waiting.
const LEASE: &[&str] = &[
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=1s",
];

const COLUMNS: &str = concat!(
    "custom-columns=NAME:.metadata.name,",
    "READY:.status.conditions[0].status,",
    "PROVIDER-ID:.spec.providerID,",
    r"ZONE:.metadata.labels.topology\.kubernetes\.io/zone,",
    r"TYPE:.metadata.labels.node\.kubernetes\.io/instance-type,",
    "TAINTS:.spec.taints[*].key",
);

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let stay = arguments == ["--stay"];
    if !stay && !arguments.is_empty() {
        eprintln!("usage: make demo [STAY=1]");
        return ExitCode::from(2);
    }
    let start = Instant::now();

    heading("A real etcd and kube-apiserver start, and a simulated Proxmox VE cluster.");
    let world = World::new(controller_binary());
    println!("  Kubernetes  {}", world.k8s.url());
    println!(
        "  Proxmox     {} (hosts {})",
        world.pve.url(),
        world.pve.hosts().join(", ")
    );

    nodes_join(&world);
    let [leader, standby] = controllers_start(&world);
    the_leader_dies(&world, &leader);
    a_vm_stops(&world);
    a_vm_is_destroyed(&world);
    every_host_is_patched();

    heading(&format!(
        "All of that happened, in {} s.",
        start.elapsed().as_secs()
    ));
    if stay {
        stay_up(&world, &standby);
    } else {
        println!("  To look around with kubectl afterwards: make demo STAY=1");
    }
    ExitCode::SUCCESS
}

fn nodes_join(world: &World) {
    heading("Three VMs boot. Their Nodes join, and wait for a cloud controller.");
    world.join(Guest::vm(101, "worker-1").on("pve1"));
    world.join(Guest::vm(102, "worker-2").on("pve2").cores(4).memory(8192));
    world.join(Guest::vm(103, "worker-3").on("pve3").cores(8).memory(16384));
    show_nodes(world);
}

fn controllers_start(world: &World) -> [Controller; 2] {
    heading("Two instances of proxmox-ccm start. One leads, and initialises the Nodes.");
    let leader = world.launch().flags(LEASE).start();
    let holder = world.k8s.wait_for_leader().holder;
    let standby = world.launch().flags(LEASE).start();
    standby.wait_for_status("standby");
    println!("  The Lease is held by {holder}.\n");
    for name in world.k8s.node_names() {
        world.k8s.wait_until_initialised(&name);
    }
    show_nodes(world);
    [leader, standby]
}

fn the_leader_dies(world: &World, leader: &Controller) {
    heading("The leader is killed, and a fourth Node joins. The other instance takes over.");
    let dead = world.k8s.wait_for_leader().holder;
    leader.kill();
    let start = Instant::now();
    world.join(Guest::vm(104, "worker-4").on("pve1"));
    let holder = world.k8s.wait_for_leader_other_than(&dead).holder;
    println!(
        "  After {:.1?} the Lease is held by {holder}.\n",
        start.elapsed()
    );
    world.k8s.wait_until_initialised("worker-4");
    show_nodes(world);
}

fn a_vm_stops(world: &World) {
    heading("VM 102 is stopped, and its Node falls silent. It is tainted, and stays.");
    world.pve.stop(102);
    world.k8s.set_ready("worker-2", Ready::Unknown);
    world.k8s.wait_for_taint("worker-2", SHUTDOWN);
    show_nodes(world);
}

fn a_vm_is_destroyed(world: &World) {
    heading("VM 103 is destroyed. Its Node goes once Proxmox has confirmed that twice.");
    world.pve.destroy(103);
    world.k8s.set_ready("worker-3", Ready::Unknown);
    world.k8s.wait_until_deleted("worker-3");
    let event = world.k8s.wait_for_event("worker-3", "DeletingNode");
    println!("  Event {}: {}\n", event.reason, event.message);
    assert_eq!(world.k8s.node_names(), ["worker-1", "worker-2", "worker-4"]);
    show_nodes(world);
}

fn every_host_is_patched() {
    heading("A second cluster has a real scheduler, a Deployment and a StatefulSet with a budget.");
    let stage = Patching::start(controller_binary());
    let hosts = stage.launch("pve1").run(&["hosts"]);
    assert_eq!(hosts.code, Some(0), "{hosts:#?}");
    println!("  $ proxmox-ccm hosts");
    hosts.stdout.lines().for_each(|line| println!("  {line}"));

    heading("All three hosts run this at the same moment: proxmox-ccm drain --wait && reboot");
    let start = Instant::now();
    stage.patch_all(|host, line| println!("  {:3} s  {host} | {line}", start.elapsed().as_secs()));
    let fewest = stage.finish();
    println!("\n  Each host has rebooted, one at a time, and no cordon is left.");
    println!(
        "  At every instant, web had at least {} of 2 Pods Ready, and db {} of 3.",
        fewest.web, fewest.db
    );
}

fn stay_up(world: &World, controller: &Controller) {
    let (mut interrupted, interrupt) = UnixStream::pair().expect("a socket pair");
    for signal in [SIGINT, SIGTERM] {
        let interrupt = interrupt.try_clone().expect("a spare descriptor");
        signal_hook::low_level::pipe::register(signal, interrupt).expect("a signal handler");
    }
    let files = controller.files();
    println!("  It stays up until Ctrl-C. In another terminal:\n");
    println!("    export KUBECONFIG={}", world.k8s.admin_kubeconfig());
    println!("    {} describe node worker-1", tool("kubectl").display());
    println!(
        "    {} status --cloud-config {}",
        controller_binary().display(),
        files.path("config.yaml")
    );
    interrupted.read_exact(&mut [0]).expect("a signal");
}

fn heading(text: &str) {
    println!("\n==> {text}\n");
}

fn show_nodes(world: &World) {
    let table = world.k8s.kubectl(&["get", "nodes", "--output", COLUMNS]);
    assert_eq!(table.code, Some(0), "kubectl: {}", table.stderr);
    for line in table.stdout.lines() {
        println!("  {line}");
    }
}

/// Cargo puts an example one folder below the binary.
fn controller_binary() -> PathBuf {
    let demo = std::env::current_exe().expect("the demo's own path");
    demo.ancestors()
        .nth(2)
        .expect("Cargo's layout")
        .join("proxmox-ccm")
}
