//! Many Nodes at once, and then what it costs to keep them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::kubernetes::{EVENTS, NODES};
use support::{Controller, wait_until};

use crate::floor::Floor;
use crate::stage::{CONDITIONS, Conditions, Contender, PLAIN, Stage, in_parallel, node_name};
use crate::table::{ratio, row, table, time};
use crate::usage;

const COMPARED: u32 = 1000;
const HEARTBEATS: u32 = 500;
const BURST_COLUMNS: [&str; 6] = [
    "Nodes joined at once",
    "Until all are initialised",
    "Floor",
    "Ratio",
    "CPU",
    "Peak memory",
];

/// A controller that has initialised so many Nodes.
struct Site {
    controller: Controller,
    stage: Stage,
    nodes: u32,
}

pub fn measure(contender: &Contender) {
    table(&BURST_COLUMNS);
    let counts = contender.node_counts.iter();
    let sites = Vec::from_iter(counts.filter_map(|nodes| burst(contender, PLAIN, *nodes)));
    table(&[
        "Nodes at rest",
        "Resident memory",
        "CPU a minute",
        "Proxmox requests a minute",
        "Node and Event writes",
        "CPU for a heartbeat",
    ]);
    // They all rest in the same minute.
    let minutes = std::thread::scope(|scope| {
        let threads = Vec::from_iter(sites.iter().map(|site| scope.spawn(|| site.rest())));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    for (site, mut cells) in sites.iter().zip(minutes) {
        cells.push(format!("{} µs", site.cpu_for_a_heartbeat().as_micros()));
        row(&cells);
    }
    if let Some(site) = sites.iter().find(|site| site.nodes == COMPARED) {
        println!("\n{}", beside_client_go(&site.stage, &site.controller));
    }
}

pub fn measure_under_conditions(contender: &Contender) {
    table(&BURST_COLUMNS);
    let most = contender.node_counts.iter().max().unwrap_or(&COMPARED);
    for conditions in &CONDITIONS[1..] {
        burst(contender, *conditions, COMPARED.min(*most));
    }
}

fn with_waiting_nodes(contender: &Contender, conditions: Conditions, nodes: u32) -> Stage {
    let stage = Stage::new(contender, conditions, nodes);
    in_parallel(4, nodes, |index| stage.join(index));
    stage
}

/// The Nodes are there first, since creating them takes longer than initialising them.
fn burst(contender: &Contender, conditions: Conditions, nodes: u32) -> Option<Site> {
    let floor = {
        let stage = with_waiting_nodes(contender, conditions, nodes);
        let (observer, began) = (stage.observe(), Instant::now());
        Floor::new(&stage).initialise_all(nodes);
        observer.wait_for(nodes, began).expect("the floor's writes")
    };
    let stage = with_waiting_nodes(contender, conditions, nodes);
    let (observer, began) = (stage.observe(), Instant::now());
    let controller = stage.start();
    let name = format!("{nodes}, {}", conditions.name);
    let took = observer.wait_for(nodes, began);
    let took = took
        .map_err(|shortfall| row(&[name.clone(), shortfall.to_string()]))
        .ok()?;
    let used = usage::of(controller.pid());
    row(&[
        name,
        time(took),
        time(floor),
        ratio(took, floor),
        time(used.cpu),
        format!("{:.1} MiB", used.peak_mib),
    ]);
    Some(Site {
        controller,
        stage,
        nodes,
    })
}

impl Site {
    fn versions(&self) -> HashSet<String> {
        let api = self.stage.world.k8s.api();
        let objects = api.list(NODES).into_iter().chain(api.list(EVENTS));
        let version = |object: Value| object["metadata"]["resourceVersion"].to_string();
        objects.map(version).collect()
    }

    fn rest(&self) -> Vec<String> {
        let mut versions = self.versions();
        wait_until("the last Event to be written", || {
            self.stage.wait_for_quiet();
            std::mem::replace(&mut versions, self.versions()) == versions
        });
        let before = usage::of(self.controller.pid());
        self.stage.world.pve.log().clear();
        std::thread::sleep(Duration::from_mins(1));
        let (requests, after) = (self.stage.requests(), usage::of(self.controller.pid()));
        vec![
            self.nodes.to_string(),
            format!("{:.1} MiB", after.resident_mib),
            time(after.cpu - before.cpu),
            requests.to_string(),
            self.versions().difference(&versions).count().to_string(),
        ]
    }

    fn cpu_for_a_heartbeat(&self) -> Duration {
        // Right after a pass, so that the next one is not counted among the heartbeats.
        self.stage.wait_for_a_request();
        self.stage.wait_for_quiet();
        let cpu = || usage::of(self.controller.pid()).fine_cpu;
        let calm = cpu();
        for beat in 0..HEARTBEATS {
            let time = jiff::Timestamp::from_second(beat.into())
                .unwrap()
                .to_string();
            let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": time});
            let path = format!("{NODES}/{}/status", node_name(beat % self.nodes));
            let api = self.stage.world.k8s.api();
            api.patch(&path, &json!({"status": {"conditions": [ready]}}));
        }
        cpu().saturating_sub(calm) / HEARTBEATS
    }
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
