//! Which guest is each Node? The UUID decides, whatever the providerID says.

use std::collections::BTreeMap;
use std::fmt;

use super::facts::{GuestFacts, Power, RegionFacts};
use crate::cache::GuestKey;
use crate::model::{Kind, NodeView, Region, VmId};

/// A Node with its guest.
#[derive(Clone, Copy, Debug)]
pub struct Resident<'a> {
    pub node: &'a NodeView,
    pub region: &'a RegionFacts,
    pub guest: &'a GuestFacts,
}

impl Resident<'_> {
    /// Its kubelet's word counts unless its host says otherwise. One that shows offline may only be
    /// cut off.
    pub fn runs(&self) -> bool {
        self.region.may_run(self.guest)
            || (self.guest.power != Power::Stopped && self.node.is_ready())
    }

    pub fn needs_drain(&self) -> bool {
        self.runs() && !self.node.marks.ignore
    }

    /// Otherwise the Node may yet turn out to run in another guest.
    pub fn is_certain(&self) -> bool {
        self.guest.config.is_some() && self.region.may_run(self.guest)
    }

    pub fn is_on(&self, region: &Region, host: &str) -> bool {
        self.region.name == *region && *self.guest.place.host == *host
    }

    fn is_named_by_node(&self) -> bool {
        let is_this = |(region, vmid)| region == self.region.name && vmid == self.guest.place.vmid;
        named_guests(self.node).any(is_this)
    }

    fn has_name_of_node(&self) -> bool {
        (self.guest.name.as_deref()).is_some_and(|name| self.node.is_named(name))
    }

    pub(super) fn has_uuid_of_node(&self) -> Option<bool> {
        Some(
            self.node
                .system_uuid?
                .same_machine(self.guest.config?.uuid?),
        )
    }

    fn fits(&self) -> bool {
        let had_uuid = (self.node.record.as_ref()).is_some_and(|it| it.uuid.is_some());
        match self.guest.config {
            Some(config) if config.template => false,
            Some(config) if config.uuid.is_none() => {
                !had_uuid && (self.is_named_by_node() || self.has_name_of_node())
            }
            _ => (self.has_uuid_of_node()).unwrap_or_else(|| self.is_named_by_node()),
        }
    }

    /// Of several guests that fit, the highest is the Node's. `None` while it is unread.
    fn rank(&self) -> Option<(bool, bool)> {
        let rank = (self.has_uuid_of_node().is_some(), self.has_name_of_node());
        self.guest.config.map(|_| rank)
    }
}

/// `VM 203 (worker-3)`.
impl fmt::Display for Resident<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.guest.place.kind {
            Kind::Vm => "VM",
            Kind::Container => "container",
        };
        write!(f, "{kind} {} ({})", self.guest.place.vmid, self.node.name)
    }
}

/// In the order of `nodes`. A Node is a resident of each guest that may be its own.
pub fn place<'a>(nodes: &[&'a NodeView], regions: &'a [RegionFacts]) -> Vec<Resident<'a>> {
    let mut index = BTreeMap::<GuestKey, Vec<_>>::new();
    for region in regions {
        for guest in region.guests.values() {
            let key = guest.config.and_then(|config| match config.uuid {
                Some(uuid) => Some(GuestKey::Uuid(uuid)),
                None => guest.name.as_deref().map(GuestKey::name),
            });
            if let Some(key) = key {
                index.entry(key).or_default().push((region, guest));
            }
        }
    }
    let listed = |(name, vmid): (Region, VmId)| {
        let region = regions.iter().find(|region| region.name == name)?;
        Some((region, region.guests.get(&vmid)?))
    };
    let mut residents = Vec::new();
    for &node in nodes.iter().filter(|node| !node.marks.bare_metal) {
        let uuids = node.system_uuid.iter().flat_map(|it| [*it, it.swapped()]);
        let keys = (uuids.map(GuestKey::Uuid)).chain([GuestKey::name(&node.name)]);
        let indexed = keys.filter_map(|key| index.get(&key)).flatten().copied();
        let mut fitting: Vec<_> = (indexed.chain(named_guests(node).filter_map(listed)))
            .map(|(region, guest)| Resident {
                node,
                region,
                guest,
            })
            .filter(Resident::fits)
            .collect();
        let may_run = |it: &Resident| it.region.may_run(it.guest);
        if fitting.iter().any(may_run) {
            fitting.retain(may_run);
        }
        let best = fitting.iter().filter_map(Resident::rank).max();
        fitting.retain(|it| it.rank().is_none() || it.rank() == best);
        fitting.sort_by_key(|it| (!it.is_certain(), &it.region.name, it.guest.place.vmid));
        fitting.dedup_by_key(|it| (&it.region.name, it.guest.place.vmid));
        residents.append(&mut fitting);
    }
    residents
}

/// The guests that its providerID and its record name.
fn named_guests(node: &NodeView) -> impl Iterator<Item = (Region, VmId)> {
    let by_id = node.home().filter(|_| node.provider_id.is_proxmox());
    let by_record = node.record.as_ref().map(|it| (it.region.clone(), it.vmid));
    by_id.into_iter().chain(by_record)
}
