//! A Node on the wire. Only these fields are parsed; `status.images` alone is most of the rest.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use serde::Deserialize;

use super::slim::Slim;
use crate::model::{Address, Marks, NodeView, Ready, Record, Taint};

const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";

pub type SlimNode = Slim<Node, NodeSpec, NodeStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

impl From<SlimNode> for NodeView {
    fn from(node: SlimNode) -> Self {
        let (metadata, mut spec, mut status) = (node.metadata, node.spec, node.status);
        let labels = metadata.labels.unwrap_or_default();
        let annotations = metadata.annotations.unwrap_or_default();
        let annotation = |key| annotations.get(key).map(|value| value.trim());
        let is_marked = |key| {
            let values = [labels.get(key).map(String::as_str), annotation(key)];
            values
                .into_iter()
                .flatten()
                .any(|value| value.eq_ignore_ascii_case("true"))
        };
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
            labels: labels.iter().collect(),
            taints: spec.taints,
            addresses: status.addresses,
            provided_ips: provided_ips(annotation(PROVIDED_IP).unwrap_or_default()),
            pod_cidrs: spec.pod_cidrs.iter().flat_map(|it| it.parse()).collect(),
            instance_id: annotation(NodeView::INSTANCE_ID).and_then(|id| id.parse().ok()),
            record: annotation(Record::ANNOTATION).and_then(Record::parse),
            marks: Marks {
                ignore: is_marked(Marks::IGNORE),
                keep: is_marked(Marks::KEEP),
                bare_metal: is_marked(Marks::BARE_METAL),
            },
            terminating: metadata.deletion_timestamp.is_some(),
            name: metadata.name.unwrap_or_default().into(),
            uid: metadata.uid.unwrap_or_default().into(),
            resource_version: metadata.resource_version.unwrap_or_default().into(),
        }
    }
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
