//! The Nodes of an offline host. Its guests cannot be read, so less than a UUID has to do.

use std::collections::BTreeMap;

use super::{HostView, Power, Resident};
use crate::cache::GuestKey;
use crate::model::{NodeView, Ready, VmId};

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
            let own = (fits_here.map(|it| it.guest.place.vmid)).or_else(|| self.home_of(node));
            let namesake = names.get(&GuestKey::name(&node.name)).copied();
            let vmid = own.or(namesake.filter(|_| !runs_elsewhere));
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

    fn home_of(&self, node: &NodeView) -> Option<VmId> {
        let (region, vmid) = node.home()?;
        let guest = self.region.guests.get(&vmid)?;
        (region == self.region.name && guest.place.host == *self.name).then_some(vmid)
    }
}
