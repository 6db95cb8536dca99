//! Findings about the API server, RBAC and the Lease.

use serde_json::json;
use support::kubernetes::{LEASE_NAME, LEASES, Rights};

use super::Report;
use crate::world;

#[test]
fn an_api_server_that_is_down_or_refuses_the_token_is_one_failure() {
    let world = world();
    let own = world.k8s.kubeconfig(Rights::Shipped);
    for (kubeconfig, said) in [
        (
            own.clone().at(&format!("https://{}", crate::nobody())),
            "unreachable",
        ),
        (own.with_token("wrong"), "credentials rejected"),
    ] {
        let report = Report::of(&world.launch().kubeconfig(kubeconfig), &[]);
        assert_eq!(report.problems(""), ["failure kubernetes.connection"]);
        report.assert_says("kubernetes.connection", said);
        assert_eq!(report.code, Some(1));
    }
}

#[test]
fn a_missing_right_is_named_unless_the_settings_do_without_it() {
    let world = world();
    for (verb, resource, does_without) in [
        (
            "patch",
            "nodes/status",
            "--controllers=cloud-node-lifecycle",
        ),
        ("delete", "nodes", "--controllers=cloud-node"),
    ] {
        let launch = world.launch().rights(Rights::Without(verb, resource));
        let report = Report::of(&launch, &[]);
        let expected = format!("failure kubernetes.rights {verb} {resource}");
        assert_eq!(report.problems("kubernetes.rights"), [expected]);
        assert_eq!(report.code, Some(1));
        assert_eq!(Report::of(&launch, &[does_without]).code, Some(0));
    }
}

#[test]
fn the_go_controllers_role_is_enough() {
    let report = Report::of(&world().launch().rights(Rights::GoController), &[]);
    let expected = ["warning kubernetes.rights watch leases in kube-system"];
    assert_eq!(report.problems("kubernetes.rights"), expected);
    assert_eq!(report.code, Some(0));
}

#[test]
fn the_lease_is_a_warning_unless_one_of_ours_renews_it() {
    let world = world();
    let lease = |said, problems: &[&str]| {
        let report = Report::of(&world.launch(), &[]);
        report.assert_says("kubernetes.lease", said);
        assert_eq!(report.problems(""), problems);
    };
    lease("nobody holds", &["warning kubernetes.lease"]);

    let admin = world.k8s.kubeconfig(Rights::Admin).api();
    admin.create(LEASES, &json!({"metadata": {"name": LEASE_NAME}}));
    let hold = |holder, age: u64| {
        let renewed = jiff::Timestamp::now() - std::time::Duration::from_secs(age);
        let spec = json!({"holderIdentity": holder, "renewTime": format!("{renewed:.6}")});
        admin.patch(&format!("{LEASES}/{LEASE_NAME}"), &json!({"spec": spec}));
    };
    hold("pve1_proxmox-ccm-00", 0);
    // It leaves no note of its version, as one before 0.2.0.
    lease("proxmox-ccm on pve1 holds", &["warning kubernetes.leader"]);
    hold("pve1_proxmox-ccm-00", 3600);
    lease("last renewed", &["warning kubernetes.lease"]);
    hold("go\x1b[2J", 0);
    lease("another kind of controller", &["warning kubernetes.lease"]);

    let text = world.launch().run(&["check"]).stdout;
    assert!(text.contains(r"as go\u{1b}[2J,"), "{text}");
}
