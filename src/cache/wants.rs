//! What a lookup found missing. It is queued once the lookup has ended.

use std::time::Instant;

use super::Cache;
use super::query::Query;
use super::reading::Need;
use super::region::RegionCache;
use crate::model::{NodeName, Place, Region, VmId};

#[derive(Default)]
pub struct Wants(Vec<(Region, Option<NodeName>, Want, Need<'static>)>);

pub enum Want {
    Answer(Query),
    /// About this guest, in this absence of its host.
    OfflineReply(Place, Option<u64>),
    Configs(Vec<VmId>),
    /// A listing at this time, to see the uptimes move.
    Uptimes(Instant),
}

impl Wants {
    pub(super) fn note(&mut self, region: &Region, want: Want, need: Need<'_>) {
        let (node, need) = (need.node.cloned(), Need { node: None, ..need });
        self.0.push((region.clone(), node, want, need));
    }

    pub fn queue_in(self, cache: &mut Cache) {
        for (region, node, want, need) in self.0 {
            if let Some(region) = cache.get_mut(&region) {
                let node = node.as_ref();
                region.take_want(want, Need { node, ..need });
            }
        }
    }
}

impl RegionCache {
    fn take_want(&mut self, want: Want, need: Need<'_>) {
        match want {
            Want::Answer(query) => self.queue.want(query, need),
            Want::OfflineReply(place, absence) => {
                let host = self.offline_hosts.entry(place.host.clone()).or_default();
                host.enter(absence);
                self.queue.want(Query::StatusAtEveryUrl(place), need);
            }
            Want::Configs(vmids) => {
                let guests = Vec::from_iter(vmids.iter().filter_map(|it| self.guests.get(*it)));
                self.search.read(&guests, need, &mut self.queue);
            }
            Want::Uptimes(due) => self.search.await_listing(due, need),
        }
    }
}
