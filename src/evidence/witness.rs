//! Does the URL lead to the right Proxmox cluster? Any other one calls the Node's VMID free too.

use super::Reason;
use super::examination::Examination;
use super::inquiry::Testimony;
use super::look::PATIENCE;
use crate::model::{GuestConfig, NodeView, VmId};

pub enum Witness<'a> {
    /// Another Node of the region, and its guest.
    Node(&'a NodeView, VmId),
    /// No Node of the region has a guest left, but this one's was found here. With it comes a
    /// guest that was listed then and still is, under the same name.
    Memory(VmId),
}

impl<'a> Witness<'a> {
    pub fn vmid(&self) -> VmId {
        match self {
            Self::Node(_, vmid) | Self::Memory(vmid) => *vmid,
        }
    }

    pub fn node(&self) -> Option<&'a NodeView> {
        match self {
            Self::Node(node, _) => Some(node),
            Self::Memory(_) => None,
        }
    }
}

fn is_guest_of(node: &NodeView, config: &GuestConfig) -> bool {
    !config.template
        && match config.uuid {
            Some(uuid) => node.system_uuid.is_some_and(|own| own.same_machine(uuid)),
            None => {
                node.home_record()
                    .is_some_and(|record| record.uuid.is_none())
                    && config
                        .name
                        .as_deref()
                        .is_some_and(|name| node.is_named(name))
            }
        }
}

impl<'a> Examination<'a> {
    pub fn find_witness(&mut self, survey: usize, own: VmId) -> Result<Witness<'a>, Reason> {
        let region = self.surveys[survey].region.clone();
        let neighbours = self.nodes.values().filter_map(|node| {
            let (its_region, vmid) = node.home()?;
            (its_region == region && vmid != own).then_some((node, vmid))
        });
        let (mut by_name, mut unreadable, mut overdue, mut alive_unseen) =
            (None, false, false, false);
        for (node, vmid) in neighbours {
            match self.read_witness(survey, node, vmid) {
                Ok(Some(config)) if config.uuid.is_some() => return Ok(Witness::Node(node, vmid)),
                Ok(Some(_)) => by_name = by_name.or(Some(Witness::Node(node, vmid))),
                // A Ready Node whose guest is not here is just what the wrong cluster looks like.
                Ok(None) | Err(Reason::NotListed(_)) => alive_unseen |= node.is_ready(),
                Err(Reason::Pending) if self.surveys[survey].is_stalled(vmid, self.now) => {
                    overdue = true
                }
                Err(Reason::Pending) => {
                    self.case.wake_at(self.now + PATIENCE);
                    return Err(Reason::Pending);
                }
                Err(_) => unreadable = true,
            }
        }
        match by_name {
            _ if overdue => Err(Reason::Pending),
            _ if alive_unseen => Err(Reason::NoWitness(region)),
            Some(witness) => Ok(witness),
            None if unreadable => Err(Reason::NoWitness(region)),
            None => self.remember(survey, own).ok_or(Reason::NoWitness(region)),
        }
    }

    fn read_witness(
        &mut self,
        survey: usize,
        node: &NodeView,
        vmid: VmId,
    ) -> Result<Option<GuestConfig>, Reason> {
        let reader = self.reader();
        let survey = &mut self.surveys[survey];
        let config = survey.config(vmid, reader)?;
        let listed_running = survey
            .guests
            .get(vmid)
            .is_some_and(|known| known.row.running);
        // A stopped guest behind a Ready Node is a restored copy, in a standby cluster perhaps.
        let fits = is_guest_of(node, &config)
            && (!node.is_ready() || listed_running || survey.status(vmid, reader)?.running);
        Ok(fits.then_some(config))
    }

    fn remember(&self, survey: usize, own: VmId) -> Option<Witness<'a>> {
        let matched_at = self.case.matched_at?;
        let mut others = self.surveys[survey].guests.iter();
        let neighbour = others.find(|known| {
            known.row.place.vmid != own
                && known.row.name.is_some()
                && known.listed_since <= matched_at
        })?;
        Some(Witness::Memory(neighbour.row.place.vmid))
    }

    /// Whether the host that testified is the one that the witness speaks for.
    pub fn is_borne_out(&self, witness: &Witness<'_>, testimony: &Testimony) -> bool {
        match witness {
            Witness::Node(node, _) => testimony
                .witness
                .as_ref()
                .is_some_and(|it| is_guest_of(node, it)),
            Witness::Memory(_) => self.case.matched_through.contains(&testimony.overview.url),
        }
    }
}
