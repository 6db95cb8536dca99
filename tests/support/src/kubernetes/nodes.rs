//! Playing the kubelet and the Node's owner, and waiting for what the controller makes of it.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::{Value, json};

use super::fixture::taint_json;
use super::{
    ControlPlane, EVENTS, Event, HEARTBEATS, LEASE_NAME, LEASES, Lease, NODES, Node, NodeState,
    Ready,
};
use crate::wait_for_ok;

impl ControlPlane {
    #[track_caller]
    pub fn join(&self, node: &Node) -> NodeState {
        self.api().create(NODES, &node.json()).into()
    }

    #[track_caller]
    pub fn set_ready(&self, name: &str, ready: Ready) -> NodeState {
        let patch = json!({"status": {"conditions": ready.conditions()}});
        self.api()
            .patch(&format!("{NODES}/{name}/status"), &patch)
            .into()
    }

    #[track_caller]
    pub fn patch_node(&self, name: &str, merge_patch: &Value) -> NodeState {
        self.api()
            .patch(&format!("{NODES}/{name}"), merge_patch)
            .into()
    }

    #[track_caller]
    pub fn set_label(&self, name: &str, key: &str, value: &str) -> NodeState {
        self.patch_node(name, &json!({"metadata": {"labels": {key: value}}}))
    }

    /// Adds `key=value:Effect` as a careful client would, without losing a concurrent change.
    #[track_caller]
    pub fn add_taint(&self, name: &str, taint: &str) -> NodeState {
        loop {
            let node = self.node(name);
            let mut taints = node.json["spec"]["taints"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            taints.push(taint_json(taint));
            let patch = json!({
                "metadata": {"resourceVersion": node.resource_version},
                "spec": {"taints": taints},
            });
            let reply = self
                .api()
                .expect("PATCH", &format!("{NODES}/{name}"), &patch, &[409]);
            if reply.status != 409 {
                return reply.body.into();
            }
        }
    }

    #[track_caller]
    pub fn delete_node(&self, name: &str) {
        self.api().delete(&format!("{NODES}/{name}"));
    }

    /// Renews the Node's Lease once, as its kubelet would.
    pub fn heartbeat(&self, name: &str) {
        let lease = json!({
            "metadata": {"name": name},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": 40,
                "renewTime": format!("{:.6}", jiff::Timestamp::now()),
            },
        });
        let path = format!("{HEARTBEATS}/{name}");
        if self.api().expect("PATCH", &path, &lease, &[404]).status == 404 {
            self.api().create(HEARTBEATS, &lease);
        }
    }

    /// Renews the Node's Lease every second, until the result is dropped.
    #[must_use]
    pub fn keep_beating(&self, name: &str) -> Heartbeat {
        self.heartbeat(name);
        let (plane, name) = (self.clone(), name.to_owned());
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                plane.heartbeat(&name);
            }
        });
        Heartbeat {
            stop,
            thread: Some(thread),
        }
    }

    pub fn find_node(&self, name: &str) -> Option<NodeState> {
        self.api()
            .find(&format!("{NODES}/{name}"))
            .map(NodeState::from)
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> NodeState {
        self.api().get(&format!("{NODES}/{name}")).into()
    }

    /// Sorted by name.
    pub fn nodes(&self) -> Vec<NodeState> {
        self.api()
            .list(NODES)
            .into_iter()
            .map(NodeState::from)
            .collect()
    }

    pub fn node_names(&self) -> Vec<String> {
        self.nodes().into_iter().map(|node| node.name).collect()
    }

    /// The Events about a Node, oldest first.
    pub fn events(&self, name: &str) -> Vec<Event> {
        let about = format!("involvedObject.kind%3DNode,involvedObject.name%3D{name}");
        let mut events = self.api().list(&format!("{EVENTS}?fieldSelector={about}"));
        events.sort_by_key(|event| {
            event["metadata"]["resourceVersion"]
                .as_str()?
                .parse::<u64>()
                .ok()
        });
        events.into_iter().map(Event::from).collect()
    }

    pub fn event_reasons(&self, name: &str) -> Vec<String> {
        self.events(name)
            .into_iter()
            .map(|event| event.reason)
            .collect()
    }

    /// The leader's Lease.
    pub fn lease(&self) -> Option<Lease> {
        self.api()
            .find(&format!("{LEASES}/{LEASE_NAME}"))
            .map(Lease::from)
    }

    /// Gives the first state of the Node that satisfies `condition`.
    #[track_caller]
    pub fn wait_for_node(&self, name: &str, condition: impl Fn(&NodeState) -> bool) -> NodeState {
        wait_for_ok(&format!("Node {name}"), || match self.find_node(name) {
            Some(node) if condition(&node) => Ok(node),
            other => Err(format!("last seen: {other:#?}")),
        })
    }

    #[track_caller]
    pub fn wait_until_initialised(&self, name: &str) -> NodeState {
        self.wait_for_node(name, NodeState::is_initialised)
    }

    #[track_caller]
    pub fn wait_for_label(&self, name: &str, key: &str, value: &str) -> NodeState {
        self.wait_for_node(name, |node| node.label(key) == Some(value))
    }

    #[track_caller]
    pub fn wait_for_taint(&self, name: &str, key: &str) -> NodeState {
        self.wait_for_node(name, |node| node.has_taint(key))
    }

    #[track_caller]
    pub fn wait_until_deleted(&self, name: &str) {
        wait_for_ok(&format!("Node {name} to go"), || {
            match self.find_node(name) {
                None => Ok(()),
                Some(node) => Err(format!("last seen: {node:#?}")),
            }
        });
    }

    #[track_caller]
    pub fn wait_for_event(&self, name: &str, reason: &str) -> Event {
        wait_for_ok(&format!("an Event {reason} on {name}"), || {
            let events = self.events(name);
            let found = events.iter().find(|event| event.reason == reason);
            found.cloned().ok_or_else(|| format!("it has {events:#?}"))
        })
    }

    #[track_caller]
    pub fn wait_for_lease(&self, condition: impl Fn(&Lease) -> bool) -> Lease {
        wait_for_ok("the Lease", || match self.lease() {
            Some(lease) if condition(&lease) => Ok(lease),
            other => Err(format!("last seen: {other:#?}")),
        })
    }

    #[track_caller]
    pub fn wait_for_leader(&self) -> Lease {
        self.wait_for_leader_other_than("")
    }

    #[track_caller]
    pub fn wait_for_leader_other_than(&self, holder: &str) -> Lease {
        self.wait_for_lease(|lease| !lease.holder.is_empty() && lease.holder != holder)
    }
}

/// A kubelet's pulse, which stops on drop.
pub struct Heartbeat {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
