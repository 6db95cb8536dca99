//! A Node as its kubelet would register it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::UNINITIALIZED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ready {
    True,
    False,
    /// What kube-controller-manager writes when the heartbeats stop.
    Unknown,
}

impl Ready {
    pub(super) fn conditions(self) -> Value {
        let (status, reason) = match self {
            Self::True => ("True", "KubeletReady"),
            Self::False => ("False", "KubeletNotReady"),
            Self::Unknown => ("Unknown", "NodeStatusUnknown"),
        };
        let now = format!("{:.0}", jiff::Timestamp::now());
        json!([{
            "type": "Ready",
            "status": status,
            "reason": reason,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        }])
    }
}

/// By default it is Ready, and has the taint of `--cloud-provider=external`.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    uuid: String,
    provider_id: Option<String>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    taints: Vec<Value>,
    addresses: Vec<Value>,
    ready: Option<Ready>,
    images: usize,
}

impl Node {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            uuid: String::new(),
            provider_id: None,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            taints: Vec::new(),
            addresses: Vec::new(),
            ready: Some(Ready::True),
            images: 0,
        }
        .label("kubernetes.io/hostname", name)
        .taint(&format!("{UNINITIALIZED}=true:NoSchedule"))
    }

    /// `status.nodeInfo.systemUUID`
    pub fn uuid(mut self, uuid: &str) -> Self {
        uuid.clone_into(&mut self.uuid);
        self
    }

    /// The kubelet's `--node-ip`: one address, or two with a comma.
    pub fn node_ip(self, ips: &str) -> Self {
        ips.split(',')
            .fold(self, |node, ip| node.address("InternalIP", ip))
            .annotation("alpha.kubernetes.io/provided-node-ip", ips)
    }

    /// An address that the kubelet found by itself. Hostname always comes last.
    pub fn address(mut self, kind: &str, address: &str) -> Self {
        self.addresses
            .push(json!({"type": kind, "address": address}));
        self
    }

    pub fn provider_id(mut self, id: &str) -> Self {
        self.provider_id = Some(id.to_owned());
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }

    /// `key=value:Effect` or `key:Effect`
    pub fn taint(mut self, taint: &str) -> Self {
        self.taints.push(taint_json(taint));
        self
    }

    /// It joined without `--cloud-provider=external`, or was initialised long ago.
    pub fn untainted(mut self) -> Self {
        self.taints.retain(|taint| taint["key"] != UNINITIALIZED);
        self
    }

    pub fn ready(mut self, ready: Ready) -> Self {
        self.ready = Some(ready);
        self
    }

    pub fn without_conditions(mut self) -> Self {
        self.ready = None;
        self
    }

    /// Fills `status.images`, which is most of a real Node's size.
    pub fn images(mut self, count: usize) -> Self {
        self.images = count;
        self
    }

    pub fn json(&self) -> Value {
        let mut addresses = self.addresses.clone();
        addresses.push(json!({"type": "Hostname", "address": self.name}));
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": self.labels, "annotations": self.annotations},
            "spec": {"providerID": self.provider_id, "taints": self.taints},
            "status": {
                "addresses": addresses,
                "conditions": self.ready.map(Ready::conditions),
                "nodeInfo": {"systemUUID": self.uuid, "kubeletVersion": "v1.34.3"},
                "images": (0..self.images).map(image).collect::<Value>(),
            },
        })
    }
}

pub(super) fn taint_json(taint: &str) -> Value {
    let (pair, effect) = taint.rsplit_once(':').expect("key=value:Effect");
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    json!({"key": key, "value": value, "effect": effect})
}

fn image(index: usize) -> Value {
    let name = format!("registry.example/team/service-{index}");
    json!({
        "names": [format!("{name}@sha256:{index:064x}"), format!("{name}:v1.{index}.0")],
        "sizeBytes": 50_000_000 + index,
    })
}
