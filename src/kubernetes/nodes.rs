//! Reading, watching and writing Nodes.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use kube::core::WatchEvent;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;

use super::wire::{NodeList, SlimNode};
use super::{Api, ApiError, Call, Rule, Term, encode};
use crate::model::{Address, NodeName, NodeView, Record, Update};

/// A page is held whole as text, so its size sets the peak of memory.
const PAGE_SIZE: usize = 50;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// Less than a reading of the heartbeat is good for.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(4);
// The two sources of trouble, for `Health`.
const LIST: &str = "node list";
const WATCH: &str = "node watch";

pub enum Change {
    /// One page of a list.
    Listed(Vec<NodeView>),
    ListEnded(BTreeSet<NodeName>),
    Changed(Box<NodeView>),
    /// With its UID.
    Deleted(NodeName, Box<str>),
}

fn rule(verb: &'static str, resource: &'static str) -> Rule<'static> {
    Rule {
        verb,
        resource,
        namespace: None,
    }
}

fn path(name: &str) -> String {
    format!("/api/v1/nodes/{}", encode(name))
}

impl Api {
    pub async fn node(&self, name: &str) -> Result<NodeView, ApiError> {
        let SlimNode(node) = self
            .call(Call {
                rule: rule("get", "nodes"),
                path: path(name),
                body: None,
            })
            .await?;
        Ok(node)
    }

    /// Hands over each page, and returns the version to watch from.
    pub async fn list_nodes(
        &self,
        mut each: impl AsyncFnMut(Vec<NodeView>),
    ) -> Result<String, ApiError> {
        let mut next_page = String::new();
        loop {
            let path = format!(
                "/api/v1/nodes?limit={PAGE_SIZE}&continue={}",
                encode(&next_page)
            );
            let page: NodeList = self
                .call(Call {
                    rule: rule("list", "nodes"),
                    path,
                    body: None,
                })
                .await?;
            each(page.items.into_iter().map(|SlimNode(node)| node).collect()).await;
            next_page = page.metadata.next_page;
            if next_page.is_empty() {
                return Ok(page.metadata.resource_version);
            }
        }
    }

    /// Lists and then watches, and lists again after any mishap.
    pub async fn follow_nodes(&self, changes: Sender<Change>) -> Infallible {
        let mut retry = FIRST_RETRY;
        let mut watch_has_failed = false;
        loop {
            let began = Instant::now();
            match self.relist(&changes).await {
                Ok(version) => {
                    self.health.worked(LIST);
                    let worked = || {
                        watch_has_failed = false;
                        self.health.worked(WATCH);
                    };
                    let Err(error) = self.watch_nodes(version, &changes, worked).await;
                    // One broken watch is no news: the list that follows shows an outage.
                    if error != ApiError::Expired && std::mem::replace(&mut watch_has_failed, true)
                    {
                        self.health.failed(WATCH, &error);
                    }
                }
                Err(ApiError::Expired) => {}
                Err(error) => self.health.failed(LIST, &error),
            }
            if began.elapsed() > LONGEST_RETRY {
                retry = FIRST_RETRY;
            }
            tokio::time::sleep(retry).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }

    async fn relist(&self, changes: &Sender<Change>) -> Result<String, ApiError> {
        // A send fails only when the controller has ended, and this task with it.
        let mut names = BTreeSet::new();
        let listed = async |page: Vec<NodeView>| {
            names.extend(page.iter().map(|node| node.name.clone()));
            let _ = changes.send(Change::Listed(page)).await;
        };
        let version = self.list_nodes(listed).await?;
        let _ = changes.send(Change::ListEnded(names)).await;
        Ok(version)
    }

    async fn watch_nodes(
        &self,
        mut version: String,
        changes: &Sender<Change>,
        mut worked: impl FnMut(),
    ) -> Result<Infallible, ApiError> {
        loop {
            let began = Instant::now();
            let query = format!(
                "/api/v1/nodes?allowWatchBookmarks=true&resourceVersion={}&",
                encode(&version)
            );
            let watched = async |event: WatchEvent<SlimNode>| {
                worked();
                let change = match event {
                    WatchEvent::Added(SlimNode(node)) | WatchEvent::Modified(SlimNode(node)) => {
                        version = node.resource_version.to_string();
                        Change::Changed(Box::new(node))
                    }
                    WatchEvent::Deleted(SlimNode(node)) => {
                        version = node.resource_version.into();
                        Change::Deleted(node.name, node.uid)
                    }
                    WatchEvent::Bookmark(bookmark) => {
                        return version = bookmark.metadata.resource_version;
                    }
                    WatchEvent::Error(_) => return,
                };
                let _ = changes.send(change).await;
            };
            self.watch(rule("watch", "nodes"), &query, watched).await?;
            worked();
            // A proxy that ends each watch at once must not make this spin.
            tokio::time::sleep_until((began + FIRST_RETRY).into()).await;
        }
    }

    /// The `renewTime` of a kubelet's Lease, as text.
    pub async fn heartbeat(&self, name: &str) -> Result<Option<String>, ApiError> {
        let rule = Rule {
            verb: "get",
            resource: "leases",
            namespace: Some("kube-node-lease"),
        };
        let path = format!(
            "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}",
            encode(name)
        );
        match self
            .call_within::<Value>(
                HEARTBEAT_TIMEOUT,
                Call {
                    rule,
                    path,
                    body: None,
                },
            )
            .await
        {
            Ok(lease) => Ok(Some(lease["spec"]["renewTime"].to_string())),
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
        self.patch(term, "nodes/status", path(name) + "/status", &patch)
            .await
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
        if let Some(id) = &update.provider_id {
            patch["spec"]["providerID"] = id.to_string().into();
        }
        if let Some(taints) = update.taints() {
            patch["spec"]["taints"] = json!(taints);
        }
        self.patch(term, "nodes", path(name), &patch).await
    }

    async fn patch(
        &self,
        term: &Term,
        resource: &'static str,
        path: String,
        patch: &Value,
    ) -> Result<NodeView, ApiError> {
        let call = Call {
            rule: rule("patch", resource),
            path,
            body: Some(patch),
        };
        let SlimNode(node) = term.guard(self.call(call)).await?;
        Ok(node)
    }

    /// Fails on a Node that has registered again or changed in any way.
    pub async fn delete(
        &self,
        term: &Term,
        name: &str,
        uid: &str,
        version: &str,
    ) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": uid, "resourceVersion": version}});
        let call = Call {
            rule: rule("delete", "nodes"),
            path: path(name),
            body: Some(&options),
        };
        term.guard(self.call::<IgnoredAny>(call)).await.map(drop)
    }
}
