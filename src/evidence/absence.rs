//! The proof that a Node's guest is gone. The rules' numbers are those of `docs/safety.md`.

use std::fmt;
use std::time::{Duration, Instant};

use super::case::HEARTBEAT_INTERVAL;
use super::examination::Examination;
use super::inquiry::{Inquiry, Occupant, Testimony};
use super::look::Look;
use super::survey::{Depth, Progress};
use super::witness::Witness;
use super::{GuestId, Reason};
use crate::config::Config;
use crate::model::{GuestConfig, Kind, Marks, NodeName, NodeView, ProviderId, Url, Uuid};

pub const BETWEEN_READINGS: Duration = Duration::from_secs(5);
/// How old the second reading may be when the Node is deleted.
const SHELF_LIFE: Duration = Duration::from_secs(10);

/// Only this module can make one, and no Node is deleted without one.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    guest: GuestId,
    vacancy: Vacancy,
    url: Url,
    witness: Option<NodeName>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Vacancy {
    Free,
    Template,
    Container,
    OtherVm(Uuid),
}

/// Rule 1: it is ours. Gives the place whose guest has to be proven gone.
pub fn deletable_home(node: &NodeView, config: &Config) -> Result<GuestId, Reason> {
    match node.home() {
        _ if node.marks.ignore => Err(Reason::Marked(Marks::IGNORE)),
        _ if node.marks.bare_metal => Err(Reason::Marked(Marks::BARE_METAL)),
        _ if node.marks.keep => Err(Reason::Marked(Marks::KEEP)),
        _ if !node.provider_id.is_proxmox() => Err(Reason::NoProviderId),
        _ if !config.controllers.lifecycle => Err(Reason::LifecycleOff),
        _ if !config.lifecycle.delete_nodes => Err(Reason::DeletionOff),
        None => Err(Reason::NoHome),
        Some((region, _)) if config.cluster(&region).is_none() => Err(Reason::Unconfigured(region)),
        Some((region, vmid)) => Ok(GuestId(region, vmid)),
    }
}

impl Examination<'_> {
    /// `missing` is why the guest was not found, and stands where no proof is called for.
    pub fn prove_gone(&mut self, missing: Reason) -> Result<Proof, Reason> {
        if !self.is_watched() {
            return Err(missing);
        }
        let guest = deletable_home(self.node, self.config)?;
        let GuestId(region, vmid) = guest.clone();
        let survey = self
            .survey_of(&region)
            .ok_or(Reason::Unconfigured(region))?;
        // Without a UUID, rule 4 could not tell whether it runs elsewhere, unless it never had one.
        let never_had_one = self
            .node
            .home_record()
            .is_some_and(|record| record.uuid.is_none());
        if self.node.system_uuid.is_none() && !never_had_one {
            return Err(Reason::NoUuid);
        }
        // A kubelet that names another machine than its providerID does may be anywhere.
        if let (ProviderId::Uuid(named), Some(own)) =
            (&self.node.provider_id, self.node.system_uuid)
            && !named.same_machine(own)
        {
            return Err(missing);
        }

        // Rule 2: its kubelet is silent.
        if let Err(why) = self.case.silence(self.node, self.now) {
            self.case.wake_at(self.now + HEARTBEAT_INTERVAL);
            return Err(why);
        }

        // What is known already may spare Proxmox the inquiry.
        if let Some(known) = self.surveys[survey].guests.get(vmid) {
            let (kind, reader) = (known.row.place.kind, self.config_reader());
            let config = self.surveys[survey].config(vmid, reader)?;
            self.judge_occupant(&guest, kind, &config, &missing)?;
        }
        self.check_no_namesake()?;

        // Rule 5: the URL has a witness.
        let witness = self.find_witness(survey, vmid)?;

        // Rule 3: its guest is proven gone, twice.
        let inquiry = Inquiry {
            vmid,
            witness: witness.vmid(),
            read_witness: witness.node().is_some(),
        };
        let since = match self.case.absent_since {
            None => self.case.round,
            Some(first) => {
                let second = first + BETWEEN_READINGS;
                if self.now < second {
                    self.case.wake_at(second);
                    self.check_runs_nowhere(first)?;
                    return Err(Reason::Pending);
                }
                self.now
                    .checked_sub(SHELF_LIFE)
                    .map_or(second, |oldest| oldest.max(second))
            }
        };
        let reader = self.reader().since(since);
        let (testimony, answered) = self.surveys[survey].testimony(inquiry, reader)?;
        let vacancy = self.judge(&guest, survey, &testimony, &witness, &missing)?;
        let Some(first) = self.case.absent_since else {
            self.case.absent_since = Some(answered);
            return Err(self.start_over());
        };

        // Rule 4: it runs nowhere else, by listings from after the second reading.
        if self.case.round < answered {
            return Err(self.start_over());
        }
        self.check_runs_nowhere(first)?;

        let witness = witness.node().map(|node| node.name.clone());
        Ok(Proof {
            guest,
            vacancy,
            url: testimony.overview.url,
            witness,
        })
    }

    /// Begins a new round at once, in which everything is read again.
    pub fn start_over(&mut self) -> Reason {
        self.case.round = self.now;
        self.case.wake_at(self.now);
        Reason::Pending
    }

    pub fn check_runs_nowhere(&mut self, since: Instant) -> Result<(), Reason> {
        let look = self.look_by_uuid(Depth::All { since })?;
        self.check_none_runs(&look, Reason::Stale)?;
        self.check_no_namesake()
    }

    fn check_no_namesake(&mut self) -> Result<(), Reason> {
        if self.proven_uuid().is_some() {
            return Ok(());
        }
        let look = self.look_by_name()?;
        self.check_none_runs(&look, Reason::Namesake)
    }

    /// Its `systemUUID`, if the record shows that a guest had it. A container reports its host's.
    fn proven_uuid(&self) -> Option<Uuid> {
        let recorded = self.node.home_record()?.uuid?;
        self.node
            .system_uuid
            .filter(|own| own.same_machine(recorded))
    }

    fn check_none_runs(&self, look: &Look, runs: fn(GuestId) -> Reason) -> Result<(), Reason> {
        if let Some(copy) = look.running.first() {
            return Err(runs(self.id_of(copy)));
        }
        look.check_sure()?;
        // What is overdue ends in an answer or a time-out, and only then "cannot be read".
        match look.progress {
            Progress::Done => Ok(()),
            _ => Err(Reason::Pending),
        }
    }

    fn judge(
        &self,
        guest: &GuestId,
        survey: usize,
        testimony: &Testimony,
        witness: &Witness<'_>,
        missing: &Reason,
    ) -> Result<Vacancy, Reason> {
        let region = guest.0.clone();
        let (overview, last_host) = (&testimony.overview, self.last_host());
        // It may have joined since that host was cut off, and nothing on it would show that.
        let is_new = self.node.is_uninitialized() && last_host.is_none();
        if !overview.is_quorate(last_host, &self.surveys[survey].seen_hosts)
            || (is_new && overview.may_be_cut_off())
        {
            return Err(Reason::NoQuorum(region));
        }
        if !self.is_borne_out(witness, testimony) {
            return Err(Reason::NoWitness(region));
        }
        match &testimony.occupant {
            Occupant::Unheard => Err(Reason::NoWitness(region)),
            Occupant::Nonsense => Err(Reason::Contradicts(region)),
            Occupant::Hidden => Err(Reason::Hidden(guest.clone())),
            Occupant::Nobody => Ok(Vacancy::Free),
            Occupant::Guest(kind, config) => self.judge_occupant(guest, *kind, config, missing),
        }
    }

    /// Whether the guest that holds the VMID now is surely not the Node's.
    fn judge_occupant(
        &self,
        guest: &GuestId,
        kind: Kind,
        config: &GuestConfig,
        missing: &Reason,
    ) -> Result<Vacancy, Reason> {
        let own = self.proven_uuid().ok_or_else(|| missing.clone())?;
        if let Some(lock) = &config.lock {
            return Err(Reason::Locked(guest.clone(), lock.clone()));
        }
        match config.uuid {
            _ if kind == Kind::Container => Ok(Vacancy::Container),
            _ if config.template => Ok(Vacancy::Template),
            Some(its) if its.same_machine(own) => Err(missing.clone()),
            _ if config
                .name
                .as_deref()
                .is_some_and(|name| self.node.is_named(name)) =>
            {
                Err(Reason::Rebuilt(guest.clone()))
            }
            Some(other) => Ok(Vacancy::OtherVm(other)),
            None => Err(missing.clone()),
        }
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            guest,
            vacancy,
            url,
            witness,
        } = self;
        match vacancy {
            Vacancy::Free => write!(f, "{guest} is free")?,
            Vacancy::Template => write!(f, "{guest} is now a template")?,
            Vacancy::Container => write!(f, "{guest} is now a container")?,
            Vacancy::OtherVm(uuid) => write!(f, "{guest} is now another VM, with UUID {uuid}")?,
        }
        let seconds = BETWEEN_READINGS.as_secs();
        write!(
            f,
            ", as {url} said twice with quorum, at least {seconds} s apart; "
        )?;
        match witness {
            Some(node) => write!(f, "the guest of Node {node} is there as a witness")?,
            None => write!(f, "its own guest was found through that URL before")?,
        }
        write!(
            f,
            "; its kubelet is silent, and no running guest has its UUID"
        )
    }
}
