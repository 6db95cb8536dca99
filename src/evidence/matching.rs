//! One guest held against one Node: does it fit, and does it run?

use super::freshness::Fresh;
use super::lookup::Lookup;
use crate::cache::{Cache, GuestId, GuestKey, Miss};
use crate::model::{GuestConfig, Kind, NodeView, Row, Uuid};

/// A guest that may be the Node's.
#[derive(Clone)]
pub struct Match {
    pub id: GuestId,
    pub row: Row,
    pub config: GuestConfig,
    /// False until `with_power` has found out.
    pub running: bool,
}

impl Match {
    pub fn read(lookup: &mut Lookup, id: GuestId) -> Result<Self, Miss> {
        let config = lookup.guest_config(&id);
        let row = lookup.cache.guest(&id).map(|it| it.row.clone());
        let is_vm = row.as_ref().is_some_and(|it| it.place.kind == Kind::Vm);
        // A join needs a VM's status next, so the two are asked for side by side.
        if is_vm && lookup.is_joining() && matches!(config, Err(Miss::Wait)) {
            let _ = lookup.guest_status(&id, Fresh::Live);
        }
        let config = config?;
        let row = row.ok_or_else(|| Miss::NotListed(id.clone()))?;
        Ok(Self {
            id,
            row,
            config,
            running: false,
        })
    }

    /// The statistics lag, so they are believed only about a Node that nothing hangs on.
    pub fn with_power(self, lookup: &mut Lookup, is_tie: bool) -> Result<Self, Miss> {
        let matters =
            is_tie || lookup.is_joining() || lookup.is_watched() || lookup.node.has_moved();
        let running = if matters || !self.row.running {
            lookup.guest_status(&self.id, Fresh::Live)?.running
        } else {
            // A frozen listing may show it on a host that it has left. That host is asked, once.
            lookup.is_quorate(&self.id.0, lookup.last_host())
                || lookup.guest_status(&self.id, Fresh::FirstSight)?.running
        };
        Ok(Self { running, ..self })
    }

    /// A guest that is being made or unmade. Its config says nothing yet, unless it is restored live.
    pub fn stub_lock(&self) -> Option<&str> {
        let lock = self.config.lock.as_deref();
        lock.filter(|lock| ["create", "clone", "destroyed"].contains(lock))
    }

    /// A whole guest that has no UUID to tell it by.
    pub fn may_be_anyones(&self) -> bool {
        self.config.uuid.is_none() && !self.config.template && self.stub_lock().is_none()
    }
}

/// What to look for in the cache's index. A guest may report its UUID with the bytes swapped.
pub fn uuid_keys(node: &NodeView) -> impl Iterator<Item = GuestKey> {
    let uuids = node.system_uuid.into_iter();
    uuids.flat_map(|it| [it, it.swapped()]).map(GuestKey::Uuid)
}

/// The guests that had the Node's UUID when they were last read.
pub fn known_with_uuid(cache: &Cache, node: &NodeView) -> impl Iterator<Item = GuestId> {
    cache.iter().flat_map(move |region| {
        let vmids = uuid_keys(node).flat_map(|key| region.guests.find(key));
        let config = |vmid| region.guests.get(vmid)?.last_config();
        vmids
            .filter(move |vmid| config(*vmid).is_some_and(|it| has_uuid_of(node, it)))
            .map(|vmid| region.id(vmid))
    })
}

pub fn has_uuid_of(node: &NodeView, config: &GuestConfig) -> bool {
    let pair = node.system_uuid.zip(config.uuid);
    pair.is_some_and(|(node, guest)| node.same_machine(guest)) && !config.template
}

pub fn has_name_of(node: &NodeView, config: &GuestConfig) -> bool {
    config
        .name
        .as_deref()
        .is_some_and(|name| node.is_named(name))
}

/// Its `systemUUID`, if the record shows that a guest had it. A container reports its host's.
pub fn proven_uuid(node: &NodeView) -> Option<Uuid> {
    let recorded = node.home_record()?.uuid?;
    node.system_uuid.filter(|own| own.same_machine(recorded))
}

/// Whether the record shows that its guest had no UUID.
pub fn was_matched_without_uuid(node: &NodeView) -> bool {
    node.home_record()
        .is_some_and(|record| record.uuid.is_none())
}
