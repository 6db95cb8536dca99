//! With a real kubelet: a Node's whole life, and a drained Pod's grace period.

mod certificates;

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use support::kubernetes::{
    ControlPlane, PODS, Pod, Rights, Workload, serve_container_runtime, tool,
};
use support::proxmox::{Guest, Proxmox};
use support::{Process, Scratch, World, wait_for, wait_until};

const CONFIG: &str = include_str!("config.yaml");
const NOBODY: u32 = 65534;

struct Kubelet {
    process: Process,
    workload: Workload,
    _files: Scratch,
}

impl Kubelet {
    fn start(k8s: &ControlPlane, guest: &Guest) -> Self {
        Self::start_with(guest, &k8s.kubeconfig(Rights::Admin).text(), CONFIG)
    }

    /// Starts one in namespaces of its own, and never as root, so that it cannot change the host.
    fn start_with(guest: &Guest, kubeconfig: &str, config: &str) -> Self {
        let files = Scratch::on_disk();
        files.write("boot.sh", include_str!("boot.sh"));
        files.write("config.yaml", config);
        files.write("kubeconfig", kubeconfig);
        files.write("uuid", guest.system_uuid());
        fs::copy(tool("kubelet"), files.path("kubelet")).unwrap();
        let workload = serve_container_runtime(&files.path("cri.sock"));

        let mut command = Command::new("unshare");
        command.args([
            "--user",
            "--map-root-user",
            "--mount",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ]);
        command
            .args(["sh", "boot.sh", &guest.name])
            .current_dir(files.root());
        command
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        if files.root().metadata().unwrap().uid() == 0 {
            let entries = fs::read_dir(files.root())
                .unwrap()
                .map(|entry| entry.unwrap().path());
            for path in entries.chain([files.root().to_owned()]) {
                chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
            command.uid(NOBODY).gid(NOBODY);
        }
        let process = Process::spawn("the kubelet, which needs user namespaces", &mut command);
        process.wait_for_log("Successfully registered node");
        Self {
            process,
            workload,
            _files: files,
        }
    }
}

#[test]
fn a_real_kubelets_node_is_initialised_and_goes_with_its_vm() {
    let world = World::of(
        env!("CARGO_BIN_EXE_proxmox-ccm"),
        Proxmox::start(),
        ControlPlane::private(),
    );
    let impatient = [
        "--node-monitor-period=1s",
        "--node-monitor-grace-period=10s",
    ];
    let _manager = world
        .k8s
        .controller_manager("node-lifecycle-controller", &impatient);
    let _controller = world.start();
    let _pulse = world.k8s.keep_beating("witness");
    world.initialised(Guest::vm(100, "witness"));
    let guest = Guest::vm(101, "worker-1")
        .on("pve2")
        .ipconfig(0, "ip=192.0.2.31/24");

    let kubelet = Kubelet::start(&world.k8s, &world.pve.create(guest));

    let node = world.k8s.wait_for_node("worker-1", |node| {
        node.ready == "True" && node.taints.is_empty()
    });
    assert_eq!(node.provider_id, "proxmox://cluster-1/101");
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("pve2"));
    assert_eq!(
        node.addresses,
        ["InternalIP 192.0.2.31", "Hostname worker-1"]
    );

    kubelet.process.kill();
    world.pve.destroy(101);

    world.k8s.wait_until_deleted("worker-1");
    world.k8s.wait_for_event("worker-1", "DeletingNode");
    assert_eq!(world.k8s.node_names(), ["witness"]);
}

#[test]
fn a_drain_waits_while_a_pod_uses_its_grace_period() {
    let world = World::new(env!("CARGO_BIN_EXE_proxmox-ccm"));
    let _controller = world.start();
    world.initialised(Guest::vm(100, "spare"));
    let guest = Guest::vm(101, "worker-1").on("pve2");
    let guest = world.pve.create(guest.ipconfig(0, "ip=192.0.2.31/24"));
    let kubelet = Kubelet::start(&world.k8s, &guest);
    world.k8s.wait_for_node("worker-1", |node| {
        node.ready == "True" && node.taints.is_empty()
    });
    let pod = Pod::new("web-1", "worker-1").spec("hostNetwork", true.into());
    world
        .k8s
        .create_pod(&pod.spec("terminationGracePeriodSeconds", 77.into()));
    wait_until("the Pod to run", || {
        world.k8s.api().get(&format!("{PODS}/web-1"))["status"]["phase"] == "Running"
    });

    let launch = world.launch().rights(Rights::Draining);
    let drain = Process::spawn("drain", &mut launch.command(&["drain", "pve2"]));

    let seconds = wait_for("the container to be stopped", || {
        kubelet.workload.grace_period()
    });
    assert_eq!(seconds, 77);
    world.settle();
    drain.assert_running();
    assert_eq!(world.k8s.pods(), ["web-1 (terminating)"]);

    kubelet.workload.exit();
    assert_eq!(drain.wait_for_exit(), Some(0));
    assert_eq!(world.k8s.pods(), [""; 0]);
}
