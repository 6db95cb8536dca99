//! How much is asked of Proxmox, and how much work the engine does.

use proxmox_ccm::model::Ready;

use super::*;

pub fn member(index: u32) -> At {
    At(EAST, 1000 + index)
}

/// One region with so many guests, of which the first are Nodes. A new leader has had time to get
/// to know it.
pub fn crowd(guests: u32, nodes: u32) -> World {
    let mut world = empty();
    world.config.clusters.truncate(1);
    world.at_once((0..guests).map(|index| {
        let joins = if index < nodes {
            Joins::Tainted
        } else {
            Joins::Never
        };
        Create(
            member(index),
            index as usize % 3,
            format!("guest-{index}"),
            Make::Vm,
            joins,
        )
    }));
    world.at_once([StopController]).run(seconds(1));
    world.at_once([NewLeader]).run(seconds(25));
    world
}

impl World {
    pub fn requests_in(&mut self, period: Duration) -> Vec<&'static str> {
        self.requests.clear();
        self.run(period);
        self.requests.clone()
    }
}

#[test]
fn a_join_among_500_guests_takes_three_requests() {
    let mut world = crowd(500, 0);
    world.after([vm(WITNESS, 0, "witness"), vm(WORKER, 1, "worker"), SILENCE]);
    // The kubelet registers in four seconds, between two passes.
    world.at_once([SetKubelet(WORKER, Health::Ready)]);
    world.run(seconds(3));
    let requests = world.requests_in(seconds(2));
    world.assert_initialised_as(WORKER);
    assert!((1..=3).contains(&requests.len()), "{requests:?}");
}

#[test]
fn a_join_waits_for_proxmox_twice() {
    let mut world = crowd(500, 0);
    world.after([vm(WITNESS, 0, "witness"), vm(WORKER, 1, "worker"), SILENCE]);
    (world.delays.proxmox, world.delays.fixed) = (Duration::from_millis(300), true);
    // The kubelet registers in four seconds.
    world.at_once([SetKubelet(WORKER, Health::Ready)]);
    world.run(Duration::from_millis(4750));
    world.assert_initialised_as(WORKER);
}

#[test]
fn at_rest_10_nodes_and_5000_cost_at_most_12_requests_a_minute_and_no_write() {
    let minute_at_rest = |nodes| {
        let mut world = crowd(nodes, nodes);
        // Addresses, then the rest.
        let writes = world.writes.len();
        assert!((nodes..=2 * nodes).contains(&(writes as u32)));
        let requests = world.requests_in(seconds(60));
        assert_eq!(world.writes.len(), writes);
        requests
    };
    for requests in [10, 5000].map(minute_at_rest) {
        assert!(requests.len() <= 12, "{requests:?}");
    }
}

#[test]
fn a_heartbeat_causes_no_examination() {
    let mut world = lab();
    let (mut node, now) = (world.worker().clone(), world.instant());
    let engine = &mut world.leader.as_mut().unwrap().engine;
    let next_pass = engine.wake_at(now);
    assert!(next_pass > Some(now));

    node.resource_version = "1000".into();
    engine.node_changed(node.clone(), now);
    assert_eq!(engine.wake_at(now), next_pass);

    node.resource_version = "1001".into();
    node.ready = Ready::Unknown;
    engine.node_changed(node, now);
    assert_eq!(engine.wake_at(now), Some(now));
}

#[test]
fn the_search_backs_off_and_yet_a_new_vm_is_noticed_within_15_seconds() {
    // So few that each search reads them all, whatever their uptime shows.
    let mut world = crowd(30, 0);
    world.at_once([vm(WORKER, 1, "worker"), Hide(WORKER, true)]);
    world.apply(Rename(WORKER, "other".into()));
    let mut searches = Vec::new();
    for minute in 0..70 {
        let requests = world.requests_in(seconds(60));
        let configs = requests.iter().filter(|what| **what == "config").count();
        searches.extend((configs > 0).then_some((minute, configs)));
    }
    // It goes on, ever more rarely, and reads each guest once.
    let minutes = Vec::from_iter(searches.iter().map(|(minute, _)| *minute));
    let pauses = Vec::from_iter(minutes.windows(2).map(|it| it[1] - it[0]));
    assert!(
        (4..=8).contains(&searches.len()) && pauses.is_sorted(),
        "{searches:?}"
    );
    assert!(
        searches.iter().all(|(_, configs)| *configs <= 30),
        "{searches:?}"
    );

    world.at_once([Hide(WORKER, false)]).run(seconds(15));
    world.assert_initialised_as(WORKER);
}

#[test]
fn a_first_ha_reading_that_fails_is_tried_again_on_the_next_pass() {
    let mut world = empty();
    world.at_once([SetRights(EAST, Rights::SysAudit), vm(WORKER, 1, "worker")]);
    while world.requests.last() != Some(&"status") {
        world.run(Duration::from_micros(100));
    }
    world
        .at_once([SetRights(EAST, Rights::Revoked)])
        .run(seconds(1));
    world.apply(SetRights(EAST, Rights::SysAudit));
    assert!(world.requests_in(seconds(10)).contains(&"HA groups"));
}
