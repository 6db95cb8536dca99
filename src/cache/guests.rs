//! A region's guests with what has been read of each, indexed by name and by UUID.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::reading::Reading;
use crate::model::{GuestAddress, GuestConfig, LiveStatus, Row, Uuid, VmId, short_name};

/// Statistics pass through two caches of 2 s on their way into a listing.
const STATISTICS_LAG: Duration = Duration::from_secs(5);
/// Statistics that move are never older than this.
const STATISTICS_AGE: Duration = Duration::from_secs(30);

pub struct CachedGuest {
    pub row: Row,
    /// Readings from before this may be of another guest, or of another size.
    pub changed: Instant,
    /// Since when every listing has had this VMID under this name.
    pub listed_since: Instant,
    /// When its uptime was last seen to move.
    uptime_moved: Instant,
    /// From the last config that could be read.
    pub last_uuid: Option<Uuid>,
    pub config: Option<Reading<GuestConfig>>,
    /// The last that could be read, while `config` is a failure.
    pub(super) kept: Option<Box<GuestConfig>>,
    /// When the process that ran as the config was read is known to have still run. A VM's UUID
    /// cannot change until its process does.
    pub same_process_at: Option<Instant>,
    pub status: Option<Reading<LiveStatus>>,
    pub addresses: Option<Reading<Vec<GuestAddress>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum GuestKey {
    Name(Box<str>),
    Uuid(Uuid),
}

impl GuestKey {
    pub fn name(name: &str) -> Self {
        Self::Name(short_name(name).to_ascii_lowercase().into())
    }
}

impl CachedGuest {
    /// The last config that could be read. It may be that of an earlier guest with this VMID.
    pub fn last_config(&self) -> Option<&GuestConfig> {
        let read = self.config.as_ref()?.value.as_ref();
        read.ok().or(self.kept.as_deref())
    }

    /// The same, if it was read since the row changed.
    pub fn current_config(&self) -> Option<&GuestConfig> {
        let reading = self.config.as_ref()?;
        self.last_config().filter(|_| reading.asked >= self.changed)
    }

    /// When its config was read, if its uptime can go on vouching for that.
    pub fn running_config_read(&self) -> Option<Instant> {
        let Reading { asked, value } = self.config.as_ref()?;
        // Another name means that the row and the config are not of one guest.
        let is_its = value.as_ref().is_ok_and(|it| it.name == self.row.name);
        (is_its && self.row.running && *asked >= self.changed).then_some(*asked)
    }

    /// Whether its config is known to have held at some time since then.
    pub fn is_same_process_since(&self, since: Instant) -> bool {
        self.running_config_read().is_some() && self.same_process_at >= Some(since)
    }

    fn keys(&self) -> Vec<GuestKey> {
        let config = self
            .config
            .as_ref()
            .and_then(|reading| reading.value.as_ref().ok());
        let names = [
            self.row.name.as_deref(),
            config.and_then(|config| config.name.as_deref()),
        ];
        let uuid = self.last_uuid.map(GuestKey::Uuid);
        names
            .into_iter()
            .flatten()
            .map(GuestKey::name)
            .chain(uuid)
            .collect()
    }
}

#[derive(Default)]
pub struct Guests {
    // Boxed, because a B-tree's nodes are half empty.
    known: BTreeMap<VmId, Box<CachedGuest>>,
    index: BTreeSet<(GuestKey, Option<VmId>)>,
}

impl Guests {
    pub fn get(&self, vmid: VmId) -> Option<&CachedGuest> {
        self.known.get(&vmid).map(|known| &**known)
    }

    pub fn iter(&self) -> impl Iterator<Item = &CachedGuest> {
        self.known.values().map(|known| &**known)
    }

    /// Where to look first: the index may be out of date.
    pub fn find(&self, key: GuestKey) -> impl Iterator<Item = VmId> {
        let from = self.index.range((key.clone(), None)..);
        from.take_while(move |(other, _)| *other == key)
            .filter_map(|(_, vmid)| *vmid)
    }

    pub fn update(&mut self, vmid: VmId, change: impl FnOnce(&mut CachedGuest)) {
        let Some(known) = self.known.get_mut(&vmid) else {
            return;
        };
        for key in known.keys() {
            self.index.remove(&(key, Some(vmid)));
        }
        change(known);
        self.index
            .extend(known.keys().into_iter().map(|key| (key, Some(vmid))));
    }

    pub fn distrust_readings(&mut self, now: Instant) {
        self.known
            .values_mut()
            .for_each(|known| known.changed = now);
    }

    /// `previous` is when the last listing was asked for, if it came from the same members.
    pub fn take_listing(&mut self, mut rows: Vec<Row>, previous: Option<Instant>, now: Instant) {
        rows.sort_unstable_by_key(|row| row.place.vmid);
        let Self { known, index } = self;
        known.retain(|vmid, known| {
            let listed = rows
                .binary_search_by_key(vmid, |row| row.place.vmid)
                .is_ok();
            if !listed {
                for key in known.keys() {
                    index.remove(&(key, Some(*vmid)));
                }
            }
            listed
        });
        for row in rows {
            self.take_row(row, previous, now);
        }
    }

    fn take_row(&mut self, row: Row, previous: Option<Instant>, now: Instant) {
        let vmid = row.place.vmid;
        let Some(known) = self.known.get_mut(&vmid) else {
            let (config, status, addresses) = (None, None, None);
            let known = CachedGuest {
                row,
                changed: now,
                listed_since: now,
                uptime_moved: now,
                last_uuid: None,
                kept: None,
                same_process_at: None,
                config,
                status,
                addresses,
            };
            self.index
                .extend(known.keys().into_iter().map(|key| (key, Some(vmid))));
            self.known.insert(vmid, Box::new(known));
            return;
        };
        // It has grown since the last listing, so it is newer than that, and it reaches back to
        // before the config was read. Statistics that stand still show nothing.
        let spans = |read| now.saturating_duration_since(read) < Duration::from_secs(row.uptime);
        if row.uptime > known.row.uptime && known.running_config_read().is_some_and(spans) {
            known.same_process_at = previous.and_then(|it| it.checked_sub(STATISTICS_LAG));
        }
        // An uptime that only grew is no change. One that fell is a restart, or a new guest.
        // It may also have fallen unseen, while the statistics stood still or no listing came.
        let may_have_fallen = row.uptime != known.row.uptime
            && now > std::mem::replace(&mut known.uptime_moved, now) + STATISTICS_AGE
            && !spans(known.changed);
        known.row.uptime = known.row.uptime.max(row.uptime);
        if known.row != row || may_have_fallen {
            self.update(vmid, |known| {
                if known.row.name != row.name {
                    known.listed_since = now;
                }
                known.row = row;
                known.changed = now;
                known.same_process_at = None;
            });
        }
    }
}
