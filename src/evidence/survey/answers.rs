//! What an answer adds to a survey, and who waited for it.

use std::time::Instant;

use super::{MuteHost, Streak, Survey};
use crate::evidence::guests::{Known, Reading};
use crate::evidence::overview::Overview;
use crate::evidence::queue::{Askers, STALLED};
use crate::evidence::{Answer, Query};
use crate::model::{Failure, FailureKind, Host, Listing, Place};

/// Who is to be examined again after an answer.
pub struct Woken {
    pub askers: Askers,
    /// The start of the pass whose listing this was.
    pub pass: Option<Instant>,
}

fn is_silence(failure: &Failure) -> bool {
    failure.kind == FailureKind::Unreachable
}

impl Survey {
    pub fn take(&mut self, query: &Query, answer: Answer, now: Instant) -> Option<Woken> {
        let flight = self.queue.land(query, now)?;
        let asked = flight.asked;
        let mut woken = Woken {
            askers: flight.askers,
            pass: None,
        };
        match answer {
            Answer::Listing(Err(failure)) if *query == (Query::Listing { ask_quorum: true }) => {
                self.quorum_failure = Some(failure);
            }
            Answer::Listing(listing) => {
                self.take_listing(listing, asked, now, &mut woken.askers);
                woken.pass = self.unserved_pass.take_if(|pass| asked >= *pass);
            }
            Answer::HaGroups(groups) => {
                let last_good = self.ha_groups.take().and_then(|last| last.value.ok());
                let value = groups.or_else(|failure| last_good.ok_or(failure));
                self.ha_groups = Some(Reading { asked, value });
            }
            Answer::RetriedUrl => {}
            Answer::Config(place, value) => {
                let is_failing = self.is_failing(&place, value.is_err(), asked, now);
                let failure = value.as_ref().err();
                let failure = failure.filter(|failure| is_failing || is_silence(failure));
                self.note_host(&place, failure, asked, now, &mut woken.askers);
                self.store(&place, |known| {
                    if let Ok(config) = &value {
                        known.last_uuid = config.uuid;
                    }
                    known.config = Some(Reading { asked, value })
                });
                for sweep in &mut self.sweeps {
                    sweep.tick_off(&place, asked, &mut woken.askers);
                }
            }
            Answer::Status(place, value) => {
                let failure = value.as_ref().err().filter(|failure| is_silence(failure));
                self.note_host(&place, failure, asked, now, &mut woken.askers);
                self.store(&place, |known| {
                    known.status = Some(Reading { asked, value })
                });
            }
            Answer::Addresses(place, value) => {
                self.store(&place, |known| {
                    known.addresses = Some(Reading { asked, value })
                });
            }
            Answer::Inquiry(inquiry, value) => {
                self.testimonies
                    .insert(inquiry, (now, Reading { asked, value }));
            }
        }
        Some(woken)
    }

    fn store(&mut self, place: &Place, change: impl FnOnce(&mut Known)) {
        if self
            .guests
            .get(place.vmid)
            .is_some_and(|known| known.row.place == *place)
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
        let value = listing.map(|listing| {
            let overview = Overview::of(&listing);
            self.guests.take_listing(listing.guests, now);
            // Another URL may lead somewhere else, and a host that seemed mute may have been
            // behind the URL that failed.
            let other_url = self.last_url.replace(listing.url.clone()) != Some(listing.url);
            if other_url {
                self.guests.distrust_readings(now);
            }
            if other_url || self.last_overview().is_none() {
                self.mute_hosts.clear();
            }
            self.seen_hosts.extend(overview.hosts.keys().cloned());
            for host in overview
                .hosts
                .keys()
                .filter(|host| overview.is_offline(host))
            {
                self.mute_hosts.remove(host);
                self.abandon(host, woken);
            }
            overview
        });
        self.listing = Some(Reading { asked, value });
    }

    /// Whether a host has failed for one guest after another, for so long that it is as good as
    /// mute. Asking on for each of its guests would outlast any proof that waits for the search.
    fn is_failing(&mut self, place: &Place, failed: bool, asked: Instant, now: Instant) -> bool {
        let streak = self.streaks.remove(&place.host);
        if !failed {
            return false;
        }
        let streak = streak.filter(|streak| asked < streak.ended + STALLED);
        let (first, began) = streak.map_or((place.vmid, asked), |it| (it.first, it.began));
        let streak = Streak {
            first,
            began,
            ended: now,
        };
        self.streaks.insert(place.host.clone(), streak);
        first != place.vmid && now >= began + STALLED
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
        let current = self
            .guests
            .get(place.vmid)
            .is_some_and(|known| asked >= known.changed);
        match failure {
            Some(failure) => {
                if current {
                    // The longer a try takes, the rarer the tries.
                    let retry_at = now + now.saturating_duration_since(asked) * 2;
                    let mute = MuteHost {
                        failure: failure.clone(),
                        retry_at,
                    };
                    self.mute_hosts.insert(place.host.clone(), mute);
                    self.abandon(&place.host, woken);
                }
            }
            None => {
                self.mute_hosts.remove(&place.host);
            }
        }
    }

    fn abandon(&mut self, host: &Host, woken: &mut Askers) {
        woken.append(&mut self.queue.abandon(host));
        for sweep in &mut self.sweeps {
            sweep.skip_host(host, woken);
        }
    }
}
