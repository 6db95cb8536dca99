//! `--metrics-address`, and the alert rules that go with it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use support::kubernetes::{ControlPlane, Pod, Ready, Rights};
use support::proxmox::{Guest, Proxmox};
use support::{Controller, Launch, Port, Scratch, World, wait_for_eq, wait_until};

use super::reload::reload;
use crate::world;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/alerts.yaml");
const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools");

/// A controller with its port open.
struct Scraped {
    controller: Controller,
    port: Port,
}

impl Scraped {
    fn start(launch: Launch) -> Self {
        let port = Port::reserve();
        let flags = ["--metrics-address", &port.address()];
        let controller = launch.flags(&flags).start();
        controller.wait_for_notification("READY=1");
        Self { controller, port }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.port.address()).unwrap();
        let patience = Some(Duration::from_secs(90));
        stream.set_read_timeout(patience).unwrap();
        stream
    }

    /// The status and the body.
    fn send(&self, request: &[u8]) -> (u16, String) {
        let mut stream = self.connect();
        stream.write_all(request).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        (status, body.to_owned())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.send(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
    }

    /// The values of the series that start with `prefix`, by the rest of their name.
    fn samples(&self, prefix: &str) -> BTreeMap<String, f64> {
        let (_, text) = self.get("/metrics");
        text.lines()
            .filter_map(|line| line.strip_prefix(prefix)?.rsplit_once(' '))
            .map(|(rest, value)| (rest.to_owned(), value.parse().unwrap()))
            .collect()
    }

    #[track_caller]
    fn wait_for(&self, series: &str, value: u32) {
        wait_for_eq(|| self.samples(series).remove(""), Some(f64::from(value)));
    }
}

#[track_caller]
fn promtool(arguments: &[&str], input: &str) {
    let files = Scratch::on_disk();
    let input = File::open(files.write("input", input)).unwrap();
    let path = format!("{}:{TOOLS}", std::env::var("PATH").unwrap());
    let mut command = Command::new("promtool");
    command.env("PATH", path).args(arguments).stdin(input);
    let output = command
        .output()
        .expect("promtool; run tests/scripts/promtool.sh");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{said}");
}

#[test]
fn the_probes_tell_alive_from_ready() {
    let world = world();
    let proxy = world.proxy();
    proxy.cut_off();
    let daemon = Scraped::start(world.launch().through(&proxy));
    let ok = (200, "ok\n".to_owned());
    let unreachable = (503, "API server unreachable\n".to_owned());
    wait_for_eq(|| daemon.get("/readyz"), unreachable);
    assert_eq!(daemon.get("/healthz"), ok);
    assert_eq!(daemon.get("/livez?verbose"), ok);
    daemon.wait_for("proxmox_ccm_kubernetes_up", 0);

    proxy.heal();
    wait_for_eq(|| daemon.get("/readyz"), ok);
    daemon.wait_for("proxmox_ccm_kubernetes_up", 1);
}

#[test]
fn it_is_ready_without_the_right_to_create_events() {
    let world = world();
    let daemon = Scraped::start(world.launch().rights(Rights::Without("create", "events")));
    world.initialised(Guest::vm(101, "worker-1"));
    daemon.controller.wait_for_log("create events");
    assert_eq!(daemon.get("/readyz").0, 200);
}

#[test]
fn a_standby_is_ready_and_reports_nodes_only_once_it_leads() {
    let world = world();
    let leader = world.start();
    world.initialised(Guest::vm(101, "worker-1"));
    let standby = Scraped::start(world.launch());
    standby.controller.wait_for_status("the leader is");
    assert_eq!(standby.get("/readyz").0, 200);
    standby.wait_for("proxmox_ccm_leader", 0);
    assert_eq!(standby.samples("proxmox_ccm_nodes"), BTreeMap::new());

    leader.terminate();
    standby.wait_for("proxmox_ccm_leader", 1);
    standby.wait_for(r#"proxmox_ccm_nodes{state="ok"}"#, 1);
}

#[test]
fn nodes_are_counted_by_state_and_deletions_by_outcome() {
    let world = world();
    let budget = "lifecycle: {max_deletions_per_minute: 1}";
    let daemon = Scraped::start(world.launch().settings(budget));
    for vmid in 101..=104 {
        world.initialised(Guest::vm(vmid, &format!("worker-{vmid}")));
    }
    daemon.wait_for("proxmox_ccm_node_initialization_duration_seconds_count", 4);

    let stale = world.boot(Guest::vm(105, "stale")).untainted();
    world
        .k8s
        .join(&stale.provider_id("proxmox://cluster-1/900"));
    world.pve.stop(102);
    world.pve.destroy(103);
    world.pve.destroy(104);
    for name in ["worker-102", "worker-103", "worker-104"] {
        world.k8s.set_ready(name, Ready::Unknown);
    }

    let expected = [
        ("gone", 0.0),
        ("held_back", 1.0),
        ("no_address", 0.0),
        ("ok", 1.0),
        ("stale", 1.0),
        ("stopped", 1.0),
        ("uninitialized", 0.0),
        ("unknown", 0.0),
        ("unmanaged", 0.0),
    ];
    let expected = expected.map(|(state, count)| (format!(r#"{{state="{state}"}}"#), count));
    wait_for_eq(
        || daemon.samples("proxmox_ccm_nodes"),
        BTreeMap::from(expected),
    );
    daemon.wait_for("proxmox_ccm_node_deletions_total", 1);
    daemon.wait_for("proxmox_ccm_node_deletions_held_back_total", 1);
}

#[test]
fn an_outage_and_a_failed_reload_show_in_metrics_that_promtool_accepts() {
    let world = world();
    let daemon = Scraped::start(world.launch());
    world.initialised(Guest::vm(101, "worker-1"));
    let region_up = r#"proxmox_ccm_region_up{region="cluster-1"}"#;
    let total = |prefix| daemon.samples(prefix).values().sum::<f64>();
    daemon.wait_for(region_up, 1);
    daemon.wait_for("proxmox_ccm_reload_failed", 0);
    assert!(total("proxmox_api_request_duration_seconds_count") > 0.0);
    assert_eq!(total("proxmox_api_request_errors_total"), 0.0);

    world.pve.endpoint("pve1").refuse();
    daemon.controller.files().write("config.yaml", "[");
    reload(&daemon.controller);
    daemon.wait_for("proxmox_ccm_reload_failed", 1);
    daemon.wait_for(region_up, 0);
    wait_until("an error to be counted", || {
        total("proxmox_api_request_errors_total") > 0.0
    });
    promtool(&["check", "metrics"], &daemon.get("/metrics").1);
}

#[test]
fn a_stacked_control_plane_and_a_lost_host_show_and_a_planned_reboot_does_not() {
    let pve = Proxmox::builder().hosts(&["pve1", "pve2", "pve3", "pve4", "pve5"]);
    let world = World::of(crate::BINARY, pve.start(), ControlPlane::pooled());
    let daemon = Scraped::start(world.launch());
    for n in 1..=3 {
        let node = world.boot(Guest::vm(100 + n, &format!("cp-{n}")).on(&format!("pve{n}")));
        world
            .k8s
            .join(&node.label("node-role.kubernetes.io/control-plane", ""));
        world.k8s.wait_until_initialised(&format!("cp-{n}"));
    }
    let of = |metric, host| format!(r#"proxmox_ccm_{metric}{{host="{host}",region="cluster-1"}}"#);
    daemon.wait_for(&of("host_critical", "pve2"), 0);
    let drained = world
        .launch()
        .rights(Rights::Draining)
        .run(&["drain", "pve3"]);
    assert_eq!(drained.code, Some(0), "{drained:#?}");

    world.pve.migrate(101, "pve2");
    world.pve.kill("pve3");
    world.pve.kill("pve2");
    daemon.wait_for(&of("offline_host_nodes", "pve2"), 2);
    daemon.wait_for(&of("host_critical", "pve2"), 1);
    assert_eq!(daemon.samples("proxmox_ccm_offline_host_nodes").len(), 1);
}

#[test]
fn a_blocked_drain_and_a_node_out_of_service_show_while_they_last() {
    let world = world();
    let settings = "drain: {on_maintenance: true}\nlifecycle: {out_of_service_after: 1s}";
    let daemon = Scraped::start(world.launch().rights(Rights::Draining).settings(settings));
    world.initialised(Guest::vm(101, "worker-1").on("pve1"));
    world.initialised(Guest::vm(102, "worker-2").on("pve2"));
    world.k8s.run_pod(&Pod::new("web-1", "worker-1"));
    let wait_for_both = |count| {
        daemon.wait_for("proxmox_ccm_out_of_service_nodes", count);
        daemon.wait_for("proxmox_ccm_drain_blocked_nodes", count);
    };

    // That leaves the Pod nowhere to go.
    world.pve.stop(102);
    world.k8s.set_ready("worker-2", Ready::Unknown);
    world.pve.set_maintenance("pve1", true);
    wait_for_both(1);

    world.pve.start(102);
    world.pve.set_maintenance("pve1", false);
    wait_for_both(0);
}

#[test]
fn the_manual_and_the_alert_rules_name_the_metrics_that_exist() {
    let world = world();
    let daemon = Scraped::start(world.launch());
    // A metric with labels shows once it has a sample.
    world.initialised(Guest::vm(101, "worker-1").on("pve2"));
    world.pve.kill("pve2");
    wait_for_eq(|| daemon.samples("proxmox_ccm_offline_host_nodes").len(), 1);
    let (_, served) = daemon.get("/metrics");
    let served = served.lines().filter(|line| line.starts_with("# TYPE"));
    let served = metric_names(&served.collect::<String>());
    let manual = include_str!("../../../docs/operations.md");
    assert_eq!(metric_names(manual), served);
    for name in metric_names(&fs::read_to_string(RULES).unwrap()) {
        assert!(served.contains(&name), "{name} is not served");
    }
}

fn metric_names(text: &str) -> std::collections::BTreeSet<String> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("proxmox_"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_alert_rules_are_valid_and_fire_when_they_should() {
    promtool(&["check", "rules", "--lint-fatal", RULES], "");
    let cases = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/e2e/daemon/alerts.test.yaml"
    );
    promtool(&["test", "rules", cases], "");
}

/// An alert cannot know which instance it is about.
#[test]
fn the_alerts_name_only_commands_that_cover_every_instance() {
    let rules = fs::read_to_string(RULES).unwrap();
    let commands = rules.split('`').skip(1).step_by(2);
    for command in commands.filter(|it| it.contains("proxmox-ccm")) {
        let covering = [
            "'proxmox-ccm*'",
            "ccm hosts",
            "ccm undrain",
            "ccm confirm-down",
        ];
        assert!(covering.iter().any(|it| command.contains(it)), "{command}");
    }
}

#[test]
fn bad_requests_get_an_error() {
    let world = world();
    let daemon = Scraped::start(world.launch());
    let long = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(9000));
    for (request, status) in [
        ("GET /debug/pprof HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 1\r\n\r\nx", 405),
        ("\x16\x03\x01 the start of TLS", 400),
        (&long, 431),
    ] {
        assert_eq!(daemon.send(request.as_bytes()).0, status);
    }
    let head = daemon.send(b"HEAD /healthz HTTP/1.0\r\n\r\n");
    assert_eq!(head, (200, String::new()));
}

#[test]
fn slow_clients_disturb_neither_the_controller_nor_a_scrape() {
    let world = world();
    let daemon = Scraped::start(world.launch());
    let stall = |_| {
        let mut stream = daemon.connect();
        stream.write_all(b"GET /metrics HTT").unwrap();
        stream
    };
    let stalled: Vec<_> = (0..100).map(stall).collect();
    assert_eq!(daemon.get("/metrics").0, 200);
    let open = fs::read_dir(format!("/proc/{}/fd", daemon.controller.pid()));
    assert!(open.unwrap().count() < 70);
    world.initialised(Guest::vm(101, "worker-1"));

    for mut stream in stalled {
        match stream.read(&mut [0]) {
            Ok(length) => assert_eq!(length, 0),
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
        }
    }
}

#[test]
fn an_address_that_cannot_be_had_ends_it_with_a_remedy_that_cures() {
    let world = world();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (address, remedy) in [
        (&*address, "its own port"),
        ("192.0.2.1:10258", "of this host"),
    ] {
        let outcome = world.launch().run(&["--metrics-address", address]);
        assert_ne!(outcome.code, Some(0));
        assert!(outcome.stderr.contains(remedy), "{outcome:?}");
    }
    let own = Port::reserve();
    let launch = world.launch().flags(&["--metrics-address", &own.address()]);
    launch.start().wait_for_notification("READY=1");
}

#[test]
fn no_port_is_opened_without_the_flag() {
    let world = world();
    let with_flag = Scraped::start(world.launch());
    assert_eq!(listening_sockets(&with_flag.controller), 1);
    let without = world.start();
    without.wait_for_notification("READY=1");
    assert_eq!(listening_sockets(&without), 0);
}

fn listening_sockets(controller: &Controller) -> usize {
    const LISTEN: &str = "0A";
    let descriptors = fs::read_dir(format!("/proc/{}/fd", controller.pid())).unwrap();
    let open: Vec<_> = descriptors
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
        .collect();
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>())
        .filter(|row| row[3] == LISTEN && open.contains(&format!("socket:[{}]", row[9]).into()))
        .count()
}

#[test]
fn an_offline_host_shows_while_it_carries_nodes() {
    let world = world();
    let daemon = Scraped::start(world.launch());
    world.initialised(Guest::vm(101, "worker-1").on("pve1"));
    world.initialised(Guest::vm(102, "worker-2").on("pve2"));
    world.initialised(Guest::vm(103, "worker-3").on("pve2"));
    let offline = || daemon.samples("proxmox_ccm_offline_host_nodes");
    assert_eq!(offline(), BTreeMap::new());

    world.pve.kill("pve2");
    let labels = r#"{host="pve2",region="cluster-1"}"#.to_owned();
    wait_for_eq(offline, BTreeMap::from([(labels, 2.0)]));
    world.pve.revive("pve2");
    wait_for_eq(offline, BTreeMap::new());
}
