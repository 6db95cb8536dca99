//! What each poll asks of a region, and what each answer changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::RegionCache;
use crate::cache::guests::CachedGuest;
use crate::cache::query::{Answer, Query};
use crate::cache::queue::{Askers, Lane};
use crate::cache::reading::{LONGEST_PAUSE, Need, Reading};
use crate::model::{Failure, FailureKind, Host, Listing, Place};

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
    pub(in crate::cache) fn set_urls(&mut self, urls: &[String]) -> bool {
        let moved = self.urls != urls && !self.urls.iter().any(|url| urls.contains(url));
        self.urls = urls.to_vec();
        if moved {
            self.listings.seen_hosts.clear();
            self.probes.clear();
            self.ha_groups = None;
        }
        moved
    }

    pub(in crate::cache) fn begin_poll(&mut self, with_labels: bool, now: Instant) {
        self.poll = now;
        self.unserved_poll.get_or_insert(now);
        self.listings.quorum_failure = None;
        self.probes
            .retain(|_, (answered, _)| now < *answered + LONGEST_PAUSE);
        let need = Need::own(now);
        let listing = Query::Listing { ask_quorum: false };
        self.queue.want(listing, Lane::Cluster, need.since(now));
        if self.listings.membership().is_none() {
            return;
        }
        self.queue.want(Query::RetryFailedUrl, Lane::Slow, need);
        for host in self.mute_hosts.due_for_a_try(now) {
            if let Some(guest) = self.guests.iter().find(|it| it.row.place.host == *host) {
                self.queue
                    .want(Query::Config(guest.row.place.clone()), Lane::Slow, need);
            }
        }
        if let Some(ha) = self.ha_groups.as_ref().filter(|_| with_labels) {
            // With `features.ha_group`, no Node can join until there is a first answer.
            let may_pass =
                |why: &Failure| why.kind != FailureKind::Forbidden && now < self.created + MINUTE;
            if now >= ha.asked + MINUTE || ha.value.as_ref().is_err_and(may_pass) {
                self.queue.want(Query::HaGroups, Lane::Cluster, need);
            }
        }
        if now >= self.addresses_forgotten + MINUTE {
            self.addresses_forgotten = now;
            self.forget_oldest_addresses();
        }
    }

    /// One guest a minute is asked again, however many there are.
    fn forget_oldest_addresses(&mut self) {
        let asked = |it: &CachedGuest| Some((it.addresses.as_ref()?.asked, it.row.place.vmid));
        if let Some((_, vmid)) = self.guests.iter().filter_map(asked).min() {
            self.guests.update(vmid, |guest| guest.addresses = None);
        }
    }

    pub(in crate::cache) fn take(
        &mut self,
        query: &Query,
        answer: Answer,
        now: Instant,
    ) -> Option<Woken> {
        let flight = self.queue.land(query, now)?;
        let (asked, mut askers, mut poll) = (flight.asked, flight.askers, None);
        let is_silence = |failure: &Failure| failure.kind == FailureKind::Unreachable;
        match answer {
            Answer::Listing(Err(failure)) if *query == (Query::Listing { ask_quorum: true }) => {
                self.listings.quorum_failure = Some(failure);
            }
            Answer::Listing(listing) => {
                self.take_listing(listing, asked, now, &mut askers);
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
            Answer::Config(place, value) => {
                let is_failing = self
                    .mute_hosts
                    .is_failing(&place, value.is_err(), asked, now);
                let failure = value
                    .as_ref()
                    .err()
                    .filter(|it| is_failing || is_silence(it));
                self.note_host(&place, failure, asked, now, &mut askers);
                self.store(&place, |guest| {
                    if let Ok(config) = &value {
                        guest.last_uuid = config.uuid;
                        guest.kept = None;
                    } else if let Some(Ok(last)) = guest.config.take().map(|it| it.value) {
                        guest.kept = Some(Box::new(last));
                    }
                    guest.same_process_at = None;
                    guest.config = Some(Reading { asked, value })
                });
                for scan in self.search.scans() {
                    scan.tick_off(&place, asked, &mut askers);
                }
            }
            Answer::Status(place, value) => {
                if let Query::StatusAtEveryUrl(_) = query {
                    self.offline_hosts.note(&place, &value, asked, now);
                }
                let failure = value.as_ref().err().filter(|it| is_silence(it));
                self.note_host(&place, failure, asked, now, &mut askers);
                self.store(&place, |guest| {
                    guest.status = Some(Reading { asked, value })
                });
            }
            Answer::Addresses(place, value) => {
                self.store(&place, |guest| {
                    guest.addresses = Some(Reading { asked, value })
                });
            }
            Answer::Probe(probe, value) => {
                self.probes.insert(probe, (now, Reading { asked, value }));
            }
        }
        Some(Woken { askers, poll })
    }

    fn store(&mut self, place: &Place, change: impl FnOnce(&mut CachedGuest)) {
        if self
            .guests
            .get(place.vmid)
            .is_some_and(|it| it.row.place == *place)
        {
            self.guests.update(place.vmid, change);
        }
    }

    fn take_listing(
        &mut self,
        listing: Result<Listing, Failure>,
        asked: Instant,
        now: Instant,
        woken: &mut Askers,
    ) {
        let had_failed = self.listings.membership().is_none();
        let previous = self.listings.asked();
        let membership = |it: Listing| (it.membership, it.guests);
        let (value, rows) = match listing.map(membership) {
            Ok((membership, rows)) => (Ok(membership), rows),
            Err(failure) => (Err(failure), Vec::new()),
        };
        // Another URL may lead somewhere else, and a host that seemed mute may have been behind
        // the URL that failed.
        let other_url = self.listings.take(Reading { asked, value });
        let Some(membership) = self.listings.membership() else {
            return;
        };
        let hosts = membership.hosts.keys();
        let offline = Vec::from_iter(hosts.filter(|it| membership.is_offline(it)).cloned());
        let previous = previous.filter(|_| self.listings.changed < Some(asked));
        self.guests.take_listing(rows, previous, now);
        if other_url {
            self.guests.distrust_readings(now);
        }
        if other_url || had_failed {
            self.mute_hosts.clear();
        }
        for host in &offline {
            self.mute_hosts.remove(host);
            self.abandon(host, woken);
        }
    }

    /// `failure` is one that the whole host is to blame for.
    fn note_host(
        &mut self,
        place: &Place,
        failure: Option<&Failure>,
        asked: Instant,
        now: Instant,
        woken: &mut Askers,
    ) {
        let is_current = self
            .guests
            .get(place.vmid)
            .is_some_and(|it| asked >= it.changed);
        match failure {
            Some(failure) if is_current => {
                self.mute_hosts.add(&place.host, failure, asked, now);
                self.abandon(&place.host, woken);
            }
            Some(_) => {}
            None => self.mute_hosts.remove(&place.host),
        }
    }

    fn abandon(&mut self, host: &Host, woken: &mut Askers) {
        woken.append(&mut self.queue.abandon(host));
        for scan in self.search.scans() {
            scan.skip_host(host, woken);
        }
    }
}
