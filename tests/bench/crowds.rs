//! How long the waits are on a slow and crowded Proxmox.

use std::time::{Duration, Instant};

use support::kubernetes::{Node, OUT_OF_SERVICE, Ready};
use support::proxmox::Fault;
use support::{Process, World};

use crate::observer::{Observer, Shortfall};
use crate::stage::{Contender, Stage, node_name, poll, vmid};
use crate::table::{row, table, time};

type Row = [String; 3];

const SITUATIONS: [fn(&Contender) -> Vec<Row>; 8] = [
    stop_a_host,
    lose_an_armed_host,
    join_behind_silent_agents,
    delete_among_silent_nodes,
    join_during_a_search,
    delete_twice,
    delete_twenty,
    report_on_a_stopped_node,
];

pub fn measure(contender: &Contender) {
    table(&["Situation", "Time", "Proxmox requests"]);
    // Side by side, since each of them mostly waits for Proxmox.
    std::thread::scope(|scope| {
        for thread in SITUATIONS.map(|situation| scope.spawn(move || situation(contender))) {
            thread.join().unwrap().iter().for_each(|cells| row(cells));
        }
    });
}

impl Stage {
    /// Starts the clock and the count of requests.
    fn begin(&self) -> Instant {
        self.world.pve.log().clear();
        Instant::now()
    }

    fn outcome(&self, situation: &str, took: Result<Duration, Shortfall>) -> Row {
        let took = took.map_or_else(|shortfall| shortfall.to_string(), time);
        [situation.into(), took, self.requests().to_string()]
    }

    fn silence(&self, index: u32) {
        self.world.k8s.set_ready(&node_name(index), Ready::Unknown);
    }

    fn destroy(&self, index: u32) {
        self.world.pve.destroy(vmid(index));
        self.silence(index);
    }
}

fn stop_a_host(contender: &Contender) -> Vec<Row> {
    let settings = "lifecycle: {out_of_service_after: 10s}";
    let (stage, _controller) = Stage::in_service(contender, 300, 180, settings);
    stage.slow_down(100);
    let observer = Observer::new(&stage.world.k8s, |event| event.contains(OUT_OF_SERVICE));
    let began = stage.begin();
    for index in (0..180).step_by(stage.world.pve.hosts().len()) {
        stage.world.pve.stop(vmid(index));
        stage.silence(index);
    }
    let took = observer.patient_for(120).wait_for(60, began);
    vec![stage.outcome(
        "60 VMs of one host stop, until all are out of service; 100 ms",
        took,
    )]
}

fn lose_an_armed_host(contender: &Contender) -> Vec<Row> {
    let settings = "lifecycle: {out_of_service_when_fenced: true}";
    let (stage, _controller) = Stage::in_service(contender, 6, 3, settings);
    let pve = &stage.world.pve;
    pve.ha_manage(vmid(4));
    let observer = Observer::new(&stage.world.k8s, |event| event.contains(OUT_OF_SERVICE));
    let began = stage.begin();
    pve.kill(&stage.guest(1).host);
    // Kubernetes misses the kubelet, and later HA recovers its own guest.
    std::thread::sleep(Duration::from_secs(50));
    stage.silence(1);
    std::thread::sleep(Duration::from_secs(70));
    pve.advance(Duration::from_secs(120));
    let took = observer.patient_for(120).wait_for(1, began);
    vec![stage.outcome("An armed host dies, until its Node is out of service", took)]
}

fn join_behind_silent_agents(contender: &Contender) -> Vec<Row> {
    let (stage, _controller) = Stage::in_service(contender, 30, 1, "");
    let World { pve, k8s, .. } = &stage.world;
    pve.allow_guest_agent();
    let join = |index| {
        pve.edit(vmid(index), |vm| {
            vm.addresses(&[&format!("192.0.2.{index}/24")])
        });
        k8s.join(&Node::new(&node_name(index)).uuid(&pve.uuid(vmid(index))));
    };
    for index in (3..15).filter(|index| index % 3 != 2) {
        let agent = format!("/{}/agent", vmid(index));
        pve.inject(Fault::latency(Duration::from_secs(3)).on(&agent));
        join(index);
    }
    let began = stage.begin();
    join(29);
    k8s.wait_until_initialised(&node_name(29));
    let situation = "A join behind eight whose guest agents take 3 s";
    vec![stage.outcome(situation, Ok(began.elapsed()))]
}

fn delete_among_silent_nodes(contender: &Contender) -> Vec<Row> {
    let (stage, _controller) = Stage::in_service(contender, 102, 102, "");
    stage.slow_down(200);
    (0..=100)
        .filter(|index| *index != 50)
        .for_each(|index| stage.silence(index));
    std::thread::sleep(Duration::from_secs(10));
    let observer = Observer::of_deletions(&stage.world.k8s).patient_for(240);
    let began = stage.begin();
    stage.destroy(50);
    let took = observer.wait_for(1, began);
    vec![stage.outcome("A deletion while 100 other Nodes are silent; 200 ms", took)]
}

fn join_during_a_search(contender: &Contender) -> Vec<Row> {
    let (stage, _controller) = Stage::in_service(contender, 1000, 1, "");
    stage.slow_down(100);
    let stranger = Node::new("stranger").uuid("ffffffff-0000-4000-8000-000000000000");
    stage.world.k8s.join(&stranger.node_ip("172.17.0.1"));
    std::thread::sleep(Duration::from_secs(3));
    let observer = stage.observe().patient_for(240);
    stage.join(999);
    let took = observer.wait_for(1, stage.begin());
    vec![stage.outcome("A join during a search of 1,000 guests; 100 ms", took)]
}

fn delete_twice(contender: &Contender) -> Vec<Row> {
    let (stage, _controller) = Stage::in_service(contender, 500, 10, "");
    let observer = Observer::of_deletions(&stage.world.k8s).patient_for(60);
    let delete = |(index, situation)| {
        std::thread::sleep(Duration::from_secs(30));
        let began = stage.begin();
        stage.destroy(index);
        stage.outcome(situation, observer.wait_for(1, began))
    };
    let situations = ["The first deletion among 500 guests", "A later one"];
    (0..).zip(situations).map(delete).collect()
}

fn delete_twenty(contender: &Contender) -> Vec<Row> {
    let (stage, _controller) = Stage::in_service(contender, 5000, 30, "");
    stage.slow_down(100);
    let observer = Observer::of_deletions(&stage.world.k8s).patient_for(360);
    let began = stage.begin();
    (0..20).for_each(|index| stage.destroy(index));
    let took = observer.wait_for(20, began);
    vec![stage.outcome("20 deletions among 5,000 guests; 100 ms", took)]
}

fn report_on_a_stopped_node(contender: &Contender) -> Vec<Row> {
    let (stage, controller) = Stage::in_service(contender, 2000, 10, "");
    drop(controller);
    stage.world.pve.stop(vmid(0));
    stage.silence(0);
    stage.slow_down(50);
    let launch = stage.world.launch().flag("--secure-port=0");
    let began = stage.begin();
    let status = Process::spawn("status", &mut launch.command(&["status"]));
    let shows = |index| {
        let patience = Duration::from_secs(120);
        let is_shown = || status.stdout().contains(&node_name(index));
        poll(patience.saturating_sub(began.elapsed()), is_shown)
    };
    [(9, "the healthy Nodes"), (0, "the stopped Node")]
        .map(|(index, whom)| {
            let took = shows(index).then(|| time(began.elapsed()));
            [
                format!("`status` among 2,000 guests, until it shows {whom}; 50 ms"),
                took.unwrap_or("not shown".into()),
                stage.requests().to_string(),
            ]
        })
        .into()
}
