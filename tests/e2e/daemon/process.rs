//! The process as systemd and an admin meet it: start, status line, watchdog, logs and stop.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use support::kubernetes::{ControlPlane, Rights};
use support::proxmox::{Fault, Guest, Proxmox, TOKEN_SECRET};
use support::{
    Controller, Launch, Port, Process, REGION, World, config, wait_for, wait_for_eq, wait_until,
};

use crate::{BINARY, world};

pub fn times_sent(controller: &Controller, notification: &str) -> usize {
    let sent = controller.notifications();
    sent.iter().filter(|line| *line == notification).count()
}

#[track_caller]
pub fn wait_for_exact_status(controller: &Controller, line: &str) {
    wait_for_eq(|| controller.status().unwrap_or_default(), line);
}

/// Starts the daemon by a shell script, which gets its command line as `"$@"`.
pub fn start_by_script(launch: &Launch, script: &str) -> Process {
    let daemon = launch.command(&[]);
    let mut command = Command::new("sh");
    command.current_dir(launch.files().root());
    command.args(["-c", script, "-"]).arg(daemon.get_program());
    Process::spawn("proxmox-ccm", command.args(daemon.get_args()))
}

#[test]
fn a_full_stderr_pipe_holds_up_neither_the_work_nor_the_stop() {
    let world = world();
    let launch = world.launch();
    let script = r#"mkfifo full; exec 3<>full
        dd if=/dev/zero of=full bs=4096 oflag=nonblock; exec "$@" 2>&3"#;
    let controller = start_by_script(&launch, script);

    world.initialised(Guest::vm(101, "worker-1"));

    assert_eq!(controller.terminate(), Some(0));
    assert_eq!(world.k8s.lease().unwrap().holder, "");
}

#[test]
fn it_is_ready_before_kubernetes_and_proxmox_are() {
    let world = world();
    let proxy = world.proxy();
    proxy.cut_off();
    world.pve.endpoint("pve1").refuse();
    let controller = world.launch().through(&proxy).start();
    controller.wait_for_notification("READY=1");
    controller.wait_for_status("API server unreachable");

    proxy.heal();
    world.pve.endpoint("pve1").listen();
    world.initialised(Guest::vm(101, "worker-1"));
    wait_for_exact_status(&controller, "leader; 1 node; cluster-1 ok");
}

#[test]
fn a_bad_config_ends_it_with_status_2_before_it_is_ready() {
    let controller = Launch::new(BINARY).config("clusters: 7").start();
    assert_eq!(controller.wait_for_exit(), Some(2));
    assert_eq!(times_sent(&controller, "READY=1"), 0);
    assert_eq!(controller.log_lines_with("config.yaml").len(), 1);
}

#[test]
fn the_status_line_follows_nodes_and_regions() {
    let world = world();
    let second = Proxmox::builder().name("cluster-2").start();
    let clusters = [
        world.cluster(REGION, &world.pve),
        world.cluster("cluster-2", &second),
    ];
    let controller = world.launch().config(config(&clusters)).start();
    world.initialised(Guest::vm(101, "worker-1"));
    world.initialised(Guest::vm(102, "worker-2"));
    let healthy = "leader; 2 nodes; cluster-1 ok, cluster-2 ok";
    wait_for_exact_status(&controller, healthy);

    second.endpoint("pve1").refuse();
    let line = controller.wait_for_status("unreachable");
    let (text, _time) = line.split_once(" since ").unwrap();
    assert_eq!(text, "leader; 2 nodes; cluster-1 ok, cluster-2 unreachable");

    second.endpoint("pve1").listen();
    wait_for_exact_status(&controller, healthy);
}

#[test]
fn a_standby_names_the_leaders_host() {
    let world = world();
    let _leader = world.start();
    world.k8s.wait_for_leader();
    let standby = world.start();
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    wait_for_exact_status(&standby, &format!("standby; the leader is {}", host.trim()));
}

#[test]
fn rejected_credentials_are_told_apart_from_an_outage() {
    let world = world();
    let rejected = world.k8s.kubeconfig(Rights::Shipped).with_token("revoked");
    let controller = world.launch().kubeconfig(rejected.clone()).start();
    controller.wait_for_status("credentials rejected");
    assert_eq!(controller.log_lines_with("unreachable"), [""; 0]);

    let closed = Port::reserve();
    let unreachable = rejected.at(&format!("https://{}", closed.address()));
    controller.files().write("kubeconfig", unreachable.text());
    controller.wait_for_status("API server unreachable");
}

#[test]
fn a_kubeconfig_that_does_not_exist_yet_is_waited_for() {
    let world = world();
    let launch = world.launch();
    fs::remove_file(launch.files().path("kubeconfig")).unwrap();
    let controller = launch.start();
    controller.wait_for_notification("READY=1");
    controller.wait_for_status("waiting for the kubeconfig");

    let kubeconfig = world.k8s.kubeconfig(Rights::Shipped);
    controller.files().write("kubeconfig", kubeconfig.text());
    world.initialised(Guest::vm(101, "worker-1"));
}

#[test]
fn a_rebuilt_cluster_is_picked_up_without_a_signal_and_starts_afresh() {
    let world = World::of(BINARY, Proxmox::start(), ControlPlane::private());
    world.pve.create(Guest::vm(900, "unrelated"));
    let controller = world.start();
    world.initialised(Guest::vm(101, "worker-1"));
    let veteran = world.boot(Guest::vm(102, "worker-2"));
    world.k8s.join(&veteran);
    world.k8s.wait_until_initialised("worker-2");

    world.k8s.stop_api_server();
    world.pve.destroy(101);
    world.pve.destroy(102);
    fs::remove_file(controller.files().path("kubeconfig")).unwrap();

    let rebuilt = ControlPlane::pooled();
    let kubeconfig = rebuilt.kubeconfig(Rights::Shipped);
    controller.files().write("kubeconfig", kubeconfig.text());
    // Its match in the old cluster would have stood in for a witness.
    let veteran = veteran.provider_id("proxmox://cluster-1/102").untainted();
    rebuilt.join(&veteran.ready(support::kubernetes::Ready::Unknown));
    let held = rebuilt.wait_for_event("worker-2", "DeletionHeldBack");
    assert!(held.message.contains("no other Node's guest"), "{held:?}");
    rebuilt.delete_node("worker-2");

    rebuilt.join(&world.boot(Guest::vm(201, "worker-1")));
    let node = rebuilt.wait_until_initialised("worker-1");
    assert_eq!(node.provider_id, "proxmox://cluster-1/201");
    wait_for_exact_status(&controller, "leader; 1 node; cluster-1 ok");
    assert_eq!(rebuilt.node_names(), ["worker-1"]);
}

/// Takes over a minute, since that is how long a loop may be silent.
#[test]
fn an_outage_elsewhere_does_not_starve_the_watchdog() {
    let world = world();
    let proxy = world.proxy();
    // The watchdog is fed three times in each period, so once a second.
    let watched = |launch: Launch| launch.env("WATCHDOG_USEC", "3000000").start();
    let leader = watched(world.launch());
    world.initialised(Guest::vm(101, "worker-1"));
    let cut_off = watched(world.launch().through(&proxy).flag("--leader-elect=false"));
    cut_off.wait_for_status("1 node");

    world.pve.inject(Fault::hang());
    let _unanswered = proxy.hold(|_| true);
    proxy.silence_watches();
    world.join(Guest::vm(102, "worker-2"));

    let controllers = [leader, cut_off];
    let before = controllers.each_ref().map(|c| times_sent(c, "WATCHDOG=1"));
    for seconds in [35, 70] {
        for (controller, before) in controllers.iter().zip(before) {
            wait_until("the watchdog to be fed", || {
                times_sent(controller, "WATCHDOG=1") >= before + seconds
            });
        }
    }
    for controller in &controllers {
        assert_eq!(controller.log_lines_with("no progress"), [""; 0]);
    }
}

#[test]
fn a_stop_releases_the_lease_without_waiting_for_proxmox() {
    for signal in ["TERM", "INT"] {
        let world = world();
        let controller = world.start();
        world.initialised(Guest::vm(101, "worker-1"));
        let gate = world.pve.hold("");
        world.join(Guest::vm(102, "worker-2"));
        gate.wait_for(1);

        controller.signal(signal);
        assert_eq!(controller.wait_for_exit(), Some(0));
        controller.wait_for_notification("STOPPING=1");
        assert_eq!(world.k8s.lease().unwrap().holder, "");
    }
}

#[test]
fn a_stop_succeeds_while_kubernetes_hangs() {
    let world = world();
    let (controller, proxy) = world.start_behind_proxy();
    controller.wait_for_status("leader;");
    let _unanswered = proxy.hold(|_| true);
    assert_eq!(controller.terminate(), Some(0));
}

#[test]
fn a_quiet_cluster_logs_nothing() {
    let world = world();
    let controller = world.launch().flag("--v=2").start();
    world.initialised(Guest::vm(101, "worker-1"));
    controller.wait_for_log("worker-1");
    wait_for_exact_status(&controller, "leader; 1 node; cluster-1 ok");

    let log = controller.log();
    world.k8s.heartbeat("worker-1");
    world.settle();
    assert_eq!(controller.log(), log);
}

#[test]
fn outside_systemd_the_log_is_readable_lines_without_secrets() {
    let world = world();
    // A terminal that a service started inherits this variable.
    let launch = world.launch().env("JOURNAL_STREAM", "8:12345");
    let controller = launch.flag("--v=10").start();
    world.initialised(Guest::vm(101, "worker-1"));
    controller.wait_for_log("worker-1");
    controller.terminate();

    let token = world.k8s.kubeconfig(Rights::Shipped).token;
    for line in controller.log().lines() {
        let (time, rest) = line.split_at("2026-01-31 10:42:00.000".len());
        assert!(time.parse::<jiff::civil::DateTime>().is_ok(), "{line}");
        let levels = [" DEBUG ", " INFO  ", " WARN  "];
        assert!(levels.iter().any(|level| rest.starts_with(level)), "{line}");
        for unwanted in [" node=", " vmid=", TOKEN_SECRET, &token] {
            assert!(!line.contains(unwanted), "{line}");
        }
    }
}

#[test]
fn text_from_proxmox_cannot_drive_the_terminal() {
    let world = world();
    let body = r#"{"data":null,"message":"marker\u001b[2J\nforged"}"#;
    world.pve.inject(Fault::body(500, body));
    let controller = world.start();
    controller.wait_for_log("marker");
    let log = controller.log();
    assert!(
        !log.contains('\u{1b}') && !log.contains("\nforged"),
        "{log}"
    );
}

#[test]
fn a_closed_stderr_does_not_end_it() {
    let world = world();
    let launch = world.launch();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut child = KillOnDrop(launch.command(&[]).stderr(writer).spawn().unwrap());
    world.initialised(Guest::vm(101, "worker-1"));
    world.initialised(Guest::vm(102, "worker-2"));
    assert_eq!(child.0.try_wait().unwrap(), None);
}

struct KillOnDrop(std::process::Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_secret_that_others_can_read_gets_a_warning_with_the_remedy() {
    for file in ["config.yaml", "kubeconfig"] {
        let world = world();
        let launch = world.launch();
        let path = launch.files().path(file);
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        let controller = launch.start();
        controller.wait_for_status("leader;");

        let warnings = wait_for("the warning", || {
            Some(controller.log_lines_with("readable by")).filter(|lines| !lines.is_empty())
        });
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert!(warnings[0].contains(" WARN ") && warnings[0].contains("chmod"));
        assert!(warnings[0].ends_with(&path), "{warnings:?}");
    }
}
