//! `setup proxmox` from start to end, and the role that it makes.

use std::fs;
use std::path::Path;

use serde_json::json;
use support::Launch;

use super::lab::{APPLY, FORCE, Host, Lab};
use super::*;
use crate::BINARY;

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
fn a_role_that_can_write_is_reset_as_advised_and_keeps_what_other_hosts_read_with() {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    lab.state.write(
        "privileges",
        lab.state.read("privileges") + "VM.PowerMgmt\n",
    );
    lab.run("pveum role add ProxmoxCCM --privs VM.GuestAgent.Audit,VM.PowerMgmt");
    let warnings = || report(&host.setup(&APPLY), 0)["warnings"].take();

    lab.run(
        warnings()[0]
            .as_str()
            .unwrap()
            .split_once("run: ")
            .unwrap()
            .1,
    );

    assert_eq!(warnings(), json!([]));
    let roles = lab.state.read("roles");
    assert!(
        roles.contains("\"Sys.Audit,VM.Audit,VM.GuestAgent.Audit\""),
        "{roles}"
    );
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
        let error = failed["error"].to_string();
        assert!(
            failing == "no command" || error.contains("no quorum!"),
            "{error}"
        );
        assert!(!error.contains("trying to acquire"), "{error}");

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
    lab.run(&script.join("\n"));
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
