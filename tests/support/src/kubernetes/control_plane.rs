//! A control plane on loan to one test.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::{Value, json};

use super::servers::{Servers, go_program};
use super::{
    Api, BUDGETS, EVENTS, HEARTBEATS, Kubeconfig, LEASES, NODES, PODS, Rights, SIGNING_REQUESTS,
    rights,
};
use crate::{Outcome, Process, Scratch};

/// Starting a control plane costs seconds of processor time, so tests hand theirs on.
static IDLE: Mutex<Vec<Arc<Servers>>> = Mutex::new(Vec::new());
static STARTING: Mutex<()> = Mutex::new(());

/// A real etcd and kube-apiserver, with `packaging/rbac.yaml` applied. Clones share them.
#[derive(Clone)]
pub struct ControlPlane(Arc<Loan>);

struct Loan {
    servers: Arc<Servers>,
    pooled: bool,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.pooled {
            IDLE.lock().unwrap().push(Arc::clone(&self.servers));
        }
    }
}

impl ControlPlane {
    /// One with no Node, Pod, budget, Lease, Event or signing request. A test that leaves more needs `private`.
    pub fn pooled() -> Self {
        let idle = || IDLE.lock().unwrap().pop();
        let servers = idle().unwrap_or_else(|| {
            // One start at a time: another test may finish while we queue.
            let _turn = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
            idle().unwrap_or_else(|| Self::private().0.servers.clone())
        });
        wipe(&servers.api);
        Self(Arc::new(Loan {
            servers,
            pooled: true,
        }))
    }

    /// One that ends with the test, which may restart it or create anything in it.
    pub fn private() -> Self {
        let plane = Self::bare(&[]);
        rights::apply_shipped(plane.api());
        plane
    }

    /// A private one that has never heard of us, with more flags for kube-apiserver.
    pub fn bare(flags: &[&str]) -> Self {
        let servers = Arc::new(Servers::start(flags));
        Self(Arc::new(Loan {
            servers,
            pooled: false,
        }))
    }

    /// The administrator's client.
    pub fn api(&self) -> &Api {
        &self.servers().api
    }

    pub fn url(&self) -> &str {
        &self.api().url
    }

    /// Holds `ca.pem` and `ca.key`, which the API server trusts for client certificates.
    pub fn files(&self) -> &Scratch {
        &self.servers().files
    }

    pub fn kubeconfig(&self, rights: Rights) -> Kubeconfig {
        Kubeconfig::new(self.clone(), rights)
    }

    /// The path of a file with the administrator's kubeconfig.
    pub fn admin_kubeconfig(&self) -> String {
        self.files()
            .write("admin.conf", self.kubeconfig(Rights::Admin).text())
    }

    /// Kills kube-apiserver. etcd keeps the data, and the port stays reserved.
    pub fn stop_api_server(&self) {
        assert!(
            !self.0.pooled,
            "only a private control plane may be stopped"
        );
        self.servers().stop_api_server();
    }

    pub fn start_api_server(&self) {
        self.servers().start_api_server();
    }

    /// Runs the real `kubectl` as the administrator.
    pub fn kubectl(&self, arguments: &[&str]) -> Outcome {
        let mut command = go_program("kubectl", self.files());
        command
            .env("KUBECONFIG", self.admin_kubeconfig())
            .args(arguments);
        Process::spawn("kubectl", &mut command).finish()
    }

    /// Starts the real kube-controller-manager with `controllers`, a list with commas.
    /// It elects no leader unless `flags` say so.
    pub fn controller_manager(&self, controllers: &str, flags: &[&str]) -> ControllerManager {
        let mut command = go_program("kube-controller-manager", self.files());
        command.args([
            &format!("--kubeconfig={}", self.admin_kubeconfig()),
            &format!("--controllers={controllers}"),
            "--secure-port=0",
            "--leader-elect=false",
            "--service-account-private-key-file=tls.key",
            "--root-ca-file=ca.pem",
        ]);
        ControllerManager {
            process: Process::spawn("kube-controller-manager", command.args(flags)),
            _plane: self.clone(),
        }
    }

    /// Starts the real kube-scheduler.
    pub fn scheduler(&self) -> ControllerManager {
        let mut command = go_program("kube-scheduler", self.files());
        let kubeconfig = format!("--kubeconfig={}", self.admin_kubeconfig());
        command.args([&kubeconfig, "--secure-port=0", "--leader-elect=false"]);
        ControllerManager {
            process: Process::spawn("kube-scheduler", &mut command).quiet(),
            _plane: self.clone(),
        }
    }

    pub(super) fn servers(&self) -> &Servers {
        &self.0.servers
    }
}

/// A running kube-controller-manager or scheduler. See [`Process`] for its log, signals and exit.
pub struct ControllerManager {
    process: Process,
    _plane: ControlPlane,
}

impl Deref for ControllerManager {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

fn wipe(api: &Api) {
    api.delete(&format!("{PODS}?gracePeriodSeconds=0"));
    api.delete(BUDGETS);
    for collection in [NODES, HEARTBEATS, LEASES, EVENTS, SIGNING_REQUESTS] {
        api.delete(collection);
    }
    let no_finalizers = json!({"metadata": {"finalizers": Value::Null}});
    for held in api.list(NODES) {
        let name = held["metadata"]["name"].as_str().unwrap();
        api.patch(&format!("{NODES}/{name}"), &no_finalizers);
    }
}
