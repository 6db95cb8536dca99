//! The leader's version and features, as `check` and `status` on another host see them.

use serde_json::{Value, json};
use support::kubernetes::{LEASE_NAME, LEASES};
use support::{Launch, wait_for_eq};

use crate::world;

fn warnings(launch: &Launch) -> Vec<String> {
    let status = launch.run(&["status", "-o", "json"]).stdout;
    let status: Value = serde_json::from_str(&status).unwrap();
    serde_json::from_value(status["warnings"].clone()).unwrap()
}

#[test]
fn a_setting_that_the_leader_lacks_is_named_until_it_has_been_reloaded() {
    const ON: &str = "lifecycle: {out_of_service_when_fenced: true}";
    const KEY: &str = "lifecycle.out_of_service_when_fenced is false there, and true here";
    let world = world();
    let leader = world.start();
    world.k8s.wait_for_leader();
    assert_eq!(warnings(&world.launch()), [""; 0]);

    let here = world.launch().settings(ON);
    assert!(matches!(&warnings(&here)[..], [only] if only.contains(KEY)));
    assert!(
        here.run(&["status"])
            .stderr
            .contains("out_of_service_when_fenced")
    );
    assert!(here.run(&["check", "-o", "json"]).stdout.contains(KEY));

    let config = leader.files().read("config.yaml");
    leader.files().write("config.yaml", config + ON);
    leader.signal("HUP");
    wait_for_eq(|| warnings(&here).len(), 0);
}

#[test]
fn a_note_counts_only_for_the_holder_that_it_names() {
    let (world, holder) = (world(), "pve1_proxmox-ccm-01");
    let api = world.k8s.api();
    api.create(LEASES, &json!({"metadata": {"name": LEASE_NAME}}));
    for (about, version) in [(holder, "9.9.9"), ("pve1_proxmox-ccm-00", "before 0.2.0")] {
        let note = json!({"leader": about, "version": "9.9.9", "features": {"new": "true"}});
        let metadata = json!({"annotations": {"proxmox-ccm/leader": note.to_string()}});
        let lease = json!({"metadata": metadata, "spec": {"holderIdentity": holder}});
        api.patch(&format!("{LEASES}/{LEASE_NAME}"), &lease);
        let said = warnings(&world.launch());
        assert!(
            matches!(&said[..], [only] if only.contains(version)),
            "{said:?}"
        );
    }
}
