//! Reading, watching and writing Nodes.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use serde_json::json;
use tokio::sync::mpsc::Sender;

use super::api::{Api, Objects};
use super::error::ApiError;
use super::follow::Watched;
use super::term::Term;
use super::wire::SlimNode;
use crate::model::{Address, Drain, NodeView, Nodes, Record, Update};

/// Less than a reading of the heartbeat is good for.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(4);

impl Api {
    fn nodes(&self) -> Objects<SlimNode> {
        self.all()
    }

    pub async fn node(&self, name: &str) -> Result<NodeView, ApiError> {
        let nodes = self.nodes();
        nodes.call("get", nodes.get(name)).await.map(Into::into)
    }

    pub async fn list_nodes(&self) -> Result<Nodes, ApiError> {
        let mut nodes = Nodes::default();
        self.nodes()
            .list_each("", |node: NodeView| {
                nodes.insert(node.name.clone(), node);
            })
            .await?;
        Ok(nodes)
    }

    pub async fn try_node_list(&self) -> Result<(), ApiError> {
        let (nodes, params) = (self.nodes(), ListParams::default().limit(1));
        nodes.call("list", nodes.list(&params)).await.map(drop)
    }

    /// By the latest try of [`Self::follow_nodes`].
    pub fn fails_to_list_nodes(&self) -> bool {
        self.health.is_failing(self.nodes().rule("list"))
    }

    pub async fn follow_nodes(&self, changes: Sender<Watched<NodeView>>) -> Infallible {
        self.nodes().follow("", changes).await
    }

    /// The `renewTime` of a kubelet's Lease, as text.
    pub async fn heartbeat(&self, name: &str) -> Result<Option<String>, ApiError> {
        let leases = self
            .namespaced::<Lease>("kube-node-lease")
            .within(HEARTBEAT_TIMEOUT);
        match leases.call("get", leases.get(name)).await {
            Ok(lease) => Ok(Some(
                json!(lease.spec.and_then(|it| it.renew_time)).to_string(),
            )),
            Err(ApiError::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn set_addresses(
        &self,
        term: &Term,
        name: &str,
        version: &str,
        addresses: &[Address],
    ) -> Result<NodeView, ApiError> {
        let patch =
            json!({"metadata": {"resourceVersion": version}, "status": {"addresses": addresses}});
        // A strategic patch would merge addresses by their type.
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let nodes = self.nodes().subresource("status").during(term);
        let request = nodes.patch_status(name, &params, &patch);
        nodes.call("patch", request).await.map(Into::into)
    }

    /// The version guards other people's taints, which the patch has to repeat.
    pub async fn update(
        &self,
        term: &Term,
        name: &str,
        version: &str,
        update: &Update,
    ) -> Result<NodeView, ApiError> {
        let mut patch = json!({"metadata": {"resourceVersion": version, "labels": update.labels}});
        if let Some(record) = &update.record {
            patch["metadata"]["annotations"][Record::ANNOTATION] = record.to_json().into();
        }
        if let Some(vmid) = update.instance_id {
            patch["metadata"]["annotations"][NodeView::INSTANCE_ID] = vmid.to_string().into();
        }
        if let Some(drain) = &update.drain {
            let text = drain.as_ref().map(Drain::to_json);
            patch["metadata"]["annotations"][Drain::ANNOTATION] = text.into();
        }
        if let Some(cordon) = update.cordon {
            patch["spec"]["unschedulable"] = cordon.into();
        }
        if let Some(id) = &update.provider_id {
            patch["spec"]["providerID"] = id.to_string().into();
        }
        if let Some(taints) = update.taints() {
            patch["spec"]["taints"] = json!(taints);
        }
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let nodes = self.nodes().during(term);
        let request = nodes.patch(name, &params, &patch);
        nodes.call("patch", request).await.map(Into::into)
    }

    /// Fails on a Node that has registered again or changed in any way.
    pub async fn delete(
        &self,
        term: &Term,
        name: &str,
        uid: &str,
        version: &str,
    ) -> Result<(), ApiError> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(uid.into()),
            resource_version: Some(version.into()),
        });
        let nodes = self.nodes().during(term);
        nodes
            .call("delete", nodes.delete(name, &params))
            .await
            .map(drop)
    }
}
