//! Which guest is this Node? The UUID decides; a name only says where to look first.

use super::examination::Examination;
use super::look::Look;
use super::survey::{Depth, Progress};
use super::{GuestId, Reason};
use crate::model::{GuestConfig, ProviderId, Row, VmId};

pub enum Identity {
    Found(Box<Match>),
    /// Its home does not hold its guest, and no guest that can be read runs with its UUID.
    Missing(Reason),
}

/// A guest that may be the Node's.
#[derive(Clone)]
pub struct Match {
    pub survey: usize,
    pub row: Row,
    pub config: GuestConfig,
    pub running: bool,
}

/// A guest that is being made or unmade. Its config says nothing yet, unless it is restored live.
pub fn stub_lock(config: &GuestConfig) -> Option<&str> {
    config
        .lock
        .as_deref()
        .filter(|lock| ["create", "clone", "destroyed"].contains(lock))
}

impl Examination<'_> {
    pub fn identify(&mut self) -> Result<Identity, Reason> {
        let home = match self.read_home() {
            // Its backup may have been restored on another host.
            Err(offline @ Reason::HostOffline(..)) => Err(offline),
            other => Ok(other?),
        };
        let whole = home.as_ref().ok().and_then(Option::as_ref);
        let whole = whole.filter(|guest| stub_lock(&guest.config).is_none());
        let own = match whole.filter(|guest| self.has_its_uuid(&guest.config)) {
            Some(guest) => Some(self.with_power(guest.clone(), false)?),
            None => None,
        };
        if let Some(guest) = own.clone().filter(|guest| guest.running) {
            return self.agreeing(guest);
        }

        let mut look = self.look_by_uuid(Depth::Changed)?;
        if look.running.is_empty() {
            if let Some(stopped) = own {
                look.check_sure()?;
                return self.agreeing(stopped);
            }
            home.clone()?;
            if let Some(guest) = whole.filter(|guest| self.is_its_own_without_uuid(guest)) {
                let guest = self.with_power(guest.clone(), false)?;
                return self.agreeing(guest);
            }
            if self.is_joining() {
                self.case.renew_search();
                let since = self.case.last_search();
                look = self.look_by_uuid(Depth::All { since })?;
            }
        }
        match self.choose(&look)? {
            Some(guest) => self.agreeing(guest),
            None => self.without_running_match(look, home?),
        }
    }

    /// The guest that the Node's providerID or record points to, if it is listed.
    fn read_home(&mut self) -> Result<Option<Match>, Reason> {
        let named = self.node.provider_id.is_proxmox();
        let home = self.home().filter(|_| named || !self.is_joining());
        let Some((survey, vmid)) = home else {
            return Ok(None);
        };
        self.list(survey, [vmid])?;
        match self.read_guest(survey, vmid) {
            Err(Reason::NotListed(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn home(&self) -> Option<(usize, VmId)> {
        let (region, vmid) = self.node.home()?;
        Some((self.survey_of(&region)?, vmid))
    }

    pub fn has_its_uuid(&self, config: &GuestConfig) -> bool {
        let pair = self.node.system_uuid.zip(config.uuid);
        pair.is_some_and(|(node, guest)| node.same_machine(guest)) && !config.template
    }

    pub fn has_its_name(&self, config: &GuestConfig) -> bool {
        config
            .name
            .as_deref()
            .is_some_and(|name| self.node.is_named(name))
    }

    fn may_match_without_uuid(&self, config: &GuestConfig) -> bool {
        config.uuid.is_none() && !self.was_matched_by_uuid() && !config.template
    }

    fn was_matched_by_uuid(&self) -> bool {
        let record = self.node.record.as_ref();
        record.is_some_and(|record| record.uuid.is_some())
    }

    fn is_its_own_without_uuid(&self, home: &Match) -> bool {
        let by_id = matches!(self.node.provider_id, ProviderId::Vm(..))
            // The ID of a dead Node that we never matched may name a stranger by now.
            && (self.node.is_ready() || self.is_joining() || self.node.home_record().is_some());
        let by_name = self.has_its_name(&home.config)
            && !matches!(self.node.provider_id, ProviderId::Uuid(_));
        self.may_match_without_uuid(&home.config) && (by_id || by_name)
    }

    pub fn id_of(&self, guest: &Match) -> GuestId {
        self.surveys[guest.survey].id(guest.row.place.vmid)
    }

    fn agreeing(&self, guest: Match) -> Result<Identity, Reason> {
        let id = self.id_of(&guest);
        let agrees = match &self.node.provider_id {
            ProviderId::Vm(region, vmid) => id.0 == *region && id.1 == *vmid,
            ProviderId::Uuid(uuid) => guest.config.uuid.is_some_and(|its| its.same_machine(*uuid)),
            _ => true,
        };
        if !agrees {
            return Err(Reason::Stale(id));
        }
        if !guest.running && !self.node.provider_id.is_proxmox() {
            return Err(Reason::NotRunning(id));
        }
        Ok(Identity::Found(Box::new(guest)))
    }

    fn without_running_match(
        &mut self,
        look: Look,
        home: Option<Match>,
    ) -> Result<Identity, Reason> {
        look.check_sure()?;
        // A stopped copy somewhere else does not stand in for the guest at its home.
        if self.node.provider_id.is_proxmox()
            && let Some((survey, vmid)) = self.home()
        {
            let id = self.surveys[survey].id(vmid);
            return Ok(Identity::Missing(match home {
                None => Reason::NotListed(id),
                Some(guest) => match (stub_lock(&guest.config), self.node.system_uuid) {
                    (Some(lock), _) => Reason::Locked(id, lock.into()),
                    (None, None) => Reason::NoUuid,
                    (None, Some(_)) => Reason::OtherMachine(id),
                },
            }));
        }
        if look.progress != Progress::Done {
            return Err(Reason::Pending);
        }
        match look.stopped.as_slice() {
            [] => {}
            [only] => return self.agreeing(only.clone()),
            [first, ..] => return Err(Reason::NotRunning(self.id_of(first))),
        }
        if !self.node.provider_id.is_proxmox()
            && !self.was_matched_by_uuid()
            && let Some(guest) = self.find_by_name()?
        {
            return self.agreeing(guest);
        }
        let no_guest = self
            .node
            .system_uuid
            .map_or(Reason::NoUuid, Reason::NoGuest);
        look.blind.map_or(Ok(Identity::Missing(no_guest)), Err)
    }

    /// A name is weak evidence, so it counts only once every region has answered.
    fn find_by_name(&mut self) -> Result<Option<Match>, Reason> {
        let mut look = self.look_by_name()?;
        if look.progress != Progress::Done {
            return Err(Reason::Pending);
        }
        look.check_sure()?;
        match look.blind.take() {
            None | Some(Reason::HostOffline(..)) => {}
            Some(why) => return Err(why),
        }
        let namesake = self.choose(&look)?.or(look.stopped.pop());
        if namesake.is_some() && self.node.system_uuid.is_some() {
            // A VM that could not be read may be the one with its UUID.
            for survey in 0..self.surveys.len() {
                if let Some(vmid) = self.surveys[survey].first_unread_vm() {
                    self.read_guest(survey, vmid)?;
                }
            }
        }
        Ok(namesake)
    }
}
