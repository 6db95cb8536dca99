//! One document of the manifest.

use std::fmt;

use kube::api::{ApiResource, GroupVersionKind};
use serde::Deserialize;
use serde_json::Value;

use crate::commands::setup::Fallible;
use crate::model::Problem;

#[derive(Clone)]
pub struct Object(pub Value);

impl Object {
    pub fn all(manifest: &str) -> Fallible<Vec<Self>> {
        let documents = serde_yaml::Deserializer::from_str(manifest);
        let objects = documents.map(|document| Value::deserialize(document).map(Self));
        objects
            .collect::<Result<_, _>>()
            .map_err(Problem::without_fix)
    }

    pub fn kind(&self) -> &str {
        self.0["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0["metadata"]["namespace"].as_str()
    }

    pub fn resource(&self) -> ApiResource {
        let version = self.0["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = version.split_once('/').unwrap_or(("", version));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, self.kind()))
    }

    /// Fields that others have added do not matter, but lists must be equal: a rule or a subject
    /// more is a right more.
    pub fn is_met_by(&self, found: &Value) -> bool {
        fn is_within(wanted: &Value, found: &Value) -> bool {
            match wanted.as_object() {
                Some(fields) => fields
                    .iter()
                    .all(|(key, value)| is_within(value, &found[key])),
                None => wanted == found,
            }
        }
        is_within(&self.0, found)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = (self.kind(), self.name());
        match self.namespace() {
            Some(namespace) => write!(f, "{kind} {namespace}/{name}"),
            None => write!(f, "{kind} {name}"),
        }
    }
}
