//! Which guest is this Node? The UUID decides; a name only says where to look first.

use std::collections::BTreeSet;
use std::time::Duration;

use super::examination::Examination;
use super::guests::Key;
use super::survey::{Depth, Progress};
use super::{GuestId, Reason};
use crate::model::{GuestConfig, ProviderId, Row, VmId};

/// How long a Node waits for the listing of a region that it may not even be in.
pub const PATIENCE: Duration = Duration::from_secs(1);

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

/// The outcome of looking through all regions.
#[derive(Default)]
pub struct Look {
    pub running: Vec<Match>,
    stopped: Vec<Match>,
    /// A match of which it is not known whether it runs.
    pub unsure: Option<Reason>,
    /// A region or a likely guest that could not be read.
    blind: Option<Reason>,
    pub progress: Progress,
}

/// A guest that is being made or unmade has a config that says nothing yet.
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
        let own = home.as_ref().ok().and_then(Option::as_ref);
        let own = match own.filter(|guest| self.has_its_uuid(&guest.config)) {
            Some(guest) => Some(self.with_power(guest.clone(), false)?),
            None => None,
        };
        if let Some(guest) = own.clone().filter(|guest| guest.running) {
            return self.agreeing(guest);
        }

        let mut look = self.look_by_uuid(Depth::Changed)?;
        if look.running.is_empty() {
            if let Some(stopped) = own {
                return self.agreeing(stopped);
            }
            if let Some(guest) = home
                .clone()?
                .filter(|guest| self.is_its_own_without_uuid(guest))
            {
                let guest = self.with_power(guest, false)?;
                return self.agreeing(guest);
            }
            if self.is_joining() {
                let since = self.case.search_since();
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

    /// Waits for this round's listing. Meanwhile a joining Node's likely guests are read too.
    fn list(
        &mut self,
        survey: usize,
        likely: impl IntoIterator<Item = VmId>,
    ) -> Result<(), Reason> {
        let (reader, joining) = (self.reader(), self.is_joining());
        let survey = &mut self.surveys[survey];
        let listed = survey.overview(reader, false).map(drop);
        if joining && listed == Err(Reason::Pending) {
            for vmid in likely {
                if survey
                    .guests
                    .get(vmid)
                    .is_some_and(|known| known.row.running)
                {
                    let _ = survey.config(vmid, reader);
                }
            }
        }
        listed
    }

    fn read_guest(&mut self, index: usize, vmid: VmId) -> Result<Match, Reason> {
        let reader = self.config_reader();
        let survey = &mut self.surveys[index];
        let config = survey.config(vmid, reader)?;
        let known = survey
            .guests
            .get(vmid)
            .ok_or_else(|| Reason::NotListed(survey.id(vmid)))?;
        Ok(Match {
            survey: index,
            row: known.row.clone(),
            config,
            running: false,
        })
    }

    fn has_its_uuid(&self, config: &GuestConfig) -> bool {
        let pair = self.node.system_uuid.zip(config.uuid);
        pair.is_some_and(|(node, guest)| node.same_machine(guest))
            && !config.template
            && stub_lock(config).is_none()
    }

    fn has_its_name(&self, config: &GuestConfig) -> bool {
        config
            .name
            .as_deref()
            .is_some_and(|name| self.node.is_named(name))
    }

    fn may_match_without_uuid(&self, config: &GuestConfig) -> bool {
        let once_matched_by_uuid = self
            .node
            .record
            .as_ref()
            .is_some_and(|record| record.uuid.is_some());
        config.uuid.is_none()
            && !once_matched_by_uuid
            && !config.template
            && stub_lock(config).is_none()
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

    /// Looks in every region for guests with the Node's UUID, searching unless one with its name
    /// runs: that one would win any tie.
    pub fn look_by_uuid(&mut self, depth: Depth) -> Result<Look, Reason> {
        let Some(uuid) = self.node.system_uuid else {
            return Ok(Look::default());
        };
        let keys = [
            Key::name(&self.node.name),
            Key::Uuid(uuid),
            Key::Uuid(uuid.swapped()),
        ];
        let mut look = self.look(&keys, Self::has_its_uuid)?;
        let exact = |guest: &Match| guest.config.uuid == Some(uuid);
        if look.running.iter().any(exact) {
            look.running.retain(exact);
        }
        if !look
            .running
            .iter()
            .any(|guest| exact(guest) && self.has_its_name(&guest.config))
        {
            self.search(depth, &mut look)?;
        }
        Ok(look)
    }

    fn search(&mut self, depth: Depth, look: &mut Look) -> Result<(), Reason> {
        let reader = self.reader();
        for survey in self.surveys.iter_mut() {
            if survey.overview(reader, false).is_ok() {
                look.progress = look.progress.max(survey.search(depth, reader));
            }
        }
        self.wait_unless_stalled(look)
    }

    fn look(
        &mut self,
        keys: &[Key],
        fits: fn(&Self, &GuestConfig) -> bool,
    ) -> Result<Look, Reason> {
        let mut look = Look::default();
        let mut matches = Vec::new();
        for survey in 0..self.surveys.len() {
            let guests = &self.surveys[survey].guests;
            let likely: BTreeSet<_> = keys
                .iter()
                .flat_map(|key| guests.find(key.clone()))
                .collect();
            if let Err(why) = self.list(survey, likely.iter().copied()) {
                look.note(why, self.now >= self.case.round + PATIENCE);
                continue;
            }
            for vmid in likely {
                match self.read_guest(survey, vmid) {
                    Ok(guest) if fits(self, &guest.config) => matches.push(guest),
                    Ok(_) => {}
                    Err(why) => look.note(why, self.surveys[survey].is_stalled(vmid, self.now)),
                }
            }
        }
        let tie = matches.len() > 1;
        for guest in matches {
            let stalled = self.surveys[guest.survey].is_stalled(guest.row.place.vmid, self.now);
            match self.with_power(guest, tie) {
                Ok(guest) if guest.running => look.running.push(guest),
                Ok(guest) => look.stopped.push(guest),
                Err(Reason::Pending) => look.note(Reason::Pending, stalled),
                Err(why) => look.unsure = Some(why),
            }
        }
        self.wait_unless_stalled(&look)?;
        Ok(look)
    }

    fn wait_unless_stalled(&mut self, look: &Look) -> Result<(), Reason> {
        if look.progress != Progress::Done {
            // No answer will say that an answer is overdue.
            self.case.wake_at(self.now + PATIENCE);
        }
        if look.progress == Progress::Busy {
            Err(Reason::Pending)
        } else {
            Ok(())
        }
    }

    /// The one running match, or the only one with the Node's name.
    fn choose(&self, look: &Look) -> Result<Option<Match>, Reason> {
        let named: Vec<_> = look
            .running
            .iter()
            .filter(|guest| self.has_its_name(&guest.config))
            .collect();
        match (look.running.as_slice(), named.as_slice()) {
            ([], _) => Ok(None),
            ([only], _) | (_, &[only]) => Ok(Some(only.clone())),
            (all, _) => Err(Reason::Ambiguous(
                all.iter().map(|guest| self.id_of(guest)).collect(),
            )),
        }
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
        if let Some(why) = look.unsure {
            return Err(why);
        }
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
        let fits = |this: &Self, config: &GuestConfig| {
            this.has_its_name(config) && this.may_match_without_uuid(config)
        };
        let mut look = self.look(&[Key::name(&self.node.name)], fits)?;
        // A guest that is too new to have a name in the listing has one in its config.
        self.search(Depth::Changed, &mut look)?;
        if look.progress != Progress::Done {
            return Err(Reason::Pending);
        }
        match look.unsure.take().or(look.blind.take()) {
            None | Some(Reason::HostOffline(..)) => Ok(self.choose(&look)?.or(look.stopped.pop())),
            Some(why) => Err(why),
        }
    }
}

impl Look {
    fn note(&mut self, why: Reason, overdue: bool) {
        match why {
            Reason::Pending if overdue => self.progress = self.progress.max(Progress::Stalled),
            Reason::Pending => self.progress = Progress::Busy,
            // The mildest reason must not hide another.
            Reason::HostOffline(..) if self.blind.is_some() => {}
            why => self.blind = Some(why),
        }
    }
}
