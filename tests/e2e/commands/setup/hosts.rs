//! The URLs and certificates that `setup proxmox` finds.

use std::path::Path;

use proxmox_ccm::config::Trust;
use serde_json::json;

use super::lab::{APPLY, FORCE, Lab};
use super::*;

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
fn force_keeps_the_url_and_pin_of_a_silent_host_until_it_answers() {
    let lab = Lab::new(9);
    let host = lab.host("pve1");
    let set_up = || {
        report(&host.setup(&FORCE), 0);
        let cluster = host.cluster();
        (
            cluster.urls[1..].join(" "),
            trusted(cluster.trust).unwrap().1,
        )
    };
    let url = |host| format!("https://{host}:8006/api2/json");
    lab.custom_certificate("pve2", "second.lab.example", json!({}));
    assert_eq!(set_up(), (url("second.lab.example"), 1));
    lab.state.write("fail", "/nodes/pve2");
    assert_eq!(set_up(), (url("second.lab.example"), 1));
    lab.state.write("fail", "no command");
    lab.certificates("pve2", json!({}));
    assert_eq!(set_up(), (url("[2001:db8::2]"), 0));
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
