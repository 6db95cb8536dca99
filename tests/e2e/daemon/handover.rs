//! A leader that cannot do its work makes way for a standby that can, and for no other.

use serde_json::{Value, json};
use support::kubernetes::{LEASE_NAME, LEASES, Rights};
use support::proxmox::{Fault, Guest, Proxmox};
use support::{Controller, Launch, REGION, World, config, wait_for_eq};

use super::election::{assert_keeps_the_lease, start_rival};
use crate::world;

/// One that asks only this host.
fn on_host(world: &World, host: &str) -> Launch {
    let mut cluster = world.cluster(REGION, &world.pve);
    cluster["url"] = json!(world.pve.endpoint(host).url());
    world.launch().config(config(&[cluster]))
}

fn start_in_turn(world: &World, launches: [Launch; 2]) -> [Controller; 2] {
    world.pve.create(Guest::vm(900, "unrelated"));
    let [leader, standby] = launches;
    let leader = leader.start();
    leader.wait_for_status("leader");
    world.k8s.wait_for_leader();
    let standby = standby.start();
    standby.wait_for_status("the leader is");
    [leader, standby]
}

fn leader_cannot_use(world: &World) -> Value {
    let lease = world.k8s.api().get(&format!("{LEASES}/{LEASE_NAME}"));
    let text = lease["metadata"]["annotations"]["proxmox-ccm/handover"].as_str();
    serde_json::from_str::<Value>(text.unwrap_or("{}")).unwrap()["cannotUse"].clone()
}

fn assert_makes_way(world: &World, [leader, standby]: &[Controller; 2]) {
    standby.wait_for_log("leading as");
    leader.wait_for_log("making way for");
    world.initialised(Guest::vm(101, "worker-1").on("pve2"));
    assert_keeps_the_lease(world);
    assert_eq!(world.k8s.wait_for_leader().transitions, 1);
    assert_eq!(leader_cannot_use(world), Value::Null);
}

#[test]
fn a_leader_whose_token_is_revoked_makes_way() {
    let world = world();
    let mut cluster = world.cluster(REGION, &world.pve);
    cluster["token_id"] = json!(format!("{}-own", support::proxmox::TOKEN_ID));
    let token = cluster["token_id"].as_str().unwrap().to_owned();
    world.pve.set_token(&token, support::proxmox::TOKEN_SECRET);
    let with_own_token = world.launch().config(config(&[cluster]));
    let both = start_in_turn(&world, [with_own_token, world.launch()]);
    both[0].wait_for_status("cluster-1 ok");

    world.pve.revoke_token(&token);

    assert_makes_way(&world, &both);
}

#[test]
fn a_leader_that_loses_its_route_to_proxmox_makes_way() {
    let world = world();
    let both = start_in_turn(&world, ["pve1", "pve2"].map(|it| on_host(&world, it)));

    world.pve.endpoint("pve1").inject(Fault::hang());

    assert_makes_way(&world, &both);
}

#[test]
fn a_leader_whose_host_has_no_quorum_says_so_and_makes_way() {
    let world = world();
    let both = start_in_turn(&world, ["pve1", "pve2"].map(|it| on_host(&world, it)));

    world.pve.cut_off("pve1");

    both[0].wait_for_status("cluster-1 has no quorum since");
    assert_makes_way(&world, &both);
    assert_eq!(both[0].log_lines_with("has no quorum").len(), 1);
}

#[test]
fn a_leader_that_may_not_list_nodes_makes_way() {
    let world = world();
    let blind = world.launch().rights(Rights::Without("list", "nodes"));
    let both = start_in_turn(&world, [blind, world.launch()]);

    assert_makes_way(&world, &both);
}

#[test]
fn a_host_that_has_quorum_alone_is_ok() {
    let world = world();
    world.pve.cut_off("pve1");
    world.pve.force_quorum("pve1");
    let controller = world.start();

    world.settle();

    controller.wait_for_status("cluster-1 ok");
    assert_eq!(controller.log_lines_with("quorum"), [""; 0]);
}

#[test]
fn the_lease_stays_put_through_an_outage_for_all_and_beside_client_go() {
    let world = world();
    let _both = start_in_turn(&world, [world.launch(), world.launch()]);
    let rival = start_rival(&world, &[]);
    rival.wait_for_log("attempting to acquire leader lease");
    let before = world.k8s.wait_for_leader();

    world.pve.endpoint("pve1").refuse();
    wait_for_eq(|| leader_cannot_use(&world), json!(["region cluster-1"]));
    assert_keeps_the_lease(&world);
    world.pve.endpoint("pve1").listen();
    wait_for_eq(|| leader_cannot_use(&world), Value::Null);

    let after = world.k8s.wait_for_leader();
    assert_eq!((after.holder, after.transitions), (before.holder, 0));
}

#[test]
fn a_standby_that_lacks_another_region_is_no_better_off() {
    let world = world();
    let second = Proxmox::builder().name("cluster-2").start();
    second.create(Guest::vm(900, "unrelated"));
    let without = |index: usize| {
        let mut clusters = [
            world.cluster(REGION, &world.pve),
            world.cluster("cluster-2", &second),
        ];
        clusters[index]["url"] = json!(format!("https://{}", crate::nobody()));
        world.launch().config(config(&clusters))
    };
    let _both = start_in_turn(&world, [without(0), without(1)]);

    // Only the standby lists this region.
    world.wait_for_listings(3);

    assert_eq!(leader_cannot_use(&world), json!(["region cluster-1"]));
    assert_eq!(world.k8s.wait_for_leader().transitions, 0);
}

#[test]
fn a_standby_whose_config_omits_a_region_that_works_is_no_better_off() {
    let world = world();
    let second = Proxmox::builder().name("cluster-2").start();
    second.create(Guest::vm(900, "unrelated"));
    let mut broken = world.cluster(REGION, &world.pve);
    broken["url"] = json!(format!("https://{}", crate::nobody()));
    let clusters = [broken, world.cluster("cluster-2", &second)];
    let with_both = world.launch().config(config(&clusters));
    let [_leader, standby] = start_in_turn(&world, [with_both, world.launch()]);

    // Only the standby lists this region.
    world.wait_for_listings(3);

    assert_eq!(standby.log_lines_with("offering to take over"), [""; 0]);
    assert_eq!(leader_cannot_use(&world), json!(["region cluster-1"]));
    assert_eq!(world.k8s.wait_for_leader().transitions, 0);
}
