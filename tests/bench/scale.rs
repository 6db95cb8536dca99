//! Many Nodes at once, and then what it costs to keep them.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;
use support::kubernetes::{EVENTS, NODES};
use support::{Controller, wait_until};

use crate::floor::Floor;
use crate::stage::{CONDITIONS, Conditions, PLAIN, Stage, in_parallel, node_name};
use crate::{ratio, row, table, time, usage};

const COUNTS: [u32; 4] = [10, 100, 1000, 5000];
const COMPARED: u32 = 1000;
const HEARTBEATS: u32 = 500;
const MINUTE: Duration = Duration::from_secs(60);

pub fn measure(binary: &Path) {
    table(&[
        "Nodes joined at once",
        "Until all are initialised",
        "Floor",
        "Ratio",
        "CPU",
        "Peak memory",
    ]);
    let mut at_rest = Vec::new();
    let mut compared = String::new();
    for nodes in COUNTS {
        let (stage, controller) = burst(binary, PLAIN, nodes);
        at_rest.push(rest(&stage, &controller, nodes));
        if nodes == COMPARED {
            compared = beside_client_go(&stage, &controller);
        }
    }
    for conditions in &CONDITIONS[1..] {
        burst(binary, *conditions, COMPARED);
    }
    table(&[
        "Nodes at rest",
        "Resident memory",
        "CPU a minute",
        "Proxmox requests a minute",
        "Node and Event writes",
        "CPU for a heartbeat",
    ]);
    at_rest.iter().for_each(|cells| row(cells));
    println!("\n{compared}");
}

fn with_waiting_nodes(binary: &Path, conditions: Conditions, nodes: u32) -> Stage {
    let stage = Stage::new(binary, conditions, nodes);
    in_parallel(4, nodes, |index| stage.join(index));
    stage
}

/// The Nodes are there first, since creating them takes longer than initialising them.
fn burst(binary: &Path, conditions: Conditions, nodes: u32) -> (Stage, Controller) {
    let floor = {
        let stage = with_waiting_nodes(binary, conditions, nodes);
        let (observer, began) = (stage.observe(), Instant::now());
        Floor::new(&stage).initialise_all(nodes);
        observer.wait_for(nodes) - began
    };
    let stage = with_waiting_nodes(binary, conditions, nodes);
    let (observer, began) = (stage.observe(), Instant::now());
    let controller = stage.start();
    let took = observer.wait_for(nodes) - began;
    let used = usage::of(controller.pid());
    let name = format!("{nodes}, {}", conditions.name);
    row(&[
        name,
        time(took),
        time(floor),
        ratio(took, floor),
        time(used.cpu),
        format!("{:.1} MiB", used.peak_mib),
    ]);
    (stage, controller)
}

fn rest(stage: &Stage, controller: &Controller, nodes: u32) -> Vec<String> {
    let api = stage.world.k8s.api();
    wait_until("an Event for each Node", || {
        api.list(EVENTS).len() >= nodes as usize
    });
    stage.wait_for_quiet();
    let versions = || {
        let objects = api.list(NODES).into_iter().chain(api.list(EVENTS));
        let version = |object: serde_json::Value| object["metadata"]["resourceVersion"].to_string();
        objects
            .map(version)
            .collect::<std::collections::HashSet<_>>()
    };
    let (versions_before, before) = (versions(), usage::of(controller.pid()));
    stage.world.pve.log().clear();
    std::thread::sleep(MINUTE);
    let (requests, after) = (stage.world.pve.log().count(""), usage::of(controller.pid()));
    let writes = versions().difference(&versions_before).count();

    // Right after a pass, so that the next one is not counted among the heartbeats.
    stage.world.wait_for_listings(1);
    stage.wait_for_quiet();
    let calm = usage::of(controller.pid());
    for beat in 0..HEARTBEATS {
        let time = jiff::Timestamp::from_second(beat.into())
            .unwrap()
            .to_string();
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": time});
        let path = format!("{NODES}/{}/status", node_name(beat % nodes));
        api.patch(&path, &json!({"status": {"conditions": [ready]}}));
    }
    let per_beat = usage::of(controller.pid())
        .fine_cpu
        .saturating_sub(calm.fine_cpu)
        / HEARTBEATS;
    vec![
        nodes.to_string(),
        format!("{:.1} MiB", after.resident_mib),
        time(after.cpu - before.cpu),
        requests.to_string(),
        writes.to_string(),
        format!("{} µs", per_beat.as_micros()),
    ]
}

fn beside_client_go(stage: &Stage, controller: &Controller) -> String {
    let ours = usage::of(controller.pid()).peak_mib;
    let client_go = stage.start_client_go(&["--leader-elect=false", "--kube-api-qps=200"]);
    wait_until("the ttl controller to have seen every Node", || {
        std::thread::sleep(Duration::from_secs(1));
        let nodes = stage.world.k8s.nodes();
        nodes
            .iter()
            .all(|node| node.annotation("node.alpha.kubernetes.io/ttl").is_some())
    });
    let theirs = usage::of(client_go.pid()).peak_mib;
    let share = theirs / ours;
    format!(
        "Peak memory with {COMPARED} Nodes: {ours:.1} MiB; client-go {theirs:.1} MiB; 1/{share:.1} of it"
    )
}
