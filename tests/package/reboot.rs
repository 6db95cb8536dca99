//! A host reboots under the shipped drain unit, with a stand-in for `pve-guests.service`.

use serde_json::{Value, json};
use support::kubernetes::{NODES, PODS, Pod, Rights};
use support::proxmox::{Guest, TOKEN_ID, TOKEN_SECRET};
use support::{REGION, World, config, wait_for_eq};

use crate::machine::Machine;
use crate::{STATIC_BINARY, deb};

const UNIT: &str = "proxmox-ccm-drain.service";
const APT: &str = "apt-get -qq -y";

/// Its place after ssh keeps the forwarded ports open, as the real one's does the API.
const PVE_GUESTS: &str = "
[Unit]
After=ssh.service
[Service]
Type=oneshot
RemainAfterExit=yes
WorkingDirectory=/root
ExecStop=/bin/sh /root/record
[Install]
WantedBy=multi-user.target
";

#[test]
fn a_reboot_drains_every_instance_before_the_guests_stop_and_nothing_else_does() {
    let vm = Machine::boot();
    let clusters = [".", "second"].map(|folder| (folder, World::new(STATIC_BINARY)));
    let (main, files) = (&clusters[0].1, &clusters[0].1.files);
    let _kubelets = clusters.each_ref().map(|(_, it)| it.k8s.keep_ending_pods());
    vm.put(&deb());
    vm.run(&format!("{APT} install ./proxmox-ccm_*.deb"));
    vm.wait_for(UNIT, "ActiveState", "active");
    let verify = format!("systemd-analyze verify --man=no {UNIT} 2>&1");
    assert_eq!(vm.run(&verify), "");

    let mut record = format!("systemctl show --value -p StatusText {UNIT} >status\n");
    for (folder, world) in &clusters {
        configure(&vm, folder, world);
        for (file, path) in [("nodes", &*format!("{NODES}/here")), ("pods", PODS)] {
            let url = world.k8s.url();
            let curl = "curl -sk -H 'Authorization: Bearer admin'";
            record += &format!("{curl} {url}{path} >{file}-{folder}\n");
        }
    }
    vm.put(&files.write("record", record));
    vm.put(&files.write("pve-guests.service", PVE_GUESTS));
    vm.run(
        "mkdir -p /etc/proxmox-ccm/broken /var/log/journal; journalctl --flush
         echo 'clusters: [' >/etc/proxmox-ccm/broken/config.yaml
         cp pve-guests.service /etc/systemd/system; systemctl enable --now pve-guests",
    );

    println!("- an upgrade, a restart and a removal drain nothing");
    let started = vm.show(UNIT, "InvocationID");
    vm.run(&format!("{APT} install --reinstall ./proxmox-ccm_*.deb"));
    assert_eq!(vm.show(UNIT, "InvocationID"), started);
    vm.run(&format!(
        "systemctl restart {UNIT}; {APT} remove proxmox-ccm"
    ));
    assert_eq!(vm.show(UNIT, "ActiveState"), "inactive");
    vm.run(&format!("{APT} install ./proxmox-ccm_*.deb"));
    vm.wait_for(UNIT, "ActiveState", "active");
    for (_, world) in &clusters {
        assert_eq!(world.k8s.cordoned(), [""; 0]);
        assert_eq!(world.k8s.pods(), ["web-1"]);
    }

    println!("- a reboot drains");
    vm.reboot();
    let journal = vm.run(&format!("journalctl -b -1 -u {UNIT} -o short-monotonic"));
    println!("{journal}");
    for (folder, _) in &clusters {
        let found = |file| {
            vm.run(&format!("cat {file}-{folder}"))
                .parse::<Value>()
                .unwrap()
        };
        assert_eq!(found("nodes")["spec"]["unschedulable"], true);
        assert_eq!(found("pods")["items"], json!([]));
    }
    assert!(vm.run("cat status").ends_with("Nodes are drained"));
    assert!(journal.contains("broken/config.yaml"));
    vm.wait_for(UNIT, "ActiveState", "active");

    println!("- the cordon goes once the Node has rebooted");
    vm.forward(&main.pve.url());
    vm.forward(main.k8s.url());
    main.k8s.set_boot_id("here", "second");
    wait_for_eq(|| main.k8s.cordoned(), [""; 0]);
}

/// Gives a cluster a Node with a Pod on the guest's host, `pve1`, and the guest an instance for it.
fn configure(vm: &Machine, folder: &str, world: &World) {
    for guest in [Guest::vm(101, "here"), Guest::vm(102, "spare").on("pve2")] {
        let id = format!("proxmox://{REGION}/{}", guest.vmid);
        world
            .k8s
            .join(&world.boot(guest).provider_id(&id).untainted());
    }
    world.k8s.run_pod(&Pod::new("web-1", "here"));
    let cluster = json!({
        "region": REGION,
        "url": world.pve.url(),
        "token_id": TOKEN_ID,
        "token_secret": TOKEN_SECRET,
        "ca_file": "ca.pem",
    });
    for (name, text) in [
        (
            "config.yaml",
            config(&[cluster]) + "drain: {on_shutdown: true}\n",
        ),
        ("kubeconfig", world.k8s.kubeconfig(Rights::Draining).text()),
        ("ca.pem", world.pve.ca_pem()),
    ] {
        vm.put(&world.files.write(name, text));
    }
    vm.run(&format!(
        "mkdir -p /etc/proxmox-ccm/{folder}
         install -m 640 config.yaml kubeconfig ca.pem /etc/proxmox-ccm/{folder}"
    ));
    vm.forward(&world.pve.url());
    vm.forward(world.k8s.url());
}
