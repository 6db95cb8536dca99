//! A region's guests with what has been read of each, indexed by name and by UUID.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::reading::Reading;
use crate::model::{GuestAddress, GuestConfig, LiveStatus, Row, Uuid, VmId, short_name};

pub struct CachedGuest {
    pub row: Row,
    /// Readings from before this may be of another guest, or of another size.
    pub changed: Instant,
    /// Since when every listing has had this VMID under this name.
    pub listed_since: Instant,
    /// The last that could be read, and when it was asked for.
    pub(super) config: Option<(GuestConfig, Instant)>,
    /// How the last try to read it went.
    pub(super) config_read: Option<Reading<()>>,
    pub(super) status: Option<Reading<LiveStatus>>,
    pub(super) addresses: Option<Reading<Vec<GuestAddress>>>,
    /// When its uptime was last seen to move.
    pub(super) uptime_moved: Instant,
    /// When the process that ran as the config was read is known to have still run.
    pub(super) same_process_at: Option<Instant>,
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
    fn new(row: Row, now: Instant) -> Self {
        Self {
            row,
            changed: now,
            listed_since: now,
            config: None,
            config_read: None,
            status: None,
            addresses: None,
            uptime_moved: now,
            same_process_at: None,
        }
    }

    /// The last config that could be read. It may be that of an earlier guest with this VMID.
    pub fn last_config(&self) -> Option<&GuestConfig> {
        self.config.as_ref().map(|(config, _)| config)
    }

    /// The same, if it was read since the row changed.
    pub fn current_config(&self) -> Option<&GuestConfig> {
        let (config, asked) = self.config.as_ref()?;
        (*asked >= self.changed).then_some(config)
    }

    fn index_entries(&self) -> impl Iterator<Item = (GuestKey, Option<VmId>)> {
        let config = self.last_config();
        let names = self
            .row
            .name
            .iter()
            .chain(config.and_then(|it| it.name.as_ref()));
        let uuid = config.and_then(|it| it.uuid).map(GuestKey::Uuid);
        let keys = names.map(|name| GuestKey::name(name)).chain(uuid);
        keys.map(|key| (key, Some(self.row.place.vmid)))
    }
}

#[derive(Default)]
pub struct Guests {
    // Boxed, because a B-tree's nodes are half empty.
    known: BTreeMap<VmId, Box<CachedGuest>>,
    /// No entry has `None`, which sorts before every VMID.
    index: BTreeSet<(GuestKey, Option<VmId>)>,
}

impl Guests {
    pub fn get(&self, vmid: VmId) -> Option<&CachedGuest> {
        self.known.get(&vmid).map(|known| &**known)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &CachedGuest> + Clone {
        self.known.values().map(|known| &**known)
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Where to look first: the index may be out of date.
    pub fn find(&self, key: GuestKey) -> impl Iterator<Item = VmId> {
        let from = self.index.range((key.clone(), None)..);
        from.take_while(move |(other, _)| *other == key)
            .filter_map(|(_, vmid)| *vmid)
    }

    pub(super) fn update(&mut self, vmid: VmId, change: impl FnOnce(&mut CachedGuest)) {
        if let Some(mut guest) = self.remove(vmid) {
            change(&mut guest);
            self.insert(guest);
        }
    }

    fn insert(&mut self, guest: Box<CachedGuest>) {
        self.index.extend(guest.index_entries());
        self.known.insert(guest.row.place.vmid, guest);
    }

    fn remove(&mut self, vmid: VmId) -> Option<Box<CachedGuest>> {
        let guest = self.known.remove(&vmid)?;
        for entry in guest.index_entries() {
            self.index.remove(&entry);
        }
        Some(guest)
    }

    pub(super) fn distrust_readings(&mut self, now: Instant) {
        self.known.values_mut().for_each(|it| it.changed = now);
    }

    /// `previous` is when the last listing was asked for, if it came from the same members.
    pub(super) fn take_listing(
        &mut self,
        mut rows: Vec<Row>,
        previous: Option<Instant>,
        now: Instant,
    ) {
        rows.sort_unstable_by_key(|row| row.place.vmid);
        let is_gone = |vmid: &VmId| rows.binary_search_by_key(vmid, |it| it.place.vmid).is_err();
        for vmid in Vec::from_iter(self.known.keys().copied().filter(is_gone)) {
            self.remove(vmid);
        }
        for row in rows {
            let Some(known) = self.known.get_mut(&row.place.vmid) else {
                self.insert(Box::new(CachedGuest::new(row, now)));
                continue;
            };
            let may_have_restarted = known.take_uptime(row.uptime, previous, now);
            if known.row != row || may_have_restarted {
                self.update(row.place.vmid, |known| {
                    if known.row.name != row.name {
                        known.listed_since = now;
                    }
                    (known.row, known.changed, known.same_process_at) = (row, now, None);
                });
            }
        }
    }
}
