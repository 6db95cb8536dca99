//! A fresh control plane and simulator for one measurement.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use support::kubernetes::{
    ControlPlane, LEASE_NAME, LEASES, NODES, Node, Rights, UNINITIALIZED, tool,
};
use support::proxmox::{Fault, Guest, Proxmox};
use support::{Controller, Process, World, wait_until};

const FIRST_VMID: u32 = 100;
const IMAGES: usize = 20;

#[derive(Clone, Copy)]
pub struct Conditions {
    pub name: &'static str,
    latency: Duration,
    vm_prefix: &'static str,
}

pub const PLAIN: Conditions = Conditions {
    name: "plain",
    latency: Duration::ZERO,
    vm_prefix: "node",
};
pub const CONDITIONS: [Conditions; 3] = [
    PLAIN,
    Conditions {
        name: "50 ms of Proxmox latency",
        latency: Duration::from_millis(50),
        ..PLAIN
    },
    Conditions {
        name: "VM names differ",
        vm_prefix: "vm",
        ..PLAIN
    },
];

pub struct Stage {
    pub world: World,
    conditions: Conditions,
}

impl Stage {
    pub fn new(binary: &Path, conditions: Conditions, guests: u32) -> Self {
        let world = World::of(binary, Proxmox::start(), ControlPlane::private());
        world.pve.inject(Fault::latency(conditions.latency));
        let stage = Self { world, conditions };
        for index in 0..guests {
            stage.world.pve.create(stage.guest(index));
        }
        stage
    }

    pub fn guest(&self, index: u32) -> Guest {
        let hosts = self.world.pve.hosts();
        let name = format!("{}-{index}", self.conditions.vm_prefix);
        Guest::vm(vmid(index), &name).on(&hosts[index as usize % hosts.len()])
    }

    pub fn join(&self, index: u32) {
        self.join_as(&node_name(index), index);
    }

    pub fn join_as(&self, name: &str, index: u32) {
        let [.., high, low] = index.to_be_bytes();
        let node = Node::new(name).uuid(&self.world.pve.uuid(vmid(index)));
        let node = node.node_ip(&format!("172.16.{high}.{low}")).images(IMAGES);
        self.world.k8s.api().create(NODES, &node.json());
    }

    /// With the flags that the Go controller needs too, and as the administrator, whom it may need.
    pub fn start(&self) -> Controller {
        let lease = format!("--leader-elect-resource-name={LEASE_NAME}");
        let flags = [
            "--cloud-provider=proxmox",
            "--controllers=cloud-node,cloud-node-lifecycle",
            "--secure-port=0",
            &lease,
        ];
        self.world
            .launch()
            .rights(Rights::Admin)
            .flags(&flags)
            .start()
    }

    /// Starts it on a free Lease, and waits until it has nothing left to ask of Proxmox.
    pub fn start_leading(&self) -> Controller {
        self.world.k8s.api().delete(LEASES);
        let controller = self.start();
        self.world.k8s.wait_for_leader();
        self.wait_for_quiet();
        controller
    }

    pub fn wait_for_quiet(&self) {
        let requests = || self.world.pve.log().count("");
        wait_until("the controller to come to rest", || {
            let before = requests();
            std::thread::sleep(Duration::from_secs(1));
            requests() == before
        });
    }

    /// kube-controller-manager as little more than client-go, with Go's default garbage collector.
    pub fn start_client_go(&self, flags: &[&str]) -> Process {
        let mut command = Command::new(tool("kube-controller-manager"));
        command.env_clear().arg(format!(
            "--kubeconfig={}",
            self.world.k8s.admin_kubeconfig()
        ));
        command
            .args(["--controllers=ttl", "--secure-port=0"])
            .args(flags);
        Process::spawn("kube-controller-manager", &mut command)
    }

    /// Reports when each Node is first seen without the uninitialized taint.
    pub fn observe(&self) -> Observer {
        let (lifted, times) = mpsc::channel();
        let events = self.world.k8s.api().watch(NODES);
        std::thread::spawn(move || {
            // Parsing the events would take processor time from what is measured.
            let mut seen = HashSet::new();
            for event in events.filter(|event| !event.contains(UNINITIALIZED)) {
                let uid = event
                    .split_once(r#""uid":""#)
                    .and_then(|(_, rest)| rest.split('"').next());
                if seen.insert(uid.expect("a Node").to_owned())
                    && lifted.send(Instant::now()).is_err()
                {
                    return;
                }
            }
        });
        Observer(times)
    }
}

pub struct Observer(mpsc::Receiver<Instant>);

impl Observer {
    /// When the last of so many further Nodes was initialised.
    pub fn wait_for(&self, nodes: u32) -> Instant {
        let next = |_| {
            self.0
                .recv_timeout(Duration::from_secs(120))
                .expect("a Node to be initialised")
        };
        (0..nodes).map(next).max().unwrap()
    }
}

pub fn vmid(index: u32) -> u32 {
    FIRST_VMID + index
}

pub fn node_name(index: u32) -> String {
    format!("node-{index}")
}

pub fn in_parallel(threads: usize, count: u32, work: impl Fn(u32) + Sync) {
    let next = AtomicU32::new(0);
    let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(claim).for_each(&work));
        }
    });
}
