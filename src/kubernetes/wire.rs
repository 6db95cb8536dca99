//! A Node on the wire. Only these fields are parsed; `status.images` alone is most of the rest.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::slim::Slim;
use crate::config::spelling;
use crate::model::{Address, Drain, Marks, NodeView, Ready, Record, Taint};

const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";
/// The kubelet lists the drivers there that have registered with it.
const CSI_DRIVERS: &str = "csi.volume.kubernetes.io/nodeid";
const PROXMOX_CSI: &str = "csi.proxmox.sinextra.dev";

pub type SlimNode = Slim<Node, NodeSpec, NodeStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    addresses: Vec<Address>,
    conditions: Vec<NodeCondition>,
    node_info: NodeInfo,
    volumes_attached: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    #[serde(rename = "lastTransitionTime")]
    since: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
    #[serde(rename = "bootID")]
    boot_id: Box<str>,
    #[serde(rename = "kernelVersion")]
    kernel: Box<str>,
}

impl From<SlimNode> for NodeView {
    fn from(node: SlimNode) -> Self {
        let (metadata, mut spec, mut status) = (node.metadata, node.spec, node.status);
        let labels = metadata.labels.unwrap_or_default();
        let annotations = metadata.annotations.unwrap_or_default();
        let annotation = |key| annotations.get(key).map(|value| value.trim());
        let entries = || labels.iter().chain(&annotations);
        let mut marks = Marks::default();
        entries().for_each(|(key, value)| marks.read(key, value));
        let keys = entries().map(|(key, _)| key.as_str());
        let misspelt_marks = keys
            .filter(|key| is_misspelt_mark(key))
            .map(Into::into)
            .collect();
        let ready = status
            .conditions
            .iter()
            .find(|condition| condition.kind == "Ready");
        spec.taints.shrink_to_fit();
        status.addresses.shrink_to_fit();
        Self {
            provider_id: spec.provider_id.as_str().into(),
            system_uuid: status.node_info.system_uuid.trim().parse().ok(),
            ready: match ready.map(|condition| condition.status.as_str()) {
                Some("True") => Ready::True,
                Some("Unknown") => Ready::Unknown,
                _ => Ready::False,
            },
            ready_since: (ready.and_then(|it| Some(it.since.as_ref()?.0))).unwrap_or_default(),
            labels: labels.iter().collect(),
            taints: spec.taints,
            addresses: status.addresses,
            provided_ips: provided_ips(annotation(PROVIDED_IP).unwrap_or_default()),
            pod_cidrs: spec.pod_cidrs.iter().flat_map(|it| it.parse()).collect(),
            instance_id: annotation(NodeView::INSTANCE_ID).and_then(|id| id.parse().ok()),
            record: annotation(Record::ANNOTATION).and_then(Record::parse),
            marks,
            misspelt_marks,
            has_proxmox_csi: annotation(CSI_DRIVERS).is_some_and(|all| all.contains(PROXMOX_CSI)),
            terminating: metadata.deletion_timestamp.is_some(),
            cordoned: spec.unschedulable,
            drain: (annotation(Drain::ANNOTATION).and_then(Drain::parse)).map(Box::new),
            boot_id: status.node_info.boot_id,
            has_proxmox_kernel: status.node_info.kernel.ends_with("-pve"),
            has_volumes: !status.volumes_attached.is_empty(),
            name: metadata.name.unwrap_or_default().into(),
            uid: metadata.uid.unwrap_or_default().into(),
            resource_version: metadata.resource_version.unwrap_or_default().into(),
        }
    }
}

fn is_misspelt_mark(key: &str) -> bool {
    // Most keys are far longer, and comparing them would slow every update of a Node.
    key.len() < 28 && !Marks::ALL.contains(&key) && spelling::nearest(key, Marks::ALL).is_some()
}

/// At most one of each family, as the kubelet allows.
fn provided_ips(annotation: &str) -> Vec<IpAddr> {
    let mut ips: Vec<IpAddr> = Vec::new();
    for ip in annotation
        .split(',')
        .filter_map(|text| text.trim().parse::<IpAddr>().ok())
    {
        if !ip.is_unspecified() && ips.iter().all(|other| other.is_ipv4() != ip.is_ipv4()) {
            ips.push(ip);
        }
    }
    ips
}
