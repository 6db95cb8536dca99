//! What `setup proxmox` must not lose when it replaces or removes a token.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::lab::{APPLY, FORCE, Host, Lab, NEW, REMOVE};
use super::*;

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

#[test]
fn a_lost_secret_is_mended_as_advised_or_by_force_and_the_region_stays() {
    for remedy in ["--new-token", "--force"] {
        let lab = Lab::new(9);
        let host = lab.host("pve1");
        host.setup(&["--apply", "--region=homelab"]);
        fs::remove_file(host.path("token")).unwrap();
        let error = report(&host.setup(&APPLY), 1)["error"].to_string();
        assert!(error.contains("--new-token"), "{error}");

        report(&host.setup(&["--apply", "-ojson", remedy]), 0);
        let cluster = host.cluster();
        assert_eq!(cluster.region.as_str(), "homelab");
        assert_eq!(cluster.credentials, lab.named_token("ccm2-pve1_etc"));
    }
}

#[test]
fn a_new_token_changes_nothing_else_and_the_files_always_hold_one_that_works() {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    host.setup(&APPLY);
    lab.host("pve2").setup(&APPLY);
    let edited = host.read("config.yaml").replace("192.0.2.1", "192.0.2.99");
    fs::write(host.path("config.yaml"), &edited).unwrap();
    for failing in ["token add", "--tokens"] {
        lab.state.write("fail", failing);
        report(&host.setup(&NEW), 1);
        assert_eq!(host.cluster().credentials, lab.token("pve1"));
    }
    lab.state.write("fail", "no command");

    report(&host.setup(&NEW), 0);
    assert_eq!(host.cluster().credentials, lab.named_token("ccm3-pve1_etc"));
    assert_eq!(host.read("config.yaml"), edited.replace("!ccm-", "!ccm3-"));
    // No unit reads these files, so setup cannot reload the controller, and leaves it its token.
    assert!(lab.tokens().contains(&"ccm-pve1_etc".into()));
    report(&host.setup(&APPLY), 0);
    // The config never named the one that a failed run left, which has no rights.
    assert_eq!(
        lab.tokens(),
        ["ccm-pve2_etc", "ccm2-pve1_etc", "ccm3-pve1_etc"]
    );
    assert_eq!(lab.state.read("acl").lines().count(), 3);
    assert_eq!(report(&host.setup(&APPLY), 0)["changed"], false);
}

#[test]
fn remove_takes_back_this_hosts_token_alone_and_a_later_setup_finds_the_region() {
    let lab = Lab::new(9);
    let (host, other) = (lab.host("pve1"), lab.host("pve2"));
    host.setup(&["--apply", "--region=homelab"]);
    other.setup(&APPLY);
    report(&host.setup(&REMOVE[1..]), 0);
    assert_eq!(lab.tokens().len(), 2);

    assert_eq!(report(&host.setup(&REMOVE), 0)["changed"], true);
    assert_eq!(lab.tokens(), ["ccm-pve2_etc"]);
    assert!(!Path::new(&host.path("token")).exists());
    assert_eq!(report(&host.setup(&REMOVE), 0)["changed"], false);

    report(&host.setup(&APPLY), 0);
    let cluster = host.cluster();
    assert_eq!(cluster.region.as_str(), "homelab");
    assert_eq!(cluster.credentials, lab.token("pve1"));

    // A config that was copied from another host names that host's token.
    let copied = host.read("config.yaml").replace("ccm-pve1", "ccm-pve2");
    fs::write(host.path("config.yaml"), copied).unwrap();
    let warnings = report(&host.setup(&REMOVE), 0)["warnings"].take();
    assert_eq!(lab.tokens(), ["ccm-pve2_etc", "ccm-pve1_etc"]);
    for warning in warnings.as_array().unwrap() {
        lab.run(warning.as_str().unwrap().split_once("run: ").unwrap().1);
    }
    assert_eq!(lab.tokens(), [""; 0]);
}

#[test]
fn a_second_config_in_the_folder_gets_a_token_of_its_own() {
    let (lab, host) = installed();
    for (flags, tokens) in [(&APPLY[..], 2), (&NEW, 3), (&APPLY, 2), (&REMOVE, 1)] {
        report(
            &host.setup(&[flags, &["--cloud-config=etc/test.yaml"]].concat()),
            0,
        );
        assert_eq!(lab.tokens().len(), tokens);
        assert_eq!(lab.tokens()[0], "ccm-pve1_etc");
        assert_eq!(host.cluster().credentials, lab.token("pve1"));
    }
}

#[test]
fn the_runbook_retires_a_host_that_has_died() {
    let lab = Lab::new(9);
    let (dead, other) = (lab.host("pve1"), lab.host("pve2"));
    dead.setup(&APPLY);
    other.setup(&APPLY);

    let left =
        json!({"type": "node", "name": "pve2", "ip": "2001:db8::2", "online": 1, "local": 1});
    let cluster = json!({"type": "cluster", "name": "lab", "quorate": 1});
    lab.set("status-pve2", json!([cluster, left]));
    report(&other.setup(&FORCE), 0);
    // A config outside /etc/proxmox-ccm has its folder in its token's name.
    let commands = support::manual::block("docs/runbooks.md", "pveum acl delete");
    lab.run(&commands.replace("ccm-pve1", "ccm-pve1_etc"));

    assert_eq!(lab.tokens(), ["ccm-pve2_etc"]);
    assert_eq!(other.cluster().urls.len(), 1);
}
