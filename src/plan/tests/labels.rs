//! Labels: their values, and whose they are.

use super::*;

const ZONES: [&str; 4] = [ZONE, BETA_ZONE, PROXMOX_ZONE, HOST];
const GROUPS: [&str; 2] = [
    "group.topology.proxmox.sinextra.dev/a",
    "group.topology.proxmox.sinextra.dev/b",
];

#[test]
fn the_instance_type_is_a_valid_sku_or_else_the_size_rounded_down() {
    for (sku, memory_mib, expected) in [
        (Some("c1.4VCPU-8GB"), 2048, "c1.4VCPU-8GB"),
        (Some("not a value"), 2048, "2VCPU-2GB"),
        (Some(&*"x".repeat(64)), 2048, "2VCPU-2GB"),
        (Some(""), 3584, "2VCPU-3GB"),
        (None, 512, "2VCPU-0GB"),
    ] {
        let scene = joining().with(|it| {
            (it.guest.sku, it.guest.memory_mib) = (sku.map(Into::into), memory_mib);
        });
        assert_eq!(scene.settled().values([INSTANCE_TYPE]), [expected]);
    }
}

#[test]
fn a_migration_moves_the_labels_that_the_settings_let_move() {
    let held = joining().features(|it| it.follow_migration = false);
    let mapped = joining().with(|it| {
        it.config.clusters[0].zones = [("pve2".into(), "rack".into())].into();
    });
    for (scene, expected) in [
        (joining(), ["pve2"; 4]),
        (initialised_by_go(), ["pve2"; 4]),
        (held.clone(), ["pve1", "pve1", "pve2", "pve2"]),
        (
            held.features(|it| it.force_update_labels = true),
            ["pve1", "pve1", "pve2", "pve2"],
        ),
        (mapped.clone(), ["rack", "rack", "rack", "pve2"]),
        (
            mapped.features(|it| it.ha_group = true).groups(&["a"]),
            ["rack", "rack", "rack", "pve2"],
        ),
    ] {
        assert_eq!(scene.settled().on("pve2").settled().values(ZONES), expected);
    }
}

#[test]
fn the_zone_is_the_first_ha_group_and_stays_while_there_is_none() {
    let scene = joining()
        .features(|it| it.ha_group = true)
        .groups(&["_bad", "a", "b"])
        .settled();
    assert_eq!(scene.values(ZONES), ["a", "a", "a", "pve1"]);
    let scene = scene.on("pve2").groups(&[]).settled();
    assert_eq!(scene.values(ZONES), ["a", "a", "a", "pve2"]);
    assert_eq!(
        scene.groups(&["b"]).settled().values(ZONES),
        ["b", "b", "b", "pve2"]
    );
}

#[test]
fn a_group_label_goes_with_the_group_and_not_with_a_failed_lookup() {
    let scene = joining().groups(&["a", "b"]).settled().ha_unreadable();
    assert_eq!(scene.plan().actions, []);
    assert_eq!(scene.groups(&["b"]).settled().values(GROUPS), ["-", ""]);
}

#[test]
fn a_failed_ha_lookup_does_not_hold_up_a_node() {
    assert_eq!(joining().ha_unreadable().settled().node, initialised().node);
}

#[test]
fn taking_over_from_the_go_controller_adds_the_host_label_and_the_record() {
    assert_eq!(initialised_by_go().settled().node, initialised().node);
}

#[test]
fn somebody_elses_label_stays_theirs_even_once_it_has_equalled_ours() {
    let by_hand = joining().label(ZONE, "pve2");
    let scene = by_hand.settled().on("pve2").settled().on("pve3").settled();
    assert_eq!(scene.values(ZONES), ["pve2", "-", "pve3", "pve3"]);
    assert_eq!(scene.unlabel(ZONE).settled().values(ZONES), ["pve3"; 4]);
}

#[test]
fn a_label_that_is_left_alone_is_mentioned_once_with_the_remedy() {
    let scene = initialised_by_go().label(BETA_ZONE, "old");
    assert_eq!(
        Vec::from_iter(scene.said().into_iter().map(|notice| notice.message)),
        [
            "label proxmox-ccm/host=pve1",
            "label topology.kubernetes.io/zone was set by somebody else, and is left alone; to \
             have it kept at \"pve1\", remove it and failure-domain.beta.kubernetes.io/zone",
        ]
    );
    let scene = scene.settled().on("pve2");
    assert_eq!(scene.said().len(), 1);
    assert_eq!(
        scene.settled().values(ZONES),
        ["pve1", "old", "pve2", "pve2"]
    );
}

#[test]
fn force_overwrites_all_but_the_instance_type_and_the_host_needs_no_force() {
    let keys = [
        REGION,
        ZONE,
        PROXMOX_REGION,
        PROXMOX_ZONE,
        "gpu",
        INSTANCE_TYPE,
        HOST,
    ];
    let scene = keys
        .iter()
        .fold(joining().tags(&["gpu"]), |scene, key| scene.label(key, "x"));
    let scene = scene.settled();
    assert_eq!(scene.values(keys), ["x", "x", "x", "x", "x", "x", "pve1"]);
    let forced = scene.features(|it| it.force_update_labels = true).settled();
    assert_eq!(
        forced.values(keys),
        ["lab", "pve1", "lab", "pve1", "yes", "x", "pve1"]
    );
}

#[test]
fn a_label_of_ours_is_put_back() {
    let scene = initialised()
        .label(ZONE, "edited")
        .unlabel(BETA_ZONE)
        .unlabel(REGION);
    assert_eq!(scene.settled().node, initialised().node);
}

#[test]
fn a_forged_record_removes_no_label_that_we_could_not_have_written() {
    let keys = ["team", "gpu", GROUPS[0]];
    let scene = keys
        .iter()
        .fold(initialised(), |scene, key| scene.label(key, "x"));
    assert_eq!(scene.claiming(&keys).settled().values(keys), ["x"; 3]);
}
