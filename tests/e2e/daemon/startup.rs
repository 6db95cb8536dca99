//! Flags, bad configs, and neighbours that are not up yet.

use support::kubernetes::{Request, Rights};
use support::proxmox::{Fault, Guest, TOKEN_SECRET};
use support::{Controller, Launch, Outcome, wait_until};

use crate::{BINARY, nobody, world};

const SECRET: &str = "7d1e0c9a-never-shown";

fn config_with(line: &str) -> String {
    let nobody = nobody();
    format!(
        "clusters:\n  - region: lab\n    url: https://{nobody}\n    token_id: k8s@pve!ccm\n    token_secret: {SECRET}\n    {line}\n"
    )
}

#[track_caller]
fn assert_refused(outcome: &Outcome, mentions: &[&str]) {
    assert_eq!(
        (outcome.code, outcome.stdout.as_str()),
        (Some(2), ""),
        "{outcome:#?}"
    );
    assert!(!outcome.stderr.contains(SECRET), "{outcome:#?}");
    for text in mentions {
        assert!(outcome.stderr.contains(text), "no {text:?} in {outcome:#?}");
    }
}

/// The log's warnings and errors.
fn complaints(controller: &Controller) -> Vec<String> {
    [
        controller.log_lines_with("WARN"),
        controller.log_lines_with("ERROR"),
    ]
    .concat()
}

#[test]
fn the_go_charts_command_line_works_with_one_notice() {
    let world = world();
    let chart = [
        "--v=2",
        "--cloud-provider=proxmox",
        "--controllers=cloud-node,cloud-node-lifecycle",
        "--leader-elect-resource-name=cloud-controller-manager-proxmox",
        "--use-service-account-credentials",
        "--secure-port=10258",
        "--authorization-always-allow-paths=/healthz,/livez,/readyz,/metrics",
    ];
    let controller = world.launch().flags(&chart).start();

    world.initialised(Guest::vm(101, "worker-1"));

    let notices = controller.log_lines_with("--secure-port");
    assert_eq!(notices.len(), 1);
    assert_eq!(
        controller.log_lines_with("--use-service-account-credentials"),
        notices
    );
    assert!(!controller.log().contains(TOKEN_SECRET));
}

#[test]
fn the_kubeconfig_may_come_from_the_environment() {
    let world = world();
    let config = world.launch().files().read("config.yaml");
    let kubeconfig = world
        .files
        .write("kubeconfig", world.k8s.kubeconfig(Rights::Shipped).text());
    let _controller = Launch::new(BINARY)
        .config(config)
        .env("KUBECONFIG", &kubeconfig)
        .start();

    world.initialised(Guest::vm(101, "worker-1"));
}

#[test]
fn the_version_is_printed_without_any_config() {
    let expected = Outcome {
        code: Some(0),
        stdout: format!("proxmox-ccm {}\n", proxmox_ccm::VERSION),
        stderr: String::new(),
    };
    assert_eq!(Launch::new(BINARY).run(&["--version"]), expected);
}

#[test]
fn a_bad_flag_is_named_with_its_remedy() {
    let run = |flag| Launch::new(BINARY).config(config_with("")).run(&[flag]);

    assert_refused(&run("--kubeconfg=x"), &["--kubeconfg", "--kubeconfig"]);
    assert_refused(
        &run("--controllers=nodes"),
        &["--controllers", "cloud-node"],
    );
    assert_refused(
        &run("--leader-elect-lease-duration=5s"),
        &["--leader-elect-renew-deadline"],
    );
}

#[test]
fn a_bad_config_is_named_with_its_place_and_without_its_secret() {
    let run = |config: String| Launch::new(BINARY).config(config).run(&[]);

    assert_refused(
        &run(config_with("insecure: perhaps")),
        &["config.yaml", "insecure", "true"],
    );
    assert_refused(
        &run(config_with("ca_file: no-such.pem")),
        &["config.yaml", "ca_file", "No such file"],
    );
    assert_refused(&run(config_with("zones: {a: b")), &["config.yaml", "line"]);
    assert_refused(
        &run(config_with("").replace("token_id", "#")),
        &["config.yaml", "token_id"],
    );
    assert_refused(
        &run(config_with("\nlifecycle: {delete_node: false}")),
        &["config.yaml", "lifecycle.delete_node", "delete_nodes"],
    );
    assert_refused(
        &run(config_with(
            "\ncertificates:\n  approve: true\ndeny_cidrs: [192.0.2.0/24]",
        )),
        &["config.yaml", "deny_cidrs", "would be ignored"],
    );
    assert_refused(
        &Launch::new(BINARY).run(&["--cloud-config=absent.yaml"]),
        &["absent.yaml"],
    );
}

#[test]
fn a_proxmox_that_is_down_at_first_is_reported_once_and_retried() {
    let world = world();
    world.pve.inject(Fault::status(503, "still booting"));
    let controller = world.start();

    world.wait_for_listings(3);
    assert_eq!(complaints(&controller).len(), 1);

    world.pve.heal();
    world.initialised(Guest::vm(101, "worker-1"));
}

#[test]
fn a_proxmox_that_refuses_connections_at_first_is_waited_for() {
    let world = world();
    world.pve.endpoint("pve1").refuse();
    world.join(Guest::vm(101, "worker-1"));
    let controller = world.start();
    controller.wait_for_status("unreachable");

    world.pve.endpoint("pve1").listen();

    world.k8s.wait_until_initialised("worker-1");
}

#[test]
fn an_api_server_that_is_down_at_first_is_reported_once_and_retried() {
    let world = world();
    let proxy = world.proxy();
    proxy.refuse(503, |_| true);
    let controller = world.launch().through(&proxy).start();

    wait_until("four tries", || proxy.count(Request::is_election) >= 4);
    assert_eq!(complaints(&controller).len(), 1);

    proxy.heal();
    world.initialised(Guest::vm(101, "worker-1"));
}

#[test]
fn a_request_that_kubernetes_never_answers_is_given_up_and_made_again() {
    let world = world();
    let proxy = world.proxy();
    let first = |method: &'static str| {
        let mut seen = false;
        move |request: &Request| {
            request.is_about_nodes()
                && request.method == method
                && !std::mem::replace(&mut seen, true)
        }
    };
    let holds = [proxy.hold(first("GET")), proxy.hold(first("PATCH"))];
    let _controller = world.launch().through(&proxy).start();
    world.join(Guest::vm(101, "worker-1"));

    for hold in &holds {
        hold.wait();
    }

    world.k8s.wait_until_initialised("worker-1");
}
