//! Is every guest's UUID known as of some time after T?
//!
//! The listing has no UUIDs, and a reused VMID keeps its old row for a while. So a guest's config
//! has to be read after T, whether it runs or not. In a large region an uptime can stand in for
//! that, since a VM's UUID cannot change until its process does.

use std::time::{Duration, Instant};

use super::guests::CachedGuest;
use super::query::Query;
use super::queue::{Askers, Queue};
use super::reader::Reader;
use super::reading::{Miss, Need, Priority};
use super::region::RegionCache;
use super::wants::Want;
use crate::model::{Kind, VmId};

/// So many configs are simply read, at once: that is quicker than any way of saving them.
const FEW: usize = 32;
/// Uptimes pass through two caches of 2 s on their way into a listing.
const UPTIME_LAG: Duration = Duration::from_secs(5);
/// They are published every 10 s, so by then one has grown or stands still.
const UPTIME_WAIT: Duration = Duration::from_secs(20);
/// Meanwhile the region is listed this often.
const UPTIME_INTERVAL: Duration = Duration::from_secs(3);
/// One that moves is never older than this.
const UPTIME_AGE: Duration = Duration::from_secs(30);

/// What the Nodes wait for that need more than a few configs.
#[derive(Default)]
pub struct Search {
    askers: Askers,
    /// When the configs were asked for that are being read now.
    began: Option<Instant>,
    /// When to list the region again, to see the uptimes move.
    pub list_at: Option<Instant>,
}

impl Search {
    /// A few configs are read as urgently as they are needed. Many take turns with other work, and
    /// serve every Node that waits meanwhile.
    pub fn read(&mut self, guests: &[&CachedGuest], need: Need<'_>, queue: &mut Queue) {
        let mut want = |guest: &&CachedGuest, need: Need<'_>| {
            let need = need.since(need.since.max(Some(guest.changed)));
            queue.want(Query::Config(guest.row.place.clone()), need);
        };
        if guests.len() <= FEW {
            return guests.iter().for_each(|it| want(it, need));
        }
        self.askers.extend(need.node.cloned());
        if let Some(began) = self.began {
            // A joining Node's guest is likely among those that have come since.
            let newcomers = guests.iter().filter(|it| it.changed > began);
            newcomers.take(FEW).for_each(|it| want(it, need));
        } else {
            self.began = Some(need.now);
            let need = Need {
                node: None,
                priority: Priority::Search,
                ..need
            };
            guests.iter().for_each(|it| want(it, need));
        }
    }

    pub fn await_listing(&mut self, due: Instant, need: Need<'_>) {
        self.askers.extend(need.node.cloned());
        self.list_at = Some(self.list_at.map_or(due, |it| it.min(due)));
    }

    /// Who is to look again after an answer, with so many configs left to read.
    pub fn wake(&mut self, is_listing: bool, left: usize) -> Askers {
        self.list_at.take_if(|_| is_listing);
        let has_ended = self.began.take_if(|_| left == 0).is_some();
        match is_listing || has_ended {
            true => std::mem::take(&mut self.askers),
            false => Askers::new(),
        }
    }
}

impl Reader<'_, '_> {
    /// `Ok` once each guest's UUID is known, or its config has failed to be read, as of some time
    /// after `since` and after its row changed. Offline and skipped hosts are left out.
    pub fn search(&mut self, since: Option<Instant>, need: Need<'_>) -> Result<(), Miss> {
        let region = self.region;
        // What a waiting Node needs stays the same, so that its wait ends whatever changes later.
        let at_latest = |time: Instant| need.since.map_or(time, |fresh| fresh.min(time));
        let (retry_since, is_large) = (at_latest(region.poll), region.guests.iter().len() > FEW);
        let (mut unknown, mut silent) = (Vec::new(), Vec::new());
        // A container has no UUID, so its config can only add a name that the row lacks.
        let may_match = |it: &&CachedGuest| it.row.place.kind == Kind::Vm || it.row.name.is_none();
        for guest in region.guests.iter().filter(may_match) {
            let last_try = guest.config_read.as_ref().filter(|read| {
                read.asked >= at_latest(guest.changed)
                    && (Some(read.asked) >= since
                        || (is_large && since.is_some_and(|it| guest.is_same_process_since(it))))
            });
            match last_try.map(|read| (read.asked, &read.value)) {
                Some((asked, value)) if value.is_ok() || asked >= retry_since => {}
                _ if region.check_host(&guest.row.place).is_err() => {}
                Some((_, Err(failure))) if failure.is_silence() => silent.push(guest),
                _ => unknown.push(guest),
            }
        }
        // These are asked again too, but nobody waits for another time-out.
        for guest in silent {
            let need = Need {
                priority: Priority::Upkeep,
                ..need.since(None)
            };
            self.want(Want::Answer(Query::Config(guest.row.place.clone())), need);
        }
        if unknown.is_empty() {
            return Ok(());
        }
        let mut running = unknown.iter().filter_map(|it| it.running_config_read());
        match since.zip(region.listings.asked()) {
            Some((since, listed)) if listed < since + UPTIME_WAIT && running.nth(FEW).is_some() => {
                let due = (since + UPTIME_LAG).max(listed + UPTIME_INTERVAL);
                self.wait_for(Want::Uptimes(due), need)
            }
            _ => {
                let vmids = unknown.iter().map(|it| it.row.place.vmid).collect();
                self.wait_for(Want::Configs(vmids), need.since(since))
            }
        }
    }
}

impl RegionCache {
    /// Whether every guest's whole config has been read, or could not be, at most `max_age` ago.
    /// If not, they are asked for.
    pub(super) fn read_all_configs(&mut self, max_age: Duration, now: Instant) -> bool {
        if self.listings.membership().is_none() {
            return self.listings.asked().is_some();
        }
        let is_unread = |guest: &CachedGuest, age: Duration| {
            let is_recent = guest.config_read.as_ref().is_some_and(|read| {
                // A failure is tried again sooner.
                let age = if read.value.is_ok() { age } else { age / 10 };
                read.asked >= guest.changed && now < read.asked + age
            });
            !is_recent && self.check_host(&guest.row.place).is_ok()
        };
        if !self.guests.iter().any(|it| is_unread(it, max_age)) {
            return true;
        }
        // More than it takes, or the next would be too old by the time that these are read.
        let unread = Vec::from_iter(self.guests.iter().filter(|it| is_unread(it, max_age / 2)));
        let need = Need {
            priority: Priority::Upkeep,
            ..Need::own(now)
        };
        self.search.read(&unread, need, &mut self.queue);
        false
    }

    pub fn left_to_scan(&self) -> usize {
        self.queue.left_to_search()
    }

    /// A VM that is listed as running on a host that is not offline, and whose UUID is not known.
    pub fn first_unread_vm(&self) -> Option<VmId> {
        let membership = self.listings.membership()?;
        let unread = self.guests.iter().find(|guest| {
            let CachedGuest {
                row, config_read, ..
            } = guest;
            row.running
                && row.place.kind == Kind::Vm
                && guest.last_config().is_none_or(|it| it.uuid.is_none())
                && config_read.as_ref().is_none_or(|it| it.value.is_err())
                && !membership.is_offline(&row.place.host)
        });
        unread.map(|guest| guest.row.place.vmid)
    }
}

/// What an uptime shows.
impl CachedGuest {
    /// When its config was read, if that is of a running process which an uptime can follow.
    fn running_config_read(&self) -> Option<Instant> {
        let read = self.config_read.as_ref().filter(|it| it.value.is_ok())?;
        // Another name means that the row and the config are not of one guest.
        let is_its_own = self.current_config()?.name == self.row.name;
        (is_its_own && self.row.running).then_some(read.asked)
    }

    /// Whether its config is known to have held at some time since then.
    pub fn is_same_process_since(&self, since: Instant) -> bool {
        self.same_process_at >= Some(since) && self.running_config_read().is_some()
    }

    /// True if it may have fallen unseen, while the statistics stood still or no listing came.
    /// `previous` is when the last listing was asked for, if it came from the same members.
    pub(super) fn take_uptime(
        &mut self,
        uptime: u64,
        previous: Option<Instant>,
        now: Instant,
    ) -> bool {
        let reaches_back_to = |time| now.saturating_duration_since(time).as_secs() < uptime;
        // One that has grown since the last listing is newer than that. One that stands still
        // shows nothing.
        if uptime > self.row.uptime && self.running_config_read().is_some_and(reaches_back_to) {
            self.same_process_at = previous.and_then(|it| it.checked_sub(UPTIME_LAG));
        }
        let has_moved = uptime != self.row.uptime;
        // Growth is no change of the row. A fall is one: a restart, or a new guest.
        self.row.uptime = self.row.uptime.max(uptime);
        has_moved
            && now > std::mem::replace(&mut self.uptime_moved, now) + UPTIME_AGE
            && !reaches_back_to(self.changed)
    }
}
