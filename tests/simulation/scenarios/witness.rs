//! Any other Proxmox cluster calls a Node's VMID free too.

use super::*;
use crate::cluster::{Condition, STRANGER};

const ASTRAY: Change = SetRoute(EAST, 0, Route::Stranger);
const NO_WITNESS: ReasonKind = is!(NoWitness(_));

/// `worker` is the only Node, beside a guest that is none.
fn last_node() -> World {
    let mut world = empty();
    world.after([vm(WORKER, 1, "worker"), bystander(COPY, "nas", Make::Vm)]);
    world
}

#[test]
fn a_url_that_leads_to_another_cluster_deletes_nothing() {
    for vmids in [&[][..], &[100], &[101], &[100, 101, 102]] {
        for world in [&mut lab(), &mut last_node()] {
            let stranger = |vmid: &u32| bystander(At(STRANGER, *vmid), "stranger", Make::Vm);
            world.after(vmids.iter().map(stranger));
            world.after([SILENCE, SetKubelet(WITNESS, Health::Silent), ASTRAY]);
            world.assert_kept(NO_WITNESS);
        }
    }
}

#[test]
fn the_witness_is_looked_up_on_the_connection_that_gives_the_proof() {
    let mut world = lab();
    world.after([bystander(At(STRANGER, 100), "witness", Make::Vm), SILENCE]);
    world.apply(Hide(WORKER, true));
    // The 403 for quorum ends a connection, so the rest of each probe goes astray, and nothing else.
    for millisecond in 0..20_000 {
        if millisecond % 1000 == 0 {
            world.ambush = Some((1, ASTRAY));
        }
        world.run(Duration::from_millis(1));
        if world.requests.last() != Some(&"quorum") {
            world.clusters[EAST].routes[0] = Route::Host(0);
        }
    }
    world.assert_kept(NO_WITNESS);
}

#[test]
fn the_stopped_copy_of_a_ready_node_is_no_witness() {
    lab()
        .after([Restore(WITNESS, At(STRANGER, 100), 0), SILENCE, ASTRAY])
        .assert_kept(NO_WITNESS);
}

#[test]
fn a_witness_by_name_serves_only_while_no_ready_node_lacks_its_guest() {
    let mut world = last_node();
    let container = Create(
        WITNESS,
        0,
        "witness".into(),
        Make::Container,
        Joins::Tainted,
    );
    let third = At(EAST, 103);
    world.after([container, vm(third, 0, "third")]);
    world.after([Hide(third, true), Destroy(WORKER)]);
    world.assert_kept(NO_WITNESS);
    world.after([DeleteNode("third".into())]);
    world.assert_deleted("the guest of Node witness is there");
}

#[test]
fn a_witness_that_cannot_be_read_is_waited_for() {
    last_node()
        .after([vm(WITNESS, 2, "witness")])
        .after([SetHost(EAST, 2, Condition::Dead), Destroy(WORKER)])
        .assert_kept(NO_WITNESS)
        .after([SetHost(EAST, 2, Condition::Up)])
        .assert_deleted("the guest of Node witness is there");
}

#[test]
fn the_last_node_goes_if_this_process_matched_it_through_that_url() {
    last_node()
        .after([Destroy(WORKER), Reload])
        .assert_deleted("found through that URL before");
}

#[test]
fn the_last_node_stays_under_another_leader_or_url_or_with_no_guest_left() {
    let way_out = "kubectl delete node worker";
    last_node()
        .after([Destroy(WORKER), NewLeader])
        .assert_kept(NO_WITNESS)
        .assert_said(way_out);
    last_node()
        .after([Destroy(WORKER), Destroy(COPY)])
        .assert_kept(NO_WITNESS);

    let mut world = last_node();
    world.clusters[EAST].routes.push(Route::Host(2));
    world.after([Reload, Destroy(WORKER), SetHost(EAST, 0, Condition::Dead)]);
    world.assert_kept(NO_WITNESS);
}
