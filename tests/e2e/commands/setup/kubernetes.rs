//! `setup kubernetes`, against a real control plane with the real token controller.

use std::fs;

use serde_json::json;
use support::kubernetes::{ControlPlane, Proxy, Rights};
use support::proxmox::{Guest, Proxmox};
use support::{Launch, World};

use super::*;
use crate::BINARY;

const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/proxmox-ccm";

fn apply(launch: &Launch, admin: &str, flags: &[&str]) -> Outcome {
    let admin = format!("--admin-kubeconfig={admin}");
    launch.run(
        &[
            &["setup", "kubernetes", "--apply", "--output=json", &admin],
            flags,
        ]
        .concat(),
    )
}

#[test]
fn the_kubeconfig_that_it_writes_runs_the_controller_under_any_lease() {
    let world = World::of(BINARY, Proxmox::start(), ControlPlane::bare(&[]));
    let _tokens = world
        .k8s
        .controller_manager("serviceaccount-token-controller", &[]);
    let admin = world.k8s.admin_kubeconfig();
    let config = json!({"clusters": [world.cluster("cluster-1", &world.pve)]});
    let lease = [
        "--leader-elect-resource-name=123",
        "--leader-elect-resource-namespace=default",
    ];
    let launch = Launch::new(BINARY).config(config.to_string()).flags(&lease);
    let path = launch.files().path("kubeconfig");

    let outcome = apply(&launch, &admin, &[]);
    let first = report(&outcome, 0);
    assert_eq!(
        (&first["changed"], changes(&first).len()),
        (&json!(true), 11)
    );
    assert_private(&path);
    let written = fs::read_to_string(&path).unwrap();
    let parsed: Value = serde_yaml::from_str(&written).unwrap();
    assert!(
        !outcome
            .stdout
            .contains(parsed["users"][0]["user"]["token"].as_str().unwrap())
    );
    assert!(!written.contains(&world.k8s.kubeconfig(Rights::Admin).token));
    let second = report(&apply(&launch, &admin, &[]), 0);
    assert_eq!(
        (&second["changed"], changes(&second)),
        (&json!(false), vec![])
    );

    let rules = world.k8s.api().get(ROLE)["rules"].clone();
    let wider = json!([{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}]);
    world.k8s.api().patch(ROLE, &json!({ "rules": wider }));
    fs::write(&path, "another cluster's").unwrap();
    assert_eq!(
        changes(&report(&apply(&launch, &admin, &[]), 1)),
        [
            "conflict ClusterRole proxmox-ccm".into(),
            format!("conflict {path}")
        ]
    );
    assert_eq!(world.k8s.api().get(ROLE)["rules"], wider);
    report(&apply(&launch, &admin, &["--force"]), 0);
    assert_eq!(world.k8s.api().get(ROLE)["rules"], rules);
    assert_eq!(fs::read_to_string(&path).unwrap(), written);

    let _controller = launch.flag(&format!("--kubeconfig={path}")).start();
    world.initialised(Guest::vm(101, "worker-1"));
    let lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/123";
    assert!(world.k8s.api().find(lease).is_some());
}

#[test]
fn without_apply_it_prints_the_shipped_manifest_and_comments() {
    let printed = Launch::new(BINARY).run(&["setup", "kubernetes"]).stdout;
    let rest = printed
        .strip_prefix(include_str!("../../../../packaging/rbac.yaml"))
        .unwrap();
    assert!(
        rest.trim().lines().all(|line| line.starts_with('#')),
        "{rest}"
    );
    assert!(rest.ends_with("proxmox-ccm setup kubernetes --admin-kubeconfig FILE --apply\n"));
}

#[test]
fn an_unfit_admin_kubeconfig_changes_nothing_and_is_never_overwritten() {
    let (k8s, launch) = (ControlPlane::pooled(), Launch::new(BINARY).config(""));
    let limited = k8s.kubeconfig(Rights::Shipped);
    let dead = Proxy::to(&k8s);
    dead.cut_off();
    for (content, problem) in [
        (
            limited.text(),
            "may not get serviceaccounts in kube-system; use that of a cluster-admin",
        ),
        (
            limited.clone().at(&dead.url()).text(),
            "check that `server` in --admin-kubeconfig can be reached",
        ),
        (
            limited.with_token("s3cret").text(),
            "rejects the credentials of --admin-kubeconfig",
        ),
        (
            "users: [token: s3cret".into(),
            "give one that works with kubectl",
        ),
        (String::new(), "is missing or empty"),
    ] {
        let outcome = apply(&launch, &launch.files().write("admin", content), &[]);
        assert_eq!(report(&outcome, 1)["changed"], false);
        assert!(
            outcome.stderr.contains(problem) && !outcome.stderr.contains("s3cret"),
            "{outcome:#?}"
        );
        assert!(!fs::exists(launch.files().path("kubeconfig")).unwrap());
    }

    let admin = k8s.kubeconfig(Rights::Admin).text();
    let path = launch.files().write("kubeconfig", &admin);
    assert_eq!(apply(&launch, &path, &["--force"]).code, Some(2));
    assert_eq!(launch.files().read("kubeconfig"), admin);
}
