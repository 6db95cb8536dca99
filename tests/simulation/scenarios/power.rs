//! The shutdown taint and the out-of-service taint.

use proxmox_ccm::model::Marks;

use super::*;
use crate::cluster::Condition;

const NONE: [&str; 0] = [];
const SHUT_DOWN: [&str; 1] = [Taint::SHUTDOWN];
const OUT_OF_SERVICE: [&str; 2] = [Taint::SHUTDOWN, Taint::OUT_OF_SERVICE];

/// `worker` is `Unknown`, its VM runs, and `out_of_service_after` is a minute.
fn silent() -> World {
    let mut world = lab();
    world.config.lifecycle.out_of_service_after = Some(seconds(60));
    world.after([Reload, SILENCE]);
    world
}

#[test]
fn the_shutdown_taint_comes_with_not_ready_and_goes_with_ready() {
    let mut world = lab();
    world.at_once([Stop(WORKER)]).run(seconds(25));
    assert_eq!(world.taints(), NONE);
    assert_eq!(world.after([]).after([]).taints(), SHUT_DOWN);
    assert_eq!(world.after([SILENCE, Start(WORKER)]).taints(), SHUT_DOWN);
    let back = [
        SetRights(EAST, Rights::Revoked),
        SetKubelet(WORKER, Health::Ready),
    ];
    assert_eq!(world.after(back).taints(), NONE);
}

#[test]
fn the_guests_own_host_is_believed_and_not_the_statistics() {
    let mut world = silent();
    world.at_once([StallStatistics(EAST, true), Stop(WORKER)]);
    world.run(seconds(15));
    assert_eq!(world.taints(), SHUT_DOWN);

    let mut world = lab();
    world.at_once([Stop(WORKER)]).run(seconds(10));
    world.after([StallStatistics(EAST, true), SILENCE, Start(WORKER)]);
    assert_eq!(world.taints(), NONE);
}

#[test]
fn no_taint_comes_from_a_host_that_is_unreachable_or_has_no_quorum() {
    use Condition::{CutOff, Dead, Hanging, LooksStandalone};
    for rights in BOTH_TOKENS {
        for condition in [Dead, Hanging, CutOff, LooksStandalone] {
            for route in [Route::Host(0), Route::Host(1), Route::BalancedByRequest] {
                let mut world = silent();
                world.at_once([SetRights(EAST, rights), SetRoute(EAST, 0, route)]);
                world.after([SetHost(EAST, 1, condition), Stop(WORKER)]);
                assert_eq!(world.taints(), NONE, "{rights:?} {condition:?} {route:?}");
            }
        }
    }
}

#[test]
fn no_taint_comes_during_a_backup_or_while_a_copy_runs() {
    let backup = vec![Lock(WORKER, "backup")];
    for changes in [backup, copy(COPY, Health::Silent).into()] {
        assert_eq!(
            silent().at_once(changes).after([Stop(WORKER)]).taints(),
            NONE
        );
    }
}

#[test]
fn what_was_read_at_the_slow_pace_gives_no_taint() {
    let mut world = silent();
    world
        .at_once(copy(COPY, Health::Silent))
        .after([Stop(WORKER)]);
    world.run(seconds(1800));
    let mut polls = (0..40).map(|_| world.requests_in(seconds(9)));
    assert!(polls.any(|requests| requests.contains(&"status")));
    // Only the copy's row changes, so the worker's own VM is still remembered as stopped.
    world.at_once([StallHost(EAST, 1, true), Start(WORKER), Stop(COPY)]);
    let writes = world.writes.len();
    assert_eq!(world.after([]).taints(), NONE);
    assert!(!world.has_changed_a_node_since(writes));
}

#[test]
fn out_of_service_comes_after_the_period_and_goes_once_the_guest_runs() {
    let mut world = silent();
    world.at_once([Stop(WORKER)]).run(seconds(60));
    assert_eq!(world.taints(), SHUT_DOWN);
    world.run(seconds(10));
    assert_eq!(world.taints(), OUT_OF_SERVICE);
    world.at_once([Start(WORKER)]).run(seconds(10));
    assert_eq!(world.taints(), SHUT_DOWN);
}

#[test]
fn any_other_reading_restarts_the_clock() {
    let host = |condition| SetHost(EAST, 1, condition);
    for (begin, end) in [
        (Start(WORKER), Stop(WORKER)),
        (Lock(WORKER, "backup"), Unlock(WORKER)),
        (Lock(WORKER, "suspended"), Unlock(WORKER)),
        (Hide(WORKER, true), Hide(WORKER, false)),
        (host(Condition::CutOff), host(Condition::Up)),
        (StopController, NewLeader),
    ] {
        let mut world = silent();
        world.at_once([Stop(WORKER)]).run(seconds(40));
        world.at_once([begin.clone()]).run(seconds(10));
        world.at_once([end]).run(seconds(59));
        assert_eq!(world.taints(), SHUT_DOWN, "{begin:?}");
        assert_eq!(world.after([]).taints(), OUT_OF_SERVICE, "{begin:?}");
    }
}

#[test]
fn a_hibernated_vm_is_never_out_of_service() {
    assert_eq!(silent().after([Hibernate(WORKER)]).taints(), SHUT_DOWN);
}

#[test]
fn a_node_marked_keep_is_never_out_of_service() {
    let keep = Marks {
        keep: true,
        ..Marks::default()
    };
    let changes = [Mark("worker".into(), keep), Stop(WORKER)];
    assert_eq!(silent().after(changes).taints(), SHUT_DOWN);
}

#[test]
fn a_node_whose_lease_changes_is_never_out_of_service() {
    let mut world = silent();
    world.at_once(copy(COPY, Health::NotReady));
    world.after([Hide(COPY, true), Stop(WORKER)]);
    assert_eq!(world.taints(), SHUT_DOWN);
}

#[test]
fn a_copy_behind_the_unchanged_row_of_a_reused_vmid_prevents_out_of_service() {
    let mut world = silent();
    world.after([bystander(COPY, "other", Make::Vm)]);
    world.at_once([StallStatistics(EAST, true), Stop(WORKER)]);
    world.run(seconds(30));
    world.at_once([Destroy(COPY)]);
    world.after(copy(COPY, Health::Silent));
    assert_eq!(world.taints(), SHUT_DOWN);
}

#[test]
fn an_administrators_out_of_service_taint_stays() {
    let mut world = silent();
    let taint = |node: &mut NodeView| node.taints.push(Taint::out_of_service());
    world.store.edit("worker", taint);
    world.after([Stop(WORKER)]);
    world.after([Start(WORKER), SetKubelet(WORKER, Health::Ready)]);
    assert_eq!(world.taints(), [Taint::OUT_OF_SERVICE]);
}

#[test]
fn a_quorum_that_cannot_be_asked_holds_back_the_taint_and_no_other_node() {
    let mut world = silent();
    world.clusters[EAST].quorum_fails = true;
    world.after([Stop(WORKER)]).assert_kept(is!(Region(..)));
    assert_eq!(world.taints(), NONE);
    world.at_once([vm(COPY, 2, "new")]).run(seconds(6));
    assert!(!world.store.nodes["new"].view.is_uninitialized());
    assert!(
        world
            .said
            .iter()
            .all(|(name, notice)| &**name != "new" || !notice.warning)
    );
}

#[test]
fn the_period_begins_when_the_node_could_get_the_taint() {
    let mut world = lab();
    world.after([Stop(WORKER)]).after([]).after([]);
    world.config.lifecycle.out_of_service_after = Some(seconds(60));
    world.at_once([Reload]).run(seconds(59));
    assert_eq!(world.taints(), SHUT_DOWN);
    assert_eq!(world.after([]).taints(), OUT_OF_SERVICE);
}

#[test]
fn a_lifted_shutdown_taint_does_not_come_back_on_an_old_reading() {
    // With one of these, the taint is lifted while the next poll's listing is on its way.
    for offset in 0..20 {
        let mut world = lab();
        world.after([Stop(WORKER)]).run(seconds(offset));
        (world.delays.proxmox, world.delays.fixed) = (seconds(6), true);
        world.at_once([StallStatistics(EAST, true), Start(WORKER), SILENCE]);
        world.run(seconds(10));
        let writes = world.writes.len();
        assert_eq!(world.after([Meddle(true)]).taints(), NONE);
        assert!(!world.has_changed_a_node_since(writes), "{offset}");
    }
}
