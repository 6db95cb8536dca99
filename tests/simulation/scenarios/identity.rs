//! Which guest is a Node's.

use proxmox_ccm::config::Provider;
use proxmox_ccm::model::{ProviderId, label};

use super::*;
use crate::cluster::{Condition, STRANGER, uuid};

/// The Node `worker` has registered, and no controller has seen it yet.
fn registered(make: Make, joins: Joins) -> World {
    let mut world = empty();
    world
        .at_once([StopController, worker(make, joins)])
        .run(seconds(10));
    world
}

fn joining() -> World {
    registered(Make::Vm, Joins::Tainted)
}

fn rename(at: At, name: &str) -> Change {
    Rename(at, name.into())
}

#[test]
fn the_uuid_finds_a_guest_of_any_name_and_no_name_overrules_it() {
    joining()
        .after([rename(WORKER, "other"), bystander(COPY, "worker", Make::Vm)])
        .after([NewLeader])
        .assert_initialised_as(WORKER);
}

#[test]
fn a_namesake_with_another_uuid_is_no_match() {
    joining()
        .at_once([Hide(WORKER, true), bystander(COPY, "worker", Make::Vm)])
        .after([NewLeader])
        .assert_uninitialised(is!(NoGuest(_)));
}

#[test]
fn a_byte_swapped_uuid_matches() {
    lab_with(Make::OldFirmware, Joins::Tainted).assert_initialised_as(WORKER);
}

#[test]
fn no_template_stub_or_stopped_guest_is_picked_though_listed_as_running() {
    for (change, why) in [
        (MakeTemplate(WORKER), is!(NoGuest(_))),
        (Lock(WORKER, "create"), is!(NoGuest(_))),
        (Stop(WORKER), is!(NotRunning(_))),
    ] {
        joining()
            .after([StallStatistics(EAST, true), change, NewLeader])
            .assert_uninitialised(why);
    }
}

#[test]
fn a_running_guest_is_picked_though_listed_as_stopped() {
    joining()
        .after([Stop(WORKER)])
        .after([StallStatistics(EAST, true), Start(WORKER), NewLeader])
        .assert_initialised_as(WORKER);
}

#[test]
fn the_live_status_settles_a_tie() {
    joining()
        .after(copy(COPY, Health::Ready))
        .after([StallStatistics(EAST, true), Stop(WORKER), NewLeader])
        .assert_initialised_as(COPY);
}

#[test]
fn of_running_matches_the_one_that_the_provider_id_names_wins() {
    registered(Make::Vm, Joins::WithVmId)
        .after(copy(COPY, Health::Silent))
        .after([rename(WORKER, "other"), NewLeader])
        .assert_initialised_as(WORKER);
}

#[test]
fn of_running_matches_the_only_one_with_the_name_wins() {
    joining()
        .after(copy(COPY, Health::Silent))
        .after([rename(COPY, "other"), NewLeader])
        .assert_initialised_as(WORKER);
}

#[test]
fn a_tie_that_nothing_breaks_is_listed_and_nothing_is_written() {
    let mut world = joining();
    world.after(copy(At(WEST, 101), Health::Silent));
    world.after([NewLeader]);
    world.assert_uninitialised(is!(Ambiguous(all) if *all == [id(WORKER), id(At(WEST, 101))]));
    assert_eq!(world.writes.len(), 0);
}

#[test]
fn a_rival_that_is_slow_to_answer_has_not_lost() {
    for (fault, cure) in [
        (Ail(EAST, 1, true), Ail(EAST, 1, false)),
        (
            SetHost(EAST, 1, Condition::Hanging),
            SetHost(EAST, 1, Condition::Up),
        ),
    ] {
        joining()
            .after(copy(COPY, Health::Silent))
            .after([rename(COPY, "other")])
            .after([fault, NewLeader])
            .assert_uninitialised(is!(Unreadable(guest, _) if *guest == id(WORKER)))
            .after([cure])
            .assert_initialised_as(WORKER);
    }
}

#[test]
fn a_name_does_not_count_while_a_vm_that_cannot_be_read_may_have_the_uuid() {
    joining()
        .after([
            rename(WORKER, "other"),
            bystander(COPY, "worker", Make::Container),
        ])
        .after([Ail(EAST, 1, true), NewLeader])
        .assert_uninitialised(is!(Unreadable(guest, _) if *guest == id(WORKER)))
        .after([Ail(EAST, 1, false)])
        .assert_initialised_as(WORKER);
}

#[test]
fn a_uuid_match_waits_for_no_other_region_and_for_one_time_out_of_a_host() {
    let mut world = joining();
    world.after([
        bystander(COPY, "other", Make::Vm),
        bystander(At(EAST, 103), "worker", Make::Container),
        rename(WORKER, "renamed"),
    ]);
    let hang = |cluster, host| SetHost(cluster, host, Condition::Hanging);
    world.at_once([hang(EAST, 2), hang(WEST, 0), NewLeader]);
    world.run(seconds(9));
    world.assert_initialised_as(WORKER);
}

#[test]
fn a_guest_without_a_uuid_is_matched_by_the_kubelets_provider_id() {
    for make in [Make::Container, Make::WithoutUuid] {
        registered(make, Joins::WithVmId)
            .after([rename(WORKER, "other"), NewLeader])
            .assert_initialised_as(WORKER);
    }
}

#[test]
fn a_guest_without_a_uuid_is_matched_by_its_short_name() {
    for make in [Make::Container, Make::WithoutUuid] {
        registered(make, Joins::Tainted)
            .after([rename(WORKER, "Worker.example.org"), NewLeader])
            .assert_initialised_as(WORKER);
    }
}

#[test]
fn a_name_has_to_be_unique_among_the_hosts_that_are_online() {
    registered(Make::Container, Joins::Tainted)
        .after([bystander(COPY, "worker", Make::Container)])
        .after([NewLeader])
        .assert_uninitialised(is!(Ambiguous(_)))
        .after([SetHost(EAST, 2, Condition::Dead)])
        .assert_initialised_as(WORKER);
}

#[test]
fn a_name_counts_only_once_every_region_has_answered() {
    registered(Make::Container, Joins::Tainted)
        .after([SetHost(WEST, 0, Condition::Dead), NewLeader])
        .assert_uninitialised(is!(Region(region, _) if region.as_str() == "west"))
        .after([SetHost(WEST, 0, Condition::Up)])
        .assert_initialised_as(WORKER);
}

#[test]
fn a_node_once_matched_by_uuid_never_matches_without_one() {
    let mut world = lab();
    let before = world.worker().labels.clone();
    world.after([
        Destroy(WORKER),
        bystander(WORKER, "worker", Make::WithoutUuid),
    ]);
    world.assert_kept(is!(Rebuilt(_)));
    assert_eq!(world.worker().labels, before);
}

#[test]
fn both_forms_of_provider_id_are_read_in_every_mode() {
    for provider in [Provider::Default, Provider::Capmox] {
        for (joins, id) in [
            (Joins::WithVmId, WORKER.provider_id()),
            (Joins::WithUuid, ProviderId::Uuid(uuid(1))),
        ] {
            let mut world = registered(Make::Vm, joins);
            world.config.features.provider = provider;
            let node = world.after([NewLeader]).worker();
            let state = (&node.provider_id, node.labels.get(label::HOST));
            assert_eq!(state, (&id, Some("pve1")));
            assert!(!node.is_uninitialized());
        }
    }
}

#[test]
fn a_node_that_joins_with_a_stale_provider_id_is_not_initialised() {
    lab_with(Make::Vm, Joins::As("proxmox://east/100"))
        .assert_uninitialised(is!(Stale(guest) if *guest == id(WORKER)));
}

#[test]
fn a_stale_node_is_not_relabelled_tainted_or_deleted() {
    let mut world = lab();
    let writes = world.writes.len();
    world.at_once(copy(COPY, Health::Silent));
    world.after([Stop(WORKER), Resize(WORKER, 8)]);
    world.after([Destroy(WORKER)]);
    world.assert_kept(is!(Stale(guest) if *guest == id(COPY)));
    assert!(!world.has_changed_a_node_since(writes));
}

#[test]
fn an_id_comes_from_facts_read_after_the_node_was_seen() {
    let mut world = lab();
    world.at_once([StallStatistics(EAST, true), DeleteNode("worker".into())]);
    world.at_once(copy(COPY, Health::Ready));
    world.after([Destroy(WORKER), bystander(WORKER, "worker", Make::Vm)]);
    assert_eq!(world.names(), ["witness", "worker"]);
    world.assert_initialised_as(COPY);
}

#[test]
fn a_node_that_matches_nothing_holds_up_no_other() {
    let mut world = joining();
    world.at_once([Hide(WORKER, true), vm(WITNESS, 0, "witness"), NewLeader]);
    world.run(seconds(6));
    assert!(!world.store.nodes["witness"].view.is_uninitialized());
}

#[test]
fn a_config_that_did_not_match_is_read_again_though_the_listing_shows_no_change() {
    let mut world = registered(Make::Vm, Joins::Untainted);
    world.after([bystander(At(STRANGER, 101), "worker", Make::Vm)]);
    world.at_once([
        Migrate(At(STRANGER, 101), 1),
        SetRoute(EAST, 0, Route::Stranger),
    ]);
    world.run(seconds(10));
    for cluster in [EAST, STRANGER] {
        world.clusters[cluster].database.statistics.clear();
        world.apply(StallStatistics(cluster, true));
    }
    world.after([NewLeader]).assert_kept(is!(NoGuest(_)));
    world.after([SetRoute(EAST, 0, Route::Host(0))]);
    assert_eq!(world.worker().labels.get(label::HOST), Some("pve1"));
}

#[test]
fn a_reused_vmid_whose_row_changes_during_the_search_is_read_before_a_name_counts() {
    let mut world = empty();
    world.at_once((1000..1050).map(|vmid| bystander(At(EAST, vmid), "other", Make::Vm)));
    world.after([
        bystander(WORKER, "old", Make::Vm),
        bystander(COPY, "worker", Make::Container),
    ]);
    // A search, for a Node that matches nothing, reads them all.
    world.after([vm(WITNESS, 0, "lost"), Hide(WITNESS, true)]);
    world.after([DeleteNode("lost".into())]);
    let successor = Create(WORKER, 2, "worker".into(), Make::Vm, Joins::Tainted);
    world.at_once([StallStatistics(EAST, true), Destroy(WORKER), successor]);
    world.at_once([rename(WORKER, "new")]).run(seconds(6));
    world
        .after([StallStatistics(EAST, false)])
        .assert_initialised_as(WORKER);
}

#[test]
fn a_guest_that_was_replaced_while_the_statistics_stood_still_is_read_again() {
    for replaced_after in [1, 60].map(seconds) {
        let mut world = empty();
        world.at_once([vm(WORKER, 1, "worker")]).run(seconds(30));
        world
            .at_once([StallStatistics(EAST, true)])
            .run(replaced_after);
        world.at_once([
            Destroy(WORKER),
            bystander(WORKER, "worker", Make::Vm),
            Migrate(WORKER, 1),
        ]);
        world.config.controllers.lifecycle = false;
        // Its uptime is then longer than the last one listed.
        world.at_once([Reload]).run(seconds(180));
        world
            .after([StallStatistics(EAST, false)])
            .assert_kept(is!(OtherMachine(_)));
    }
}

#[test]
fn the_agent_of_a_vm_that_took_its_vmid_and_its_row_gives_it_no_address() {
    let mut world = lab_with(Make::Vm, Joins::WithoutNodeIp);
    let addresses = world.worker().addresses.clone();
    world.after([bystander(COPY, "other", Make::Vm)]);
    world.at_once([StallHost(EAST, 1, true), Destroy(WORKER)]);
    world.at_once([Restore(COPY, WORKER, 1), Rename(WORKER, "worker".into())]);
    world.delays.grace = seconds(600);
    assert_eq!(world.after([Start(WORKER)]).worker().addresses, addresses);
}

#[test]
fn a_guest_that_is_destroyed_while_its_node_waits_for_slow_answers_gives_no_provider_id() {
    let mut world = registered(Make::OldFirmware, Joins::Tainted);
    let hang = |host| SetHost(EAST, host, Condition::Hanging);
    world.after([bystander(COPY, "other", Make::Vm)]);
    // The search for a better match times out, and then the reading of HA's groups.
    world.at_once([hang(2), NewLeader]).run(seconds(1));
    world.after([Destroy(WORKER), hang(0)]);
    assert_eq!(world.worker().provider_id, ProviderId::Unset);
}

#[test]
fn a_guest_without_a_uuid_does_not_stand_in_while_another_regions_listing_is_late() {
    let mut world = lab_with(Make::WithoutUuid, Joins::Tainted);
    // A standalone host is listed at each of its URLs in turn.
    world.clusters[WEST] = Cluster::new(1, vec![Route::Host(0); 2], Rights::VmAudit);
    (world.delays.proxmox, world.delays.fixed) = (Duration::from_millis(800), true);
    world.after([NewLeader, SILENCE, vm(At(WEST, 100), 0, "worker")]);
    let writes = world.writes.len();
    world.after([]).assert_kept(is!(Stale(_)));
    assert_eq!(world.writes.len(), writes);
}
