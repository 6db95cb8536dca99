//! What the engine asks to have done, and how a write can end.

use std::time::Duration;

use crate::cache::Query;
use crate::model::{NodeName, NodeView, Notice, Region, VmId};
use crate::plan::Action;

/// Each task but the last two is to be answered, whatever becomes of it.
#[derive(Debug)]
pub enum Task {
    Ask(Region, Query),
    ReadHeartbeat(NodeName),
    Write(Write),
    Say(Subject, Notice),
    /// How long a Node waited, from when it was seen.
    Initialized(Duration),
}

#[derive(Clone, Debug)]
pub struct Subject {
    pub name: NodeName,
    pub uid: Box<str>,
    pub guest: Option<(Region, VmId)>,
}

/// Valid only for the very Node, in the very version, that it was planned for.
#[derive(Clone, Debug)]
pub struct Write {
    pub node: Subject,
    pub resource_version: Box<str>,
    pub action: Action,
}

#[derive(Debug)]
pub enum Outcome {
    Patched(Box<NodeView>),
    Deleted,
    /// Somebody was quicker. With it comes the Node as it is now, if that could be read.
    Conflict(Option<Box<NodeView>>),
    NotFound,
    Refused(String),
    /// It may or may not have been written.
    Failed(String),
}
