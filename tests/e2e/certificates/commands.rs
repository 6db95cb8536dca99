//! What `setup kubernetes`, `check`, `status` and the metrics make of certificates.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, Rights, SIGNING_REQUESTS, SigningRequest};
use support::proxmox::Proxmox;
use support::{Launch, Port, World, wait_for_eq, wait_until};

use super::{ON, approver, assert_approved, assert_pending, worker};
use crate::{BINARY, world};

/// Each finding in an area, as `level check subject`, and the whole report.
fn check(launch: &Launch, area: &str) -> (Vec<String>, String) {
    let output = launch.run(&["check", "--output=json"]).stdout;
    let report: Value = serde_json::from_str(&output).unwrap();
    let line =
        |it: &Value| ["level", "check", "subject"].map(|key| it[key].as_str().unwrap().to_owned());
    let lines = report["findings"].as_array().unwrap().iter().map(line);
    let lines = lines.filter(|[_, check, _]| check.starts_with(area));
    (lines.map(|line| line.join(" ")).collect(), output)
}

fn samples(port: &Port) -> Vec<String> {
    let (mut stream, mut text) = (TcpStream::connect(port.address()).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut text).unwrap();
    let ours = text
        .lines()
        .filter_map(|line| line.strip_prefix("proxmox_ccm_certificate_"));
    let mut samples: Vec<_> = ours.map(String::from).collect();
    samples.sort();
    samples
}

#[test]
fn the_rights_that_setup_grants_are_enough_and_reach_no_other_signer() {
    let world = World::of(BINARY, Proxmox::start(), ControlPlane::private());
    let launch = || world.launch().settings(ON);
    // Without the rights, the rest of its work goes on.
    let controller = launch().start();
    controller.wait_for_log("certificatesigningrequests");
    let mut request = worker(&world, 1);
    let (lacking, _) = check(&launch(), "kubernetes.rights");
    assert!(
        lacking.iter().any(|it| it.starts_with("failure")),
        "{lacking:?}"
    );

    let manifest = launch().run(&["setup", "kubernetes"]).stdout;
    let manifest = world.files.write("rbac.yaml", manifest);
    let applied = world.k8s.kubectl(&["apply", "-f", &manifest]);
    assert_eq!(applied.code, Some(0), "{applied:?}");

    assert_approved(&world, &request);
    let (rights, report) = check(&launch(), "kubernetes.rights");
    assert!(rights.iter().all(|it| it.starts_with("ok")), "{report}");
    request.signer = "example.com/other";
    let name = world.k8s.request_certificate(&request);
    let mut other = world.k8s.signing_request(&name);
    other["status"] = json!({"conditions": [{"type": "Approved", "status": "True"}]});
    let ours = world.k8s.kubeconfig(Rights::Shipped).api();
    let reply = ours.send(
        "PUT",
        &format!("{SIGNING_REQUESTS}/{name}/approval"),
        &other,
    );
    assert_eq!(reply.unwrap().status, 403);
}

#[test]
fn check_status_and_the_metrics_name_what_is_pending_and_why() {
    let (world, port) = (world(), Port::reserve());
    let _controller = approver(&world)
        .flags(&["--metrics-address", &port.address()])
        .start();
    assert_approved(&world, &worker(&world, 1));
    let (sound, report) = check(&approver(&world), "certificates");
    assert!(
        matches!(&sound[..], [only] if only.starts_with("ok")),
        "{report}"
    );

    worker(&world, 2);
    let greedy = SigningRequest::new("worker-2", &["172.16.0.101"]);
    let name = world.k8s.request_certificate(&greedy);
    let why = "172.16.0.101, which is not among the Node's addresses";
    assert_pending(&world, "worker-2", &name, why);

    wait_for_eq(
        || samples(&port),
        ["approvals_total 1", "requests_pending 1"],
    );
    let (findings, report) = check(&approver(&world), "certificates.pending");
    assert_eq!(findings, [format!("warning certificates.pending {name}")]);
    assert!(report.contains(why), "{report}");
    let status = approver(&world)
        .run(&["status", "worker-2", "--output=json"])
        .stdout;
    let status: Value = serde_json::from_str(&status).unwrap();
    let shown = &status["nodes"][0]["certificate_request"];
    assert_eq!(shown["name"], *name);
    assert!(shown["reason"].as_str().unwrap().contains(why), "{shown}");
    assert!(
        approver(&world)
            .run(&["status", "worker-2"])
            .stdout
            .contains(&name)
    );

    let (off, report) = check(&world.launch().rights(Rights::Admin), "certificates");
    assert!(matches!(&off[..], [only] if only.starts_with("warning certificates.approve")));
    assert!(report.contains("approve: true"), "{report}");
    assert_eq!(check(&world.launch(), "certificates").0, [""; 0]);

    // An admin's own approval is no other approver's.
    world.k8s.kubectl(&["certificate", "approve", &name]);
    wait_until("none to be pending", || {
        samples(&port)[1] == "requests_pending 0"
    });
    assert_eq!(check(&approver(&world), "certificates.approver").0, [""; 0]);
    let name = world.k8s.request_certificate(&greedy);
    let condition = json!({"type": "Approved", "status": "True", "reason": "LaxApprove"});
    let approval = json!({"status": {"conditions": [condition]}});
    (world.k8s.api()).patch(&format!("{SIGNING_REQUESTS}/{name}/approval"), &approval);
    let (rivals, _) = check(&approver(&world), "certificates.approver");
    assert_eq!(rivals, ["warning certificates.approver LaxApprove"]);
}
