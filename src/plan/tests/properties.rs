//! What holds for any Node, guest, config and record.

use fastrand::Rng;

use super::*;

const GROUP: &str = "group.topology.proxmox.sinextra.dev/a";
const OUR_KEYS: [&str; 9] = [
    REGION,
    ZONE,
    BETA_ZONE,
    INSTANCE_TYPE,
    PROXMOX_REGION,
    PROXMOX_ZONE,
    HOST,
    GROUP,
    "gpu",
];
const THEIR_KEYS: [&str; 3] = [
    "team",
    "node-role.kubernetes.io/control-plane",
    "topology.proxmox.sinextra.dev/ha-group",
];
const OUR_TAINTS: [&str; 3] = [
    GPU_TAINT,
    "node.cloudprovider.kubernetes.io/shutdown:NoSchedule",
    "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
];
const THEIR_TAINTS: [&str; 3] = [
    "karpenter.sh/unregistered:NoExecute",
    "nvidia.com/gpu=true:NoExecute",
    "node.kubernetes.io/unschedulable:NoSchedule",
];
const CIDRS: [&str; 8] = [
    "10.0.0.5/24",
    "10.0.0.6/24",
    "10.0.0.7/32",
    "203.0.113.5/24",
    "203.0.113.6/32",
    "2001:db8::5/64",
    "fd00::5/64",
    "fd00::6/64",
];

fn some<'a>(random: &mut Rng, all: &[&'a str]) -> Vec<&'a str> {
    all.iter()
        .copied()
        .filter(|_| random.u8(..3) == 0)
        .collect()
}

fn one<T: Clone>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())].clone()
}

fn any_node(random: &mut Rng) -> Scene {
    let id = one(
        random,
        &[
            "",
            "",
            "proxmox://lab/101",
            &format!("proxmox://{UUID}"),
            "k3s://worker",
        ],
    )
    .to_string();
    let mut scene = if random.bool() {
        joining()
    } else {
        untainted()
    }
    .id(&id);
    for key in some(random, &[&OUR_KEYS[..], &THEIR_KEYS].concat()) {
        scene = scene.label(key, one(random, &["", "pve1", "lab", "yes", "2VCPU-2GB"]));
    }
    let taints = some(random, &[OUR_TAINTS, THEIR_TAINTS].concat());
    taints.into_iter().fold(scene, Scene::taint)
}

/// Changes everything but the Node's labels, taints, addresses and ID, and may forge its record.
fn any_turn(scene: Scene, random: &mut Rng) -> Scene {
    let mut scene = scene
        .ready(one(random, &[Ready::True, Ready::False, Ready::Unknown]))
        .node_ip(one(random, &["", "", "10.0.0.5", "203.0.113.5 fd00::5"]))
        .on(one(random, &["pve1", "pve2"]))
        .power(one(
            random,
            &[
                Power::Running,
                Power::Running,
                Power::Stopped,
                Power::OutOfService,
            ],
        ))
        .tags(&some(random, &["gpu", "other"]))
        .groups(&some(random, &["a", "b", "bad-"]))
        .configured(one(random, &["", "10.0.0.5", "10.0.0.6 203.0.113.5"]));
    let mut reported = some(random, &CIDRS);
    random.shuffle(&mut reported);
    scene = match random.u8(..6) {
        0 => scene.agent(AgentAddresses::NotAsked).ha_unreadable(),
        1 => scene.agent(AgentAddresses::Silent),
        2 => scene.agent(AgentAddresses::NoAgent),
        _ => scene.reports(&reported.join(" ")),
    };
    let Config {
        features,
        controllers,
        ..
    } = &mut scene.config;
    for switch in [
        &mut features.ha_group,
        &mut features.force_update_labels,
        &mut features.adopt_nodes,
        &mut features.follow_migration,
        &mut features.network.discover,
        &mut features.network.ipv6_disabled,
    ] {
        *switch = random.bool();
    }
    (controllers.cloud_node, controllers.lifecycle) = (random.u8(..8) > 0, random.u8(..8) > 0);
    let network = &mut features.network;
    for ranges in [
        &mut network.external,
        &mut network.sort_order,
        &mut network.hidden,
    ] {
        *ranges = some(random, &CIDRS[2..7])
            .iter()
            .map(|net| net.parse().unwrap())
            .collect();
    }
    if random.bool() {
        return scene;
    }
    let ids = [OUR_TAINTS, THEIR_TAINTS].concat().into_iter();
    let ids: Vec<_> = ids
        .map(|taint| taint.parse::<Taint>().unwrap().id())
        .collect();
    let mut claims = some(random, &[&OUR_KEYS[..], &THEIR_KEYS].concat());
    claims.extend(ids.iter().map(String::as_str).filter(|_| random.bool()));
    scene.claiming(&claims)
}

/// Calls `check` with a scene before and after its plan, through 600 short lives.
fn for_any_plan(check: impl Fn(&Scene, &Scene)) {
    let mut random = Rng::with_seed(4);
    let mut writes = 0;
    for _ in 0..600 {
        let mut scene = any_node(&mut random);
        for _ in 0..3 {
            let before = any_turn(scene, &mut random);
            scene = before.clone().after(&before.plan());
            writes += usize::from(scene.node != before.node);
            check(&before, &scene);
        }
    }
    assert!(writes > 1200, "only {writes} plans wrote anything");
}

#[test]
fn a_plan_once_applied_leaves_nothing_to_do() {
    for_any_plan(|before, after| assert_eq!(after.plan().actions, [], "{before:#?}"));
}

#[test]
fn planning_anew_after_each_write_comes_to_the_same_node() {
    for_any_plan(|before, after| {
        let mut scene = before.clone();
        for _ in 0..2 {
            if let Some(first) = scene.plan().actions.first() {
                scene = scene.apply(first);
            }
        }
        assert_eq!(scene.node, after.node, "{before:#?}");
    });
}

#[test]
fn other_peoples_labels_and_taints_survive_whatever_the_record_claims() {
    for_any_plan(|before, after| {
        let theirs = |scene: &Scene| {
            let mut taints = scene.taints();
            taints.retain(|taint| THEIR_TAINTS.contains(&&**taint));
            (scene.values(THEIR_KEYS).map(String::from), taints)
        };
        assert_eq!(theirs(after), theirs(before), "{before:#?}");
    });
}

#[test]
fn the_api_server_would_accept_every_write() {
    fn is_unique(items: impl Iterator<Item = String>) -> bool {
        let mut seen = std::collections::BTreeSet::new();
        items.into_iter().all(|item| seen.insert(item))
    }
    for_any_plan(|before, after| {
        let (old, new) = (&before.node, &after.node);
        let is_valid = |(key, value)| label::is_key(key) && label::is_value(value);
        assert!(
            (old.provider_id == ProviderId::Unset || old.provider_id == new.provider_id)
                && new.labels.iter().all(is_valid)
                && is_unique(new.taints.iter().map(Taint::id))
                && is_unique(after.addresses().split(", ").map(String::from)),
            "{before:#?}"
        );
    });
}

#[test]
fn no_node_becomes_schedulable_without_its_id_and_topology() {
    for_any_plan(|before, after| {
        if before.node.is_uninitialized() && !after.node.is_uninitialized() {
            let missing = after
                .values([REGION, PROXMOX_ZONE, INSTANCE_TYPE, HOST])
                .contains(&"-");
            assert!(
                after.node.provider_id.is_proxmox() && !missing,
                "{before:#?}"
            );
        }
    });
}
