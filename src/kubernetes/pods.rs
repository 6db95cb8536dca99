//! Listing one Node's Pods, and evicting them. Nothing is watched or kept.

use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::Api;
use super::error::ApiError;
use super::slim::Slim;
use super::term::Term;
use crate::model::{Owner, PodView};

const MIRROR: &str = "kubernetes.io/config.mirror";
/// A Pod is several times the size of a Node's useful part.
const PAGE_SIZE: u32 = 20;

impl From<Slim<Pod>> for PodView {
    fn from(pod: Slim<Pod>) -> Self {
        let metadata = pod.metadata;
        let is_mirror = metadata
            .annotations
            .is_some_and(|it| it.contains_key(MIRROR));
        let mut owners = metadata.owner_references.iter().flatten();
        Self {
            owner: match owners.find(|owner| owner.controller == Some(true)) {
                _ if is_mirror => Owner::Node,
                Some(owner) if owner.kind == "DaemonSet" => Owner::Node,
                Some(_) => Owner::Workload,
                None => Owner::Nobody,
            },
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            terminating: metadata.deletion_timestamp.is_some(),
        }
    }
}

impl Api {
    pub async fn pods_on(&self, node: &str) -> Result<Vec<PodView>, ApiError> {
        let mut found = Vec::new();
        let pods = self.all::<Slim<Pod>>().in_pages_of(PAGE_SIZE);
        let fields = format!("spec.nodeName={node}");
        pods.list_each(&fields, |pod| found.push(pod)).await?;
        Ok(found)
    }

    /// The API server applies the Pod's budget. The UID spares a successor with the same name.
    pub async fn evict(&self, term: &Term, pod: &PodView) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let pods = self.namespaced::<Slim<Pod>>(&pod.namespace);
        let pods = pods.subresource("eviction").during(term);
        let params = PostParams::default();
        let request = pods.create_subresource("eviction", &pod.name, &params, &eviction);
        pods.call("create", request).await.map(|IgnoredAny| ())
    }
}
