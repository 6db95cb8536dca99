//! The processes of one control plane.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Mutex;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;

use super::{Api, Rights, tool};
use crate::{Port, Process, Scratch, wait_until};

pub(super) const ADMIN_TOKEN: &str = "admin";

pub(super) struct Servers {
    pub api: Api,
    pub ca_pem: String,
    /// The tokens made so far.
    pub tokens: Mutex<HashMap<Rights, String>>,
    api_server: Mutex<Option<Process>>,
    api_server_flags: Vec<String>,
    etcd: Process,
    _ports: [Port; 3],
    pub files: Scratch,
}

impl Servers {
    pub fn start(extra_flags: &[&str]) -> Self {
        let files = Scratch::in_memory();
        let ca_pem = write_certificates(&files);
        files.write("tokens", format!("{ADMIN_TOKEN},admin,1,system:masters\n"));
        let ports = [Port::reserve(), Port::reserve(), Port::reserve()];
        let [client, peer, secure] = &ports;
        let mut api_server_flags = api_server_flags(client, secure);
        api_server_flags.extend(extra_flags.iter().map(|&flag| flag.to_owned()));
        let servers = Self {
            api: Api::new(
                format!("https://{}", secure.address()),
                &ca_pem,
                ADMIN_TOKEN,
            ),
            ca_pem,
            tokens: Mutex::default(),
            api_server: Mutex::default(),
            api_server_flags,
            etcd: start_etcd(&files, client, peer),
            _ports: ports,
            files,
        };
        servers.start_api_server();
        for namespace in ["default", "kube-system", "kube-node-lease"] {
            let path = format!("/api/v1/namespaces/{namespace}");
            wait_until(&path, || servers.api.find(&path).is_some());
        }
        servers
    }

    pub fn start_api_server(&self) {
        let mut command = go_program("kube-apiserver", &self.files);
        let process =
            Process::spawn("kube-apiserver", command.args(&self.api_server_flags)).quiet();
        process.wait_while_running("kube-apiserver to be ready", || {
            self.etcd.assert_running();
            match self.api.send("GET", "/readyz", &Value::Null) {
                Ok(reply) if reply.status == 200 => Ok(()),
                other => Err(format!("{other:?}")),
            }
        });
        *self.api_server.lock().unwrap() = Some(process);
    }

    pub fn stop_api_server(&self) {
        self.api_server.lock().unwrap().take();
    }
}

/// A Kubernetes binary that runs among `files`, and spends memory to save processor time.
pub(super) fn go_program(name: &str, files: &Scratch) -> Command {
    let mut command = Command::new(tool(name));
    command
        .current_dir(files.root())
        .env_clear()
        .env("GOGC", "300");
    command
}

fn start_etcd(files: &Scratch, client: &Port, peer: &Port) -> Process {
    let [client, peer] = [client, peer].map(|port| format!("http://{}", port.address()));
    let mut command = go_program("etcd", files);
    command.args([
        "--data-dir=etcd",
        &format!("--listen-client-urls={client}"),
        &format!("--advertise-client-urls={client}"),
        &format!("--listen-peer-urls={peer}"),
        &format!("--initial-advertise-peer-urls={peer}"),
        &format!("--initial-cluster=default={peer}"),
        // Even a lone member waits out one election.
        "--election-timeout=500",
    ]);
    let etcd = Process::spawn("etcd", &mut command).quiet();
    // An API server that comes too early backs off for a second or more.
    etcd.wait_for_log("ready to serve client requests");
    etcd
}

fn api_server_flags(etcd: &Port, secure: &Port) -> Vec<String> {
    [
        &format!("--etcd-servers=http://{}", etcd.address()),
        &format!("--secure-port={}", secure.number),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=tls.pem",
        "--tls-private-key-file=tls.key",
        "--client-ca-file=ca.pem",
        "--token-auth-file=tokens",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--service-account-issuer=https://test.invalid",
        "--service-account-key-file=tls.pem",
        "--service-account-signing-key-file=tls.key",
        // It gives every new Node a not-ready taint that only kube-controller-manager lifts.
        "--disable-admission-plugins=TaintNodesByCondition",
        // Background work that no test looks at.
        "--enable-priority-and-fairness=false",
        "--feature-gates=APIServerIdentity=false",
        "--profiling=false",
    ]
    .map(str::to_owned)
    .into()
}

/// Writes a CA and the API server's certificate, and gives the former.
fn write_certificates(files: &Scratch) -> String {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "kubernetes");
    let ca_key = KeyPair::generate().unwrap();
    files.write("ca.key", ca_key.serialize_pem());
    let ca = CertifiedIssuer::self_signed(ca, ca_key).unwrap();
    let key = KeyPair::generate().unwrap();
    // The last stands for a control plane's virtual IP.
    let names = ["127.0.0.1", "localhost", "kubernetes", "192.0.2.100"].map(String::from);
    let names = CertificateParams::new(names).unwrap();
    files.write("tls.pem", names.signed_by(&key, &ca).unwrap().pem());
    files.write("tls.key", key.serialize_pem());
    files.write("ca.pem", ca.pem());
    ca.pem()
}
