//! Taints, and the three that have a meaning here.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::label;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// Has every field of the API's taint: a patch replaces the whole list, other people's included.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: Effect,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
    pub const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
    pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

    pub fn new(key: &str, value: &str, effect: Effect) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            effect,
            time_added: None,
        }
    }

    pub fn shutdown() -> Self {
        Self::new(Self::SHUTDOWN, "", Effect::NoSchedule)
    }

    pub fn out_of_service() -> Self {
        Self::new(Self::OUT_OF_SERVICE, "nodeshutdown", Effect::NoExecute)
    }

    /// `key:effect`, which is unique among a Node's taints.
    pub fn id(&self) -> String {
        format!("{}:{:?}", self.key, self.effect)
    }
}

/// Reads `key[=value]:effect`, as `kubectl taint` does.
impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (pair, effect) = match text.rsplit_once(':') {
            Some((pair, "NoSchedule")) => (pair, Effect::NoSchedule),
            Some((pair, "PreferNoSchedule")) => (pair, Effect::PreferNoSchedule),
            Some((pair, "NoExecute")) => (pair, Effect::NoExecute),
            _ => return Err("end it with :NoSchedule, :PreferNoSchedule or :NoExecute".into()),
        };
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if !label::is_key(key) {
            return Err(format!("for its key, {}", label::KEY_RULE));
        }
        if !label::is_value(value) {
            return Err(format!("for its value, {}", label::VALUE_RULE));
        }
        Ok(Self::new(key, value, effect))
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}
