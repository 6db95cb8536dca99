//! A Pod, cut down to what a drain decides on.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodView {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub owner: Owner,
    /// Deleted already, and in its grace period.
    pub terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A controller that will make another Pod elsewhere.
    Workload,
    /// A DaemonSet, or the kubelet for a mirror Pod. It would come straight back.
    Node,
    /// Evicting it would end it for good.
    Nobody,
}

impl fmt::Display for PodView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
