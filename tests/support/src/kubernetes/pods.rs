//! Pods, their budgets, and a kubelet's part in ending them.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::{Value, json};

use super::{ControlPlane, NODES};
use crate::wait_until;

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// By default a ReplicaSet's, with the label `app` set to its name up to the first dash.
#[derive(Clone, Debug)]
pub struct Pod(pub Value);

impl Pod {
    pub fn new(name: &str, node: &str) -> Self {
        let app = name.split('-').next();
        let pod = json!({
            "metadata": {"name": name, "labels": {"app": app}},
            "spec": {
                "nodeName": node,
                "automountServiceAccountToken": false,
                "containers": [{"name": "main", "image": "registry.example/app:1"}],
            },
        });
        Self(pod).owned_by("ReplicaSet")
    }

    pub fn owned_by(mut self, kind: &str) -> Self {
        self.0["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1", "controller": true,
        }]);
        self
    }

    pub fn unowned(mut self) -> Self {
        self.0["metadata"]["ownerReferences"] = Value::Null;
        self
    }

    /// The API server's copy of a static Pod.
    pub fn mirror(mut self) -> Self {
        self.0["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "1"});
        self.owned_by("Node")
    }

    pub fn spec(mut self, key: &str, value: Value) -> Self {
        self.0["spec"][key] = value;
        self
    }
}

impl ControlPlane {
    /// Creates it, and leaves the rest to a real kubelet.
    #[track_caller]
    pub fn create_pod(&self, pod: &Pod) -> Value {
        // Admission wants it, and only kube-controller-manager would make it.
        let account = json!({"metadata": {"name": "default"}});
        let accounts = "/api/v1/namespaces/default/serviceaccounts";
        self.api().expect("POST", accounts, &account, &[409]);
        self.api().create(PODS, &pod.0)
    }

    /// Creates it and reports it Ready. A Pod that is only Pending is in no budget.
    #[track_caller]
    pub fn run_pod(&self, pod: &Pod) {
        let name = self.create_pod(pod)["metadata"]["name"].take();
        let status = json!({"status": {
            "phase": "Running", "conditions": [{"type": "Ready", "status": "True"}],
        }});
        let name = name.as_str().unwrap();
        self.api().patch(&format!("{PODS}/{name}/status"), &status);
    }

    /// Sorted by name. One in its grace period ends in ` (terminating)`.
    pub fn pods(&self) -> Vec<String> {
        let describe = |pod: Value| {
            let name = pod["metadata"]["name"].as_str().unwrap();
            match pod["metadata"]["deletionTimestamp"] {
                Value::Null => name.to_owned(),
                _ => format!("{name} (terminating)"),
            }
        };
        self.api().list(PODS).into_iter().map(describe).collect()
    }

    /// A budget over the Pods of `app`. It waits for the disruption controller, which must be running.
    #[track_caller]
    pub fn budget(&self, name: &str, app: &str, min_available: u32) {
        let spec =
            json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
        let budget = json!({"metadata": {"name": name}, "spec": spec});
        self.api().create(BUDGETS, &budget);
        wait_until("the budget to be counted", || {
            self.api().get(&format!("{BUDGETS}/{name}"))["status"]["observedGeneration"] == 1
        });
    }

    /// Ends each Pod that is in its grace period, as its kubelet would.
    pub fn end_terminating_pods(&self) {
        for pod in self.pods() {
            if let Some(name) = pod.strip_suffix(" (terminating)") {
                let path = format!("{PODS}/{name}?gracePeriodSeconds=0");
                self.api().expect("DELETE", &path, &Value::Null, &[404]);
            }
        }
    }

    /// Does so all the time, until the result is dropped.
    #[must_use]
    pub fn keep_ending_pods(&self) -> Kubelets {
        let plane = self.clone();
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(300)) == Err(RecvTimeoutError::Timeout)
            {
                plane.end_terminating_pods();
            }
        });
        Kubelets {
            stop,
            thread: Some(thread),
        }
    }

    /// As `kubectl cordon` and `uncordon` do.
    #[track_caller]
    pub fn set_cordon(&self, node: &str, cordoned: bool) {
        self.patch_node(node, &json!({"spec": {"unschedulable": cordoned}}));
    }

    /// The names of the cordoned Nodes.
    pub fn cordoned(&self) -> Vec<String> {
        let nodes = self.nodes().into_iter();
        let cordoned = nodes.filter(|node| node.json["spec"]["unschedulable"] == true);
        cordoned.map(|node| node.name).collect()
    }

    #[track_caller]
    pub fn set_boot_id(&self, node: &str, id: &str) {
        let patch = json!({"status": {"nodeInfo": {"bootID": id}}});
        self.api().patch(&format!("{NODES}/{node}/status"), &patch);
    }
}

/// Stops on drop.
pub struct Kubelets {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
