//! The Nodes of an offline host. Its guests cannot be read, so less than a UUID has to do.

use std::collections::{BTreeMap, BTreeSet};

use super::{HostView, Power, Resident};
use crate::cache::GuestKey;
use crate::model::{NodeView, Ready, Region, VmId};

/// A Node that is down if its host is, or may be.
pub struct Casualty<'a> {
    pub node: &'a NodeView,
    /// `None` where no guest there can be told to be its own.
    pub vmid: Option<VmId>,
    /// Whether its UUID, its providerID or its record leads to that guest, and not just its name.
    pub is_certain: bool,
}

impl<'a> HostView<'a> {
    pub fn casualties(&self) -> Vec<Casualty<'a>> {
        let names = self.region.guests.values().filter_map(|it| {
            let name = it.name.as_deref().filter(|_| it.place.host == *self.name)?;
            Some((GuestKey::name(name), it.place.vmid))
        });
        let names = BTreeMap::from_iter(names);
        let casualty = |node: &'a NodeView| {
            let fitting = self.hosts.guests_of(node);
            let runs =
                |it: &&Resident| it.guest.power == Power::Running && it.region.may_run(it.guest);
            let mut running = fitting.iter().filter(runs).peekable();
            let runs_elsewhere = running.peek().is_some();
            if running.any(|it| it.has_uuid_of_node() == Some(true)) {
                return None;
            }
            let fits_here = fitting.iter().find(|it| self.is(it));
            let own = (fits_here.map(|it| it.guest.place.vmid))
                .or_else(|| self.listed_here(&node.home()?));
            let namesake = names.get(&GuestKey::name(&node.name)).copied();
            let copy = node.noted_copy().and_then(|it| self.listed_here(it));
            let vmid = own.or(copy.or(namesake).filter(|_| !runs_elsewhere));
            let is_lost = node.ready == Ready::Unknown
                && fitting.is_empty()
                && (node.home().is_none() || self.was_last_here(node));
            (vmid.is_some() || is_lost).then_some(Casualty {
                node,
                vmid,
                is_certain: own.is_some(),
            })
        };
        let nodes = self.hosts.nodes.iter().filter(|it| !it.marks.bare_metal);
        nodes.copied().filter_map(casualty).collect()
    }

    /// The Ready Nodes that fit no guest, and so may run in one here that no casualty explains.
    pub fn strays(&self) -> impl Iterator<Item = &'a NodeView> {
        let explained = BTreeSet::from_iter(self.casualties().iter().filter_map(|it| it.vmid));
        let has_room = (self.region.guests.values())
            .any(|it| it.place.host == *self.name && !explained.contains(&it.place.vmid));
        let is_stray = move |node: &&NodeView| {
            let is_of_region = node.home().is_none_or(|it| it.0 == self.region.name);
            has_room && is_of_region && !node.has_moved() && self.hosts.is_missed(node)
        };
        self.hosts.unplaced().filter(is_stray)
    }

    fn listed_here(&self, (region, vmid): &(Region, VmId)) -> Option<VmId> {
        let guest = self.region.guests.get(vmid)?;
        (*region == self.region.name && guest.place.host == *self.name).then_some(*vmid)
    }
}
