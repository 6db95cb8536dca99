//! What has been read of each region, how fresh it is, and which request goes next.
//!
//! It judges nothing, and has no I/O and no clock. The caller puts each [`Query`] to Proxmox and
//! hands back the [`Answer`].

mod answers;
mod guests;
mod hosts;
mod listings;
mod query;
mod queue;
mod reader;
mod reading;
mod region;
mod search;
mod wants;

use std::time::{Duration, Instant};

pub use answers::Woken;
pub use guests::{CachedGuest, GuestKey};
pub use hosts::OfflineReply;
pub use query::{Answer, Occupant, ProbeResult, Query, VmidProbe};
pub use queue::{MOST_FOR_A_HOST, MOST_FOR_A_REGION};
pub use reader::Reader;
pub use reading::{GuestId, LONGEST_PAUSE, Miss, Need, Priority};
pub use region::RegionCache;
pub use wants::Wants;

use crate::config::Config;
use crate::model::Region;

/// How often each region is listed. With the 5 s of a proof it stays under 15 s.
pub const POLL: Duration = Duration::from_secs(9);

#[derive(Default)]
pub struct Cache {
    /// In the config's order.
    regions: Vec<RegionCache>,
    next_poll: Option<Instant>,
}

impl Cache {
    /// Keeps what is known of the regions that stay, and polls at once. True if one of them may be
    /// another Proxmox cluster now.
    pub fn configure(&mut self, config: &Config, now: Instant) -> bool {
        self.regions.retain(|it| config.cluster(&it.name).is_some());
        self.next_poll = Some(now);
        let mut moved = false;
        for cluster in &config.clusters {
            if self.get(&cluster.region).is_none() {
                self.regions
                    .push(RegionCache::new(cluster.region.clone(), now));
            }
            moved |= self
                .get_mut(&cluster.region)
                .is_some_and(|it| it.set_urls(&cluster.urls));
        }
        moved
    }

    pub fn iter(&self) -> impl Iterator<Item = &RegionCache> {
        self.regions.iter()
    }

    pub fn get(&self, name: &Region) -> Option<&RegionCache> {
        self.iter().find(|it| it.name == *name)
    }

    pub fn guest(&self, GuestId(region, vmid): &GuestId) -> Option<&CachedGuest> {
        self.get(region)?.guests.get(*vmid)
    }

    fn get_mut(&mut self, name: &Region) -> Option<&mut RegionCache> {
        self.regions.iter_mut().find(|it| it.name == *name)
    }

    pub fn poll_if_due(&mut self, config: &Config, now: Instant) {
        if self.next_poll.is_some_and(|poll| now >= poll) {
            self.next_poll = Some(now + POLL);
            for region in &mut self.regions {
                region.begin_poll(config.controllers.cloud_node, now);
            }
        }
    }

    /// Whether every guest's config has been read, or could not be, at most `max_age` ago. If not,
    /// they are asked for.
    pub fn read_all_configs(&mut self, max_age: Duration, now: Instant) -> bool {
        let mut are_read = true;
        for region in &mut self.regions {
            are_read &= region.read_all_configs(max_age, now);
        }
        are_read
    }

    /// The next query that may be put now. Each must come back through [`Self::take_answer`].
    pub fn next_query(&mut self, now: Instant) -> Option<(Region, Query)> {
        let next = |it: &mut RegionCache| Some((it.name.clone(), it.next_query(now)?));
        self.regions.iter_mut().find_map(next)
    }

    pub fn take_answer(
        &mut self,
        region: &Region,
        query: &Query,
        answer: Answer,
        now: Instant,
    ) -> Option<Woken> {
        self.get_mut(region)?.take(query, answer, now)
    }

    /// When there is next something to ask, if no answer comes before.
    pub fn wake_at(&self) -> Option<Instant> {
        let regions = self
            .iter()
            .flat_map(|it| [it.queue.search_resumes, it.search.list_at]);
        regions.chain([self.next_poll]).flatten().min()
    }
}
