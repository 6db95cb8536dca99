//! A Node on the wire. Only these fields are parsed; `status.images` alone is most of the rest.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;

use crate::model::{Address, Marks, NodeView, Ready, Record, Taint};

const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";

#[derive(Clone, Deserialize)]
#[serde(from = "Node")]
pub struct SlimNode(pub NodeView);

#[derive(Deserialize)]
pub struct NodeList {
    pub metadata: ListMeta,
    pub items: Vec<SlimNode>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
    #[serde(default, rename = "continue")]
    pub next_page: String,
}

#[derive(Deserialize)]
struct Node {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: Box<str>,
    resource_version: Box<str>,
    deletion_timestamp: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

impl From<Node> for SlimNode {
    fn from(
        Node {
            metadata,
            mut spec,
            mut status,
        }: Node,
    ) -> Self {
        let annotation = |key| metadata.annotations.get(key).map(|value| value.trim());
        let is_marked = |key| {
            let values = [
                metadata.labels.get(key).map(String::as_str),
                annotation(key),
            ];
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
        Self(NodeView {
            provider_id: spec.provider_id.as_str().into(),
            system_uuid: status.node_info.system_uuid.trim().parse().ok(),
            ready: match ready.map(|condition| condition.status.as_str()) {
                Some("True") => Ready::True,
                Some("Unknown") => Ready::Unknown,
                _ => Ready::False,
            },
            labels: metadata.labels.iter().collect(),
            taints: spec.taints,
            addresses: status.addresses,
            provided_ips: provided_ips(annotation(PROVIDED_IP).unwrap_or_default()),
            instance_id: annotation(NodeView::INSTANCE_ID).and_then(|id| id.parse().ok()),
            record: annotation(Record::ANNOTATION).and_then(Record::parse),
            marks: Marks {
                ignore: is_marked(Marks::IGNORE),
                keep: is_marked(Marks::KEEP),
                bare_metal: is_marked(Marks::BARE_METAL),
            },
            terminating: metadata.deletion_timestamp.is_some(),
            name: metadata.name.into(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        })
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
