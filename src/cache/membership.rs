//! A listing without its guests: who answered, and whether that host is to be believed.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Host, HostState, Listing, Quorum, Url};

#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub url: Url,
    /// Every member. One that only a guest's row names is offline.
    pub hosts: BTreeMap<Host, HostState>,
    pub maintenance: BTreeSet<Host>,
    pub quorum: Quorum,
    /// By the flag where there is one, though it may have been forced.
    pub has_quorum: bool,
    /// One host row: a standalone host, or a member that has lost its member list.
    alone: bool,
}

impl Membership {
    pub fn of(listing: &Listing) -> Self {
        let state = |host: &Host| {
            listing
                .hosts
                .get(host)
                .copied()
                .unwrap_or(HostState::Offline)
        };
        Self {
            url: listing.url.clone(),
            hosts: listing
                .members()
                .into_iter()
                .map(|host| (host.clone(), state(host)))
                .collect(),
            maintenance: listing.maintenance.clone(),
            quorum: listing.quorum.clone(),
            has_quorum: listing.has_quorum(),
            alone: listing.hosts.len() == 1,
        }
    }

    pub fn is_offline(&self, host: &str) -> bool {
        self.hosts
            .get(host)
            .is_none_or(|state| *state == HostState::Offline)
    }

    /// A member without its member list answers like a standalone host, but for the quorum flag.
    pub fn may_be_cut_off(&self) -> bool {
        self.alone && !matches!(self.quorum, Quorum::Reported { .. })
    }

    /// Whether this host speaks for the cluster about a guest that was last on `last_host`.
    pub fn is_quorate(&self, last_host: Option<&str>, seen: &BTreeSet<Host>) -> bool {
        let left_behind = last_host.is_some_and(|host| self.is_offline(host));
        let only_looks_alone =
            self.alone && (left_behind || seen.iter().any(|host| self.is_offline(host)));
        let online = self
            .hosts
            .values()
            .filter(|state| **state == HostState::Online)
            .count();
        let majority = online * 2 > self.hosts.len() && !only_looks_alone;
        match self.quorum {
            // An administrator can force the flag on a minority, which then knows nothing of
            // what happens on the other side.
            Quorum::Reported { .. } => self.has_quorum && (majority || !left_behind),
            Quorum::NotAsked | Quorum::Unreadable => majority,
        }
    }
}
