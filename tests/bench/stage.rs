//! A fresh control plane and simulator for one measurement.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use support::kubernetes::{ControlPlane, LEASE_NAME, LEASES, NODES, Node, Rights, tool};
use support::proxmox::{Fault, Guest, Proxmox};
use support::{Controller, Process, World, wait_until};

use crate::observer::Observer;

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

/// The controller that is measured.
#[derive(Clone)]
pub struct Contender {
    pub binary: PathBuf,
    pub flags: Vec<String>,
    /// The sizes at which it is to start on waiting Nodes.
    pub node_counts: Vec<u32>,
}

pub struct Stage {
    pub world: World,
    contender: Contender,
    conditions: Conditions,
    /// YAML for the config.
    settings: &'static str,
}

impl Stage {
    pub fn new(contender: &Contender, conditions: Conditions, guests: u32) -> Self {
        let world = World::of(&contender.binary, Proxmox::start(), ControlPlane::private());
        world.pve.inject(Fault::latency(conditions.latency));
        let stage = Self {
            world,
            contender: contender.clone(),
            conditions,
            settings: "",
        };
        for index in 0..guests {
            stage.world.pve.create(stage.guest(index));
        }
        stage
    }

    /// With a leader that has initialised the Nodes of the first guests.
    pub fn in_service(
        contender: &Contender,
        guests: u32,
        nodes: u32,
        settings: &'static str,
    ) -> (Self, Controller) {
        // Control planes that start together starve each other, and what is being measured.
        static STARTING: Mutex<()> = Mutex::new(());
        let turn = STARTING.lock();
        let stage = Self {
            settings,
            ..Self::new(contender, PLAIN, guests)
        };
        (0..nodes).for_each(|index| stage.join(index));
        drop(turn);
        let (observer, controller) = (stage.observe().patient_for(90), stage.start());
        let initialised = observer.wait_for(nodes, Instant::now());
        initialised.expect("the controller to initialise its Nodes");
        stage.wait_for_quiet();
        (stage, controller)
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
    /// It ignores `ca_file`, and so is given the CA as the system's.
    pub fn start(&self) -> Controller {
        let lease = format!("--leader-elect-resource-name={LEASE_NAME}");
        let mut flags = vec![
            "--cloud-provider=proxmox",
            "--controllers=cloud-node,cloud-node-lifecycle",
            "--secure-port=0",
            &lease,
        ];
        flags.extend(self.contender.flags.iter().map(String::as_str));
        let ca = self.world.files.write("ca.pem", self.world.pve.ca_pem());
        let launch = self.world.launch().settings(self.settings);
        let launch = launch.rights(Rights::Admin).env("SSL_CERT_FILE", &ca);
        launch.flags(&flags).start()
    }

    /// Starts it on a free Lease, and waits until it has nothing left to ask of Proxmox.
    pub fn start_leading(&self) -> Controller {
        self.world.k8s.api().delete(LEASES);
        let controller = self.start();
        self.world.k8s.wait_for_leader();
        self.wait_for_quiet();
        controller
    }

    pub fn slow_down(&self, milliseconds: u64) {
        let latency = Duration::from_millis(milliseconds);
        self.world.pve.inject(Fault::latency(latency));
    }

    /// To Proxmox, since its log was last cleared.
    pub fn requests(&self) -> usize {
        self.world.pve.log().count("")
    }

    /// Gives up after a pass of ours, since a controller need not poll at all.
    pub fn wait_for_a_request(&self) {
        let before = self.requests();
        poll(Duration::from_secs(10), || self.requests() > before);
    }

    pub fn wait_for_quiet(&self) {
        wait_until("the controller to come to rest", || {
            let before = self.requests();
            std::thread::sleep(Duration::from_secs(1));
            self.requests() == before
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

    pub fn observe(&self) -> Observer {
        Observer::of_initialisations(&self.world.k8s)
    }
}

/// Whether the condition comes to hold in time. Another controller may never meet it.
pub fn poll(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    true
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
