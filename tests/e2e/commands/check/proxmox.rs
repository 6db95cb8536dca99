//! Findings about each Proxmox URL and the token.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use serde_json::{Value, json};
use support::kubernetes::ControlPlane;
use support::proxmox::{Fault, Profile, Proxmox, TOKEN_ID, USER};
use support::{REGION, World, config};

use super::Report;
use crate::{BINARY, world};

const ASKS_AGENTS: &str = "features: {network: {mode: qemu}}";

/// Checks a config whose one cluster has these keys changed.
#[track_caller]
fn check(world: &World, changes: &Value, settings: &str) -> Report {
    let mut cluster = world.cluster(REGION, &world.pve);
    let keys = cluster.as_object_mut().unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    keys.retain(|_, value| !value.is_null());
    Report::of(
        &world.launch().config(config(&[cluster])).settings(settings),
        &[],
    )
}

#[test]
fn each_url_is_judged_by_itself() {
    let world = world();
    world.pve.kill("pve3");
    world.pve.cut_off("pve2");
    let report = check(&world, &json!({"urls": world.pve.urls()}), "");
    let expected = [
        "failure proxmox.connection",
        "failure proxmox.quorum",
        "failure proxmox.quorum",
    ];
    assert_eq!(report.problems("proxmox"), expected);
    assert_eq!(report.code, Some(1));

    world.pve.rejoin("pve2");
    let report = check(&world, &json!({}), "");
    assert_eq!(report.problems("proxmox"), ["warning proxmox.quorum"]);
    report.assert_says("proxmox.quorum", "cannot read the guests on pve3");

    world.pve.revive("pve3");
    assert_eq!(check(&world, &json!({}), "").problems("proxmox"), [""; 0]);
}

#[test]
fn all_urls_are_asked_side_by_side() {
    let world = world();
    let gate = world.pve.hold("/version");
    std::thread::scope(|scope| {
        let run = scope.spawn(|| check(&world, &json!({"urls": world.pve.urls()}), ""));
        gate.wait_for(3);
        gate.release();
        assert_eq!(run.join().unwrap().problems("proxmox"), [""; 0]);
    });
}

#[test]
fn a_wrong_secret_and_an_unknown_or_unverified_certificate_are_told_apart() {
    let world = world();
    let fingerprint = world.pve.fingerprint("pve1");
    let report = check(&world, &json!({"token_secret": "wrong"}), "");
    assert_eq!(report.problems("proxmox"), ["failure proxmox.login"]);

    let report = check(&world, &json!({"ca_file": null}), "");
    assert_eq!(report.problems("proxmox"), ["failure proxmox.certificate"]);
    report.assert_says("proxmox.certificate", &fingerprint);

    let report = check(&world, &json!({"ca_file": null, "insecure": true}), "");
    assert_eq!(report.problems("proxmox"), ["warning proxmox.certificate"]);

    let report = check(
        &world,
        &json!({"ca_file": null, "fingerprints": [fingerprint]}),
        "",
    );
    assert_eq!(report.problems("proxmox"), [""; 0]);
}

#[test]
fn a_missing_privilege_fails_only_if_the_config_needs_it() {
    let world = world();
    let expect = |settings, level: &str, said| {
        let report = check(&world, &json!({}), settings);
        assert_eq!(
            report.problems("proxmox")[0],
            format!("{level} proxmox.privileges")
        );
        report.assert_says("proxmox.privileges", said);
    };
    expect(ASKS_AGENTS, "warning", "--roles PVEAuditor");
    world.pve.only_vm_audit();
    expect("", "warning", "lacks Sys.Audit");
    expect("features: {ha_group: true}", "failure", "lacks Sys.Audit");
    world.pve.scope_to_pool("k8s");
    expect("", "warning", "only some guests");
    world.pve.drop_rights();
    let grant =
        format!("pveum acl modify / --roles PVEAuditor --users {USER} --tokens '{TOKEN_ID}'");
    expect("", "failure", &grant);

    // Those of PVEAuditor's privileges that matter here.
    world
        .pve
        .grant("/", &["Sys.Audit", "VM.Audit", "VM.GuestAgent.Audit"]);
    assert_eq!(
        check(&world, &json!({}), ASKS_AGENTS).problems("proxmox"),
        [""; 0]
    );
}

#[test]
fn before_version_9_the_privilege_for_guest_agents_comes_with_its_price() {
    let pve = Proxmox::builder().profile(Profile::Pve8).start();
    let world = World::of(BINARY, pve, ControlPlane::pooled());
    let report = check(&world, &json!({}), ASKS_AGENTS);
    report.assert_says("proxmox.privileges", "as root");
    report.assert_says("proxmox.privileges", "--privs VM.Monitor");

    world
        .pve
        .grant("/", &["Sys.Audit", "VM.Audit", "VM.Monitor"]);
    assert_eq!(
        check(&world, &json!({}), ASKS_AGENTS).problems("proxmox"),
        [""; 0]
    );
}

#[test]
fn a_token_that_expires_soon_is_a_warning() {
    let world = world();
    let tomorrow = jiff::Timestamp::now().as_second() + 86400;
    let users = json!([{"userid": USER, "tokens": [{"tokenid": "ccm", "expire": tomorrow}]}]);
    world
        .pve
        .inject(Fault::json(json!({"data": users})).on("/access/users?full=1"));
    let report = check(&world, &json!({}), "");
    assert_eq!(report.problems("proxmox"), ["warning proxmox.expiry"]);
    report.assert_says(
        "proxmox.expiry",
        "pveum user token modify kubernetes@pve ccm --expire 0",
    );
}

/// Answers one request as Proxmox VE 6 with an expired certificate. Gives its URL and its pin.
fn neglected_host() -> (String, String) {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new(["pve".to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let certificate = params.self_signed(&key).unwrap().der().clone();
    let hash = ring::digest::digest(&ring::digest::SHA256, &certificate);
    let pin: Vec<_> = hash
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02X}"))
        .collect();
    #[expect(deprecated, reason = "loopback needs no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key.serialize_der().try_into().unwrap());
    let tls = rustls::ServerConnection::new(Arc::new(tls.unwrap())).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut stream = rustls::StreamOwned::new(tls, listener.accept().unwrap().0);
        BufReader::new(&mut stream)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        let body = json!({"data": {"version": "6.4-15"}}).to_string();
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
    });
    (url, pin.join(":"))
}

#[test]
fn an_old_version_and_a_pinned_certificate_near_its_end_are_warnings() {
    let (url, pin) = neglected_host();
    let report = check(&world(), &json!({"url": url, "fingerprints": [pin]}), "");
    assert_eq!(
        report.problems("proxmox.version"),
        ["warning proxmox.version"]
    );
    assert_eq!(
        report.problems("proxmox.certificate"),
        ["warning proxmox.certificate"]
    );
    report.assert_says("proxmox.certificate", "expired on 2020-01-01");
}
