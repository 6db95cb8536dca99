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

fn server_of(launch: &Launch) -> Value {
    let written: Value = serde_yaml::from_str(&launch.files().read("kubeconfig")).unwrap();
    written["clusters"][0]["cluster"]["server"].clone()
}

#[test]
fn a_playbook_sets_up_three_hosts_at_once_mends_them_and_takes_it_all_back() {
    let k8s = ControlPlane::bare(&[]);
    let _tokens = k8s.controller_manager("serviceaccount-token-controller", &[]);
    let hosts = [(); 3].map(|()| Launch::new(BINARY).flag("--cloud-config=config.yaml"));
    // As k3s writes it: with an address that works only on the Node.
    let admin = k8s.kubeconfig(Rights::Admin);
    let admin = admin
        .clone()
        .at(&format!("https://{}", crate::nobody()))
        .text();
    let admin = hosts[0].files().write("admin", admin);
    let server = format!("--server={}", k8s.url());
    let everywhere = |flags: &[&str]| {
        std::thread::scope(|scope| {
            let flags = [&[server.as_str()], flags].concat();
            let runs = hosts.each_ref().map(|host| {
                let (admin, flags) = (&admin, flags.clone());
                scope.spawn(move || apply(host, admin, &flags))
            });
            runs.map(|run| report(&run.join().unwrap(), 0)["changed"] == true)
        })
    };

    let plan = report(&apply(&hosts[0], &admin, &[&server, "--apply=false"]), 0);
    assert_eq!((changes(&plan).len(), k8s.api().find(ROLE)), (11, None));
    report(&apply(&hosts[0], "missing", &["--apply=false"]), 1);

    // From the second round on, some hosts hold the token of a cluster that is no more.
    for _ in 0..3 {
        assert_eq!(everywhere(&["--force"]), [true; 3]);
        assert_eq!(everywhere(&["--force"]), [false; 3]);
        assert_eq!(
            hosts.each_ref().map(server_of),
            [(); 3].map(|()| json!(k8s.url()))
        );
        let removed = report(&apply(&hosts[0], &admin, &[&server, "--remove"]), 0);
        assert_eq!((changes(&removed).len(), k8s.api().find(ROLE)), (11, None));
        assert_eq!(everywhere(&["--remove"]), [false; 3]);
        report(&apply(&hosts[1], &admin, &[&server]), 1);
    }
    assert!(fs::exists(hosts[1].files().path("kubeconfig.2.bak")).unwrap());
}

#[test]
fn behind_a_proxy_it_asks_for_the_api_servers_address_and_that_cures_it() {
    let k8s = ControlPlane::bare(&[]);
    let _tokens = k8s.controller_manager("serviceaccount-token-controller", &[]);
    let (launch, proxy) = (Launch::new(BINARY).config(""), Proxy::to(&k8s));
    // Like Rancher's, it does not know the cluster's own CA.
    let admin = k8s.kubeconfig(Rights::Admin).at(&proxy.url()).text();
    let admin = launch
        .files()
        .write("admin", admin.replace("certificate-authority", "#"));

    proxy.refuse(401, |request| request.is_about_nodes());
    let error = report(&apply(&launch, &admin, &[]), 1)["error"].to_string();
    assert!(error.contains("add --server"), "{error}");
    assert_eq!(proxy.count(|request| request.is_about_nodes()), 1);

    proxy.heal();
    report(&apply(&launch, &admin, &["--server", k8s.url()]), 0);
    let plan = report(&apply(&launch, &admin, &["--force", "--apply=false"]), 0);
    let warnings = plan["warnings"].to_string();
    assert!(warnings.contains("again with --server"), "{warnings}");
    assert_eq!(server_of(&launch), k8s.url());
    assert!(
        launch
            .files()
            .read("kubeconfig")
            .contains("certificate-authority-data")
    );
}

#[test]
fn an_admin_who_verifies_nothing_still_gets_a_kubeconfig_that_does() {
    let k8s = ControlPlane::bare(&[]);
    let _tokens = k8s.controller_manager("serviceaccount-token-controller", &[]);
    let launch = Launch::new(BINARY).config("");
    let admin = k8s.kubeconfig(Rights::Admin).text();
    let admin = admin.replace("certificate-authority", "insecure-skip-tls-verify: true #");
    let unlisted = admin.replace("insecure-", "tls-server-name: unlisted\n      insecure-");
    for (admin, is_by_name) in [(admin, false), (unlisted, true)] {
        let admin = launch.files().write("admin", admin);
        let outcome = report(&apply(&launch, &admin, &["--force"]), 0);
        assert_eq!(outcome["warnings"], json!([]));
        let written = launch.files().read("kubeconfig");
        assert!(written.contains("certificate-authority-data") && !written.contains("insecure"));
        assert_eq!(
            written.contains("tls-server-name: \"kubernetes\""),
            is_by_name
        );
    }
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
            "may not get secrets in kube-system; give the kubeconfig of a cluster-admin",
        ),
        (limited.clone().at(&dead.url()).text(), "give --server URL"),
        (
            limited.with_token("s3cret").text(),
            "rejects the credentials of --admin-kubeconfig",
        ),
        (
            "users: [token: s3cret".into(),
            "give one that works with kubectl",
        ),
        (String::new(), "/admin is missing or empty; "),
        (
            k8s.kubeconfig(Rights::Admin)
                .at(&format!("{}/k8s/clusters/c-1", k8s.url()))
                .text(),
            "is Rancher's proxy",
        ),
    ] {
        let outcome = apply(&launch, &launch.files().write("admin", content), &[]);
        assert_eq!(report(&outcome, 1)["changed"], false);
        assert!(
            outcome.stderr.contains(problem) && !outcome.stderr.contains("s3cret"),
            "{outcome:#?}"
        );
        assert!(!fs::exists(launch.files().path("kubeconfig")).unwrap());
    }

    fs::create_dir(launch.files().path("prod")).unwrap();
    let instances = format!("server: {}", json!(k8s.url()));
    launch.files().write("prod/kubeconfig", instances);
    let refused = report(&apply(&launch, &k8s.admin_kubeconfig(), &["--force"]), 1);
    assert!(refused["error"].to_string().contains("add --instance prod"));

    let admin = k8s.kubeconfig(Rights::Admin).text();
    let path = launch.files().write("kubeconfig", &admin);
    assert_eq!(apply(&launch, &path, &["--force"]).code, Some(2));
    assert_eq!(launch.files().read("kubeconfig"), admin);
}
