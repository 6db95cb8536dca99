//! What each poll asks of a region, and what each answer changes.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::guests::CachedGuest;
use super::hosts::SlowHosts;
use super::query::{Answer, Query};
use super::queue::{Askers, Sent};
use super::reading::{LONGEST_PAUSE, Need, Reading};
use super::region::RegionCache;
use crate::model::{Failure, FailureKind, Listing, Place};

/// Checked on each poll, which makes it a little under a minute.
const MINUTE: Duration = Duration::from_secs(50);

/// Who is to be looked up again after an answer.
pub struct Woken {
    pub askers: Askers,
    /// The start of the poll whose listing this was.
    pub poll: Option<Instant>,
}

impl RegionCache {
    /// True if none of its old URLs is left, so that it may be another Proxmox cluster now.
    pub(super) fn set_urls(&mut self, urls: &[String]) -> bool {
        let moved = self.urls != urls && !self.urls.iter().any(|url| urls.contains(url));
        self.urls = urls.to_vec();
        if moved {
            self.listings.seen_hosts.clear();
            self.probes.clear();
            self.ha_groups = None;
        }
        moved
    }

    pub(super) fn begin_poll(&mut self, with_labels: bool, now: Instant) {
        self.poll = now;
        self.unserved_poll.get_or_insert(now);
        self.listings.quorum_failure = None;
        self.probes
            .retain(|_, (answered, _)| now < *answered + LONGEST_PAUSE);
        let need = Need::own(now);
        self.queue
            .want(Query::Listing { ask_quorum: false }, need.since(now));
        if self.listings.membership().is_none() {
            return;
        }
        self.queue.want(Query::RetryFailedUrl, need);
        for host in self.slow_hosts.due_for_a_try(now) {
            // Another guest each time, as some may hang by themselves.
            let guests = self.guests.iter().filter(|it| it.row.place.host == *host);
            if let Some(guest) = guests.min_by_key(|it| Some(it.config_read.as_ref()?.asked)) {
                self.queue
                    .want(Query::Config(guest.row.place.clone()), need);
            }
        }
        if let Some(ha) = self.ha_groups.as_ref().filter(|_| with_labels) {
            // With `features.ha_group`, no Node can join until there is a first answer.
            let may_pass =
                |why: &Failure| why.kind != FailureKind::Forbidden && now < self.created + MINUTE;
            if now >= ha.asked + MINUTE || ha.value.as_ref().is_err_and(may_pass) {
                self.queue.want(Query::HaGroups, need);
            }
        }
        // One guest a minute is asked for its addresses again, however many there are.
        if now >= self.addresses_forgotten + MINUTE {
            self.addresses_forgotten = now;
            let asked = |it: &CachedGuest| Some((it.addresses.as_ref()?.asked, it.row.place.vmid));
            if let Some((_, vmid)) = self.guests.iter().filter_map(asked).min() {
                self.guests.update(vmid, |guest| guest.addresses = None);
            }
        }
    }

    pub(super) fn next_query(&mut self, now: Instant) -> Option<Query> {
        if self.search.list_at.take_if(|due| now >= *due).is_some() {
            self.queue
                .want(Query::Listing { ask_quorum: false }, Need::own(now));
        }
        self.queue.next(now)
    }

    pub(super) fn take(&mut self, query: &Query, answer: Answer, now: Instant) -> Option<Woken> {
        let Sent {
            asked, mut askers, ..
        } = self.queue.take_sent(query)?;
        let (is_listing, mut poll) = (matches!(answer, Answer::Listing(_)), None);
        match answer {
            Answer::Listing(Err(failure)) if *query == (Query::Listing { ask_quorum: true }) => {
                self.listings.quorum_failure = Some(failure);
            }
            Answer::Listing(listing) => {
                self.take_listing(listing, asked..now, &mut askers);
                poll = self.unserved_poll.take_if(|poll| asked >= *poll);
            }
            Answer::HaGroups(groups) => {
                let last_good = self.ha_groups.take().and_then(|last| last.value.ok());
                let value = groups.or_else(|failure| last_good.ok_or(failure));
                self.ha_groups = Some(Reading { asked, value });
            }
            Answer::ManagerStatus(value) => {
                let value = value.map(Arc::new);
                self.manager_status = Some(Reading { asked, value });
            }
            Answer::RetriedUrl => {}
            Answer::Config(place, config) => {
                self.note_host(&place, config.as_ref().err(), asked..now, &mut askers);
                self.store(&place, |guest| {
                    let value = config.map(|config| guest.config = Some((config, asked)));
                    guest.config_read = Some(Reading { asked, value });
                    guest.same_process_at = None;
                });
            }
            Answer::Status(place, value) if matches!(query, Query::StatusAtEveryUrl(_)) => {
                let host = self.offline_hosts.entry(place.host.clone()).or_default();
                host.note(place.vmid, Reading { asked, value }, now);
            }
            Answer::Status(place, value) => {
                self.note_host(&place, value.as_ref().err(), asked..now, &mut askers);
                self.store(&place, |it| it.status = Some(Reading { asked, value }));
            }
            Answer::Addresses(place, value) => {
                self.store(&place, |it| it.addresses = Some(Reading { asked, value }));
            }
            Answer::Probe(probe, value) => {
                self.probes.insert(probe, (now, Reading { asked, value }));
            }
        }
        askers.append(&mut self.search.wake(is_listing, self.queue.left_to_search()));
        Some(Woken { askers, poll })
    }

    /// Unless the guest has moved since it was asked about.
    fn store(&mut self, place: &Place, change: impl FnOnce(&mut CachedGuest)) {
        let guest = self.guests.get(place.vmid);
        if guest.is_some_and(|it| it.row.place == *place) {
            self.guests.update(place.vmid, change);
        }
    }

    fn take_listing(
        &mut self,
        listing: Result<Listing, Failure>,
        took: Range<Instant>,
        woken: &mut Askers,
    ) {
        let (asked, now) = (took.start, took.end);
        let (had_failed, previous) = (self.listings.membership().is_none(), self.listings.asked());
        let (value, mut rows) = match listing {
            Ok(listing) => (Ok(listing.membership), listing.guests),
            Err(failure) => (Err(failure), Vec::new()),
        };
        let other_url = self.listings.take(Reading { asked, value });
        let Some(membership) = self.listings.membership() else {
            return;
        };
        // After five minutes, Proxmox forgets the names of an offline host's guests.
        for row in (rows.iter_mut()).filter(|it| membership.is_offline(&it.place.host)) {
            let known = self.guests.get(row.place.vmid);
            let known = known.filter(|it| it.row.place == row.place);
            row.name = row.name.take().or_else(|| known?.row.name.clone());
        }
        let previous = previous.filter(|_| self.listings.changed < Some(asked));
        self.guests.take_listing(rows, previous, now);
        // Another URL may lead somewhere else.
        if other_url {
            self.guests.distrust_readings(now);
        }
        // The fault may have been the URL's, not the host's.
        if other_url || had_failed {
            self.slow_hosts = SlowHosts::default();
        }
        for host in membership
            .hosts
            .keys()
            .filter(|it| membership.is_offline(it))
        {
            self.slow_hosts.forget(host);
            woken.append(&mut self.queue.abandon(host));
        }
    }

    fn note_host(
        &mut self,
        place: &Place,
        failure: Option<&Failure>,
        took: Range<Instant>,
        woken: &mut Askers,
    ) {
        let guest = self.guests.get(place.vmid);
        // A failure from before its row or the URL changed says nothing of its host now.
        if failure.is_none() || guest.is_some_and(|it| took.start >= it.changed) {
            self.slow_hosts.note(place, failure, took);
        }
        if self.slow_hosts.failure(&place.host).is_some() {
            woken.append(&mut self.queue.abandon(&place.host));
        }
    }
}
