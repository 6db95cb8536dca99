//! What `check` says about drains.

use serde_json::Value;

use super::*;

/// The level and the message of each finding of one check.
fn findings(launch: &Launch, check: &str) -> String {
    let report: Value = serde_json::from_str(&launch.run(&["check", "-o", "json"]).stdout).unwrap();
    let all = report["findings"].as_array().unwrap().iter();
    let lines = all.filter(|finding| finding["check"] == check);
    let lines = lines.map(|it| format!("{} {} {}\n", it["level"], it["message"], it["remedy"]));
    lines.collect()
}

#[test]
fn it_names_a_missing_right_and_a_unit_that_would_not_drain() {
    let world = lab();
    let without = launch(&world, "").rights(Rights::Shipped);
    assert_has(
        &findings(&without, "kubernetes.rights"),
        &["list pods", "create pods/eviction"],
    );
    assert_eq!(findings(&without, "drain.unit"), "");

    let unit = |state| with_systemctl(launch(&world, "on_shutdown: true"), "is-active", state);
    assert_has(&findings(&unit("active"), "drain.unit"), &["\"ok\""]);
    let remedy = "systemctl enable --now proxmox-ccm-drain";
    assert_has(
        &findings(&unit("inactive"), "drain.unit"),
        &["\"failure\"", remedy],
    );

    let elsewhere = quick_proxmox().hosts(&["far"]).start();
    let config = support::config(&[world.cluster("far", &elsewhere)]);
    let no_host = unit("active")
        .config(config)
        .settings("drain: {on_shutdown: true}");
    assert_has(
        &findings(&no_host, "drain.unit"),
        &["\"warning\"", &this_host()],
    );
}

#[test]
fn it_warns_of_a_host_with_half_of_the_control_plane() {
    let world = lab();
    settled(&world, Guest::vm(103, "third").on("third"));
    for node in ["here", "spare", "third"] {
        world.k8s.set_label(node, CONTROL_PLANE, "");
    }
    assert_eq!(findings(&world.launch(), "nodes.control_plane"), "");

    world.pve.migrate(103, "other");
    let found = findings(&world.launch(), "nodes.control_plane");
    assert_has(&found, &["\"warning\"", "other carries 2 of 3"]);
    assert_eq!(found.lines().count(), 1);
}
