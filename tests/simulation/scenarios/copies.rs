//! A copy of its guest keeps a Node.

use super::*;
use crate::cluster::Condition;

#[test]
fn a_copy_keeps_the_node_running_or_not() {
    for at in [COPY, At(WEST, 101)] {
        lab()
            .at_once(copy(at, Health::Silent))
            .after([Rename(at, "other".into()), Destroy(WORKER)])
            .assert_kept(is!(Stale(_)))
            .after([Stop(at)])
            .assert_kept(is!(StoppedCopy(_)))
            .after([MakeTemplate(at)])
            .assert_deleted("is free");
    }
}

#[test]
fn a_copy_that_was_never_started_is_found_and_is_not_forgotten_with_its_host() {
    let mut world = lab();
    world.after([Restore(WORKER, COPY, 2), Rename(COPY, "other".into())]);
    world.after([Destroy(WORKER), NewLeader]);
    world.assert_kept(is!(StoppedCopy(guest) if *guest == id(COPY)));
    world.come_to_rest();
    world.after([SetHost(EAST, 2, Condition::Dead)]);
    world.assert_kept(is!(StoppedCopy(_)));
    world.after([SetHost(EAST, 2, Condition::Up), Destroy(COPY)]);
    world.assert_deleted("is free");
}

#[test]
fn a_copy_that_comes_between_the_two_readings_is_found() {
    let mut world = silent();
    world.at_once([Destroy(WORKER), Reload]).run(seconds(3));
    world.after(copy(COPY, Health::Silent));
    world.assert_kept(is!(Stale(_)));
}

#[test]
fn a_copy_on_an_offline_host_may_be_running_also_for_a_new_leader() {
    for end in [Stop(WORKER), Destroy(WORKER)] {
        for leader in [Reload, NewLeader] {
            let mut world = silent();
            world.config.lifecycle.out_of_service_after = Some(seconds(30));
            world.after(copy(COPY, Health::Silent)).after([end.clone()]);
            world.after([SetHost(EAST, 2, Condition::CutOff), leader]);
            assert!(!world.after([]).worker().has_taint(Taint::OUT_OF_SERVICE));
        }
    }
}

#[test]
fn beside_its_own_guest_a_stopped_copy_holds_off_no_taint() {
    let mut world = lab();
    world.config.lifecycle.out_of_service_after = Some(seconds(30));
    world.after([Reload, Restore(WORKER, COPY, 2), Stop(WORKER)]);
    assert_eq!(world.taints(), [Taint::SHUTDOWN, Taint::OUT_OF_SERVICE]);
}

#[test]
fn the_proof_finds_a_copy_behind_the_unchanged_row_of_a_reused_vmid() {
    let mut world = lab();
    world.after([bystander(COPY, "other", Make::Vm), SILENCE]);
    // A search, for a Node that matches nothing, reads the bystander.
    world.after([vm(At(WEST, 100), 0, "lost"), Hide(At(WEST, 100), true)]);
    world.after([DeleteNode("lost".into()), StallStatistics(EAST, true)]);
    world.at_once([Destroy(COPY)]);
    world.at_once(copy(COPY, Health::Silent));
    world.after([Destroy(WORKER)]).assert_kept(is!(Stale(_)));
}

#[test]
fn the_proof_waits_for_no_host_or_region_that_cannot_be_read() {
    lab()
        .after([bystander(COPY, "other", Make::Vm)])
        .at_once([
            SetHost(EAST, 2, Condition::Hanging),
            SetHost(WEST, 0, Condition::Dead),
        ])
        .after([Destroy(WORKER)])
        .assert_deleted("is free");
}

#[test]
fn a_host_that_fails_slowly_for_each_guest_holds_up_no_proof() {
    let mut world = silent();
    world.after((200..220).map(|vmid| bystander(At(EAST, vmid), "other", Make::Vm)));
    world.at_once([Ail(EAST, 2, true), Destroy(WORKER), NewLeader]);
    world.run(seconds(20));
    world.assert_deleted("is free");
}

#[test]
fn a_copy_that_was_seen_running_is_not_forgotten_when_it_cannot_be_read() {
    for fault in [SetHost(EAST, 2, Condition::Hanging), Ail(EAST, 2, true)] {
        for (make, name) in [(Make::Vm, "other"), (Make::Container, "worker")] {
            lab_with(make, Joins::Tainted)
                .at_once(copy(COPY, Health::Silent))
                .after([Rename(COPY, name.into()), Destroy(WORKER)])
                .after([fault.clone()])
                .assert_kept(is!(Unreadable(guest, _) if *guest == id(COPY)))
                .after([
                    SetHost(EAST, 2, Condition::Up),
                    Ail(EAST, 2, false),
                    Destroy(COPY),
                ])
                .assert_deleted("is free");
        }
    }
}

#[test]
fn a_copy_that_is_being_restored_live_runs() {
    let mut world = lab();
    world
        .at_once([Restore(WORKER, COPY, 2), SetKubelet(COPY, Health::Silent)])
        .after([StartLive(COPY), Stop(WORKER)])
        .assert_kept(is!(Locked(guest, _) if *guest == id(COPY)));
    assert_eq!(world.taints(), [""; 0]);
    assert_eq!(world.after([Destroy(WORKER)]).deletions().len(), 0);
}

#[test]
fn without_a_uuid_a_running_namesake_may_be_a_copy() {
    for make in [Make::Container, Make::WithoutUuid] {
        let mut world = lab_with(make, Joins::Tainted);
        world.at_once(copy(COPY, Health::Silent));
        world.after([Destroy(WORKER)]).requests.clear();
        world.after([]).assert_kept(is!(Namesake(_)));
        assert!(!world.requests.contains(&"nextid"), "the proof is repeated");
        world.after([Stop(COPY)]).assert_deleted("is free");
    }
}

#[test]
fn a_stopped_guest_with_a_running_namesake_stays_in_service_and_comes_to_rest() {
    let mut world = lab_with(Make::WithoutUuid, Joins::Tainted);
    world.config.lifecycle.out_of_service_after = Some(seconds(30));
    world.after([Reload]).at_once(copy(COPY, Health::Silent));
    world.after([Stop(WORKER)]).after([]).come_to_rest();
    assert_eq!(world.taints(), [Taint::SHUTDOWN]);
    world.requests.clear();
    world.after([]).assert_kept(is!(Namesake(_)));
    assert!(!world.requests.contains(&"quorum"));
}

#[test]
fn a_record_of_another_machine_does_not_rule_out_a_namesake() {
    lab()
        .after([
            Create(COPY, 2, "worker".into(), Make::Container, Joins::Tainted),
            Destroy(WORKER),
        ])
        .after([SetKubelet(COPY, Health::Silent)])
        .assert_kept(is!(Namesake(_)));
}

#[test]
fn a_node_with_no_uuid_goes_only_if_its_guest_had_none() {
    lab_with(Make::WithoutUuid, Joins::Tainted)
        .after([Destroy(WORKER)])
        .assert_deleted("is free");

    let mut world = silent();
    world.store.edit("worker", |node| node.system_uuid = None);
    world.after([Destroy(WORKER)]).assert_kept(is!(NoUuid));
}

#[test]
fn a_later_deletion_finds_a_copy_that_took_a_vmid_between_two_listings() {
    let faults = [
        Reload,
        StallHost(EAST, 2, true),
        RestartPmxcfs(EAST, 0, Time::ZERO),
    ];
    for fault in faults {
        for pause in 0..12 {
            let (mut world, first) = (silent(), At(EAST, 103));
            world.clusters[EAST].statistics_lag = true;
            // Among few guests every config is read again anyway.
            world.at_once(
                (200..240)
                    .map(|vmid| Create(At(EAST, vmid), 1, "other".into(), Make::Vm, Joins::Never)),
            );
            world.after([bystander(COPY, "other", Make::Vm), vm(first, 0, "first")]);
            world.after([Destroy(first)]).run(seconds(pause));
            assert_eq!(world.deletions().len(), 1);

            world.at_once([fault.clone(), Destroy(COPY)]);
            world.at_once(copy(COPY, Health::Silent));
            world.after([Rename(COPY, "other".into()), Destroy(WORKER)]);
            assert_eq!(world.deletions().len(), 1, "{fault:?}, {pause} s");
        }
    }
}

#[test]
fn an_unread_vm_with_its_name_may_be_a_running_copy() {
    for fault in [SetHost(EAST, 2, Condition::Hanging), Ail(EAST, 2, true)] {
        for end in [Stop(WORKER), Destroy(WORKER)] {
            let mut world = silent();
            world.config.lifecycle.out_of_service_after = Some(seconds(30));
            world.after(copy(COPY, Health::Silent));
            world.after([fault.clone(), NewLeader, end]).after([]);
            assert!(!world.worker().has_taint(Taint::OUT_OF_SERVICE));
        }
    }
}

#[test]
fn a_new_leader_frees_nothing_beside_a_copy_that_ran_on_a_lost_host() {
    let mut world = silent();
    world.config.lifecycle.out_of_service_after = Some(seconds(30));
    world.at_once(copy(COPY, Health::Silent));
    world.after([Rename(COPY, "other".into()), Reload, Stop(WORKER)]);
    world.after([SetHost(EAST, 2, Condition::CutOff)]);
    assert_eq!(world.after([NewLeader]).taints(), [Taint::SHUTDOWN]);
}

#[test]
fn a_new_leader_knows_of_a_copy_that_it_cannot_read() {
    for (at, host) in [(COPY, 2), (At(WEST, 101), 0)] {
        let mut world = lab();
        world.after([Restore(WORKER, at, 2), Rename(at, "other".into())]);
        world.after([Destroy(WORKER)]);
        world.after([SetHost(at.0, host, Condition::Dead), NewLeader]);
        world.assert_kept(is!(HostOffline(..) | UnreadCopy(_)));
        world.after([SetHost(at.0, host, Condition::Up), Destroy(at)]);
        world.assert_deleted("is free");
    }
}
