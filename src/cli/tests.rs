use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::config::{Controllers, Election};
use crate::instance::Instance;

fn run(line: &str) -> Result<Invocation, Exit> {
    parse(line.split_whitespace().map(OsString::from))
}

#[track_caller]
fn options(line: &str) -> Options {
    plain(run(line).unwrap().options)
}

/// Without what follows from the other fields.
fn plain(options: Options) -> Options {
    Options {
        instance: Instance::default(),
        names_files: false,
        ..options
    }
}

fn defaults() -> Options {
    Options {
        instance: Instance::default(),
        names_files: false,
        cloud_config: crate::service::DEFAULT_CONFIG.into(),
        kubeconfig: None,
        controllers: None,
        election: Election {
            enabled: true,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            name: "cloud-controller-manager-proxmox".into(),
            namespace: "kube-system".into(),
        },
        verbosity: 0,
        dry_run: false,
        metrics_address: None,
    }
}

#[test]
fn no_arguments_run_the_controller_with_the_defaults() {
    let expected = Ok(Invocation {
        options: defaults(),
        command: None,
        notices: Vec::new(),
    });
    assert_eq!(run(""), expected);
    assert_eq!(run("--kubeconfig= --metrics-address="), expected);
}

#[test]
fn the_go_charts_command_line_starts_with_one_notice() {
    let line = "--v=2 --cloud-provider=proxmox --cloud-config=/etc/proxmox/config.yaml \
        --controllers=cloud-node,cloud-node-lifecycle \
        --leader-elect-resource-name=cloud-controller-manager-proxmox \
        --use-service-account-credentials --secure-port=10258 \
        --authorization-always-allow-paths=/healthz,/livez,/readyz,/metrics";
    let notice = "ignoring flags with no meaning here: --authorization-always-allow-paths, \
        --secure-port, --use-service-account-credentials \
        (health and metrics are served on --metrics-address)";
    let expected = Invocation {
        options: Options {
            cloud_config: "/etc/proxmox/config.yaml".into(),
            controllers: Some(Controllers::default()),
            verbosity: 2,
            ..defaults()
        },
        command: None,
        notices: vec![notice.into()],
    };
    let found = run(line).unwrap();
    assert_eq!(
        (plain(found.options), found.notices),
        (expected.options, expected.notices)
    );
}

#[test]
fn each_command_takes_its_flags_on_either_side() {
    let (text, json) = (Output::Text, Output::Json);
    let check = |offline, output| Command::Check(CheckArgs { offline, output });
    let status = |node: Option<&str>, output| {
        let node = node.map(String::from);
        Command::Status(StatusArgs { node, output })
    };
    for (line, expected) in [
        ("check", check(false, text)),
        ("--offline check -o json", check(true, json)),
        (
            "--cluster-name check --profiling status",
            status(None, text),
        ),
        ("status -ojson worker-1", status(Some("worker-1"), json)),
        ("status -- help", status(Some("help"), text)),
    ] {
        assert_eq!(run(line).unwrap().command, Some(expected), "{line}");
    }
    let setup = |line| match run(line).unwrap().command {
        Some(Command::Setup(setup)) => setup.side,
        other => panic!("{other:?}"),
    };
    let side = setup("--apply setup --guest-addresses proxmox");
    assert!(matches!(side, Side::Proxmox(args) if args.apply && args.guest_addresses));
    let side = setup("setup kubernetes --admin-kubeconfig=a=b --output=json");
    assert!(matches!(side, Side::Kubernetes(args) if args.admin_kubeconfig == Some("a=b".into())));
}

#[test]
fn an_instance_stands_for_its_files_and_flags_and_what_is_typed_wins() {
    let folder = tempfile::tempdir().unwrap();
    let file = "ARGS=\"--leader-elect-resource-name=prod --v=4\"\n";
    std::fs::write(folder.path().join("proxmox-ccm@prod"), file).unwrap();
    let args = ["-v1", "check", "--instance=prod"].map(String::from);
    let mut expected = Options {
        cloud_config: "/etc/proxmox-ccm/prod/config.yaml".into(),
        kubeconfig: Some("/etc/proxmox-ccm/prod/kubeconfig".into()),
        verbosity: 1,
        ..defaults()
    };
    expected.election.name = "prod".into();
    let options = read(&args, folder.path()).unwrap().options;
    assert_eq!(
        options.instance.command("check"),
        "proxmox-ccm check --instance prod"
    );
    assert_eq!(plain(options), expected);

    let path = folder.path().join("proxmox-ccm@prod");
    std::fs::write(&path, "ARGS=--dry-rum").unwrap();
    let said = read(&args, folder.path()).unwrap_err().text;
    assert!(said.contains(&format!("{}: unknown flag", path.display())));
}

#[test]
fn a_remedy_has_the_flags_and_the_unit_of_these_files() {
    let instance = |line| run(line).unwrap().options.instance;
    for (line, flags, unit) in [
        ("", "", Some("proxmox-ccm")),
        ("--instance=.", " --instance .", Some("proxmox-ccm")),
        (
            "--cloud-config=/etc/proxmox-ccm/a/config.yaml",
            " --instance a",
            Some("proxmox-ccm@a"),
        ),
        (
            "--instance=a --kubeconfig=/k",
            " --instance a --kubeconfig /k",
            None,
        ),
        ("--cloud-config=/it's", r" --cloud-config '/it'\''s'", None),
        (
            "--leader-elect-resource-name=b",
            " --leader-elect-resource-name=b",
            Some("proxmox-ccm"),
        ),
    ] {
        assert_eq!(
            instance(line).command("check"),
            format!("proxmox-ccm check{flags}")
        );
        assert_eq!(instance(line).unit().as_deref(), unit, "{line}");
    }
    let flags = "--cloud-config /a/c.yaml --kubeconfig /a/kubeconfig";
    assert_eq!(
        instance("--cloud-config=/a/c.yaml").check_and_start(),
        format!("proxmox-ccm check {flags} && proxmox-ccm {flags}")
    );
}

#[test]
fn each_file_and_flag_that_changes_the_findings_is_compared_with_the_services() {
    let service = run("--instance=a -v4").unwrap().options;
    let difference = |line| options(line).difference_from(&service);
    assert_eq!(difference("--instance=a"), None);
    for (line, what) in [
        ("", "a/config.yaml, not"),
        ("--instance=a --kubeconfig=b", "kubeconfig, not b"),
        ("--instance=a --controllers=cloud-node", "--controllers"),
        (
            "--instance=a --leader-elect-resource-name=b",
            "--leader-elect",
        ),
    ] {
        assert!(difference(line).unwrap().contains(what), "{line}");
    }
}

#[test]
fn controllers_are_chosen_as_kubernetes_chooses_them() {
    for (list, cloud_node, lifecycle) in [
        ("*", true, true),
        ("cloud-node-lifecycle", false, true),
        (
            "cloud-node-controller,service,node-route-controller",
            true,
            false,
        ),
        ("*,-cloud-node-lifecycle-controller", true, false),
        ("-cloud-node,*,cloud-node", false, true),
    ] {
        let expected = Controllers {
            cloud_node,
            lifecycle,
        };
        let chosen = options(&format!("--controllers {list}")).controllers;
        assert_eq!(chosen, Some(expected), "{list}");
    }
}

#[test]
fn the_controllers_flag_wins_over_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let values = "enabledControllers: [cloud-node]\nconfig: {clusters: \
                  [{region: a, url: 'https://a.example', username: a@pve, password: b}]}";
    std::fs::write(&file, values).unwrap();
    let chosen = |flags: &str| {
        let mut options = options(flags);
        options.cloud_config = file.path().into();
        let controllers = options.load_config().unwrap().config.controllers;
        (controllers.cloud_node, controllers.lifecycle)
    };
    assert_eq!(chosen(""), (true, false));
    assert_eq!(chosen("--controllers=cloud-node-lifecycle"), (false, true));
}

#[test]
fn a_metrics_address_is_ready_to_bind() {
    let address = |text| options(&format!("--metrics-address={text}")).metrics_address;
    for text in ["127.0.0.1:9100", "[::1]:9100", "localhost:9100"] {
        assert_eq!(address(text).as_deref(), Some(text));
    }
    let every: SocketAddr = address(":9100").unwrap().parse().unwrap();
    assert_eq!((every.ip().is_unspecified(), every.port()), (true, 9100));
}

#[test]
fn help_and_version_answer_wherever_they_stand() {
    let help = run("--help").unwrap_err();
    assert_eq!(help.status, 0);
    assert!(help.text.contains(" proxmox-ccm check\n"), "{}", help.text);
    for line in ["-h", "help", "setup -h --apply"] {
        assert_eq!(run(line), Err(help.clone()), "{line}");
    }
    let first_screen = Vec::from_iter(help.text.lines().take(24)).join("\n");
    assert!(first_screen.contains("setup proxmox --apply") && !first_screen.contains("--leader"));
    assert!(help.text.lines().all(|line| line.len() <= 80));
    let (commands, _) = help.text.split_once("Options:").unwrap();
    for entry in CommandSpec::all() {
        let name = entry.name();
        assert!(commands.contains(&format!("\n  {name} ")), "{commands}");
        let own = run(&format!("{name} -h")).unwrap_err();
        assert!(own.text.starts_with(&format!("Usage: proxmox-ccm {name}")));
        let is_too_wide = |line: &&str| line.chars().count() > 80;
        assert_eq!(own.text.lines().find(is_too_wide), None);
        assert_eq!(run(&format!("help {name}")), Err(own));
    }
    let version = Exit::answer(&format!("proxmox-ccm {}", crate::VERSION));
    for line in ["--version", "check --version=raw"] {
        assert_eq!(run(line), Err(version.clone()), "{line}");
    }
}

#[test]
fn a_mistake_ends_with_status_2_and_its_remedy() {
    let table = "
        --dryrun => unknown flag --dryrun; did you mean --dry-run?
        --kubeconfg=a => unknown flag --kubeconfg; did you mean --kubeconfig?
        --config a => unknown flag --config; did you mean --cloud-config?
        --password=hunter2 => unknown flag --password; remove it
        -verbose => unknown flag -verbose; remove it
        --kubeconfig => --kubeconfig needs a value
        --cluster-name --dry-run => --cluster-name needs a value
        --dry-run=maybe => --dry-run: write --dry-run=true or --dry-run=false
        --v=-1 => Error parsing option '--v' with value '-1': write a number
        --master=https://a.example => --master: not supported; put
        --cloud-provider=external => --cloud-provider: only proxmox
        --leader-elect-resource-lock=endpoints => --leader-elect-resource-lock: the only lock
        --enable-leader-migration => --enable-leader-migration: not supported; remove
        --controllers=node => Error parsing option '--controllers' with value 'node': names an unknown controller
        --controllers=-cloud-node => Error parsing option '--controllers' with value '-cloud-node': leaves nothing to run
        --metrics-address=9100 => Error parsing option '--metrics-address' with value '9100': write HOST:PORT
        --metrics-address=::1:9100 => Error parsing option '--metrics-address' with value '::1:9100': write HOST:PORT
        --metrics-address=:65536 => Error parsing option '--metrics-address' with value ':65536': write HOST:PORT
        --leader-elect-lease-duration=15 => Error parsing option '--leader-elect-lease-duration' with value '15': not a duration
        --leader-elect-lease-duration=900ms => --leader-elect-lease-duration: use at least 1s
        --leader-elect-lease-duration=10s => --leader-elect-lease-duration (10s) must be longer
        --leader-elect-renew-deadline=2.4s => --leader-elect-renew-deadline (2.4s) must be longer
        --leader-elect-retry-period=0 => --leader-elect-retry-period: use more than zero
        --leader-elect-resource-name=a/b => --leader-elect-resource-name: use at most
        --leader-elect-resource-namespace=a.b => --leader-elect-resource-namespace: use at most
        chekc => unknown command \"chekc\"; did you mean check?
        start => unknown command \"start\"; write check
        setup => write `setup proxmox` or `setup kubernetes`
        status a b => too many arguments
        --offline => --offline belongs to `check`
        setup kubernetes --guest-addresses => --guest-addresses belongs to `setup proxmox`
        setup proxmox --apply --dry-run => --apply and --dry-run contradict
        setup proxmox --remove --new-token => --new-token and --remove contradict
        setup proxmox --region a/b => Error parsing option '--region'
        setup kubernetes --server 192.0.2.1:6443 => Error parsing option '--server'
        setup kubernetes --server https://a.example:99999 => Error parsing option '--server'
        -o json => --output belongs to
        --instance ../a => --instance \"../a\": write the NAME
        check -o yaml => Error parsing option '--output' with value 'yaml'";
    for row in table.trim().lines() {
        let (line, start) = row.split_once(" => ").unwrap();
        let Exit { text, status } = run(line).expect_err(line);
        assert!(text.starts_with(&format!("proxmox-ccm: {start}")), "{text}");
        assert_eq!(status, 2);
    }
    let pasted = parse(["--kubeconfig=users:\n- token: hunter2".into()]).unwrap_err();
    assert!(!pasted.text.contains("hunter2"));
    let not_utf8 = OsString::from_vec(vec![0xff]);
    assert_eq!(parse([not_utf8]).unwrap_err().status, 2);
}

#[test]
fn the_last_value_of_a_flag_wins_in_any_spelling_and_order() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..500 {
        let mut expected = defaults();
        let mut args = Vec::new();
        for _ in 0..rng.usize(..10) {
            let (number, on) = (rng.u8(11..), rng.bool());
            let equals = rng.choice(["=", " "]).unwrap();
            let switch = match on {
                true => rng.choice(["", "=true", "=1", "=T", " true"]).unwrap(),
                false => rng.choice(["=false", "=0", "=False", " false"]).unwrap(),
            };
            args.push(match rng.u8(..6) {
                0 => {
                    expected.verbosity = number;
                    let flag = rng.choice(["--v=", "--v ", "-v=", "-v ", "-v"]).unwrap();
                    format!("{flag}{number}")
                }
                1 => {
                    expected.dry_run = on;
                    format!("--dry-run{switch}")
                }
                2 => {
                    expected.election.enabled = on;
                    format!("--leader-elect{switch}")
                }
                3 => {
                    expected.election.lease_duration = Duration::from_secs(number.into());
                    format!("--leader_elect_lease_duration{equals}{number}s")
                }
                4 => {
                    expected.kubeconfig = Some(format!("a={number}").into());
                    format!("--kubeconfig{equals}a={number}")
                }
                _ => format!("--cluster-name{equals}check --profiling{switch}"),
            });
        }
        args.insert(rng.usize(..=args.len()), "status".into());
        assert_eq!(options(&args.join(" ")), expected, "{args:?}");
    }
}

#[test]
fn noise_is_taken_or_refused_without_a_control_character() {
    let pieces = [
        "-",
        "--",
        "=",
        "v",
        "o",
        "\u{e9}",
        "\u{1b}",
        "1",
        " ",
        "check",
        "controllers",
    ];
    let mut rng = Rng::with_seed(2);
    for _ in 0..500 {
        let line: String = (0..rng.usize(..7))
            .map(|_| rng.choice(pieces).unwrap())
            .collect();
        if let Err(Exit { text, status }) = run(&line) {
            assert_eq!((status, text.contains('\u{1b}')), (2, false), "{line:?}");
        }
    }
}

#[test]
fn the_manual_has_every_flag() {
    let manual = include_str!("../../docs/configuration.md");
    let of_commands = CommandSpec::all()
        .into_iter()
        .flat_map(|entry| entry.info.flags);
    for flag in Flags::get_args_info().flags.iter().chain(of_commands) {
        assert!(
            manual.contains(&format!("`{}`", flag.long)),
            "{}",
            flag.long
        );
    }
}
