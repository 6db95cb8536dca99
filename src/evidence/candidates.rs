//! The guests, in all regions, that may be a Node's.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::freshness::Fresh;
use super::lookup::Lookup;
use super::matching::{Match, has_name_of, has_uuid_of, uuid_keys};
use super::reason::Reason;
use super::stop::{Awaited, DeletionRule, Stop};
use crate::cache::{GuestId, GuestKey, Miss};
use crate::model::{GuestConfig, Kind, NodeView};

/// How long a Node waits for an answer that it may well do without.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// Which configs are read, beside those of the guests that are known by the Node's name or UUID.
#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    None,
    /// Those of guests that are new, or whose row has changed.
    Changed,
    /// Also all whose UUID is not known as of some time after this: a reused VMID keeps its old row
    /// for a while.
    Since(Instant),
}

#[derive(Default)]
pub struct Candidates {
    pub running: Vec<Match>,
    pub stopped: Vec<Match>,
    doubts: Vec<Doubt>,
    /// A region or a likely guest that could not be read.
    pub unread: Option<Miss>,
    /// Some region's listing is late, and was not waited for.
    lacks_a_listing: bool,
}

/// A guest with the Node's name or UUID, of which it is not known whether it is a running match.
struct Doubt {
    why: Stop,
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

impl By {
    /// A container has no UUID.
    fn may_fit(self, lookup: &Lookup, id: &GuestId) -> bool {
        let guest = lookup.cache.guest(id);
        self == Self::Name || guest.is_some_and(|it| it.row.place.kind == Kind::Vm)
    }

    fn fits(self, node: &NodeView, config: &GuestConfig) -> bool {
        match self {
            Self::Uuid => has_uuid_of(node, config),
            Self::Name => has_name_of(node, config) && config.uuid.is_none() && !config.template,
        }
    }
}

impl Candidates {
    /// The guests with the Node's UUID. It searches unless one with its name runs: that one would
    /// win any tie.
    pub fn by_uuid(lookup: &mut Lookup, search: Search) -> Result<Self, Stop> {
        let node = lookup.node;
        if node.system_uuid.is_none() {
            return Ok(Self::default());
        }
        let mut found = Self::in_index(lookup, By::Uuid)?;
        let is_exact = |guest: &Match| guest.config.uuid == node.system_uuid;
        if found.running.iter().any(is_exact) {
            found.running.retain(is_exact);
        }
        let would_win = |guest: &Match| is_exact(guest) && has_name_of(node, &guest.config);
        if !found.running.iter().any(would_win) {
            search.run(lookup)?;
        }
        Ok(found)
    }

    /// The guests with the Node's name and no UUID.
    pub fn by_name(lookup: &mut Lookup) -> Result<Self, Stop> {
        let found = Self::in_index(lookup, By::Name)?;
        // A guest that is too new to have a name in the listing has one in its config.
        Search::Changed.run(lookup)?;
        Ok(found)
    }

    /// The one running match, or the only one with the Node's name.
    pub fn choose(&self, node: &NodeView) -> Result<Option<Match>, Stop> {
        let is_named = |it: &&Match| has_name_of(node, &it.config);
        let named = Vec::from_iter(self.running.iter().filter(is_named));
        let winner = match (self.running.as_slice(), named.as_slice()) {
            ([], _) => return Ok(None),
            ([only], _) | (_, &[only]) => only,
            (all, _) => {
                let tie = Reason::Ambiguous(all.iter().map(|it| it.id.clone()).collect());
                return Err(tie.under(DeletionRule::RunsNowhere));
            }
        };
        // A guest that cannot be read has not lost.
        self.check_doubts(|doubt| named.is_empty() || (doubt.has_its_name && doubt.matched))?;
        Ok(Some(winner.clone()))
    }

    /// Fails while a match may be running that is not among `running`.
    pub fn check_sure(&self) -> Result<(), Stop> {
        self.check_doubts(|doubt| doubt.matched)
    }

    /// Waits for a late listing too. That ends in an answer or a time-out.
    pub fn check_complete(&self) -> Result<(), Stop> {
        match self.lacks_a_listing {
            true => Err(Miss::Wait.into()),
            false => Ok(()),
        }
    }

    fn check_doubts(&self, matters: impl Fn(&Doubt) -> bool) -> Result<(), Stop> {
        match self.doubts.iter().find(|doubt| matters(doubt)) {
            Some(doubt) => Err(doubt.why.clone().under(DeletionRule::RunsNowhere)),
            None => Ok(()),
        }
    }

    /// Reads the guests that are known by the Node's name or UUID.
    fn in_index(lookup: &mut Lookup, by: By) -> Result<Self, Stop> {
        let (node, mut found) = (lookup.node, Self::default());
        let (mut matches, mut waits) = (Vec::new(), false);
        for region in lookup.config.clusters.iter().map(|it| &it.region) {
            let listed = lookup.membership(region, false).map(drop);
            match &listed {
                Err(Miss::Wait) => found.lacks_a_listing = true,
                Err(miss) => found.unread = Some(miss.clone()),
                Ok(()) => {}
            }
            let guests = &lookup.read(region)?.region.guests;
            let keys = uuid_keys(node).filter(|_| by == By::Uuid);
            let keys = keys.chain([GuestKey::name(&node.name)]);
            for vmid in BTreeSet::from_iter(keys.flat_map(|key| guests.find(key))) {
                let id = GuestId(region.clone(), vmid);
                match (listed.clone()).and_then(|()| Match::read(lookup, id.clone())) {
                    Ok(guest) => matches.extend(by.fits(node, &guest.config).then_some(guest)),
                    Err(Miss::Wait) if listed.is_ok() => waits |= by.may_fit(lookup, &id),
                    Err(miss) => found.note_unread(lookup, &id, miss, by),
                }
            }
        }
        let is_tie = matches.len() > 1;
        for guest in matches {
            let has_its_name = has_name_of(node, &guest.config);
            let read = match guest.stub_lock() {
                Some(lock) => Err(Reason::Locked(guest.id.clone(), lock.into()).into()),
                None => guest.with_power(lookup, is_tie).map_err(Stop::from),
            };
            match read {
                Ok(guest) if guest.running => found.running.push(guest),
                Ok(guest) => found.stopped.push(guest),
                Err(Stop::Wait(_)) => waits = true,
                Err(why) => found.doubts.push(Doubt {
                    why,
                    has_its_name,
                    matched: true,
                }),
            }
        }
        waits |= found.lacks_a_listing && !lookup.has_come(lookup.since(Fresh::Poll) + PATIENCE);
        match waits {
            true => Err(Miss::Wait.into()),
            false => Ok(found),
        }
    }

    /// Goes by what is left of a likely guest. Offline hosts and failed regions raise no doubt.
    fn note_unread(&mut self, lookup: &Lookup, id: &GuestId, miss: Miss, by: By) {
        if let (Miss::Wait | Miss::Unreadable(..), Some(guest)) = (&miss, lookup.cache.guest(id))
            && by.may_fit(lookup, id)
        {
            let last_known = GuestConfig {
                name: guest.row.name.clone(),
                uuid: guest.last_config().and_then(|it| it.uuid),
                ..GuestConfig::default()
            };
            self.doubts.push(Doubt {
                why: miss.clone().into(),
                has_its_name: has_name_of(lookup.node, &last_known),
                matched: guest.row.running && by.fits(lookup.node, &last_known),
            });
        }
        match miss {
            Miss::Wait => {}
            // The mildest reason must not hide another.
            Miss::HostOffline(..) if self.unread.is_some() => {}
            miss => self.unread = Some(miss),
        }
    }
}

impl Search {
    fn run(self, lookup: &mut Lookup) -> Result<(), Stop> {
        let since = match self {
            Self::None => return Ok(()),
            Self::Changed => None,
            Self::Since(since) => Some(since),
        };
        let (need, mut outcome) = (lookup.need(Fresh::Poll), Ok(()));
        for cluster in &lookup.config.clusters {
            let mut reader = lookup.read(&cluster.region)?;
            if reader.membership(need, false).is_ok() && reader.search(since, need).is_err() {
                outcome = Err(Stop::Wait(Awaited::Scan));
            }
        }
        outcome
    }
}
