//! What the binary asks for, counted exactly. `tests/simulation` counts for 5,000 Nodes.

use std::time::Duration;

use support::proxmox::Guest;

use crate::world;

const LISTING: &str = "/cluster/resources";

#[test]
fn a_join_among_500_guests_takes_one_config_and_one_status() {
    let world = world();
    let boot = |vmid| world.boot(Guest::vm(vmid, &format!("worker-{vmid}")));
    let nodes: Vec<_> = (100..600).map(boot).collect();
    let _controller = world.start();
    let join = |index: usize| {
        world.pve.log().clear();
        world.k8s.join(&nodes[index]);
        let name = format!("worker-{}", 100 + index);
        world.k8s.wait_until_initialised(&name);
        let mut paths = world.pve.log().paths();
        paths.sort();
        paths
    };
    join(0);

    // The timer's own requests fall into a few joins, so the median counts.
    let mut joins: Vec<_> = (1..=5).map(join).collect();
    joins.sort_by_key(Vec::len);
    let paths = &joins[2];

    let ends: Vec<_> = paths
        .iter()
        .filter_map(|it| it.rsplit('/').next())
        .collect();
    assert_eq!(ends, ["resources", "config?current=1", "current"]);
}

#[test]
fn at_rest_it_writes_only_the_lease_and_asks_proxmox_at_most_12_times_a_minute() {
    let world = world();
    let (_controller, proxy) = world.start_behind_proxy();
    for vmid in 101..=110 {
        let node = world.initialised(Guest::vm(vmid, &format!("worker-{vmid}")));
        world.k8s.wait_for_event(&node.name, "Synced");
    }
    world.settle();
    let before = proxy.requests().len();
    world.pve.log().clear();

    world.pve.log().wait_for_more(LISTING, 8);

    let requests = world.pve.log().requests();
    let end = requests[0].time + Duration::from_secs(60);
    let in_a_minute = requests.iter().filter(|request| request.time < end);
    assert!(in_a_minute.count() <= 12, "{requests:#?}");
    let mut writes = proxy.requests().split_off(before);
    writes.retain(|request| request.method != "GET" && !request.line().contains("/leases/"));
    assert_eq!(writes, []);
}
