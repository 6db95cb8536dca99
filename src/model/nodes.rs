//! All of a cluster's Nodes, by name.

use std::collections::BTreeMap;

use super::{NodeName, NodeView};

/// Boxed, since a map that is filled in order stays half empty.
#[derive(Default)]
pub struct Nodes(BTreeMap<NodeName, Box<NodeView>>);

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&NodeView> {
        self.0.get(name).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut NodeView> {
        self.0.get_mut(name).map(Box::as_mut)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &NodeName> {
        self.0.keys()
    }

    pub fn values(&self) -> impl Iterator<Item = &NodeView> {
        self.0.values().map(Box::as_ref)
    }

    pub fn insert(&mut self, node: NodeView) {
        self.0.insert(node.name.clone(), Box::new(node));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }
}
