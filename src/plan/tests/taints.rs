//! What follows a guest's tags, and what follows its power.

use super::*;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown:NoSchedule";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
const OTHER_GPU_TAINT: &str = "nvidia.com/gpu=reserved:NoSchedule";

fn silent(power: Power) -> Scene {
    initialised().ready(Ready::Unknown).power(power)
}

#[test]
fn what_a_tag_gave_goes_with_it() {
    let tagged = initialised().tags(&["gpu", "other"]).settled();
    assert_eq!(
        (tagged.values(["gpu"]), tagged.taints()),
        (["yes"], vec![GPU_TAINT.into()])
    );
    assert_eq!(tagged.tags(&["other"]).settled().node, initialised().node);
}

#[test]
fn of_two_tags_for_one_key_the_later_wins_and_the_other_takes_over() {
    let rule = TagRule {
        labels: [("gpu".into(), "big".into())].into(),
        taints: vec![OTHER_GPU_TAINT.parse().unwrap()],
    };
    let scene = initialised().features(|it| it.tags.extend([("h100".into(), rule)]));
    let both = scene.tags(&["gpu", "h100"]).settled();
    assert_eq!(
        (both.values(["gpu"]), both.taints()),
        (["big"], vec![OTHER_GPU_TAINT.into()])
    );
    let one = both.tags(&["gpu"]).settled();
    assert_eq!(
        (one.values(["gpu"]), one.taints()),
        (["yes"], vec![GPU_TAINT.into()])
    );
}

#[test]
fn somebody_elses_label_and_taint_outlast_a_tag_for_the_same_keys() {
    let by_hand = initialised().label("gpu", "no").taint(OTHER_GPU_TAINT);
    let after = by_hand.clone().tags(&["gpu"]).settled().tags(&[]).settled();
    assert_eq!(after.node, by_hand.node);
}

#[test]
fn what_a_deleted_rule_gave_stays() {
    let scene = initialised()
        .tags(&["gpu"])
        .settled()
        .features(|it| it.tags.clear())
        .settled();
    assert_eq!(
        (scene.values(["gpu"]), scene.taints()),
        (["yes"], vec![GPU_TAINT.into()])
    );
}

#[test]
fn a_forged_record_removes_no_taint_that_we_could_not_have_written() {
    let taints = [
        "quarantine:NoExecute",
        OTHER_GPU_TAINT,
        "node.kubernetes.io/out-of-service=admin:NoExecute",
    ];
    let scene = taints
        .iter()
        .fold(initialised(), |scene, taint| scene.taint(taint));
    let ids: Vec<_> = scene.node.taints.iter().map(Taint::id).collect();
    let forged = scene.claiming(&Vec::from_iter(ids.iter().map(String::as_str)));
    assert_eq!(forged.settled().taints(), taints);
}

#[test]
fn only_a_stopped_guests_unready_node_of_ours_is_tainted() {
    for (scene, expected) in [
        (silent(Power::Stopped), &[SHUTDOWN][..]),
        (silent(Power::Stopped).ready(Ready::False), &[SHUTDOWN]),
        (silent(Power::OutOfService), &[SHUTDOWN, OUT_OF_SERVICE]),
        (silent(Power::Running), &[]),
        (silent(Power::OutOfService).ready(Ready::True), &[]),
        (silent(Power::OutOfService).id("k3s://worker"), &[]),
        (
            silent(Power::OutOfService).with(|it| it.config.controllers.lifecycle = false),
            &[],
        ),
    ] {
        assert_eq!(scene.settled().taints(), expected);
    }
}

#[test]
fn out_of_service_goes_when_the_guest_runs_and_shutdown_when_the_node_is_ready() {
    let scene = silent(Power::OutOfService).settled();
    assert_eq!(scene.clone().power(Power::Stopped).plan().actions, []);
    assert_eq!(scene.plan_unknown(Reason::NoHome).actions, []);
    let booting = scene.power(Power::Running).settled();
    assert_eq!(booting.taints(), [SHUTDOWN]);
    assert_eq!(
        booting.ready(Ready::True).settled().node,
        initialised().node
    );
}

#[test]
fn a_ready_node_loses_both_without_a_word_from_proxmox() {
    let scene = silent(Power::OutOfService).settled().ready(Ready::True);
    let plan = while_waiting(&scene.node, &scene.config);
    assert_eq!(scene.after(&plan).taints(), NONE);
}

#[test]
fn an_administrators_out_of_service_taint_stays() {
    let scene = silent(Power::OutOfService).taint(OUT_OF_SERVICE).settled();
    let back = scene.power(Power::Running).ready(Ready::True).settled();
    assert_eq!(back.taints(), [OUT_OF_SERVICE]);
}
