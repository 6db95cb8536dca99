//! A region's last listing, and what earlier ones have shown.

use std::collections::BTreeSet;
use std::time::Instant;

use super::reading::Reading;
use crate::model::{Failure, Host, Membership, QuorumFlag, Url};

#[derive(Default)]
pub struct Listings {
    last: Option<Reading<Membership>>,
    /// Kept apart, as a host that cannot tell of quorum may still give a listing.
    pub quorum_failure: Option<Failure>,
    last_url: Option<Url>,
    /// When a listing last differed from the one before in its URL, its hosts or its failing.
    pub changed: Option<Instant>,
    pub seen_hosts: BTreeSet<Host>,
}

impl Listings {
    /// `None` if the last listing failed.
    pub fn membership(&self) -> Option<&Membership> {
        self.last.as_ref()?.value.as_ref().ok()
    }

    pub fn is_offline(&self, host: &str) -> bool {
        self.membership().is_some_and(|it| it.is_offline(host))
    }

    pub fn asked(&self) -> Option<Instant> {
        self.last.as_ref().map(|listing| listing.asked)
    }

    /// `None` if a new listing is needed. A region that is known to fail is not waited for: the
    /// next poll tries it again.
    pub fn get(
        &self,
        since: Option<Instant>,
        with_quorum: bool,
    ) -> Option<Result<&Membership, &Failure>> {
        let will_do = |last: &&Reading<Membership>| match &last.value {
            Ok(it) => {
                Some(last.asked) >= since && !(with_quorum && it.flag == QuorumFlag::NotAsked)
            }
            Err(_) => true,
        };
        let last = self
            .last
            .as_ref()
            .filter(will_do)
            .map(|it| it.value.as_ref());
        last.or(self
            .quorum_failure
            .as_ref()
            .filter(|_| with_quorum)
            .map(Err))
    }

    /// True if it came through another URL than the last.
    pub fn take(&mut self, listing: Reading<Membership>) -> bool {
        let other_url = listing.value.as_ref().is_ok_and(|new| {
            self.seen_hosts.extend(new.hosts.keys().cloned());
            self.last_url.replace(new.url.clone()).as_ref() != Some(&new.url)
        });
        let hosts = listing.value.as_ref().ok().map(|it| &it.hosts);
        if other_url || hosts != self.membership().map(|it| &it.hosts) {
            self.changed = Some(listing.asked);
        }
        self.last = Some(listing);
        other_url
    }
}
