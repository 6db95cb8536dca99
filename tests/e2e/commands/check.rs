//! `proxmox-ccm check`: its output, and what it shares with `status`. The findings are in `check/`.

mod files;
mod kubernetes;
mod nodes;
mod proxmox;

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, Ready, Rights};
use support::proxmox::{Guest, Proxmox};
use support::{Launch, Process, World, config};

use crate::helpers::labels::ZONE;
use crate::{BINARY, world};

/// The exit status and the findings of one run.
#[derive(Debug)]
struct Report {
    code: Option<i32>,
    findings: Vec<Value>,
}

impl Report {
    #[track_caller]
    fn of(launch: &Launch, flags: &[&str]) -> Self {
        let outcome = launch.run(&[&["check", "--output=json"], flags].concat());
        assert_eq!(outcome.stderr, "");
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        Self {
            code: outcome.code,
            findings: report["findings"].as_array().unwrap().clone(),
        }
    }

    /// Each problem in an area, as `level check`, with the Node for a finding about one.
    fn problems(&self, area: &str) -> Vec<String> {
        let line = |finding: &Value| {
            let [level, check, subject] =
                ["level", "check", "subject"].map(|key| finding[key].as_str().unwrap());
            assert_eq!(finding["remedy"].is_string(), level != "ok", "{finding}");
            (level != "ok" && check.starts_with(area)).then(|| match area {
                "nodes" | "kubernetes.rights" => format!("{level} {check} {subject}"),
                _ => format!("{level} {check}"),
            })
        };
        self.findings.iter().filter_map(line).collect()
    }

    #[track_caller]
    fn assert_says(&self, check: &str, text: &str) {
        let mut findings = self.findings.iter().filter(|it| it["check"] == check);
        let says = |it: &Value| format!("{} {}", it["message"], it["remedy"]).contains(text);
        assert!(findings.any(says), "no {check} says {text:?}: {self:#?}");
    }
}

/// What the command writes to a pseudo-terminal.
fn on_a_terminal(launch: &Launch, argument: &str, environment: &str) -> String {
    let inner = launch.command(&Vec::from_iter(argument.split(' ')));
    let words = std::iter::once(inner.get_program()).chain(inner.get_args());
    let words: Vec<_> = words.map(|word| format!("'{}'", word.display())).collect();
    let line = format!("env -i {environment} {}", words.join(" "));
    let mut script = Command::new("script");
    Process::spawn("script", script.args(["-qec", &line, "/dev/null"]))
        .finish()
        .stdout
}

#[test]
fn a_sound_setup_passes_every_check() {
    let world = world();
    let _controller = world.start();
    world.initialised(Guest::vm(101, "worker-1"));

    let report = Report::of(&world.launch(), &[]);
    let checks: Vec<_> = report.findings.iter().map(|it| &it["check"]).collect();
    let expected = [
        "config.file",
        "kubeconfig.file",
        "kubernetes.connection",
        "kubernetes.lease",
        "kubernetes.rights",
        "nodes.list",
        "proxmox.connection",
        "proxmox.privileges",
        "proxmox.quorum",
    ];
    assert_eq!(json!(checks), json!(expected));
    assert_eq!((report.code, report.problems("")), (Some(0), vec![]));

    let text = world.launch().run(&["check"]).stdout;
    assert!(
        text.contains("\nok    nodes       1 Node, 1 matched to a guest\n"),
        "{text}"
    );
    assert!(text.ends_with("\n\nEvery check passed.\n"), "{text}");
}

#[test]
fn six_hosts_fit_one_screen_and_a_dead_one_is_told_once() {
    let hosts = ["pve1", "pve2", "pve3", "pve4", "pve5", "pve6"];
    let pve = Proxmox::builder().hosts(&hosts).start();
    let world = World::of(BINARY, pve, ControlPlane::pooled());
    let mut cluster = world.cluster("cluster-1", &world.pve);
    cluster["urls"] = json!(world.pve.urls());
    let launch = world.launch().config(config(&[cluster]));
    let controller = world.start();
    for (vmid, name) in [(101, "worker-1"), (102, "worker-2")] {
        world.initialised(Guest::vm(vmid, name).on("pve3"));
    }
    let shown = on_a_terminal(&launch, "check", "NO_COLOR=1");
    assert!(shown.contains("Every check passed"), "{shown}");
    assert!(shown.lines().count() < 20, "{shown}");

    controller.terminate();
    world.pve.kill("pve3");
    for name in ["worker-1", "worker-2"] {
        world.k8s.set_ready(name, Ready::Unknown);
    }
    let text = launch.run(&["check"]).stdout;
    let warnings = text
        .lines()
        .filter(|it| it.starts_with("warn") && it.contains("pve3"));
    let warnings = Vec::from_iter(warnings);
    assert!(
        matches!(warnings[..], [only] if only.contains("worker-1, worker-2")),
        "{text}"
    );
    let levels = ["ok  ", "warn", "FAIL"];
    let rank = |line: &str| levels.iter().position(|level| line.starts_with(level));
    assert!(text.lines().filter_map(rank).is_sorted(), "{text}");
}

#[test]
fn missing_rights_are_one_failure_with_one_remedy() {
    let world = world();
    let launch = world
        .launch()
        .settings("drain: {}\ncertificates: {approve: true}");
    let text = launch.run(&["check"]).stdout;
    assert_eq!(text.matches("user may not").count(), 1, "{text}");
    assert!(
        text.contains("list pods") && text.contains("approve signers"),
        "{text}"
    );
    assert!(Report::of(&launch, &[]).problems("kubernetes.rights").len() > 10);

    // This role also lacks a right that is only worth a warning.
    let text = launch.rights(Rights::GoController).run(&["check"]).stdout;
    let counts = ["user may not", "setup kubernetes"].map(|it| text.matches(it).count());
    assert_eq!(counts, [2, 1], "{text}");
}

#[test]
fn check_and_status_write_nothing() {
    let world = world();
    world.join(Guest::vm(101, "joining"));
    let gone = world
        .boot(Guest::vm(102, "gone"))
        .untainted()
        .ready(Ready::Unknown);
    world.k8s.join(&gone.provider_id("proxmox://cluster-1/102"));
    world.pve.destroy(102);
    let (proxy, before) = (world.proxy(), world.k8s.nodes());

    for command in ["check", "status"] {
        assert_eq!(world.launch().through(&proxy).run(&[command]).code, Some(0));
    }

    let mut writes: Vec<_> = proxy.requests();
    writes.retain(|request| request.method != "GET");
    let mut writes: Vec<_> = writes.iter().map(|request| request.line()).collect();
    writes.dedup();
    assert_eq!(
        writes,
        ["POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews"]
    );
    assert_eq!((world.k8s.nodes(), world.k8s.lease()), (before, None));
}

#[test]
fn colour_needs_a_terminal_and_yields_to_no_color() {
    let world = world();
    world.join(Guest::vm(101, "worker-1"));
    let launch = world.launch();
    for command in ["check", "status"] {
        let outputs = [
            on_a_terminal(&launch, command, "TERM=xterm"),
            on_a_terminal(&launch, command, "TERM=xterm NO_COLOR=1"),
            launch.run(&[command]).stdout,
        ];
        assert!(
            outputs.iter().all(|text| text.contains("cluster-1")),
            "{outputs:#?}"
        );
        assert_eq!(
            outputs.map(|text| text.contains('\x1b')),
            [true, false, false]
        );
    }
}

#[test]
fn a_terminal_is_told_what_is_being_waited_for() {
    let world = world();
    let node = |vmid, name| {
        let id = format!("proxmox://cluster-1/{vmid}");
        world
            .boot(Guest::vm(vmid, name))
            .untainted()
            .provider_id(&id)
    };
    world.k8s.join(&node(101, "witness"));
    world.k8s.join(&node(102, "sick").ready(Ready::False));
    world.k8s.join(&node(103, "silent").ready(Ready::Unknown));
    world.pve.destroy(102);
    world.pve.destroy(103);

    let shown = on_a_terminal(&world.launch(), "status", "");

    for text in [
        "Listening 15 s for a heartbeat from sick",
        "Asking Proxmox twice, 5 s apart, about silent",
        "would delete the Node",
    ] {
        assert!(shown.contains(text), "{shown}");
    }
}

#[test]
fn a_closed_pipe_ends_them_quietly() {
    let world = world();
    world.join(Guest::vm(101, "worker-1"));
    let launch = world.launch();
    for command in ["check", "status"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = launch.command(&[command]);
        let outcome = command
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        let stderr = String::from_utf8(outcome.stderr).unwrap();
        // `status` names its files there, closed pipe or not.
        let mut said = stderr
            .lines()
            .filter(|it| !it.starts_with("proxmox-ccm: read "));
        assert_eq!((outcome.status.code(), said.next()), (Some(0), None));
    }
}

#[test]
fn check_and_status_fit_80_columns_and_keep_each_name_whole() {
    let long = |start: &str| format!("{start:x<63}");
    let qualified = "worker-gpu-01.production.k8s.rack-a.home.example".to_owned();
    for [name, host, region] in [
        ["talos-worker-gpu-1", "pve1", "cluster-1"].map(String::from),
        [long("worker-"), long("pve-"), long("region-")],
        [qualified, "proxmox-rack-a-01".into(), "frankfurt-1".into()],
    ] {
        let pve = Proxmox::builder().hosts(&[&host]).start();
        let world = World::of(BINARY, pve, ControlPlane::pooled());
        let boot = |vmid, name| world.boot(Guest::vm(vmid, name).on(&host));
        let (lost, silent) = (name.replacen('o', "a", 1), name.replacen('o', "u", 1));
        world.k8s.join(&boot(101, &name).label(ZONE, "pve3"));
        world
            .k8s
            .join(&boot(102, &lost).provider_id("proxmox://Else/102"));
        let id = format!("proxmox://{region}/103");
        let node = boot(103, &silent).untainted().provider_id(&id);
        world.k8s.join(&node.ready(Ready::Unknown));
        world.pve.only_vm_audit();
        let launch = world
            .launch()
            .config(config(&[world.cluster(&region, &world.pve)]));

        let stories = [&name, &lost, &silent].map(|name| format!("status {name}"));
        for command in [&["check".into(), "status".into()][..], &stories].concat() {
            let shown = on_a_terminal(&launch, &command, "NO_COLOR=1");
            let whole = match command.split_once(' ') {
                Some((_, node)) => vec![node, &region],
                None => vec![&*name, &host, &region],
            };
            assert!(whole.iter().all(|it| shown.contains(*it)), "{shown}");
            let is_one_piece = |line: &str| {
                let line = line.trim_end_matches([' ', '\\', ',', '.']);
                !line.contains(' ') || line.starts_with('`') && line.ends_with('`')
            };
            let mut lines = shown.split(['\r', '\n']);
            let too_long = lines.find(|line| line.len() > 80 && !is_one_piece(line));
            assert_eq!(too_long, None, "{shown}");
        }
    }
}
