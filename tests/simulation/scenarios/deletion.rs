//! The rules of deletion, in the order of `docs/safety.md`. Two more are in `copies` and `witness`.

use proxmox_ccm::model::{Labels, Marks, ProviderId, Ready};

use super::*;
use crate::cluster::Condition;

fn mark(set: fn(&mut Marks)) -> Change {
    let mut marks = Marks::default();
    set(&mut marks);
    Mark("worker".into(), marks)
}

fn drop_record() -> Change {
    DropRecord("worker".into())
}

#[test]
fn a_silent_node_goes_within_15_seconds_of_its_vm() {
    for rights in BOTH_TOKENS {
        for joins in [Joins::Tainted, Joins::WithUuid] {
            let mut world = lab_with(Make::Vm, joins);
            world.after([SetRights(EAST, rights), SILENCE]);
            world.at_once([Destroy(WORKER)]).run(seconds(15));
            world.assert_deleted("VMID 101 in east is free");
            assert_eq!(world.names(), ["witness"]);
        }
    }
}

#[test]
fn not_knowing_changes_nothing() {
    for (fault, why) in [
        (Hide(WORKER, true), is!(Hidden(_))),
        (SetRights(EAST, Rights::Nothing), is!(NoWitness(_))),
        (SetRights(EAST, Rights::Revoked), is!(Region(..))),
        (SetHost(EAST, 0, Condition::Hanging), is!(Region(..))),
        (SetHost(EAST, 1, Condition::Hanging), is!(Unreadable(..))),
        (SetHost(EAST, 1, Condition::Dead), is!(HostOffline(..))),
        (RestartPmxcfs(EAST, 0, seconds(600)), is!(NoWitness(_))),
        (Lock(WORKER, "create"), is!(Locked(..))),
    ] {
        let mut world = silent();
        let before = world.worker().clone();
        world.after([fault]).assert_kept(why);
        assert_eq!(*world.worker(), before);
    }
}

#[test]
fn a_node_that_is_not_ours_stays() {
    for (joins, why) in [
        (Joins::Untainted, is!(NoGuest(_))),
        (Joins::As("k3s://worker"), is!(NoGuest(_))),
        (Joins::As("aws:///eu-west-1a/i-0123"), is!(Foreign(_))),
        (Joins::As("proxmox://east/pve1"), is!(Malformed(_))),
        (Joins::As("proxmox://north/101"), is!(Unconfigured(_))),
    ] {
        let mut world = lab_with(Make::Vm, joins);
        world.after([Destroy(WORKER)]);
        assert_eq!(world.names(), ["witness", "worker"], "{joins:?}");
        world.assert_kept(why);
    }
}

#[test]
fn a_marked_node_stays_until_the_mark_goes() {
    for marked in [
        mark(|marks| marks.keep = true),
        mark(|marks| marks.ignore = true),
        mark(|marks| marks.bare_metal = true),
    ] {
        let mut world = lab();
        world.after([marked, Destroy(WORKER)]);
        assert_eq!(world.names(), ["witness", "worker"]);
        world.after([mark(|_| ())]).assert_deleted("is free");
    }
}

#[test]
fn no_node_goes_with_deletion_or_the_lifecycle_controller_off() {
    let mut world = lab();
    world.config.lifecycle.delete_nodes = false;
    world.after([Reload, Destroy(WORKER)]);
    world.assert_kept(is!(DeletionOff));
    world.config.lifecycle.delete_nodes = true;
    world.config.controllers.lifecycle = false;
    assert_eq!(world.after([Reload]).names(), ["witness", "worker"]);
}

#[test]
fn a_uuid_id_needs_the_record_or_the_go_controllers_annotation() {
    let mut world = lab_with(Make::Vm, Joins::WithUuid);
    world.after([Destroy(WORKER), drop_record(), NewLeader]);
    world.assert_deleted("is free");

    let mut world = lab_with(Make::Vm, Joins::WithUuid);
    world.store.edit("worker", |node| node.instance_id = None);
    world.after([Destroy(WORKER), drop_record(), NewLeader]);
    world.assert_kept(is!(NoHome));
}

#[test]
fn a_uuid_id_that_the_kubelet_contradicts_stays() {
    let mut world = lab_with(Make::Vm, Joins::WithUuid);
    let other = ProviderId::Uuid(crate::cluster::uuid(99));
    world.store.edit("worker", |node| node.provider_id = other);
    world
        .after([Destroy(WORKER)])
        .assert_kept(is!(NotListed(_)));
}

/// Its VM is gone, and its kubelet runs on in a copy that the token cannot see.
fn alive_elsewhere(health: Health) -> World {
    let mut world = lab();
    world.at_once(copy(COPY, health));
    world.after([Hide(COPY, true)]);
    world.at_once([Destroy(WORKER)]).run(seconds(25));
    world
}

#[test]
fn a_ready_node_stays() {
    alive_elsewhere(Health::Ready)
        .assert_kept(is!(NotListed(_)))
        .after([])
        .assert_kept(is!(Moved(_)));
}

#[test]
fn a_node_that_is_not_ready_stays_while_its_lease_changes() {
    let mut world = alive_elsewhere(Health::NotReady);
    world.assert_kept(is!(KubeletAlive));

    world.delays.grace = seconds(3600);
    let last = world.store.nodes["worker"].heartbeat;
    world.at_once([Stop(COPY)]).run(seconds(14));
    assert_eq!(world.worker().ready, Ready::False);
    world.after([]).assert_deleted("its kubelet is silent");
    assert!(world.deletions()[0] >= last + seconds(15));
}

#[test]
fn a_lease_that_cannot_be_read_is_not_silence() {
    let mut world = lab();
    world.delays.grace = seconds(3600);
    world.leases_unreadable = true;
    world.after([SetKubelet(WORKER, Health::NotReady)]);
    world.after([Destroy(WORKER)]);
    world.assert_kept(is!(NoHeartbeat(_)));
}

/// `worker` is made and falls silent while pve0, which has never heard of it, is apart.
fn split(condition: Condition, rights: Rights) -> World {
    let mut world = empty();
    world.at_once([SetRights(EAST, rights), SetRoute(EAST, 0, Route::Host(1))]);
    world.after([vm(WITNESS, 0, "witness")]);
    world.after([SetHost(EAST, 0, condition), vm(WORKER, 1, "worker")]);
    world.after([SILENCE]);
    world
}

#[test]
fn a_host_without_quorum_proves_nothing() {
    use Condition::{CutOff, ForcedQuorum, LooksStandalone};
    for condition in [CutOff, LooksStandalone, ForcedQuorum] {
        for rights in BOTH_TOKENS {
            split(condition, rights)
                .after([SetRoute(EAST, 0, Route::Host(0)), NewLeader])
                .assert_kept(is!(NoQuorum(_)));
        }
    }
}

#[test]
fn a_lone_host_is_not_believed_once_others_have_been_seen() {
    let mut world = split(Condition::LooksStandalone, Rights::VmAudit);
    world.after([SetRoute(EAST, 0, Route::Host(0))]);
    let forget_its_host = |node: &mut NodeView| node.labels = Labels::default();
    world.store.edit("worker", forget_its_host);
    world.after([drop_record()]).assert_kept(is!(NoQuorum(_)));
}

#[test]
fn a_lone_host_is_not_believed_about_a_node_that_was_never_initialised() {
    let mut world = empty();
    world.after([vm(WITNESS, 0, "witness")]);
    world.at_once([StopController, SetHost(EAST, 0, Condition::LooksStandalone)]);
    world.after([worker(Make::Vm, Joins::WithVmId)]);
    world
        .after([SILENCE, NewLeader])
        .assert_kept(is!(NoQuorum(_)));
}

#[test]
fn a_balancer_that_spreads_one_connection_gets_every_host_asked() {
    let mut world = silent();
    world.apply(Migrate(WITNESS, 2));
    world.at_once([Destroy(WORKER), SetHost(EAST, 0, Condition::CutOff)]);
    world.at_once([Restore(WORKER, WORKER, 1), Hide(WORKER, true)]);
    world.apply(SetRoute(EAST, 0, Route::BalancedByRequest));
    for _ in 0..3000 {
        // Other people's requests move the balancer on.
        world.clusters[EAST].turn = world.rng.usize(..3);
        world.run(seconds(1));
    }
    // Which of the two depends on the host that it asked last.
    world.assert_kept(is!(Hidden(_) | NoWitness(_)));
    world.assert_said(&Reason::Hidden(id(WORKER)).problem().what);
}

#[test]
fn a_standalone_host_and_a_majority_have_quorum() {
    lab()
        .after([SetHost(EAST, 2, Condition::Dead), Destroy(WORKER)])
        .assert_deleted("is free");

    let mut world = empty();
    world.clusters[EAST].hosts.truncate(1);
    world.after([vm(WITNESS, 0, "witness"), vm(WORKER, 0, "worker")]);
    world.after([Destroy(WORKER)]).assert_deleted("is free");
}

#[test]
fn one_reading_is_not_enough_and_any_other_starts_the_proof_again() {
    let mut world = silent();
    for _ in 0..3 {
        world.at_once([Destroy(WORKER), Reload]);
        world.run(Duration::from_millis(4900));
        world.at_once([Restore(WORKER, WORKER, 1), Hide(WORKER, true)]);
        world.after([]).assert_kept(is!(Hidden(_)));
    }
}

#[test]
fn free_counts_only_if_the_witnesss_vmid_is_then_taken() {
    let mut world = silent();
    world.apply(Hide(WORKER, true));
    for _ in 0..60 {
        // After the quorum, the listing and the witness's config.
        world.ambush = Some((3, RestartPmxcfs(EAST, 0, Duration::from_millis(3))));
        world.run(seconds(1));
    }
    // A restart may fall on a listing too.
    world.assert_kept(is!(Contradicts(_) | NoQuorum(_)));
    world.assert_said(&Reason::Contradicts(id(WORKER).0).problem().what);
}

#[test]
fn a_reused_vmid_proves_it_though_the_statistics_are_the_old_guests() {
    let reuse = |make| vec![Destroy(WORKER), bystander(WORKER, "other", make)];
    for (changes, proof) in [
        (reuse(Make::Vm), "is now another VM"),
        (reuse(Make::Container), "is now a container"),
        (vec![MakeTemplate(WORKER)], "is now a template"),
    ] {
        lab()
            .at_once([StallStatistics(EAST, true)])
            .after(changes)
            .assert_deleted(proof);
    }
}

#[test]
fn a_reused_vmid_proves_nothing_without_a_record_of_a_match_by_uuid() {
    lab()
        .at_once([Destroy(WORKER), bystander(WORKER, "other", Make::Vm)])
        .after([drop_record(), NewLeader])
        .assert_kept(is!(OtherMachine(_)));
}

#[test]
fn a_vm_without_a_uuid_or_with_a_lock_is_not_another_vm() {
    lab()
        .after([
            Destroy(WORKER),
            bystander(WORKER, "other", Make::WithoutUuid),
        ])
        .assert_kept(is!(OtherMachine(_)));
    lab()
        .at_once([Destroy(WORKER), bystander(WORKER, "other", Make::Vm)])
        .after([Lock(WORKER, "rollback")])
        .assert_kept(is!(Locked(..)));
}

#[test]
fn a_vm_rebuilt_under_the_same_name_keeps_its_node() {
    lab()
        .after([Destroy(WORKER), vm(WORKER, 1, "worker"), SILENCE])
        .assert_kept(is!(Rebuilt(_)))
        .after([SetKubelet(WORKER, Health::Ready)])
        .assert_initialised_as(WORKER);
}

#[test]
fn thirty_nodes_go_at_the_configured_pace() {
    let mut world = lab();
    let doomed = || (200..230).map(|vmid| At(EAST, vmid));
    world.after(doomed().map(|at| vm(at, 2, &format!("doomed-{}", at.1))));
    world.after(doomed().map(Destroy)).after([]);
    let times = world.deletions();
    let minutes = times.iter().map(|time| (*time - times[0]).as_secs() / 60);
    assert_eq!(
        Vec::from_iter(minutes),
        [[0; 10], [1; 10], [2; 10]].concat()
    );
}

#[test]
fn a_node_that_registers_again_unseen_survives() {
    let mut world = silent();
    world.at_once([Destroy(WORKER), Reload]).run(seconds(4));
    world.delays.watch = seconds(3600);
    world.at_once(copy(COPY, Health::Ready));
    world.after([Hide(COPY, true)]).assert_kept(is!(Moved(_)));
}

#[test]
fn a_node_that_has_waited_its_turn_is_proven_gone_anew() {
    let mut world = silent();
    world.config.lifecycle.max_deletions_per_minute = 1;
    world.after([Reload, vm(COPY, 2, "first")]);
    world.after([SetKubelet(COPY, Health::Silent)]);
    world.at_once([Destroy(COPY)]).run(seconds(15));
    world
        .after([Destroy(WORKER)])
        .assert_deleted("waits its turn");
    let times = world.deletions();
    assert!(times[1] >= times[0] + seconds(65), "{times:?}");
}

#[test]
fn the_proof_is_logged_even_if_no_reply_ever_says_that_the_node_went() {
    let mut world = silent();
    world.apply(Destroy(WORKER));
    while world.deletions().is_empty() {
        world.run(Duration::from_micros(100));
    }
    world.after([NewLeader]);
    world.assert_deleted("about to delete the Node: VMID 101 in east is free");
}

#[test]
fn a_proxmox_too_slow_for_any_proof_is_reported() {
    let mut world = silent();
    world.after((200..300).map(|vmid| bystander(At(EAST, vmid), "other", Make::Vm)));
    world.delays.proxmox = seconds(6);
    world.after([Destroy(WORKER)]).after([]);
    world.assert_said("answers too slowly");
}

#[test]
fn the_hosts_behind_a_wrong_url_are_forgotten_with_it() {
    let mut world = empty();
    world.clusters[EAST].hosts.truncate(1);
    world.after([vm(WITNESS, 0, "witness"), vm(WORKER, 0, "worker")]);
    world.after([SetRoute(EAST, 0, Route::Stranger)]);
    world.config.clusters[EAST].urls = vec!["https://right.example".into()];
    world.after([SetRoute(EAST, 0, Route::Host(0)), Reload]);
    world.after([Destroy(WORKER)]).assert_deleted("is free");
}
