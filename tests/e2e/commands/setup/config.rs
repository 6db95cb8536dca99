//! What `setup proxmox` writes into a config, and what it leaves.

use std::fs;

use serde_json::json;

use super::lab::{APPLY, FORCE, Lab};
use super::*;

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
fn a_config_that_cannot_be_edited_is_moved_away_as_advised() {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    host.setup(&["--apply", "--region=homelab"]);
    let path = host.path("config.yaml");
    fs::write(&path, "clusters: [region: homelab").unwrap();
    let error = report(&host.setup(&FORCE), 1)["error"].to_string();
    assert!(error.contains("move it away"), "{error}");

    fs::rename(&path, host.path("old")).unwrap();
    report(&host.setup(&["--apply", "-ojson", "--region=homelab"]), 0);
    let cluster = host.cluster();
    assert_eq!(
        (cluster.region.as_str(), cluster.credentials),
        ("homelab", lab.token("pve1"))
    );
}

#[test]
fn force_reloads_the_running_service_if_anything_changed_and_takes_a_numeric_region() {
    let (lab, machine) = (Lab::new(9), crate::commands::machine::Machine::new());
    let state = lab.state.root().display();
    let line = format!("PATH={state}:$PATH PVE={state} HOST=pve1 proxmox-ccm setup proxmox");
    let is_reloaded = || {
        let outcome = machine.run(&format!("{line} --instance prod --force --apply -ojson"));
        report(&outcome, 0);
        fs::remove_file(machine.files.path("reloaded-proxmox-ccm@prod")).is_ok()
    };
    machine.files.write("is-active", "test -e running");
    assert!(!is_reloaded());
    machine.files.write("running", "");
    assert!(!is_reloaded());

    let path = "etc/proxmox-ccm/prod/config.yaml";
    let wanted = machine.files.read(path).replace("\"lab\"", "1.10");
    machine
        .files
        .write(path, wanted.replace("192.0.2.1", "192.0.2.99"));
    assert!(is_reloaded());
    assert_eq!(machine.files.read(path), wanted);
}
