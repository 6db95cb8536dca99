//! The guests, in all regions, that may be a Node's.

use std::collections::BTreeSet;
use std::time::Duration;

use super::lookup::Lookup;
use super::matching::{Match, has_name_of, has_uuid_of};
use super::reason::Reason;
use super::stop::{Awaited, DeletionRule, Stop};
use crate::cache::{CachedGuest, Depth, GuestId, GuestKey, Miss, ScanState};
use crate::model::{GuestConfig, Kind, NodeView, Region, VmId};

/// How long a Node waits for the listing of a region that it may not even be in.
pub const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Candidates {
    pub running: Vec<Match>,
    pub stopped: Vec<Match>,
    doubts: Vec<Rival>,
    /// A region or a likely guest that could not be read.
    pub unread: Option<Miss>,
    state: ScanState,
}

/// A guest with the Node's name or UUID, of which it is not known whether it is a running match.
struct Rival {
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
    fn fits(self, node: &NodeView, config: &GuestConfig) -> bool {
        match self {
            Self::Uuid => has_uuid_of(node, config),
            Self::Name => has_name_of(node, config) && config.uuid.is_none() && !config.template,
        }
    }
}

impl Candidates {
    /// The guests with the Node's UUID. It scans unless one with its name runs: that one would win
    /// any tie.
    pub fn by_uuid(lookup: &mut Lookup, depth: Depth) -> Result<Self, Stop> {
        let node = lookup.node;
        let Some(uuid) = node.system_uuid else {
            return Ok(Self::default());
        };
        let keys = [
            GuestKey::name(&node.name),
            GuestKey::Uuid(uuid),
            GuestKey::Uuid(uuid.swapped()),
        ];
        let mut found = Self::in_index(lookup, &keys, By::Uuid)?;
        let is_exact = |guest: &Match| guest.config.uuid == Some(uuid);
        if found.running.iter().any(is_exact) {
            found.running.retain(is_exact);
        }
        let would_win = |guest: &Match| is_exact(guest) && has_name_of(node, &guest.config);
        if !found.running.iter().any(would_win) {
            found.scan(lookup, depth)?;
        }
        Ok(found)
    }

    /// The guests with the Node's name and no UUID.
    pub fn by_name(lookup: &mut Lookup) -> Result<Self, Stop> {
        let mut found = Self::in_index(lookup, &[GuestKey::name(&lookup.node.name)], By::Name)?;
        // A guest that is too new to have a name in the listing has one in its config.
        found.scan(lookup, Depth::Changed)?;
        Ok(found)
    }

    /// The one running match, or the only one with the Node's name.
    pub fn choose(&self, node: &NodeView) -> Result<Option<Match>, Stop> {
        let named = Vec::from_iter(
            self.running
                .iter()
                .filter(|it| has_name_of(node, &it.config)),
        );
        let winner = match (self.running.as_slice(), named.as_slice()) {
            ([], _) => return Ok(None),
            ([only], _) | (_, &[only]) => only,
            (all, _) => {
                let tie = Reason::Ambiguous(all.iter().map(|it| it.id.clone()).collect());
                return Err(tie.under(DeletionRule::RunsNowhere));
            }
        };
        // A rival that is slow to answer has not lost.
        self.check_doubts(|rival| named.is_empty() || (rival.has_its_name && rival.matched))?;
        Ok(Some(winner.clone()))
    }

    /// Fails while a match may be running that is not among `running`.
    pub fn check_sure(&self) -> Result<(), Stop> {
        self.check_doubts(|doubt| doubt.matched)
    }

    /// Waits for what is overdue too. That ends in an answer or a time-out, and only then in
    /// "cannot be read".
    pub fn check_complete(&self) -> Result<(), Stop> {
        match self.state {
            ScanState::Done => Ok(()),
            _ => Err(Stop::Wait(Awaited::Answer)),
        }
    }

    fn check_doubts(&self, matters: impl Fn(&Rival) -> bool) -> Result<(), Stop> {
        let doubt = self.doubts.iter().find(|doubt| matters(doubt));
        doubt.map_or(Ok(()), |it| {
            Err(it.why.clone().under(DeletionRule::RunsNowhere))
        })
    }

    /// Reads the guests that the index names.
    fn in_index(lookup: &mut Lookup, keys: &[GuestKey], by: By) -> Result<Self, Stop> {
        let (node, mut found, mut matches) = (lookup.node, Self::default(), Vec::new());
        for region in lookup.config.clusters.iter().map(|it| &it.region) {
            let guests = &lookup.cache.region(region)?.guests;
            let likely = BTreeSet::from_iter(keys.iter().flat_map(|key| guests.find(key.clone())));
            let ids = likely.iter().map(|vmid| GuestId(region.clone(), *vmid));
            if let Err(miss) = await_listing(lookup, region, likely.iter().copied()) {
                found
                    .doubts
                    .extend(ids.filter_map(|id| Rival::about(lookup, &id, &miss, by)));
                found.note(miss, lookup.now >= lookup.pace.fresh_since + PATIENCE);
                continue;
            }
            for id in ids {
                match Match::read(lookup, id.clone()) {
                    Ok(guest) if by.fits(node, &guest.config) => matches.push(guest),
                    Ok(_) => {}
                    Err(miss) => {
                        found.doubts.extend(Rival::about(lookup, &id, &miss, by));
                        found.note(miss, lookup.is_stalled(&id));
                    }
                }
            }
        }
        let is_tie = matches.len() > 1;
        for guest in matches {
            found.add(lookup, guest, is_tie);
        }
        found.wait_unless_stalled(lookup, Awaited::Answer)?;
        Ok(found)
    }

    fn add(&mut self, lookup: &mut Lookup, guest: Match, is_tie: bool) {
        let is_overdue = lookup.is_stalled(&guest.id);
        let has_its_name = has_name_of(lookup.node, &guest.config);
        let why = match guest.stub_lock() {
            Some(lock) => Reason::Locked(guest.id.clone(), lock.into()).into(),
            None => match guest.with_power(lookup, is_tie) {
                Ok(guest) if guest.running => return self.running.push(guest),
                Ok(guest) => return self.stopped.push(guest),
                Err(miss) => Stop::from(miss),
            },
        };
        if let Stop::Wait(_) = why {
            self.note(Miss::Wait, is_overdue);
        }
        self.doubts.push(Rival {
            why,
            has_its_name,
            matched: true,
        });
    }

    fn note(&mut self, miss: Miss, is_overdue: bool) {
        match miss {
            Miss::Wait if is_overdue => self.state = self.state.max(ScanState::Stalled),
            Miss::Wait => self.state = ScanState::Busy,
            // The mildest reason must not hide another.
            Miss::HostOffline(..) if self.unread.is_some() => {}
            miss => self.unread = Some(miss),
        }
    }

    fn scan(&mut self, lookup: &mut Lookup, depth: Depth) -> Result<(), Stop> {
        let need = lookup.fresh();
        for cluster in &lookup.config.clusters {
            let region = lookup.cache.region(&cluster.region)?;
            if region.membership(need, false).is_ok() {
                self.state = self.state.max(region.scan(depth, need));
            }
        }
        self.wait_unless_stalled(lookup, Awaited::Scan)
    }

    fn wait_unless_stalled(&self, lookup: &mut Lookup, awaited: Awaited) -> Result<(), Stop> {
        if self.state != ScanState::Done {
            // No answer will say that an answer is overdue.
            lookup.wake_at(lookup.now + PATIENCE);
        }
        match self.state {
            ScanState::Busy => Err(Stop::Wait(awaited)),
            _ => Ok(()),
        }
    }
}

impl Rival {
    /// What is left to go by for a likely guest. Offline hosts and failed regions do not count.
    fn about(lookup: &Lookup, id: &GuestId, miss: &Miss, by: By) -> Option<Self> {
        let CachedGuest { row, last_uuid, .. } = lookup.cache.guest(id)?;
        let last_known = GuestConfig {
            name: row.name.clone(),
            uuid: *last_uuid,
            ..GuestConfig::default()
        };
        let could_fit = by == By::Name || row.place.kind == Kind::Vm;
        (could_fit && matches!(miss, Miss::Wait | Miss::Unreadable(..))).then(|| Self {
            why: miss.clone().into(),
            has_its_name: has_name_of(lookup.node, &last_known),
            matched: row.running && by.fits(lookup.node, &last_known),
        })
    }
}

/// Waits for this lookup's listing. Meanwhile a joining Node's likely guests are read too.
pub fn await_listing(
    lookup: &mut Lookup,
    region: &Region,
    likely: impl IntoIterator<Item = VmId>,
) -> Result<(), Miss> {
    let listed = lookup.membership(region, false).map(drop);
    if lookup.is_joining() && listed == Err(Miss::Wait) {
        let (node, need) = (lookup.node, lookup.live());
        let region = lookup.cache.region(region)?;
        for vmid in likely {
            if region.guests.get(vmid).is_some_and(|it| it.row.running)
                && region
                    .config(vmid, need)
                    .is_ok_and(|it| has_uuid_of(node, &it))
            {
                let _ = region.status(vmid, need);
            }
        }
    }
    listed
}
