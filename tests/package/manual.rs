//! A new user follows `docs/install.md` and the README: each command is taken from the page.

use serde_json::{Value, json};
use support::World;
use support::kubernetes::{ControlPlane, ControllerManager};
use support::manual::{block, blocks, page};
use support::proxmox::{Guest, Proxmox};

use crate::machine::Machine;
use crate::{ROOT, STATIC_BINARY, deb};

/// Where the guest finds each simulated host, on port 8006.
const HOSTS: [(&str, &str); 3] = [
    ("pve1", "127.0.0.11"),
    ("pve2", "127.0.0.12"),
    ("pve3", "127.0.0.13"),
];
/// The guest's host name is `pve1` in both roles.
const TOKEN_ID: &str = "proxmox-ccm@pve!ccm-pve1";
const SECRET_FILE: &str = "pve/secret-ccm-pve1";

#[test]
fn the_readme_has_the_commands_of_the_install_page() {
    assert_eq!(
        [block("README.md", "apt install")],
        *section("On a Proxmox host")
    );
}

#[test]
fn on_a_proxmox_host() {
    let reader = Reader::new();
    reader.vm.run("cp pve/bin/* /usr/sbin");
    reader.type_lines(&section("On a Proxmox host").concat());
    reader.has_a_labelled_node();
    reader.learns_of_each_file_that_only_root_can_read();
    reader.replaces_the_token_under_the_running_service();
}

#[test]
fn on_a_management_vm() {
    let [install, paste_secret, write_config, finish] = &*section("On a management VM") else {
        panic!("the section has changed");
    };
    let reader = Reader::new();
    let Reader { vm, world, .. } = &reader;
    let printed = reader.type_lines(install);
    for command in printed.lines().filter(|line| line.starts_with("pveum ")) {
        // The stand-in draws no tables.
        let command = command.replace("--privsep 1", "--privsep 1 --output-format json");
        vm.run(&format!("pve/bin/{command}"));
    }
    vm.put(&world.files.write("pve-root-ca.pem", world.pve.ca_pem()));
    vm.run(&format!("<{SECRET_FILE} {paste_secret}"));
    vm.run(write_config);
    reader.type_lines(finish);
    reader.has_a_labelled_node();
}

/// The blocks under one heading of the install page.
fn section(heading: &str) -> Vec<String> {
    let page = page("docs/install.md");
    let mut sections = page.split("\n## ");
    blocks(sections.find(|text| text.starts_with(heading)).unwrap())
}

struct Reader {
    vm: Machine,
    world: World,
    _token_controller: ControllerManager,
}

impl Reader {
    /// The package and `admin.conf` in `/root`, and a new cluster with one Node that waits.
    fn new() -> Self {
        let vm = Machine::boot();
        let addresses = HOSTS.map(|(_, address)| address);
        let pve = Proxmox::builder().certificate_names(&addresses).start();
        let world = World::of(STATIC_BINARY, pve, ControlPlane::bare(&[]));
        world.join(Guest::vm(101, "worker-1").on("pve2"));
        for (host, address) in HOSTS {
            vm.forward_as(&format!("{address}:8006"), &world.pve.endpoint(host).url());
            vm.run(&format!("echo {address} {host}.example >>/etc/hosts"));
        }
        vm.forward(world.k8s.url());
        vm.put(&world.k8s.admin_kubeconfig());
        vm.put(&deb());
        let tokens = "serviceaccount-token-controller";
        let reader = Self {
            _token_controller: world.k8s.controller_manager(tokens, &[]),
            vm,
            world,
        };
        reader.put_stand_ins();
        reader
    }

    /// `pve/bin` gets a pveum and a pvesh, which are not on the PATH yet.
    fn put_stand_ins(&self) {
        let World { files, pve, .. } = &self.world;
        let mut members = vec![json!({"type": "cluster", "name": "cluster-1"})];
        std::fs::create_dir_all(files.path("pve/bin")).unwrap();
        for (host, address) in HOSTS {
            let local = u8::from(host == "pve1");
            members.push(
                json!({"type": "node", "name": host, "ip": address, "online": 1, "local": local}),
            );
            let certificates = json!([
                {"filename": "pve-root-ca.pem", "pem": pve.ca_pem()},
                {"filename": "pve-ssl.pem", "san": [address, host]},
            ]);
            let name = format!("pve/nodes-{host}-certificates-info");
            files.write(&name, certificates.to_string());
        }
        files.write("pve/status-pve1", json!(members).to_string());
        files.write("pve/privileges", "Sys.Audit\nVM.Audit\n");
        for tool in ["pveum", "pvesh"] {
            let stand_in = format!("{ROOT}/tests/e2e/commands/setup/pve.sh");
            std::fs::copy(stand_in, files.path(&format!("pve/{tool}"))).unwrap();
            let wrapper = format!("#!/bin/sh\nPVE=/root/pve HOST=pve1 /root/pve/{tool} \"$@\"\n");
            files.write(&format!("pve/bin/{tool}"), wrapper);
        }
        self.vm.put(&files.path("pve"));
        self.vm.run("chmod +x pve/bin/*");
    }

    /// Each must succeed. Gives what the last one printed.
    fn type_lines(&self, block: &str) -> String {
        let mut printed = String::new();
        for line in block.lines() {
            printed = self.vm.run(&format!("{line} 2>&1"));
            println!("# {line}\n{printed}");
            // A token that the stand-in has issued becomes valid in the simulator.
            if self.vm.succeeds(&format!("test -e {SECRET_FILE}")) {
                let secret = self.vm.run(&format!("cat {SECRET_FILE}"));
                self.world.pve.set_token(TOKEN_ID, &secret);
            }
        }
        printed
    }

    fn has_a_labelled_node(&self) {
        let node = self.world.k8s.wait_until_initialised("worker-1");
        assert_eq!(node.provider_id, "proxmox://cluster-1/101");
        assert_eq!(node.label("topology.kubernetes.io/zone"), Some("pve2"));
        self.vm.run("rm admin.conf");
        assert_eq!(self.ask("check")["level"], "ok");
        assert_eq!(self.ask("status")["nodes"][0]["state"], "ok");
    }

    fn learns_of_each_file_that_only_root_can_read(&self) {
        let files = ["config.yaml", "token", "pve-root-ca.pem", "kubeconfig"];
        for path in files.map(|name| format!("/etc/proxmox-ccm/{name}")) {
            self.vm.run(&format!("chmod 600 {path}"));
            let report = self.ask("check --offline");
            let findings = report["findings"].as_array().unwrap().iter();
            let remedies: Vec<_> = findings.filter_map(|it| it["remedy"].as_str()).collect();
            let remedy = format!("chown root:proxmox-ccm {path} && chmod 640 {path}");
            assert_eq!(remedies, [format!("run: {remedy}")]);
            self.vm.run(&remedy);
        }
    }

    fn replaces_the_token_under_the_running_service(&self) {
        let printed = self.vm.run(&block("docs/operations.md", "--new-token"));
        assert!(
            printed.contains("updated    the running proxmox-ccm"),
            "{printed}"
        );
        assert_eq!(
            self.vm.run("cut -d'\"' -f4 pve/tokens pve/stale"),
            "ccm2-pve1"
        );
    }

    fn ask(&self, command: &str) -> Value {
        let json = self.vm.run(&format!("proxmox-ccm {command} --output json"));
        serde_json::from_str(&json).unwrap()
    }
}
