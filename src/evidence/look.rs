//! Looking through all regions for the guests that may be a Node's.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Reason;
use super::examination::Examination;
use super::guests::{Key, Known};
use super::identity::{Match, stub_lock};
use super::survey::{Depth, Progress};
use crate::model::{GuestConfig, Kind, VmId};

/// How long a Node waits for the listing of a region that it may not even be in.
pub const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Look {
    pub running: Vec<Match>,
    pub stopped: Vec<Match>,
    doubts: Vec<Doubt>,
    /// A region or a likely guest that could not be read.
    pub blind: Option<Reason>,
    pub progress: Progress,
}

/// A guest with the Node's name or UUID, of which it is not known whether it is a running match.
struct Doubt {
    why: Reason,
    has_its_name: bool,
    /// It matched when it was last read, and nothing says that it is stopped.
    matched: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum By {
    Uuid,
    /// Of guests without a UUID.
    Name,
}

impl Look {
    /// Fails while a match may be running that is not among `running`.
    pub fn check_sure(&self) -> Result<(), Reason> {
        self.check_doubts(|doubt| doubt.matched)
    }

    fn check_doubts(&self, matters: impl Fn(&Doubt) -> bool) -> Result<(), Reason> {
        let doubt = self.doubts.iter().find(|doubt| matters(doubt));
        doubt.map_or(Ok(()), |doubt| Err(doubt.why.clone()))
    }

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

impl Examination<'_> {
    /// For guests with the Node's UUID. It searches unless one with its name runs: that one would
    /// win any tie.
    pub fn look_by_uuid(&mut self, depth: Depth) -> Result<Look, Reason> {
        let Some(uuid) = self.node.system_uuid else {
            return Ok(Look::default());
        };
        let keys = [
            Key::name(&self.node.name),
            Key::Uuid(uuid),
            Key::Uuid(uuid.swapped()),
        ];
        let mut look = self.look(&keys, By::Uuid)?;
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

    /// For guests with the Node's name and no UUID.
    pub fn look_by_name(&mut self) -> Result<Look, Reason> {
        let mut look = self.look(&[Key::name(&self.node.name)], By::Name)?;
        // A guest that is too new to have a name in the listing has one in its config.
        self.search(Depth::Changed, &mut look)?;
        Ok(look)
    }

    /// The one running match, or the only one with the Node's name.
    pub fn choose(&self, look: &Look) -> Result<Option<Match>, Reason> {
        let named: Vec<_> = look
            .running
            .iter()
            .filter(|guest| self.has_its_name(&guest.config))
            .collect();
        let winner = match (look.running.as_slice(), named.as_slice()) {
            ([], _) => return Ok(None),
            ([only], _) | (_, &[only]) => only,
            (all, _) => {
                let ids = all.iter().map(|guest| self.id_of(guest));
                return Err(Reason::Ambiguous(ids.collect()));
            }
        };
        // A rival that is slow to answer has not lost.
        look.check_doubts(|rival| named.is_empty() || (rival.has_its_name && rival.matched))?;
        Ok(Some(winner.clone()))
    }

    /// Waits for this round's listing. Meanwhile a joining Node's likely guests are read too.
    pub fn list(
        &mut self,
        survey: usize,
        likely: impl IntoIterator<Item = VmId>,
    ) -> Result<(), Reason> {
        let reader = self.reader();
        let listed = self.surveys[survey].overview(reader, false).map(drop);
        if self.is_joining() && listed == Err(Reason::Pending) {
            for vmid in likely {
                let known = self.surveys[survey].guests.get(vmid);
                if known.is_some_and(|known| known.row.running)
                    && let Ok(config) = self.surveys[survey].config(vmid, reader)
                    && self.has_its_uuid(&config)
                {
                    let _ = self.surveys[survey].status(vmid, reader);
                }
            }
        }
        listed
    }

    pub fn read_guest(&mut self, index: usize, vmid: VmId) -> Result<Match, Reason> {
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

    fn search(&mut self, depth: Depth, look: &mut Look) -> Result<(), Reason> {
        let reader = self.reader();
        for survey in self.surveys.iter_mut() {
            if survey.overview(reader, false).is_ok() {
                look.progress = look.progress.max(survey.search(depth, reader));
            }
        }
        self.wait_unless_stalled(look)
    }

    fn look(&mut self, keys: &[Key], by: By) -> Result<Look, Reason> {
        let mut look = Look::default();
        let mut matches = Vec::new();
        for survey in 0..self.surveys.len() {
            let guests = &self.surveys[survey].guests;
            let likely: BTreeSet<_> = keys
                .iter()
                .flat_map(|key| guests.find(key.clone()))
                .collect();
            if let Err(why) = self.list(survey, likely.iter().copied()) {
                let doubts = likely
                    .iter()
                    .map(|vmid| self.unread(survey, *vmid, &why, by));
                look.doubts.extend(doubts.flatten());
                look.note(why, self.now >= self.case.round + PATIENCE);
                continue;
            }
            for vmid in likely {
                match self.read_guest(survey, vmid) {
                    Ok(guest) if self.fits(&guest.config, by) => matches.push(guest),
                    Ok(_) => {}
                    Err(why) => {
                        look.doubts.extend(self.unread(survey, vmid, &why, by));
                        look.note(why, self.surveys[survey].is_stalled(vmid, self.now));
                    }
                }
            }
        }
        let tie = matches.len() > 1;
        for guest in matches {
            let stalled = self.surveys[guest.survey].is_stalled(guest.row.place.vmid, self.now);
            let has_its_name = self.has_its_name(&guest.config);
            let guest = match stub_lock(&guest.config) {
                Some(lock) => Err(Reason::Locked(self.id_of(&guest), lock.into())),
                None => self.with_power(guest, tie),
            };
            match guest {
                Ok(guest) if guest.running => look.running.push(guest),
                Ok(guest) => look.stopped.push(guest),
                Err(why) => {
                    if why == Reason::Pending {
                        look.note(Reason::Pending, stalled);
                    }
                    look.doubts.push(Doubt {
                        why,
                        has_its_name,
                        matched: true,
                    });
                }
            }
        }
        self.wait_unless_stalled(&look)?;
        Ok(look)
    }

    fn fits(&self, config: &GuestConfig, by: By) -> bool {
        match by {
            By::Uuid => self.has_its_uuid(config),
            By::Name => self.has_its_name(config) && config.uuid.is_none() && !config.template,
        }
    }

    /// What is left to go by for a likely guest. Offline hosts and failed regions do not count.
    fn unread(&self, survey: usize, vmid: VmId, why: &Reason, by: By) -> Option<Doubt> {
        let Known { row, last_uuid, .. } = self.surveys[survey].guests.get(vmid)?;
        let last_known = GuestConfig {
            name: row.name.clone(),
            uuid: *last_uuid,
            ..GuestConfig::default()
        };
        let could_fit = by == By::Name || row.place.kind == Kind::Vm;
        (could_fit && matches!(why, Reason::Pending | Reason::Unreadable(..))).then(|| Doubt {
            why: why.clone(),
            has_its_name: self.has_its_name(&last_known),
            matched: row.running && self.fits(&last_known, by),
        })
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
}
