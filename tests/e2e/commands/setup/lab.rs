//! Proxmox hosts as `setup proxmox` meets them, with `pve.sh` in place of pvesh and pveum.

use std::path::Path;

use proxmox_ccm::config::{self, Credentials};
use proxmox_ccm::model::Secret;
use serde_json::{Value, json};
use support::proxmox::Proxmox;
use support::{Launch, Outcome, Scratch};

use crate::BINARY;

const STAND_IN: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/e2e/commands/setup/pve.sh"
);

pub const APPLY: [&str; 2] = ["--apply", "-ojson"];
pub const FORCE: [&str; 3] = ["--apply", "--force", "-ojson"];
pub const NEW: [&str; 3] = ["--apply", "--new-token", "-ojson"];
pub const REMOVE: [&str; 3] = ["--apply", "--remove", "-ojson"];

/// The cluster `lab`: `pve1` at 192.0.2.1 and `pve2` at 2001:db8::2.
pub struct Lab {
    pub state: Scratch,
    pub ca: String,
}

pub struct Host(pub Launch);

impl Lab {
    pub fn new(version: u8) -> Self {
        let lab = Self {
            state: Scratch::on_disk(),
            ca: Proxmox::start().ca_pem(),
        };
        for tool in ["pvesh", "pveum"] {
            std::os::unix::fs::symlink(STAND_IN, lab.state.path(tool)).unwrap();
        }
        let agent = if version < 9 {
            "VM.Monitor"
        } else {
            "VM.GuestAgent.Audit"
        };
        lab.state
            .write("privileges", format!("Sys.Audit\nVM.Audit\n{agent}\n"));
        lab.set("version", json!({"version": format!("{version}.4-1")}));
        lab.set_quorum(true);
        for host in ["pve1", "pve2"] {
            let row = |name, ip| json!({"type": "node", "name": name, "ip": ip, "online": 1, "local": u8::from(name == host)});
            let cluster = json!({"type": "cluster", "name": "lab", "quorate": 1});
            let rows = json!([
                cluster,
                row("pve2", "2001:db8::2"),
                row("pve1", "192.0.2.1")
            ]);
            lab.set(&format!("status-{host}"), rows);
            lab.certificates(host, json!({}));
        }
        lab
    }

    pub fn set(&self, name: &str, value: Value) {
        self.state.write(name, value.to_string());
    }

    pub fn set_quorum(&self, quorate: bool) {
        let rows = json!([{"type": "quorum", "quorate": u8::from(quorate)}]);
        self.set("cluster-ha-status-current", rows);
    }

    /// The names of the tokens. None that is gone has left an ACL entry behind.
    #[track_caller]
    pub fn tokens(&self) -> Vec<String> {
        assert_eq!(self.state.read("stale"), "");
        let rows = self.state.read("tokens");
        let names = rows.lines().map(|row| row.split('"').nth(3).unwrap());
        names.map(String::from).collect()
    }

    pub fn certificates(&self, host: &str, further: Value) {
        let ip = if host == "pve1" {
            "192.0.2.1"
        } else {
            "2001:0db8:0000:0000:0000:0000:0000:0002"
        };
        let ca = json!({"filename": "pve-root-ca.pem", "pem": self.ca});
        let own = json!({"filename": "pve-ssl.pem", "san": ["127.0.0.1", "localhost", ip, host]});
        self.set(
            &format!("nodes-{host}-certificates-info"),
            json!([ca, own, further]),
        );
    }

    pub fn custom_certificate(&self, host: &str, name: &str, settings: Value) {
        let pin = ["AB"; 32].join(":");
        self.certificates(
            host,
            json!({"filename": "pveproxy-ssl.pem", "san": [name], "fingerprint": pin}),
        );
        self.set(&format!("nodes-{host}-config"), settings);
    }

    pub fn host(&self, name: &str) -> Host {
        let state = self.state.root().to_str().unwrap();
        let roots = self.state.write("system-roots", Proxmox::start().ca_pem());
        let launch = Launch::new(BINARY).env("PATH", state).env("PVE", state);
        Host(launch.env("HOST", name).env("SSL_CERT_FILE", &roots))
    }

    /// Runs these `pveum` commands in a shell.
    #[track_caller]
    pub fn run(&self, script: &str) {
        let mut shell = std::process::Command::new("/bin/sh");
        shell
            .env("PATH", self.state.root())
            .env("PVE", self.state.root());
        let output = shell.args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}\n{output:?}");
    }

    /// The commands that changed something, since the last call.
    pub fn writes(&self) -> Vec<String> {
        let log = self.state.read("log");
        self.state.write("log", "");
        let writes = log
            .lines()
            .filter(|line| !line.contains(" get ") && !line.contains(" list "));
        writes.map(String::from).collect()
    }

    /// What the host's config must hold for its current token.
    pub fn token(&self, host: &str) -> Credentials {
        self.named_token(&format!("ccm-{host}_etc"))
    }

    pub fn named_token(&self, name: &str) -> Credentials {
        let secret = Secret::new(self.state.read(&format!("secret-{name}")).trim());
        Credentials::Token {
            id: format!("proxmox-ccm@pve!{name}"),
            secret,
        }
    }
}

impl Host {
    pub fn setup(&self, flags: &[&str]) -> Outcome {
        self.0.run(
            &[
                &["setup", "proxmox", "--cloud-config=etc/config.yaml"],
                flags,
            ]
            .concat(),
        )
    }

    pub fn path(&self, name: &str) -> String {
        self.0.files().path(&format!("etc/{name}"))
    }

    pub fn read(&self, name: &str) -> String {
        self.0.files().read(&format!("etc/{name}"))
    }

    /// What the controller makes of the files.
    pub fn cluster(&self) -> config::Cluster {
        let mut loaded =
            config::load(Path::new(&self.path("config.yaml")), &Default::default()).unwrap();
        assert_eq!(loaded.warnings, []);
        loaded.config.clusters.remove(0)
    }
}
