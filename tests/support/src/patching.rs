//! Three hosts that are patched under load, with the real scheduler and controller manager.
//!
//! Each host has a control-plane Node, a worker, and an instance of the controller. The Deployment
//! `web` has two replicas and no budget. The StatefulSet `db` has three, and a budget that keeps two.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::kubernetes::{
    BUDGETS, ControlPlane, ControllerManager, NODES, PODS, Pod, Ready, Rights,
};
use crate::proxmox::{Guest, Proxmox};
use crate::{Controller, Launch, Process, REGION, World, config, wait_for_eq, wait_until};

pub const HOSTS: [&str; 3] = ["pve1", "pve2", "pve3"];
const CONTROLLERS: &str = "deployment,replicaset,statefulset,disruption,serviceaccount";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=6s",
    "--leader-elect-retry-period=1s",
];
const REBOOT: Duration = Duration::from_secs(2);
/// Longer than a reboot and the next drain take, so that a turn that comes too early does harm.
const WEB_STARTUP: Duration = Duration::from_secs(20);
const DB_STARTUP: Duration = Duration::from_secs(2);
/// Ends a broken run.
const PATIENCE: Duration = Duration::from_secs(400);

pub struct Patching {
    controllers: Mutex<BTreeMap<String, Controller>>,
    /// The hosts that are down.
    down: Mutex<BTreeSet<String>>,
    rebooted: Mutex<Vec<String>>,
    fewest_ready: JoinHandle<Replicas>,
    _kubelets: Sender<()>,
    _programs: [ControllerManager; 2],
    pub world: World,
}

/// Of each app, the Pods that are Ready and not ending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Replicas {
    pub web: usize,
    pub db: usize,
}

const ALL: Replicas = Replicas { web: 2, db: 3 };

impl Patching {
    /// Once every Pod is Ready.
    pub fn start(binary: impl Into<PathBuf>) -> Self {
        let world = World::of(binary, Proxmox::start(), ControlPlane::private());
        let k8s = &world.k8s;
        let programs = [k8s.controller_manager(CONTROLLERS, &[]), k8s.scheduler()];
        HOSTS.iter().for_each(|host| join_nodes(&world, host));
        let controllers = HOSTS.map(|host| (host.to_owned(), launch(&world, host).start()));
        for name in k8s.node_names() {
            k8s.wait_until_initialised(&name);
        }
        deploy(k8s);
        let kubelets = run_kubelets(k8s.clone());
        wait_for_eq(|| ready(&k8s.api().list(PODS)), ALL);
        Self {
            controllers: Mutex::new(controllers.into()),
            down: Mutex::default(),
            rebooted: Mutex::default(),
            fewest_ready: watch_replicas(k8s),
            _kubelets: kubelets,
            _programs: programs,
            world,
        }
    }

    /// With the host's own config.
    pub fn launch(&self, host: &str) -> Launch {
        launch(&self.world, host)
    }

    /// Starts `proxmox-ccm drain --wait && reboot` on every host at once, and passes on each line
    /// that a host prints.
    pub fn patch_all(&self, tell: impl Fn(&str, &str) + Sync) {
        let patch = |host| {
            let launch = self.launch(host);
            let drain = Process::spawn(host, &mut launch.command(&["drain", host, "--wait"]));
            let (began, mut told) = (Instant::now(), 0);
            let mut has_ended = false;
            while !has_ended {
                assert!(began.elapsed() < PATIENCE, "{host} never had its turn");
                thread::sleep(Duration::from_millis(50));
                has_ended = drain.has_ended();
                let said = drain.stdout();
                let whole_lines = said.rfind('\n').map_or(0, |end| end + 1);
                said[told..whole_lines]
                    .lines()
                    .for_each(|line| tell(host, line));
                told = whole_lines;
            }
            let outcome = drain.finish();
            assert_eq!(outcome.code, Some(0), "{outcome:#?}");
            tell(host, "(it reboots)");
            self.reboot(host);
        };
        thread::scope(|scope| {
            for host in HOSTS {
                scope.spawn(move || patch(host));
            }
        });
    }

    /// Ends once its Nodes are Ready again. Panics if another host is down, or a Pod would die.
    pub fn reboot(&self, host: &str) {
        let World { pve, k8s, .. } = &self.world;
        let mut down = self.down.lock().unwrap();
        assert!(down.is_empty(), "{host} goes down while {down:?} is");
        down.insert(host.into());
        drop(down);
        let nodes = nodes_of(host).map(|(_, name)| name);
        for pod in k8s.api().list(PODS) {
            let is_here = nodes.iter().any(|node| pod["spec"]["nodeName"] == **node);
            assert!(!is_here, "{} dies with {host}", pod["metadata"]["name"]);
        }
        let controller = self.controllers.lock().unwrap().remove(host);
        controller.expect("the host's controller").terminate();
        pve.kill(host);
        nodes
            .iter()
            .for_each(|node| _ = k8s.set_ready(node, Ready::Unknown));

        thread::sleep(REBOOT);
        pve.revive(host);
        let controller = self.launch(host).start();
        (self.controllers.lock().unwrap()).insert(host.into(), controller);
        self.rebooted.lock().unwrap().push(host.into());
        for (index, node) in nodes.iter().enumerate() {
            k8s.set_boot_id(node, "after-the-reboot");
            if index + 1 == nodes.len() {
                self.down.lock().unwrap().remove(host);
            }
            k8s.set_ready(node, Ready::True);
        }
    }

    /// Asserts that every host has rebooted once, that no cordon is left, and that neither app was
    /// ever short of Pods. Gives the fewest that were Ready at any instant.
    pub fn finish(self) -> Replicas {
        let k8s = &self.world.k8s;
        let mut rebooted = self.rebooted.lock().unwrap().clone();
        rebooted.sort();
        assert_eq!(rebooted, HOSTS);
        wait_until("the cordons to go", || k8s.cordoned().is_empty());
        let last = Pod::new("end", "nowhere").unowned();
        k8s.create_pod(&last);
        let fewest = self.fewest_ready.join().unwrap();
        assert!(fewest.web >= 1, "web had no Ready Pod");
        assert!(fewest.db >= 2, "the budget of db was broken");
        assert_eq!(fewest.web, 1, "no Pod of web ever moved");
        fewest
    }
}

fn launch(world: &World, host: &str) -> Launch {
    let mut cluster = world.cluster(REGION, &world.pve);
    let own = world.pve.endpoint(host).url();
    let others = world.pve.urls().into_iter().filter(|url| *url != own);
    cluster["urls"] = others.collect();
    cluster["url"] = own.into();
    let launch = world.launch().config(config(&[cluster]));
    launch
        .settings("drain: {}")
        .rights(Rights::Draining)
        .flags(&LEASE)
}

/// The VMID and the name of its control-plane Node, and of its worker.
fn nodes_of(host: &str) -> [(u32, String); 2] {
    let n: u32 = host.trim_start_matches("pve").parse().unwrap();
    [
        (100 + n, format!("cp-{n}")),
        (200 + n, format!("worker-{n}")),
    ]
}

fn join_nodes(world: &World, host: &str) {
    for (vmid, name) in nodes_of(host) {
        let mut node = world.boot(Guest::vm(vmid, &name).on(host));
        if name.starts_with("cp-") {
            node = node.label(CONTROL_PLANE, "");
            node = node.taint(&format!("{CONTROL_PLANE}:NoSchedule"));
        }
        let mut node = node.json();
        node["status"]["allocatable"] = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
        world.k8s.api().create(NODES, &node);
    }
}

fn deploy(k8s: &ControlPlane) {
    let selector = |app: &str| json!({"matchLabels": {"app": app}});
    let workload = |app: &str, replicas: usize| {
        let apart =
            json!({"labelSelector": selector(app), "topologyKey": "kubernetes.io/hostname"});
        let affinity = match app {
            "web" => json!({"requiredDuringSchedulingIgnoredDuringExecution": [apart]}),
            _ => json!({}),
        };
        json!({"metadata": {"name": app}, "spec": {
            "replicas": replicas,
            "selector": selector(app),
            "template": {"metadata": {"labels": {"app": app}}, "spec": {
                "automountServiceAccountToken": false,
                "affinity": {"podAntiAffinity": affinity},
                "containers": [{"name": "main", "image": "registry.example/app:1"}],
            }},
        }})
    };
    let (api, apps) = (k8s.api(), "/apis/apps/v1/namespaces/default");
    api.create(&format!("{apps}/deployments"), &workload("web", ALL.web));
    let mut db = workload("db", ALL.db);
    db["spec"]["podManagementPolicy"] = "Parallel".into();
    api.create(&format!("{apps}/statefulsets"), &db);
    let budget = json!({"minAvailable": 2, "selector": selector("db")});
    api.create(
        BUDGETS,
        &json!({"metadata": {"name": "db"}, "spec": budget}),
    );
}

/// Starts and ends the scheduled Pods, until the result is dropped. The first ones start at once.
fn run_kubelets(k8s: ControlPlane) -> Sender<()> {
    let (stop, stopped) = mpsc::channel();
    thread::spawn(move || {
        let (mut ready_at, mut is_deployed) = (BTreeMap::new(), false);
        while stopped.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
            let pods = k8s.api().list(PODS);
            is_deployed |= ready(&pods) == ALL;
            for pod in pods
                .iter()
                .filter(|pod| pod["spec"]["nodeName"].is_string())
            {
                let metadata = &pod["metadata"];
                let path = format!("{PODS}/{}", metadata["name"].as_str().unwrap());
                let startup = match metadata["labels"]["app"].as_str() {
                    _ if !is_deployed => Duration::ZERO,
                    Some("web") => WEB_STARTUP,
                    _ => DB_STARTUP,
                };
                let entry = ready_at.entry(metadata["uid"].to_string());
                let is_due = *entry.or_insert(Instant::now() + startup) <= Instant::now();
                // Either may lose a race with the Pod's deletion.
                if metadata["deletionTimestamp"].is_string() {
                    let options =
                        json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
                    let _ = k8s.api().send("DELETE", &path, &options);
                } else if pod["status"]["phase"] != "Running" || is_due != is_ready(pod) {
                    let status = if is_due { "True" } else { "False" };
                    let patch = json!({
                        "metadata": {"uid": metadata["uid"]},
                        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": status}]},
                    });
                    let _ = k8s.api().send("PATCH", &format!("{path}/status"), &patch);
                }
            }
        }
    });
    stop
}

/// Sees every change of every Pod, until one named `end` comes.
fn watch_replicas(k8s: &ControlPlane) -> JoinHandle<Replicas> {
    let (events, mut pods) = (k8s.api().watch(PODS), k8s.api().list(PODS));
    thread::spawn(move || {
        let mut fewest = ALL;
        for event in events {
            let mut event: Value = serde_json::from_str(&event).unwrap();
            let pod = event["object"].take();
            if pod["metadata"]["name"] == "end" {
                return fewest;
            }
            pods.retain(|it| it["metadata"]["uid"] != pod["metadata"]["uid"]);
            pods.extend((event["type"] != "DELETED").then_some(pod));
            let now = ready(&pods);
            (fewest.web, fewest.db) = (fewest.web.min(now.web), fewest.db.min(now.db));
        }
        panic!("the watch of the Pods ended early");
    })
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
        && pod["metadata"]["deletionTimestamp"].is_null()
}

fn ready(pods: &[Value]) -> Replicas {
    let count = |app: &str| {
        let its = pods
            .iter()
            .filter(|pod| pod["metadata"]["labels"]["app"] == app);
        its.filter(|pod| is_ready(pod)).count()
    };
    Replicas {
        web: count("web"),
        db: count("db"),
    }
}
