//! The API server's Nodes, the kubelets that keep them, and the controller that finds them silent.

use std::collections::BTreeMap;

use proxmox_ccm::controller::{Outcome, Write};
use proxmox_ccm::model::{Effect, NodeName, NodeView, ProviderId, Ready, Taint, Update};
use proxmox_ccm::plan::Action;

use crate::cluster::{At, Guest, Health, Joins, Time, address, seconds};

pub const RENEWAL: Time = seconds(10);

pub struct Node {
    pub view: NodeView,
    /// The installation whose kubelet registered last.
    pub machine: u32,
    /// Wherever that machine has run since then, and when it was last there.
    pub ran_at: BTreeMap<At, Time>,
    /// When its guest last ran under the VMID that it names, and anywhere in that region.
    pub ran_at_home: Time,
    pub ran_in_region: Option<Time>,
    /// Since when the leader could see that its kubelet runs elsewhere.
    pub elsewhere_since: Option<Time>,
    pub heartbeat: Time,
    /// The first of the heartbeats that have come without a gap.
    pub beating_since: Time,
    /// Without its record, a label that is out of date passes for somebody else's.
    pub lost_record: bool,
    pub has_finalizer: bool,
    /// When its kubelet last registered, or it last turned Ready or ceased to be.
    pub changed: Time,
}

pub enum Watched {
    Changed(Box<NodeView>),
    Deleted(NodeName, Box<str>),
}

#[derive(Default)]
pub struct Store {
    pub nodes: BTreeMap<NodeName, Node>,
    /// What the watch has yet to be given.
    pub news: Vec<Watched>,
    pub has_meddler: bool,
    version: u64,
}

impl Store {
    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut NodeView)) {
        if let Some(Node { view, .. }) = self.nodes.get_mut(name) {
            change(view);
            self.version += 1;
            view.resource_version = self.version.to_string().into();
            self.news.push(Watched::Changed(Box::new(view.clone())));
        }
    }

    pub fn delete(&mut self, name: &str) {
        if self.nodes.get(name).is_some_and(|node| node.has_finalizer) {
            self.edit(name, |view| view.terminating = true);
        } else if let Some(Node { view, .. }) = self.nodes.remove(name) {
            self.news.push(Watched::Deleted(view.name, view.uid));
        }
    }

    pub fn set_finalizer(&mut self, name: &str, holds: bool) -> Option<()> {
        let node = self.nodes.get_mut(name)?;
        node.has_finalizer = holds;
        if node.view.terminating {
            self.delete(name);
        }
        Some(())
    }

    pub fn meddle(&mut self) {
        let nodes = self.nodes.values().filter(|_| self.has_meddler);
        let tainted = nodes.filter(|node| node.view.has_taint(Taint::SHUTDOWN));
        for name in Vec::from_iter(tainted.map(|node| node.view.name.clone())) {
            self.edit(&name, |view| {
                view.taints.retain(|it| it.key != Taint::SHUTDOWN)
            });
        }
    }

    fn set_ready(&mut self, name: &str, ready: Ready, now: Time) {
        self.nodes.get_mut(name).unwrap().changed = now;
        self.edit(name, |view| view.ready = ready);
    }

    pub fn check_preconditions(&self, write: &Write) -> Result<&Node, Outcome> {
        let node = self.nodes.get(&write.node.name).ok_or(Outcome::NotFound)?;
        let view = &node.view;
        if view.uid == write.node.uid && view.resource_version == write.resource_version {
            Ok(node)
        } else {
            Err(Outcome::Conflict(Some(Box::new(view.clone()))))
        }
    }

    pub fn commit(&mut self, write: &Write) -> Outcome {
        let name = &write.node.name;
        match &write.action {
            Action::SetAddresses(new) => self.edit(name, |view| view.addresses.clone_from(new)),
            Action::Update(update) => self.edit(name, |view| patch(view, update)),
            Action::Delete(_) => {
                self.delete(name);
                return Outcome::Deleted;
            }
        }
        Outcome::Patched(Box::new(self.nodes[name].view.clone()))
    }

    pub fn run_kubelet(&mut self, at: At, guest: &mut Guest, now: Time) {
        let ready = match guest.kubelet.health {
            _ if !guest.running || guest.kubelet.joins == Joins::Never => return,
            Health::Silent => return,
            Health::Ready => Ready::True,
            Health::NotReady => Ready::False,
        };
        if !std::mem::replace(&mut guest.kubelet.registered, true) {
            self.register(at, guest, now);
        }
        let name = &*guest.kubelet.node;
        let node = self.nodes.get_mut(name);
        let Some(node) = node.filter(|node| node.machine == guest.machine) else {
            return;
        };
        if now >= node.heartbeat + RENEWAL {
            if now > node.heartbeat + RENEWAL {
                node.beating_since = now;
            }
            node.heartbeat = now;
        }
        // Of two copies that disagree, one is enough to make it Ready.
        if node.view.ready != ready && (ready == Ready::True || node.heartbeat == now) {
            self.set_ready(name, ready, now);
        }
    }

    fn register(&mut self, at: At, guest: &Guest, now: Time) {
        let Guest { kubelet, .. } = guest;
        let name = kubelet.node.clone();
        let old = self.nodes.remove(&name);
        let lost_record = old.as_ref().is_some_and(|node| node.lost_record);
        let has_finalizer = old.as_ref().is_some_and(|node| node.has_finalizer);
        let same = old.as_ref().filter(|node| node.machine == guest.machine);
        let mut ran_at = same.map(|node| node.ran_at.clone()).unwrap_or_default();
        ran_at.insert(at, now);
        let view = old.map(|node| node.view);
        let view = view.unwrap_or_else(|| NodeView {
            name: name.clone(),
            uid: format!("uid-{}", self.version).into(),
            provider_id: match (kubelet.joins, guest.uuid()) {
                (Joins::WithVmId, _) => at.provider_id(),
                (Joins::WithUuid, Some(uuid)) => ProviderId::Uuid(uuid),
                (Joins::As(id), _) => id.into(),
                _ => ProviderId::Unset,
            },
            taints: Vec::from_iter(
                (![Joins::Untainted, Joins::K3S].contains(&kubelet.joins))
                    .then(|| Taint::new(Taint::UNINITIALIZED, "true", Effect::NoSchedule)),
            ),
            provided_ips: Vec::from_iter(
                (kubelet.joins != Joins::WithoutNodeIp).then(|| address(guest)),
            ),
            ..NodeView::default()
        });
        let node = Node {
            lost_record,
            has_finalizer,
            changed: now,
            view,
            machine: guest.machine,
            ran_at,
            ran_at_home: Time::ZERO,
            ran_in_region: None,
            elsewhere_since: None,
            heartbeat: now,
            beating_since: now,
        };
        self.nodes.insert(name.clone(), node);
        self.edit(&name, |view| view.system_uuid = guest.system_uuid());
    }

    pub fn mark_silent(&mut self, grace: Time, now: Time) {
        let is_overdue =
            |node: &&Node| node.view.ready != Ready::Unknown && now >= node.heartbeat + grace;
        let overdue = self.nodes.values().filter(is_overdue);
        for name in Vec::from_iter(overdue.map(|node| node.view.name.clone())) {
            self.set_ready(&name, Ready::Unknown, now);
        }
    }
}

pub fn patch(view: &mut NodeView, update: &Update) {
    if let Some(id) = &update.provider_id {
        assert_eq!(view.provider_id, ProviderId::Unset, "an ID cannot change");
        view.provider_id = id.clone();
    }
    let untouched = |(key, _): &(&str, &str)| !update.labels.contains_key(*key);
    let set = update.labels.iter();
    let set = set.filter_map(|(key, value)| Some((&**key, value.as_deref()?)));
    view.labels = view.labels.iter().filter(untouched).chain(set).collect();
    if let Some(taints) = update.taints() {
        view.taints = taints;
    }
    view.record = update.record.clone().or(view.record.take());
    view.cordoned = update.cordon.unwrap_or(view.cordoned);
    if let Some(drain) = &update.drain {
        view.drain = drain.clone().map(Box::new);
    }
    view.instance_id = update.instance_id.or(view.instance_id);
}
