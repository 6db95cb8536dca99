//! What the controller is known not to see. The random histories keep clear of both.

use proxmox_ccm::model::label;

use super::*;

#[test]
fn without_sys_audit_a_lone_host_that_was_once_listed_with_others_needs_a_new_leader() {
    let mut world = empty();
    world.clusters[EAST] = Cluster::new(1, vec![Route::Host(0)], Rights::VmAudit);
    world.after([
        NewLeader,
        vm(WITNESS, 0, "witness"),
        vm(WORKER, 0, "worker"),
    ]);
    // For a while its URL leads to a cluster of three.
    world.after([SetRoute(EAST, 0, Route::Stranger)]);
    world.after([SetRoute(EAST, 0, Route::Host(0)), Destroy(WORKER)]);
    assert_eq!(world.after([]).names(), ["witness", "worker"]);
    assert_eq!(world.after([NewLeader]).names(), ["witness"]);
}

#[test]
fn a_size_that_no_listing_showed_stays_in_the_label_until_the_row_changes() {
    let size = |world: &World| {
        world
            .worker()
            .labels
            .get(label::INSTANCE_TYPE)
            .map(String::from)
    };
    let mut world = lab();
    world.after([StallStatistics(EAST, true), Resize(WORKER, 4), NewLeader]);
    assert_eq!(size(&world).unwrap(), "4VCPU-2GB");
    world.after([Resize(WORKER, 2), StallStatistics(EAST, false)]);
    assert_eq!(size(&world).unwrap(), "4VCPU-2GB");
    world.after([Tag(WORKER, true)]);
    assert_eq!(size(&world).unwrap(), "2VCPU-2GB");
}
