//! One write to a Node, so that nobody sees half of it.

use std::collections::BTreeMap;
use std::fmt;

use super::{Drain, EventReason, NodeView, Notice, ProviderId, Record, Taint, VmId};

/// Each field is a change. What is `None` or empty stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    pub initializes: bool,
    pub provider_id: Option<ProviderId>,
    /// `None` removes a label.
    pub labels: BTreeMap<String, Option<String>>,
    pub add_taints: Vec<Taint>,
    pub remove_taints: Vec<Taint>,
    /// The Node's taints before the change, since a patch has to carry the whole list.
    pub old_taints: Vec<Taint>,
    pub record: Option<Record>,
    pub instance_id: Option<VmId>,
    pub cordon: Option<bool>,
    /// `Some(None)` removes the annotation.
    pub drain: Option<Option<Drain>>,
    pub announcements: Vec<Notice>,
}

impl Update {
    pub fn of(node: &NodeView) -> Self {
        Self {
            old_taints: node.taints.clone(),
            ..Self::default()
        }
    }

    pub fn initialize(&mut self, announcement: String) {
        self.initializes = true;
        self.untaint(|taint| taint.key == Taint::UNINITIALIZED);
        self.announcements
            .push(Notice::event(EventReason::Synced, announcement));
    }

    pub fn untaint(&mut self, goes: impl Fn(&Taint) -> bool) {
        self.remove_taints
            .extend(self.old_taints.iter().filter(|taint| goes(taint)).cloned());
    }

    /// The whole new list, if it differs.
    pub fn taints(&self) -> Option<Vec<Taint>> {
        let stay = self
            .old_taints
            .iter()
            .filter(|taint| !self.remove_taints.contains(taint));
        let changed = !(self.add_taints.is_empty() && self.remove_taints.is_empty());
        changed.then(|| stay.chain(&self.add_taints).cloned().collect())
    }

    /// Whether it changes more than our own annotations.
    pub fn is_visible(&self) -> bool {
        self.provider_id.is_some() || !self.labels.is_empty() || self.taints().is_some()
    }

    /// Whether all that was true of the Node before it still is.
    pub fn only_adds(&self) -> bool {
        self.labels.is_empty() && self.remove_taints.is_empty() && self.cordon.is_none()
    }

    /// Drops what the Node has already. When nothing changed, nothing is written.
    pub fn finish(mut self, node: &NodeView) -> Option<Box<Self>> {
        self.labels
            .retain(|key, value| node.labels.get(key) != value.as_deref());
        self.record
            .take_if(|record| node.record.as_ref() == Some(record));
        self.instance_id
            .take_if(|vmid| node.instance_id == Some(*vmid));
        let changes = self.is_visible() || self.record.is_some() || self.instance_id.is_some();
        changes.then(|| Box::new(self))
    }

    /// Each change in a few words.
    pub fn steps(&self) -> Vec<String> {
        let mut changes = Vec::new();
        changes.extend(
            self.provider_id
                .iter()
                .map(|id| format!("set providerID {id}")),
        );
        changes.extend(self.labels.iter().map(|(key, value)| match value {
            Some(value) => format!("label {key}={value}"),
            None => format!("remove label {key}"),
        }));
        changes.extend(
            self.add_taints
                .iter()
                .map(|taint| format!("add taint {taint}")),
        );
        changes.extend(
            self.remove_taints
                .iter()
                .map(|taint| format!("remove taint {taint}")),
        );
        let instance_id = |vmid| format!("annotate {}={vmid}", NodeView::INSTANCE_ID);
        changes.extend(self.instance_id.map(instance_id));
        changes.extend(
            self.cordon
                .map(|on| if on { "cordon" } else { "uncordon" }.into()),
        );
        if changes.is_empty() {
            let key = (self.drain.as_ref()).map_or(Record::ANNOTATION, |_| Drain::ANNOTATION);
            changes.push(format!("update the annotation {key}"));
        }
        changes
    }
}

impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.steps().join(", "))
    }
}
