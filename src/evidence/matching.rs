//! One guest held against one Node: does it fit, and does it run?

use super::lookup::Lookup;
use crate::cache::{GuestId, Miss};
use crate::model::{GuestConfig, NodeView, Row, Uuid};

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
        let config = lookup.guest_config(&id)?;
        let guest = lookup.cache.guest(&id);
        let row = guest
            .ok_or_else(|| Miss::NotListed(id.clone()))?
            .row
            .clone();
        Ok(Self {
            id,
            row,
            config,
            running: false,
        })
    }

    /// The statistics lag, so they are believed only about a Node that nothing hangs on.
    pub fn with_power(self, lookup: &mut Lookup, is_tie: bool) -> Result<Self, Miss> {
        let GuestId(region, vmid) = &self.id;
        let is_calm = self.row.running && !is_tie && !lookup.is_joining() && !lookup.is_watched();
        let running = if !is_calm {
            lookup.guest_status(&self.id)?.running
        } else if lookup.is_quorate(region) {
            true
        } else {
            // A frozen listing may show it on a host that it has left. Ask that host, once.
            let need = lookup.live().since(lookup.pace.seen);
            lookup.cache.region(region)?.status(*vmid, need)?.running
        };
        Ok(Self { running, ..self })
    }

    /// A guest that is being made or unmade. Its config says nothing yet, unless it is restored live.
    pub fn stub_lock(&self) -> Option<&str> {
        let lock = self.config.lock.as_deref();
        lock.filter(|lock| ["create", "clone", "destroyed"].contains(lock))
    }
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
