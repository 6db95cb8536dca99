//! The out-of-service taint for the Nodes of a host that HA has fenced, rule by rule.

use proxmox_ccm::model::{Drain, EventReason, Marks, ProviderId};

use super::*;
use crate::cluster::Condition::{self, CutOff, Dead, Isolated, Unplugged};
use crate::ha::Order::{self, *};

/// Arms pve1, the host of `worker`.
const ANCHOR: At = At(EAST, 201);

fn ha(order: Order) -> Change {
    Ha(EAST, order)
}

fn pve1(condition: Condition) -> Change {
    SetHost(EAST, 1, condition)
}

/// `worker` is `Unknown`, and its VM runs. HA's manager is on pve2, and pve1 is idle.
fn idle() -> World {
    let mut world = lab();
    world.config.lifecycle.out_of_service_when_fenced = true;
    let anchor = Create(ANCHOR, 1, "anchor".into(), Make::Vm, Joins::Never);
    let rights = SetRights(EAST, Rights::SysAudit);
    world.after([Reload, rights, anchor, ha(Disarm(false)), SILENCE]);
    world.said.clear();
    world
}

fn armed() -> World {
    let mut world = idle();
    world.after([ha(Manage(ANCHOR.1))]);
    world
}

impl World {
    fn is_freed(&self) -> bool {
        self.worker().has_taint(Taint::OUT_OF_SERVICE)
    }

    fn much_later(&mut self, changes: impl IntoIterator<Item = Change>) -> &mut Self {
        self.at_once(changes).run(seconds(600));
        self
    }

    fn events(&self, reason: EventReason) -> Vec<&str> {
        let said = self.said.iter().filter(|(_, it)| it.event == Some(reason));
        said.map(|(_, notice)| &*notice.message).collect()
    }

    /// One Event has said what is lacking, and what to do.
    #[track_caller]
    fn assert_lacks(&self, words: &str) {
        assert!(!self.is_freed(), "it has the taint");
        let events = self.events(EventReason::OutOfServiceHeldBack);
        assert!(
            matches!(events[..], [only] if only.contains(words)),
            "{events:?}"
        );
    }
}

#[test]
fn an_armed_hosts_node_is_freed_after_two_minutes_and_within_150_seconds() {
    for loss in [Dead, Unplugged, CutOff] {
        let mut world = armed();
        world.at_once([pve1(loss)]).run(seconds(119));
        assert!(!world.is_freed(), "{loss:?}");
        world.run(seconds(31));
        assert!(world.is_freed(), "{loss:?}");
        let proof = world.events(EventReason::OutOfService)[0];
        assert!(proof.contains("pve1") && proof.contains("201"), "{proof}");
        assert_eq!(world.events(EventReason::OutOfServiceHeldBack), [""; 0]);
    }
}

#[test]
fn the_two_minutes_begin_with_the_hosts_loss_and_not_with_the_nodes_silence() {
    let mut world = armed();
    world.after([SetKubelet(WORKER, Health::Ready)]);
    world.at_once([pve1(Dead)]).run(seconds(119));
    assert!(!world.is_freed());
    world.run(seconds(24));
    assert!(world.is_freed());
}

#[test]
fn a_node_without_our_provider_id_is_freed_and_returns_to_service() {
    for joins in [Joins::As("k3s://other"), Joins::Untainted] {
        let mut world = armed();
        world.after([Create(COPY, 1, "other".into(), Make::Vm, joins)]);
        let is_freed = |world: &World| {
            world.store.nodes["other"]
                .view
                .has_taint(Taint::OUT_OF_SERVICE)
        };
        assert!(is_freed(world.much_later([pve1(Dead)])), "{joins:?}");
        assert!(is_freed(world.after([pve1(Condition::Up)])));
        world.after([SetKubelet(COPY, Health::Silent), Start(COPY)]);
        assert!(!is_freed(&world));
    }
}

#[test]
fn another_node_that_is_alive_there_refuses_for_all() {
    for health in [Health::Ready, Health::NotReady] {
        let mut world = armed();
        world
            .after([vm(COPY, 1, "other")])
            .after([SetKubelet(COPY, health)]);
        world.much_later([ha(BreakWatchdog(1)), pve1(Unplugged)]);
        assert!(!world.is_freed());
        world.assert_said("Node other on that host");
    }
}

#[test]
fn a_node_that_is_ready_in_a_copy_elsewhere_is_no_sign_of_life() {
    let (mut world, restored) = (armed(), At(EAST, 103));
    world.after([vm(COPY, 1, "other")]);
    world.at_once([pve1(Dead), Restore(COPY, restored, 2), Start(restored)]);
    assert!(world.much_later([]).is_freed());
}

#[test]
fn a_copy_on_another_offline_host_may_be_running() {
    let mut world = armed();
    world.after([Restore(WORKER, At(WEST, 301), 1)]);
    world.much_later([SetHost(WEST, 1, Unplugged), pve1(Dead)]);
    world.assert_lacks("VMID 301 in west");
    assert!(world.after([SetHost(WEST, 1, Condition::Up)]).is_freed());
}

#[test]
fn a_running_guest_of_another_node_refuses_for_all_also_at_the_hosts_own_url() {
    let mut world = armed();
    world.clusters[EAST].routes.push(Route::Host(1));
    let keep = Marks {
        keep: true,
        ..Marks::default()
    };
    world.after([vm(COPY, 1, "other"), Stop(WORKER)]);
    world.after([SetKubelet(COPY, Health::Silent), Mark("other".into(), keep)]);
    world.much_later([ha(BreakWatchdog(1)), pve1(Isolated)]);
    world.assert_lacks("still runs guest 102");
}

#[test]
fn a_planned_reboot_is_no_news_until_it_has_taken_too_long() {
    let mut world = lab();
    world.store.edit("worker", |node| {
        let drain =
            r#"{"boot":"","cause":"shutdown","host":"pve1","ours":true,"region":"east","since":1}"#;
        (node.cordoned, node.drain) = (true, Drain::parse(drain).map(Box::new));
    });
    world.after([]).said.clear();
    let warnings = |world: &World| world.said.iter().filter(|it| it.1.warning).count();
    assert_eq!(warnings(world.much_later([pve1(Dead)])), 0);
    world.run(seconds(25 * 60));
    assert_eq!(world.events(EventReason::DeletionHeldBack).len(), 1);
}

#[test]
fn a_leader_that_starts_after_the_loss_needs_no_longer() {
    for without_record in [false, true] {
        let mut world = armed();
        world.much_later([StopController, pve1(Dead)]);
        world.at_once(without_record.then(|| DropRecord("worker".into())));
        world.at_once([NewLeader]).run(seconds(119));
        assert!(!world.is_freed());
        world.run(seconds(31));
        assert!(world.is_freed());
        assert!(!world.after([Recover(WORKER, 2)]).is_freed());
    }
}

#[test]
fn the_taint_stays_until_the_guest_runs_and_costs_no_request_meanwhile() {
    let mut world = armed();
    world.much_later([pve1(Dead)]).requests.clear();
    assert!(world.much_later([]).is_freed());
    assert!(!world.requests.contains(&"manager status"));
    assert!(world.after([pve1(Condition::Up)]).is_freed());
    assert!(!world.after([Start(WORKER)]).is_freed());
}

#[test]
fn nothing_is_asked_or_tainted_without_the_key_or_while_every_host_is_online() {
    let mut world = armed();
    assert!(!world.requests.contains(&"manager status"));
    world.config.lifecycle.out_of_service_when_fenced = false;
    assert!(!world.much_later([Reload, pve1(Dead)]).is_freed());
    assert!(!world.requests.contains(&"manager status"));
    world.assert_said("confirm-down east/pve1");
}

#[test]
fn a_dead_manager_and_a_resource_that_no_host_may_take_only_delay_it() {
    let mut world = armed();
    world.after([SetHost(EAST, 2, Dead)]).after([]);
    world.after([SetHost(EAST, 2, Condition::Up), ha(Pin(ANCHOR.1))]);
    // The manager is on pve1 now.
    world.at_once([pve1(Dead)]).run(seconds(160));
    assert!(!world.is_freed());
    world.run(seconds(50));
    assert!(world.is_freed());
    assert_eq!(world.events(EventReason::OutOfServiceHeldBack), [""; 0]);
}

#[test]
fn a_longer_out_of_service_after_is_the_period() {
    let mut world = armed();
    world.config.lifecycle.out_of_service_after = Some(seconds(300));
    world.at_once([Reload, pve1(Dead)]).run(seconds(299));
    assert!(!world.is_freed());
    world.run(seconds(31));
    assert!(world.is_freed());
}

#[test]
fn the_proof_wants_quorum_and_a_manager_that_works_and_is_armed() {
    for (change, lack) in [
        (SetHost(EAST, 2, Dead), "quorum"),
        (ha(StallManager(true)), "manager"),
        (ha(Disarm(true)), "disarmed"),
        (SetRights(EAST, Rights::VmAudit), "permission"),
    ] {
        let mut world = armed();
        world
            .after([StopController, pve1(Dead)])
            .after([])
            .after([change]);
        world.much_later([NewLeader]).assert_lacks(lack);
    }
}

#[test]
fn the_proof_does_not_take_a_minoritys_word() {
    let mut world = armed();
    world.much_later([StopController, pve1(Dead)]);
    world.at_once([SetHost(EAST, 0, Condition::ForcedQuorum), NewLeader]);
    world.much_later([]).assert_lacks("quorum");
}

#[test]
fn an_idle_host_is_never_reset_though_ha_calls_it_fenced() {
    let mut world = idle();
    world.after([ha(KeepStopped(ANCHOR.1))]);
    world.after([pve1(Dead), pve1(Condition::Up), Start(WORKER)]);
    world
        .much_later([pve1(Unplugged)])
        .assert_lacks("not armed");
    assert_ne!(world.guest(ANCHOR).unwrap().host, 1);
    assert!(world.guest(WORKER).unwrap().running);
    world.assert_said("confirm-down east/pve1");

    world.requests.clear();
    let asked = world.much_later([]).requests.iter();
    assert!(asked.filter(|it| **it == "manager status").count() <= 10);
}

#[test]
fn a_host_that_went_idle_keeps_its_last_result() {
    let mut world = armed();
    world.much_later([ha(Unmanage(ANCHOR.1))]).after([]);
    world.after([Migrate(ANCHOR, 2), ha(Manage(ANCHOR.1))]);
    world
        .much_later([pve1(Unplugged)])
        .assert_lacks("not armed");
}

#[test]
fn an_upgrade_and_maintenance_disarm_a_host() {
    for order in [StopLrm(1), Maintenance(1, true)] {
        let mut world = armed();
        world.after([ha(order)]);
        world
            .much_later([pve1(Unplugged)])
            .assert_lacks("not armed");
        assert!(world.guest(WORKER).unwrap().running, "{order:?}");
    }
}

#[test]
fn an_lrm_with_nothing_to_run_can_be_stopped_without_a_trace() {
    let mut world = armed();
    world.after([ha(Unmanage(ANCHOR.1))]);
    world.much_later([pve1(Unplugged), ha(StopLrm(1))]);
    world.assert_lacks("has not recovered");
    assert!(world.guest(WORKER).unwrap().running);
}

/// The LRM of pve1 is still armed for a guest that was moved by hand, so rule 3 holds at once.
fn armed_for_a_moved_guest() -> World {
    let mut world = armed();
    world.after([ha(Unmanage(ANCHOR.1))]);
    world.after([Migrate(ANCHOR, 2), ha(Manage(ANCHOR.1))]);
    world
}

#[test]
fn the_proof_gives_the_watchdog_its_time() {
    let mut world = armed_for_a_moved_guest();
    world.at_once([pve1(Unplugged)]).run(seconds(55));
    assert!(world.guest(WORKER).unwrap().running && !world.is_freed());
    assert!(world.after([]).is_freed());
}

#[test]
fn a_host_that_rejoins_between_two_readings_starts_the_clock_again() {
    let mut world = armed_for_a_moved_guest();
    for _ in 0..4 {
        world.at_once([pve1(Unplugged)]).run(seconds(50));
        world.at_once([pve1(Condition::Up)]);
        world.clusters[EAST].rearm(1, world.now);
    }
    assert!(world.guest(WORKER).unwrap().running && !world.is_freed());
    assert!(world.after([pve1(Unplugged)]).after([]).is_freed());
}

#[test]
fn a_failed_reading_or_a_new_leader_starts_the_clock_again() {
    let rights = |rights| SetRights(EAST, rights);
    for (begin, end) in [
        (rights(Rights::VmAudit), rights(Rights::SysAudit)),
        (rights(Rights::Revoked), rights(Rights::SysAudit)),
        (SetHost(EAST, 2, CutOff), SetHost(EAST, 2, Condition::Up)),
        (ha(Disarm(true)), ha(Disarm(false))),
        (StopController, NewLeader),
    ] {
        let mut world = armed();
        world.at_once([pve1(Dead)]).run(seconds(80));
        world.at_once([begin.clone()]).run(seconds(25));
        world.at_once([end]).run(seconds(119));
        assert!(!world.is_freed(), "{begin:?}");
        assert!(world.much_later([]).is_freed(), "{begin:?}");
    }
}

#[test]
fn a_guest_that_may_survive_its_host_is_left_alone() {
    for (changes, lack) in [
        (vec![Hibernate(WORKER)], "suspended"),
        (vec![Lock(WORKER, "migrate")], "migrate"),
        (copy(COPY, Health::Silent).into(), "102"),
    ] {
        let mut world = armed();
        world.after(changes).much_later([pve1(Dead)]);
        assert!(!world.is_freed());
        world.assert_said(lack);
    }
}

#[test]
fn the_proof_finds_a_copy_behind_the_unchanged_row_of_a_reused_vmid() {
    let mut world = armed();
    world.after([bystander(COPY, "other", Make::Vm)]);
    world.at_once([StallHost(EAST, 2, true), pve1(Dead)]);
    world.run(seconds(30));
    world
        .at_once([Destroy(COPY)])
        .at_once(copy(COPY, Health::Silent));
    assert!(!world.much_later([]).is_freed());
}

#[test]
fn an_ha_guest_is_left_to_proxmox_whether_or_not_the_listing_shows_it() {
    for unlisted in [false, true] {
        let mut world = armed();
        world.clusters[EAST].ha.unlisted = unlisted;
        world.after([ha(Manage(WORKER.1)), ha(Pin(WORKER.1))]);
        assert!(!world.much_later([pve1(Dead)]).is_freed(), "{unlisted}");
    }
}

#[test]
fn a_reading_of_ha_from_a_host_without_quorum_starts_the_clock_again() {
    let mut world = armed();
    world.at_once([pve1(CutOff), Stop(WORKER)]).run(seconds(80));
    world.clusters[EAST].ha.answered_by = Some(1);
    world.run(seconds(25));
    world.clusters[EAST].ha.answered_by = None;
    world.run(seconds(119));
    assert!(!world.is_freed());
    assert!(world.much_later([]).is_freed());
}

#[test]
fn an_administrators_word_counts_only_with_quorum() {
    let mut world = idle();
    world.at_once([pve1(Dead), SetHost(EAST, 2, Dead)]);
    let engine = &mut world.leader.as_mut().unwrap().engine;
    engine.confirm_down(&id(WORKER).0, &"pve1".into());
    assert!(!world.much_later([]).is_freed());
    assert!(world.after([SetHost(EAST, 2, Condition::Up)]).is_freed());
}

#[test]
fn what_a_host_said_before_it_came_back_does_not_count_in_its_next_absence() {
    let mut world = armed();
    world.much_later([ha(BreakWatchdog(1)), pve1(CutOff)]);
    world.assert_lacks("still runs");
    world.after([pve1(Condition::Up), ha(Unmanage(ANCHOR.1))]);
    world.after([Migrate(ANCHOR, 1), ha(Manage(ANCHOR.1))]);
    assert!(world.much_later([pve1(Dead)]).is_freed());
}

#[test]
fn a_host_that_says_running_is_believed_also_once_it_is_silent() {
    let mut world = armed();
    world.much_later([ha(BreakWatchdog(1)), pve1(CutOff)]);
    world.assert_lacks("still runs");
    world
        .much_later([pve1(Unplugged)])
        .assert_lacks("still runs");
}

#[test]
fn one_silence_stands_for_every_guest_of_the_host() {
    let mut world = armed();
    world.after((110..130).map(|vmid| vm(At(EAST, vmid), 1, &format!("n{vmid}"))));
    world.at_once([pve1(Dead)]).run(seconds(45 + 150));
    let nodes = world.store.nodes.values();
    let freed = nodes.filter(|node| node.view.has_taint(Taint::OUT_OF_SERVICE));
    assert_eq!(freed.count(), 21);
}

#[test]
fn a_node_that_is_kept_or_whose_lease_changes_is_left_alone() {
    let keep = Marks {
        keep: true,
        ..Marks::default()
    };
    let mut world = armed();
    assert!(
        !world
            .much_later([Mark("worker".into(), keep), pve1(Dead)])
            .is_freed()
    );

    let mut world = armed();
    world.at_once(copy(COPY, Health::NotReady));
    assert!(!world.much_later([Hide(COPY, true), pve1(Dead)]).is_freed());
}

#[test]
fn a_namesake_on_the_fenced_host_does_not_stand_in_for_its_guest() {
    let mut world = armed();
    let id = ProviderId::Uuid(world.worker().system_uuid.unwrap());
    world.at_once([StopController, DropRecord("worker".into())]);
    world.store.edit("worker", |node| node.provider_id = id);
    let namesake = Create(COPY, 1, "worker".into(), Make::Vm, Joins::Never);
    world.after([Migrate(WORKER, 2), Hide(WORKER, true), namesake]);
    assert!(!world.much_later([pve1(Dead), NewLeader]).is_freed());
}

#[test]
fn a_new_leaders_clock_runs_while_it_scans_a_crowded_region() {
    let mut world = armed();
    world.at_once((1000..1600).map(|vmid| bystander(At(EAST, vmid), "other", Make::Vm)));
    world.much_later([StopController, pve1(Dead)]);
    world.delays.proxmox = Duration::from_millis(100);
    world.delays.fixed = true;
    world.at_once([NewLeader]).run(seconds(150));
    assert!(world.is_freed());
}
