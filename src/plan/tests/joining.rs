//! Initialisation, adoption, and the Nodes that are left alone.

use super::*;
use crate::cache::GuestId;
use EventReason::*;

#[test]
fn addresses_come_first_and_one_update_does_the_rest() {
    let actions = joining().tags(&["gpu"]).groups(&["rack"]).plan().actions;
    assert_eq!(
        Vec::from_iter(actions.iter().map(Action::to_string)),
        [
            "set addresses InternalIP 10.0.0.5, Hostname worker",
            "set providerID proxmox://lab/101, \
             label beta.kubernetes.io/instance-type=2VCPU-2GB, \
             label failure-domain.beta.kubernetes.io/region=lab, \
             label failure-domain.beta.kubernetes.io/zone=pve1, \
             label gpu=yes, \
             label group.topology.proxmox.sinextra.dev/rack=, \
             label node.kubernetes.io/instance-type=2VCPU-2GB, \
             label proxmox-ccm/host=pve1, \
             label topology.kubernetes.io/region=lab, \
             label topology.kubernetes.io/zone=pve1, \
             label topology.proxmox.sinextra.dev/region=lab, \
             label topology.proxmox.sinextra.dev/zone=pve1, \
             add taint nvidia.com/gpu=true:NoSchedule, \
             remove taint node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule",
        ]
    );
}

#[test]
fn an_initialised_node_gives_nothing_to_write_or_say() {
    assert_eq!(
        initialised().plan(),
        Plan {
            state: State::Ok,
            ..Plan::default()
        }
    );
}

#[test]
fn capmox_shapes_only_new_ids_and_a_uuid_id_comes_with_the_vmid() {
    let by_uuid = format!("proxmox://{UUID}");
    let capmox = || joining().features(|it| it.provider = Provider::Capmox);
    for (scene, id, annotated) in [
        (capmox(), &*by_uuid, true),
        (
            capmox().with(|it| it.guest.uuid = None),
            "proxmox://lab/101",
            false,
        ),
        (capmox().id("proxmox://lab/101"), "proxmox://lab/101", false),
        (joining().id(&by_uuid), &*by_uuid, true),
    ] {
        let Scene { node, guest, .. } = scene.settled();
        assert_eq!(node.provider_id, id.into());
        assert_eq!(node.instance_id, annotated.then_some(guest.place.vmid));
    }
}

#[test]
fn a_stopped_guest_or_a_missing_zone_keeps_the_taint_and_says_why() {
    let by_group = || joining().features(|it| it.ha_group = true);
    for (scene, why) in [
        (joining().power(Power::Stopped), "is stopped; start it"),
        (by_group(), "host pve1 is in no HA group"),
        (by_group().ha_unreadable(), "under `zones`"),
    ] {
        let said = scene.said();
        assert_eq!(events(&said), [InitializationFailed]);
        assert!(said[0].message.contains(why), "{said:?}");
        assert_eq!(
            NodeView {
                record: None,
                ..scene.clone().settled().node
            },
            scene.node
        );
    }
}

#[test]
fn a_node_that_joined_without_the_flag_gets_labels_and_one_event() {
    assert_eq!(events(&untainted().said()), [JoinedWithoutCloudProvider]);
    let after = untainted().reports("10.0.0.5/24").settled();
    assert_eq!(after.node.labels, initialised().node.labels);
    assert_eq!(after.node.provider_id, ProviderId::Unset);
    assert_eq!(after.addresses(), untainted().addresses());
    assert_eq!(events(&after.on("pve2").said()), []);
}

#[test]
fn an_adopted_node_gets_an_id_and_keeps_its_addresses() {
    let scene = untainted()
        .reports("10.0.0.5/24")
        .features(|it| it.adopt_nodes = true);
    let after = scene.settled();
    assert_eq!(after.node.provider_id, "proxmox://lab/101".into());
    let lost_record = after.with(|it| it.node.record = None).settled();
    assert_eq!(lost_record.addresses(), untainted().addresses());
}

#[test]
fn a_distributions_node_keeps_its_id_its_addresses_and_its_taint() {
    let scene = joining()
        .id("k3s://worker")
        .features(|it| it.adopt_nodes = true);
    let after = scene.clone().settled().node;
    assert_eq!(after.labels, initialised().node.labels);
    assert_eq!(
        NodeView {
            labels: scene.node.labels.clone(),
            record: None,
            ..after
        },
        scene.node
    );
}

#[test]
fn bare_metal_loses_the_taint_and_gets_nothing() {
    let scene = joining()
        .taint(GPU_TAINT)
        .with(|it| it.node.marks.bare_metal = true);
    let taints = vec![GPU_TAINT.parse().unwrap()];
    assert_eq!(
        scene.clone().settled().node,
        NodeView {
            taints,
            ..scene.node
        }
    );
}

#[test]
fn an_ignored_or_terminating_node_is_not_written_to() {
    let ignored = || joining().with(|it| it.node.marks.ignore = true);
    for scene in [
        ignored(),
        ignored().with(|it| it.node.marks.bare_metal = true),
        joining().with(|it| it.node.terminating = true),
    ] {
        assert_eq!((scene.plan().actions, scene.said()), (vec![], vec![]));
    }
}

#[test]
fn not_knowing_writes_nothing_and_says_what_fits() {
    let Guest { region, place, .. } = joining().guest;
    let id = GuestId(region.clone(), place.vmid);
    let outage = Reason::Region(region, unreadable());
    let silent = || initialised().ready(Ready::Unknown);
    let foreign = Reason::Foreign("aws:///i-1".into());
    for (scene, reason, state, event) in [
        (
            joining(),
            outage.clone(),
            State::Uninitialized,
            Some(InitializationFailed),
        ),
        (
            joining(),
            Reason::Ambiguous(vec![]),
            State::Uninitialized,
            Some(AmbiguousGuest),
        ),
        (joining().id("aws:///i-1"), foreign, State::Unmanaged, None),
        (initialised(), outage.clone(), State::Unknown, None),
        (
            initialised(),
            Reason::Stale(id.clone()),
            State::Stale,
            Some(StaleProviderID),
        ),
        (silent(), outage, State::HeldBack, Some(DeletionHeldBack)),
        (
            silent(),
            Reason::NotListed(id),
            State::HeldBack,
            Some(DeletionHeldBack),
        ),
        (
            silent(),
            Reason::Marked("proxmox-ccm/keep"),
            State::HeldBack,
            None,
        ),
    ] {
        let plan = scene.plan_unknown(reason.clone());
        assert_eq!(
            (plan.actions, plan.state, events(&plan.notices)),
            (vec![], state, Vec::from_iter(event)),
            "{reason:?}"
        );
    }
}

#[test]
fn putting_back_a_taint_that_was_lifted_by_hand_initialises_the_node() {
    let lifted = joining().with(|it| it.node.taints.clear());
    let advice = notice::without_provider_id(&lifted.node).fix.unwrap();
    let taint = advice.rsplit(' ').next().unwrap();
    assert_eq!(
        lifted.settled().taint(taint).settled().node,
        initialised().node
    );
}
