//! A Pod and a volume, cut down to what a drain decides on.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::{Effect, Taint};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodView {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Empty until it is scheduled.
    pub node: String,
    pub owner: Owner,
    /// The UID of its controller, or empty.
    pub controller: String,
    /// Its controller is a ReplicaSet or a StatefulSet.
    pub replicated: bool,
    pub created: Timestamp,
    pub ready: bool,
    /// It has succeeded or failed, and runs nothing.
    pub finished: bool,
    /// Set once it is deleted: how long it may take to end.
    pub grace: Option<Duration>,
    /// Its priority class is `system-node-critical`.
    pub node_critical: bool,
    /// It mounts a PersistentVolumeClaim.
    pub has_claim: bool,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    /// A controller that will make another Pod elsewhere.
    #[default]
    Workload,
    /// A DaemonSet, or the kubelet for a mirror Pod. It would come straight back.
    Node,
    /// Evicting it would end it for good.
    Nobody,
}

/// An empty key or effect matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

/// One of a Node's `status.volumesAttached`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub name: String,
    /// The kubelet still has it mounted.
    pub in_use: bool,
}

impl PodView {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let effect = format!("{:?}", taint.effect);
        self.tolerations.iter().any(|it| {
            (it.key.is_empty() || it.key == taint.key)
                && (it.effect.is_empty() || it.effect == effect)
                && match it.operator.as_str() {
                    "Exists" => true,
                    "Equal" | "" => it.value == taint.value,
                    _ => false,
                }
        })
    }

    pub fn tolerates_a_cordon(&self) -> bool {
        let key = "node.kubernetes.io/unschedulable";
        self.tolerates(&Taint::new(key, "", Effect::NoSchedule))
    }
}

impl fmt::Display for PodView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_toleration_matches_as_the_scheduler_matches_it() {
        let taint = Taint::new("gpu", "big", Effect::NoSchedule);
        for (toleration, matches) in [
            (r#"{"operator": "Exists"}"#, true),
            (r#"{"key": "gpu", "operator": "Exists"}"#, true),
            (
                r#"{"key": "gpu", "value": "big", "effect": "NoSchedule"}"#,
                true,
            ),
            (r#"{"key": "gpu"}"#, false),
            (r#"{"key": "other", "operator": "Exists"}"#, false),
            (r#"{"operator": "Exists", "effect": "NoExecute"}"#, false),
        ] {
            let pod = PodView {
                tolerations: vec![serde_json::from_str(toleration).unwrap()],
                ..PodView::default()
            };
            assert_eq!(pod.tolerates(&taint), matches, "{toleration}");
        }
    }
}
