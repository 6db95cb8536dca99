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
            "label topology.kubernetes.io/zone is \"old\", not \"pve1\", and is left alone as \
             somebody else set it; to hand it over, run: kubectl label node worker \
             topology.kubernetes.io/zone- failure-domain.beta.kubernetes.io/zone-",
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

fn by_group(scene: Scene) -> Scene {
    scene.features(|it| it.ha_group = true)
}

#[test]
fn a_node_keeps_its_zone_while_its_host_is_in_that_group() {
    let scene = by_group(joining()).groups(&["rack-b"]).settled();
    let scene = scene
        .groups(&["ha-rule-3f9a", "rack-a", "rack-b"])
        .settled();
    assert_eq!(scene.values(ZONES), ["rack-b", "rack-b", "rack-b", "pve1"]);
    let scene = scene
        .on("pve2")
        .groups(&["ha-rule-3f9a", "rack-c"])
        .settled();
    assert_eq!(scene.values(ZONES), ["rack-c", "rack-c", "rack-c", "pve2"]);
}

#[test]
fn a_rule_that_the_web_ui_named_is_a_zone_only_where_there_is_no_other() {
    let rule = ["ha-rule-3f9a"];
    let zoned = by_group(joining()).groups(&["rack"]).settled();
    assert_eq!(zoned.groups(&rule).settled().values([ZONE]), ["rack"]);
    let scene = by_group(joining()).groups(&rule).settled();
    assert_eq!(scene.values([ZONE]), rule);
    assert_eq!(
        scene.groups(&["ha-rule-77b0"]).settled().values([ZONE]),
        ["ha-rule-77b0"]
    );
}

#[test]
fn a_zone_that_names_any_of_the_hosts_groups_is_ours() {
    let of_go = initialised_by_go().label(ZONE, "b").label(BETA_ZONE, "b");
    let of_go = of_go.unlabel(PROXMOX_ZONE);
    let taken_for_theirs = of_go.clone().settled();
    for scene in [
        of_go.clone(),
        of_go.label(PROXMOX_ZONE, "a"),
        taken_for_theirs,
    ] {
        let scene = by_group(scene).groups(&["a", "b"]).settled();
        assert_eq!(scene.values(ZONES), ["b", "b", "b", "pve1"]);
        let scene = scene.on("pve2").groups(&["c"]).settled();
        assert_eq!(scene.values(ZONES), ["c", "c", "c", "pve2"]);
    }
}

#[test]
fn the_regions_zone_is_that_of_every_host_without_its_own() {
    let scene = by_group(joining()).groups(&["a"]).with(|it| {
        let zones = [(Cluster::OTHER_HOSTS, "main"), ("pve2", "rack")];
        it.config.clusters[0].zones = zones.map(|(host, zone)| (host.into(), zone.into())).into();
    });
    let scene = scene.settled();
    assert_eq!(scene.values([ZONE]), ["main"]);
    assert_eq!(scene.on("pve2").settled().values([ZONE]), ["rack"]);
}

#[test]
fn proxmox_csis_label_moves_with_the_zone_and_is_never_added() {
    let with_csi = || initialised_by_go().label(CSI_ZONE, "pve1");
    let forced = |scene: Scene| scene.features(|it| it.force_update_labels = true);
    let held = with_csi().features(|it| it.follow_migration = false);
    for (scene, expected) in [
        (with_csi().settled(), ["pve3", "pve3"]),
        (forced(with_csi()), ["pve3", "pve3"]),
        (with_csi(), ["pve1", "pve1"]),
        (held.settled(), ["pve1", "pve1"]),
        (by_group(forced(with_csi())).groups(&["a"]), ["a", "pve1"]),
        (initialised(), ["pve3", "-"]),
    ] {
        assert_eq!(
            scene.on("pve3").settled().values([ZONE, CSI_ZONE]),
            expected
        );
    }
}
