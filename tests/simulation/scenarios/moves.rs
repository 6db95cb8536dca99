//! A machine that lives on in another Proxmox cluster keeps its Node and its volumes.

use proxmox_ccm::model::{EventReason, Ready};

use super::*;
use crate::cluster::{Condition, STRANGER};

const ABROAD: At = At(STRANGER, 101);
const NEXT_DOOR: At = At(WEST, 101);

impl World {
    fn warnings_of_a_move(&self) -> usize {
        let is_one =
            |it: &&(_, proxmox_ccm::model::Notice)| it.1.event == Some(EventReason::GuestMoved);
        self.said.iter().filter(is_one).count()
    }
}

#[test]
fn its_next_silence_deletes_nothing_under_any_leader() {
    for (to, silence) in [
        (ABROAD, vec![Stop(ABROAD)]),
        (NEXT_DOOR, vec![Stop(NEXT_DOOR)]),
        (
            NEXT_DOOR,
            vec![
                SetHost(WEST, 0, Condition::Dead),
                SetKubelet(NEXT_DOOR, Health::Silent),
            ],
        ),
    ] {
        let mut world = lab();
        world
            .at_once([MoveAway(WORKER, to, 1, true)])
            .run(seconds(60));
        assert!(world.worker().has_moved(), "{to:?}");
        world.at_once(silence).after([NewLeader]).after([]);
        world.assert_kept(is!(Moved(_)));
        assert_eq!(world.warnings_of_a_move(), 1);
    }
}

#[test]
fn the_source_that_stayed_behind_frees_nothing_stopped_or_on_a_dead_host() {
    let mut world = lab();
    world.config.lifecycle.out_of_service_after = Some(seconds(30));
    world.after([Reload, MoveAway(WORKER, ABROAD, 1, false)]);
    world.after([
        Unlock(WORKER),
        SetKubelet(ABROAD, Health::Silent),
        NewLeader,
    ]);
    world.after([]).assert_kept(is!(Moved(_)));
    world.after([SetHost(EAST, 1, Condition::Dead)]);
    assert!(world.assert_kept(is!(Moved(_))).taints().is_empty());
}

#[test]
fn a_container_that_takes_its_vmid_does_not_hide_the_move() {
    let mut world = lab();
    world.after([
        MoveAway(WORKER, ABROAD, 1, true),
        bystander(WORKER, "dns", Make::Container),
    ]);
    world.after([Stop(ABROAD)]).assert_kept(is!(Moved(_)));
}

#[test]
fn all_nodes_may_move_at_once() {
    let mut world = lab();
    let elsewhere = At(STRANGER, 100);
    world.after([bystander(COPY, "nas", Make::Vm)]);
    world.after([
        MoveAway(WITNESS, elsewhere, 0, true),
        MoveAway(WORKER, ABROAD, 1, true),
    ]);
    world.after([Stop(elsewhere), Stop(ABROAD)]);
    assert_eq!(world.names(), ["witness", "worker"]);
}

#[test]
fn once_it_runs_in_its_region_again_it_goes_with_its_guest() {
    for home in [WORKER, COPY] {
        let mut world = lab();
        world.after([MoveAway(WORKER, ABROAD, 1, true)]);
        world.after([MoveAway(ABROAD, home, 1, true)]);
        assert!(!world.worker().has_moved(), "{home:?}");
        world.after([Destroy(home)]).assert_deleted("is free");
    }
}

#[test]
fn a_guest_that_is_only_hidden_stopped_or_destroyed_has_not_moved() {
    for change in [Hide(WORKER, true), Stop(WORKER), Destroy(WORKER)] {
        let mut world = lab();
        // Kubernetes is slow to miss this kubelet.
        world.delays.grace = seconds(200);
        assert_eq!(world.after([change]).worker().ready, Ready::True);
        assert_eq!(world.after([]).warnings_of_a_move(), 0);
    }
}

#[test]
fn a_guest_that_is_started_again_at_any_moment_has_not_moved() {
    for pause in 0..70 {
        let mut world = lab();
        world.delays.grace = seconds(200);
        world.at_once([Stop(WORKER)]).run(seconds(pause));
        assert_eq!(world.after([Start(WORKER)]).warnings_of_a_move(), 0);
    }
}

#[test]
fn a_vm_that_takes_its_vmid_and_its_name_does_not_hide_the_move() {
    let mut world = lab();
    world.after([
        MoveAway(WORKER, ABROAD, 1, true),
        bystander(WORKER, "worker", Make::Vm),
    ]);
    assert!(world.worker().has_moved());
}
