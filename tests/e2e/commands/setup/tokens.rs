//! What `setup proxmox` must not lose when it replaces or removes a token.

use std::fs;

use super::lab::{Host, Lab};
use super::*;

const APPLY: [&str; 2] = ["--apply", "-ojson"];
const NEW: [&str; 3] = ["--apply", "--new-token", "-ojson"];
const REMOVE: [&str; 3] = ["--apply", "--remove", "-ojson"];

fn installed() -> (Lab, Host) {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    report(&host.setup(&APPLY), 0);
    (lab, host)
}

#[test]
fn a_new_token_gets_each_acl_entry_of_the_old() {
    let (lab, host) = installed();
    let id = "proxmox-ccm@pve!ccm-pve1_etc";
    let entry = |path: &str, role: &str, propagate: u8| {
        format!(r#"{{"path":"{path}","ugid":"{id}","roleid":"{role}","propagate":{propagate}}}"#)
            + "\n"
    };
    let added = entry("/vms/100", "NoAccess", 1) + &entry("/pool/a", "ProxmoxCCM", 0);
    let before = lab.state.read("acl") + &added;
    lab.state.write("acl", &before);

    report(&host.setup(&NEW), 0);
    report(&host.setup(&APPLY), 0);

    let sorted = |acl: String| std::collections::BTreeSet::from_iter(acl.lines().map(String::from));
    assert_eq!(lab.tokens(), ["ccm2-pve1_etc"]);
    assert_eq!(
        sorted(lab.state.read("acl")),
        sorted(before.replace("!ccm-", "!ccm2-"))
    );
}

#[test]
fn a_replacement_that_stops_halfway_is_seen_and_the_advice_cures_it() {
    for names_the_new_token in [false, true] {
        let (lab, host) = installed();
        // A folder takes the name of the config's copy while the token is being made.
        let obstacle = host.path("config.yaml.1.bak");
        lab.state.write("obstacle", &obstacle);
        report(&host.setup(&NEW), 1);
        assert_eq!(host.cluster().credentials, lab.token("pve1"));
        fs::remove_dir(obstacle).unwrap();
        if names_the_new_token {
            let (path, old) = (host.path("config.yaml"), host.read("config.yaml"));
            fs::write(format!("{path}.1.bak"), &old).unwrap();
            fs::write(path, old.replace("!ccm-", "!ccm2-")).unwrap();
        }

        let error = report(&host.setup(&APPLY), 1)["error"].to_string();
        assert!(error.contains("--new-token"), "{error}");
        report(&host.setup(&NEW), 0);
        report(&host.setup(&APPLY), 0);
        assert_eq!(host.cluster().credentials, lab.named_token("ccm3-pve1_etc"));
        assert!(!lab.tokens().contains(&"ccm-pve1_etc".into()));
    }
}

#[test]
fn a_second_config_of_the_same_series_leaves_the_first_its_token() {
    let (lab, first) = installed();
    let second = lab.host("pve1");
    report(&second.setup(&REMOVE), 0);
    report(&second.setup(&APPLY), 1);
    report(&second.setup(&NEW), 0);
    report(&second.setup(&APPLY), 0);
    assert_eq!(lab.tokens(), ["ccm-pve1_etc", "ccm2-pve1_etc"]);

    report(&second.setup(&REMOVE), 0);
    assert_eq!(lab.tokens(), ["ccm-pve1_etc"]);
    assert_eq!(first.cluster().credentials, lab.token("pve1"));
}

#[test]
fn a_config_with_our_token_and_its_secret_inline_is_kept() {
    let (_lab, host) = installed();
    let path = host.path("config.yaml");
    let in_file = format!("token_secret_file: {:?}", host.path("token"));
    let inline = format!("token_secret: {}", host.read("token").trim());
    let edited = host.read("config.yaml").replace(&in_file, &inline);
    fs::write(&path, &edited).unwrap();

    assert_eq!(
        changes(&report(&host.setup(&APPLY), 0)),
        [format!("keep {path}")]
    );
    assert_eq!(host.read("config.yaml"), edited);
}
