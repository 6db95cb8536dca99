//! Listing Pods and a Node's volumes, and evicting Pods. Nothing is watched or kept.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::PostParams;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::Api;
use super::error::ApiError;
use super::slim::Slim;
use super::term::Term;
use crate::model::{Owner, PodView, Toleration, Volume};

const MIRROR: &str = "kubernetes.io/config.mirror";
/// A Pod is several times the size of a Node's useful part.
const PAGE_SIZE: u32 = 20;
/// `drain --wait` lists them all, again and again.
const CLUSTER_PAGE_SIZE: u32 = 75;

type SlimPod = Slim<Pod, PodSpec, PodStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    priority_class_name: String,
    termination_grace_period_seconds: u64,
    tolerations: Vec<Toleration>,
    volumes: Vec<PodVolume>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodVolume {
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeVolumes {
    volumes_attached: Vec<Attached>,
    volumes_in_use: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Attached {
    name: String,
}

impl From<SlimPod> for PodView {
    fn from(pod: SlimPod) -> Self {
        let (metadata, spec, status) = (pod.metadata, pod.spec, pod.status);
        let is_mirror = (metadata.annotations).is_some_and(|it| it.contains_key(MIRROR));
        let mut owners = metadata.owner_references.into_iter().flatten();
        let controller = owners.find(|owner| owner.controller == Some(true));
        let kind = controller.as_ref().map(|owner| owner.kind.as_str());
        let grace = Duration::from_secs(spec.termination_grace_period_seconds);
        let is_claim = |it: &PodVolume| it.persistent_volume_claim.or(it.ephemeral).is_some();
        let is_ready = |it: &Condition| it.r#type == "Ready" && it.status == "True";
        Self {
            owner: match kind {
                _ if is_mirror => Owner::Node,
                Some("DaemonSet") => Owner::Node,
                Some(_) => Owner::Workload,
                None => Owner::Nobody,
            },
            replicated: matches!(kind, Some("ReplicaSet" | "StatefulSet")),
            controller: controller.map(|owner| owner.uid).unwrap_or_default(),
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            node: spec.node_name,
            created: (metadata.creation_timestamp.map(|it| it.0)).unwrap_or_default(),
            ready: status.conditions.iter().any(is_ready),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            grace: metadata.deletion_timestamp.map(|_| grace),
            node_critical: spec.priority_class_name == "system-node-critical",
            has_claim: spec.volumes.iter().any(is_claim),
            tolerations: spec.tolerations,
        }
    }
}

impl Api {
    /// Those of one Node, or of the whole cluster, that `keep` wants.
    pub async fn pods(
        &self,
        node: Option<&str>,
        keep: impl Fn(&PodView) -> bool,
    ) -> Result<Vec<PodView>, ApiError> {
        let mut found = Vec::new();
        let pods = self
            .all::<SlimPod>()
            .in_pages_of(node.map_or(CLUSTER_PAGE_SIZE, |_| PAGE_SIZE));
        let fields = String::from_iter(node.map(|node| format!("spec.nodeName={node}")));
        let each = |pod| found.extend(Some(pod).filter(&keep));
        pods.list_each(&fields, each).await?;
        Ok(found)
    }

    /// The API server applies the Pod's budget. The UID spares a successor with the same name.
    pub async fn evict(&self, term: &Term, pod: &PodView, dry_run: bool) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let pods = self.namespaced::<SlimPod>(&pod.namespace);
        let pods = pods.subresource("eviction").during(term);
        let params = PostParams {
            dry_run,
            ..PostParams::default()
        };
        let request = pods.create_subresource("eviction", &pod.name, &params, &eviction);
        pods.call("create", request).await.map(|IgnoredAny| ())
    }

    /// Their names are long, so a `NodeView` only says whether there are any.
    pub async fn volumes(&self, node: &str) -> Result<Vec<Volume>, ApiError> {
        let nodes = self.all::<Slim<Node, IgnoredAny, NodeVolumes>>();
        let status = nodes.call("get", nodes.get(node)).await?.status;
        let volume = |Attached { name }| Volume {
            in_use: status.volumes_in_use.contains(&name),
            name,
        };
        Ok(status.volumes_attached.into_iter().map(volume).collect())
    }
}
