//! `check` and `status` say which files they read.

use serde_json::Value;
use support::Launch;

use crate::{BINARY, world};

#[test]
fn a_kubeconfig_from_the_shell_is_named_and_warned_of_and_the_remedy_cures_it() {
    let world = world();
    let (service, admin) = (world.launch(), world.k8s.admin_kubeconfig());
    let [config, kubeconfig] = ["config.yaml", "kubeconfig"].map(|name| service.files().path(name));
    let shell = Launch::new(BINARY).env("KUBECONFIG", &admin);
    let shell = shell.flags(&["--cloud-config", &config]);
    let json = |arguments: &[&str]| -> Value {
        serde_json::from_str(&shell.run(&[arguments, &["-ojson"]].concat()).stdout).unwrap()
    };
    let remedy = format!("add --kubeconfig {kubeconfig}");

    let finding = &json(&["check", "--offline"])["findings"];
    let mut findings = finding.as_array().unwrap().iter();
    let finding = findings.find(|it| it["check"] == "config.service").unwrap();
    assert_eq!(
        (&finding["level"], &finding["remedy"]),
        (&"warning".into(), &(*remedy).into())
    );
    assert_eq!(json(&["status"])["files"]["kubeconfig"], admin);
    let said = shell.run(&["status"]).stderr;
    assert!(
        [&config, &admin, &remedy]
            .iter()
            .all(|text| said.contains(*text)),
        "{said}"
    );

    let cured = json(&["status", "--kubeconfig", &kubeconfig]);
    assert_eq!(cured["warnings"].as_array().unwrap().len(), 0);
}

#[test]
fn remedies_under_an_instance_name_it() {
    let launch = Launch::new(BINARY);
    let folder = "/etc/proxmox-ccm/absent";
    let config = format!("--cloud-config={folder}/config.yaml");
    let kubeconfig = format!("--kubeconfig={folder}/kubeconfig");
    for arguments in [
        &["check", "--offline", "--instance=absent"][..],
        &["status", "--instance=absent"],
        // As the unit starts it.
        &[&config, &kubeconfig],
    ] {
        let outcome = launch.run(arguments);
        let said = outcome.stdout + &outcome.stderr;
        assert!(
            said.contains("`proxmox-ccm setup proxmox --instance absent`"),
            "{said}"
        );
    }
}
