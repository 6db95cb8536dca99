//! `setup proxmox`.

use std::fs;
use std::path::Path;

use proxmox_ccm::config::Trust;
use serde_json::json;
use support::Launch;

use super::lab::{Host, Lab};
use super::*;
use crate::BINARY;

const APPLY: [&str; 2] = ["--apply", "--output=json"];
const FORCE: [&str; 3] = ["--apply", "--force", "--output=json"];

/// How many CAs and how many pins, unless the system's roots are used.
fn trusted(trust: Trust) -> Option<(usize, usize)> {
    match trust {
        Trust::Own {
            roots,
            fingerprints,
        } => Some((roots.len(), fingerprints.len())),
        Trust::System => None,
        Trust::Insecure => panic!("certificates are not verified"),
    }
}

#[test]
fn it_shows_its_plan_then_applies_it_then_has_nothing_to_do() {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    let shown = host.setup(&[]);
    assert!(
        shown.stdout.contains("pveum user add proxmox-ccm@pve\n"),
        "{shown:#?}"
    );
    assert!(
        shown
            .stdout
            .ends_with("Nothing was changed.\nNext: run this again with --apply\n")
    );
    assert_eq!(
        (lab.writes(), Path::new(&host.path("")).exists()),
        (vec![], false)
    );

    let applied = host.setup(&["--apply"]);
    assert!(
        applied
            .stdout
            .contains("Changes were made.\nNext: proxmox-ccm setup kubernetes")
    );
    assert_eq!(
        lab.writes(),
        [
            "pveum role add ProxmoxCCM --privs Sys.Audit,VM.Audit",
            "pveum user add proxmox-ccm@pve",
            "pveum acl modify / --users proxmox-ccm@pve --roles ProxmoxCCM",
            "pveum user token add proxmox-ccm@pve ccm-pve1_etc --privsep 1 --output-format json",
            "pveum acl modify / --tokens proxmox-ccm@pve!ccm-pve1_etc --roles ProxmoxCCM",
        ]
    );
    let cluster = host.cluster();
    assert_eq!(
        (cluster.region.as_str(), cluster.credentials),
        ("lab", lab.token("pve1"))
    );
    assert_eq!(
        cluster.urls,
        [
            "https://192.0.2.1:8006/api2/json",
            "https://[2001:db8::2]:8006/api2/json"
        ]
    );
    assert_eq!(
        fs::read_to_string(host.path("pve-root-ca.pem")).unwrap(),
        lab.ca
    );
    assert_private(&host.path("token"));
    assert!(!format!("{applied:?}").contains(lab.state.read("secret-ccm-pve1_etc").trim()));

    for flags in [&APPLY[..], &FORCE] {
        let again = report(&host.setup(flags), 0);
        assert_eq!(
            (&again["changed"], changes(&again), lab.writes()),
            (&json!(false), vec![], vec![])
        );
    }
}

#[test]
fn a_second_host_adds_only_a_token_of_its_own_and_puts_itself_first() {
    let lab = Lab::new(8);
    let (first, second) = (lab.host("pve1"), lab.host("pve2"));
    first.setup(&APPLY);
    lab.writes();
    assert_eq!(report(&second.setup(&APPLY), 0)["changed"], true);
    assert_eq!(lab.writes().len(), 2);
    assert_eq!(
        second.cluster().urls[0],
        "https://[2001:db8::2]:8006/api2/json"
    );
    assert_eq!(
        [first.cluster().credentials, second.cluster().credentials],
        [lab.token("pve1"), lab.token("pve2")]
    );
}

#[test]
fn guest_addresses_take_the_privilege_of_the_version_and_warn_before_9() {
    for (version, privilege, warnings) in [
        (7, "VM.Monitor", 1),
        (8, "VM.Monitor", 1),
        (9, "VM.GuestAgent.Audit", 0),
    ] {
        let lab = Lab::new(version);
        let host = lab.host("pve1");
        host.setup(&APPLY);
        let added = report(
            &host.setup(&["--apply", "--guest-addresses", "--output=json"]),
            0,
        );
        assert_eq!(changes(&added), ["update role ProxmoxCCM"]);
        assert_eq!(
            added["warnings"]
                .to_string()
                .matches("as root in every guest")
                .count(),
            warnings
        );

        lab.host("pve2").setup(&FORCE);
        assert!(
            lab.state
                .read("roles")
                .contains(&format!("Sys.Audit,VM.Audit,{privilege}"))
        );
    }
}

#[test]
fn acme_certificates_are_left_to_the_system_and_other_custom_ones_are_pinned() {
    let (lab, acme) = (Lab::new(9), json!({"acmedomain0": "pve.example"}));
    let host = lab.host("pve1");
    let set_up = || {
        report(&host.setup(&FORCE), 0);
        let cluster = host.cluster();
        (cluster.urls[0].clone(), trusted(cluster.trust))
    };
    let url = || "https://pve1.lab.example:8006/api2/json".to_owned();

    lab.custom_certificate("pve1", "*.lab.example", json!({}));
    assert_eq!(set_up(), (url(), Some((1, 1))));
    lab.custom_certificate("pve1", "pve1.lab.example", acme.clone());
    assert_eq!(set_up(), (url(), Some((2, 0))));
    lab.custom_certificate("pve2", "pve2.lab.example", acme);
    assert_eq!(set_up(), (url(), None));
}

#[test]
fn force_keeps_the_pin_of_a_silent_host_until_it_answers() {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    let pins = || {
        report(&host.setup(&FORCE), 0);
        trusted(host.cluster().trust).unwrap().1
    };
    lab.custom_certificate("pve2", "pve2.lab.example", json!({}));
    assert_eq!(pins(), 1);
    lab.state.write("fail", "/nodes/pve2");
    assert_eq!(pins(), 1);
    lab.state.write("fail", "no command");
    lab.certificates("pve2", json!({}));
    assert_eq!(pins(), 0);
}

#[test]
fn a_standalone_host_is_its_own_region_and_a_silent_member_is_still_listed() {
    let lab = Lab::new(7);
    lab.state.write("fail", "/nodes/pve2");
    let host = lab.host("pve1");
    let warnings = report(&host.setup(&APPLY), 0)["warnings"].to_string();
    assert!(warnings.contains("pve2 did not answer"), "{warnings}");
    assert_eq!(host.cluster().urls.len(), 2);

    lab.set(
        "status-pve1",
        json!([{"type": "node", "name": "pve1", "ip": "192.0.2.1", "local": 1}]),
    );
    lab.set_quorum(false);
    let host = lab.host("pve1");
    let error = report(&host.setup(&FORCE), 1)["error"].to_string();
    assert!(error.contains("corosync"), "{error}");
    assert!(!Path::new(&host.path("")).exists());

    lab.set_quorum(true);
    report(&host.setup(&FORCE), 0);
    let cluster = host.cluster();
    assert_eq!((cluster.region.as_str(), cluster.urls.len()), ("pve1", 1));
}

#[test]
fn force_updates_the_hosts_and_keeps_the_region_the_settings_and_a_copy() {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    let path = host.path("config.yaml");
    report(&host.setup(&["--region=homelab", "--apply", "-ojson"]), 0);
    let wanted = host.read("config.yaml") + "features: {ha_group: true} # mine\n";
    let edited = wanted.replace("192.0.2.1", "192.0.2.99");
    fs::write(&path, &edited).unwrap();
    let kept = report(&host.setup(&APPLY), 0);
    assert_eq!(changes(&kept), [format!("keep {path}")]);
    report(&host.setup(&[&FORCE[..], &["--region=lab"]].concat()), 1);
    assert_eq!(host.read("config.yaml"), edited);

    report(&host.setup(&FORCE), 0);
    assert_eq!(host.cluster().region.as_str(), "homelab");
    assert_eq!(host.read("config.yaml"), wanted);
    assert_eq!(host.read("config.yaml.1.bak"), edited);
    assert_private(&host.path("config.yaml.1.bak"));
}

#[test]
fn a_foreign_config_stops_everything_until_forced_and_keeps_its_regions() {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    let path = host.path("config.yaml");
    fs::create_dir(host.path("")).unwrap();
    let entry = |region: &&str| json!({"region": region, "url": "https://a.example", "username": "a@pve", "password": "b"});
    let config = |regions: &[&str]| json!({"clusters": Vec::from_iter(regions.iter().map(entry))});
    for (text, flags) in [
        (config(&["homelab"]).to_string(), &APPLY[..]),
        (config(&["homelab", "attic"]).to_string(), &FORCE),
        (json!({"config": config(&["homelab"])}).to_string(), &FORCE),
        ("clusters: [region: homelab".into(), &FORCE),
    ] {
        fs::write(&path, &text).unwrap();
        report(&host.setup(flags), 1);
        assert_eq!((lab.writes(), host.read("config.yaml")), (vec![], text));
    }

    fs::write(&path, config(&["homelab", "attic"]).to_string()).unwrap();
    report(
        &host.setup(&[&FORCE[..], &["--region=homelab"]].concat()),
        0,
    );
    let cluster = host.cluster();
    assert_eq!(cluster.region.as_str(), "homelab");
    assert_eq!(cluster.credentials, lab.token("pve1"));
    let written: Value = serde_yaml::from_str(&host.read("config.yaml")).unwrap();
    assert_eq!(written["clusters"][1], entry(&"attic"));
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
    const NEW: [&str; 3] = ["--apply", "--new-token", "-ojson"];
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
    const REMOVE: [&str; 3] = ["--apply", "--remove", "-ojson"];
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
    let warnings = report(&host.setup(&REMOVE), 0)["warnings"].to_string();
    assert_eq!(lab.tokens(), ["ccm-pve2_etc", "ccm-pve1_etc"]);
    assert_eq!(warnings.matches("pveum user token remove").count(), 2);
}

#[test]
fn the_keys_that_a_new_config_shows_as_comments_are_valid() {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    host.setup(&APPLY);
    let mut text = host.read("config.yaml").replace("\n#  ", "\n  ");
    for section in ["drain", "lifecycle", "certificates"] {
        assert!(text.contains(&format!("\n#{section}:\n  ")), "{text}");
        text = text.replace(&format!("\n#{section}:"), &format!("\n{section}:"));
    }
    fs::write(host.path("config.yaml"), text).unwrap();
    assert_eq!(host.cluster().credentials, lab.token("pve1"));
    assert_eq!(changes(&report(&host.setup(&FORCE), 0)), [""; 0]);
}

#[test]
fn a_second_run_finishes_whichever_step_failed() {
    for failing in [
        "role add",
        "user add",
        "--users",
        "token add",
        "--tokens",
        "no command",
    ] {
        let lab = Lab::new(9);
        let host = lab.host("pve1");
        lab.state.write("fail", failing);
        // A link to nowhere, where the folder is to be made.
        let obstacle = host.0.files().path("etc");
        if failing == "no command" {
            std::os::unix::fs::symlink("nowhere", &obstacle).unwrap();
        }
        let failed = report(&host.setup(&APPLY), 1);
        assert!(!Path::new(&host.path("config.yaml")).exists(), "{failed}");

        lab.state.write("fail", "no command");
        let _ = fs::remove_file(obstacle);
        report(&host.setup(&APPLY), 0);
        assert_eq!(host.cluster().credentials, lab.token("pve1"));
        assert_eq!(lab.state.read("acl").lines().count(), 2);
    }
}

#[test]
fn off_a_proxmox_host_it_prints_commands_that_work_on_one() {
    let host = Host(Launch::new(BINARY));
    let shown = host.setup(&[]);
    assert_eq!((shown.code, host.setup(&APPLY).code), (Some(0), Some(1)));
    assert!(!Path::new(&host.path("")).exists());

    let lab = Lab::new(9);
    // The stand-in knows `token add` only with JSON output.
    let script = shown
        .stdout
        .replace("--privsep 1", "--privsep 1 --output-format json");
    let script: Vec<_> = script
        .lines()
        .filter(|line| line.starts_with("pveum"))
        .collect();
    let mut shell = std::process::Command::new("/bin/sh");
    shell
        .env("PATH", lab.state.root())
        .env("PVE", lab.state.root());
    assert!(
        shell
            .args(["-ec", &script.join("\n")])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(lab.state.read("acl").lines().count(), 2);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for target in ["proxmox", "kubernetes"] {
        let (_, writer) = std::io::pipe().unwrap();
        let launch = Launch::new(BINARY);
        let output = launch
            .command(&["setup", target])
            .stdout(writer)
            .output()
            .unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    }
}
