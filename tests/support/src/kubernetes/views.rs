//! What the API server shows, in shapes that are easy to compare.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use super::UNINITIALIZED;

#[derive(Clone, PartialEq)]
pub struct NodeState {
    pub name: String,
    pub uid: String,
    /// Changes with every write, so two equal states mean that nothing was written in between.
    pub resource_version: String,
    /// Empty until it is set.
    pub provider_id: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// `key=value:Effect`, or `key:Effect`.
    pub taints: Vec<String>,
    /// `InternalIP 172.16.0.31`
    pub addresses: Vec<String>,
    /// `True`, `False`, `Unknown`, or empty without the condition.
    pub ready: String,
    pub json: Value,
}

impl NodeState {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Every label as `key=value`, sorted by key.
    pub fn label_list(&self) -> Vec<String> {
        let pairs = self.labels.iter();
        pairs.map(|(key, value)| format!("{key}={value}")).collect()
    }

    pub fn has_taint(&self, key: &str) -> bool {
        items(&self.json["spec"]["taints"]).any(|taint| taint["key"] == key)
    }

    pub fn is_initialised(&self) -> bool {
        !self.has_taint(UNINITIALIZED)
    }
}

impl From<Value> for NodeState {
    fn from(json: Value) -> Self {
        let (metadata, spec, status) = (&json["metadata"], &json["spec"], &json["status"]);
        let taint = |taint: &Value| match text(&taint["value"]).as_str() {
            "" => format!("{}:{}", text(&taint["key"]), text(&taint["effect"])),
            value => format!("{}={value}:{}", text(&taint["key"]), text(&taint["effect"])),
        };
        let address =
            |entry: &Value| format!("{} {}", text(&entry["type"]), text(&entry["address"]));
        let ready = items(&status["conditions"]).find(|condition| condition["type"] == "Ready");
        Self {
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            resource_version: text(&metadata["resourceVersion"]),
            provider_id: text(&spec["providerID"]),
            labels: pairs(&metadata["labels"]),
            annotations: pairs(&metadata["annotations"]),
            taints: items(&spec["taints"]).map(taint).collect(),
            addresses: items(&status["addresses"]).map(address).collect(),
            ready: ready.map_or(String::new(), |ready| text(&ready["status"])),
            json,
        }
    }
}

/// Leaves out the JSON, which says the same at ten times the length.
impl fmt::Debug for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct(&self.name)
            .field("resource_version", &self.resource_version)
            .field("ready", &self.ready)
            .field("provider_id", &self.provider_id)
            .field("labels", &self.labels)
            .field("annotations", &self.annotations)
            .field("taints", &self.taints)
            .field("addresses", &self.addresses)
            .finish()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// `Normal` or `Warning`
    pub kind: String,
    pub reason: String,
    pub message: String,
    pub source: String,
}

impl From<Value> for Event {
    fn from(json: Value) -> Self {
        Self {
            kind: text(&json["type"]),
            reason: text(&json["reason"]),
            message: text(&json["message"]),
            source: text(&json["source"]["component"]),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    /// Empty once released.
    pub holder: String,
    pub duration_seconds: u64,
    pub transitions: u64,
    pub acquire_time: String,
    pub renew_time: String,
}

impl From<Value> for Lease {
    fn from(json: Value) -> Self {
        let spec = &json["spec"];
        Self {
            holder: text(&spec["holderIdentity"]),
            duration_seconds: spec["leaseDurationSeconds"].as_u64().unwrap_or(0),
            transitions: spec["leaseTransitions"].as_u64().unwrap_or(0),
            acquire_time: text(&spec["acquireTime"]),
            renew_time: text(&spec["renewTime"]),
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn pairs(object: &Value) -> BTreeMap<String, String> {
    let entries = object.as_object().into_iter().flatten();
    entries
        .map(|(key, value)| (key.clone(), text(value)))
        .collect()
}
