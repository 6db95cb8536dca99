//! Hosts that do not answer as they should: slow ones, and those that are listed as offline.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::queue::MOST_FOR_AN_OFFLINE_HOST;
use super::reading::Reading;
use crate::model::{Failure, Host, LiveStatus, Place, VmId};

/// An error that takes this long is as bad as no answer.
const SLOW: Duration = Duration::from_secs(2);

/// Once two guests of a host have failed in a row, by silence or slowly, the host is skipped until
/// it answers again. Each of its other guests would cost another such wait.
#[derive(Default)]
pub struct SlowHosts(BTreeMap<Host, LastFailure>);

struct LastFailure {
    guest: VmId,
    took: Range<Instant>,
    failure: Failure,
    is_skipped: bool,
}

impl SlowHosts {
    /// Why the host is skipped, if it is.
    pub fn failure(&self, host: &Host) -> Option<&Failure> {
        let last = self.0.get(host)?;
        last.is_skipped.then_some(&last.failure)
    }

    /// The longer a try takes, the rarer the tries.
    pub fn due_for_a_try(&self, now: Instant) -> impl Iterator<Item = &Host> {
        self.0.iter().filter_map(move |(host, last)| {
            let Range { start, end } = last.took;
            (last.is_skipped && now >= end + (end - start) * 2).then_some(host)
        })
    }

    pub fn note(&mut self, guest: &Place, failure: Option<&Failure>, took: Range<Instant>) {
        let before = self.0.remove(&guest.host);
        let is_slow = took.end >= took.start + SLOW;
        let Some(failure) = failure.filter(|it| it.is_silence() || is_slow) else {
            return;
        };
        let is_second =
            |it: &LastFailure| it.guest != guest.vmid && took.start < it.took.end + SLOW;
        let last = LastFailure {
            is_skipped: before.is_some_and(|it| it.is_skipped || is_second(&it)),
            guest: guest.vmid,
            failure: failure.clone(),
            took,
        };
        self.0.insert(guest.host.clone(), last);
    }

    pub fn forget(&mut self, host: &Host) {
        self.0.remove(host);
    }
}

#[derive(Clone, Debug)]
pub enum OfflineReply {
    /// This guest or another, now or earlier in the same absence.
    Runs(VmId),
    /// No answer had come by then, about this guest or about many others.
    Silence(Instant),
    /// The guest is stopped, or the answer was an error.
    NotRunning { lock: Option<Box<str>> },
}

/// What a host has said in one absence from its cluster. It may still answer at its own URL.
#[derive(Default)]
pub struct OfflineHost {
    runs: Option<VmId>,
    /// Each with the time at which it came, or was given up.
    answers: BTreeMap<VmId, (Reading<LiveStatus>, Instant)>,
    /// Tells this absence from the next.
    absence: Option<u64>,
}

impl OfflineHost {
    /// Forgets what it said in another absence.
    pub fn enter(&mut self, absence: Option<u64>) {
        if self.absence != absence {
            *self = Self {
                absence,
                ..Self::default()
            };
        }
    }

    /// `None` if the host has to be asked.
    pub fn reply(
        &self,
        vmid: VmId,
        absence: Option<u64>,
        since: Option<Instant>,
    ) -> Option<OfflineReply> {
        if self.absence != absence {
            return None;
        }
        let is_fresh = |(answer, _): &&(Reading<_>, _)| Some(answer.asked) >= since;
        let fresh = self.answers.values().filter(is_fresh);
        let is_silent = |answer: &Reading<_>| answer.value.as_ref().is_err_and(Failure::is_silence);
        // A guest can hang by itself, so it takes many silences and no answer to speak for the rest.
        let of_the_host = || {
            let enough = fresh.clone().count() >= MOST_FOR_AN_OFFLINE_HOST;
            let all_silent = enough && fresh.clone().all(|(it, _)| is_silent(it));
            fresh
                .clone()
                .min_by_key(|(_, ended)| *ended)
                .filter(|_| all_silent)
        };
        if let Some(running) = self.runs {
            return Some(OfflineReply::Runs(running));
        }
        let own = self.answers.get(&vmid).filter(is_fresh);
        let (answer, ended) = own.or_else(of_the_host)?;
        let lock = answer.value.as_ref().ok().and_then(|it| it.lock.clone());
        Some(match is_silent(answer) {
            true => OfflineReply::Silence(*ended),
            false => OfflineReply::NotRunning { lock },
        })
    }

    pub fn note(&mut self, vmid: VmId, answer: Reading<LiveStatus>, now: Instant) {
        if answer.value.as_ref().is_ok_and(|it| it.running) {
            self.runs.get_or_insert(vmid);
        }
        self.answers.insert(vmid, (answer, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{FailureKind, Kind};

    /// Each answer comes straight after the last: its VMID, how it failed, and its seconds.
    fn is_skipped_after(answers: &[(u64, Option<FailureKind>, u64)]) -> bool {
        let (mut hosts, mut now) = (SlowHosts::default(), Instant::now());
        for &(vmid, kind, seconds) in answers {
            let (host, vmid) = ("pve1".into(), vmid.try_into().unwrap());
            let guest = Place {
                host,
                kind: Kind::Vm,
                vmid,
            };
            let took = now..now + Duration::from_secs(seconds);
            now = took.end;
            hosts.note(&guest, kind.map(|it| Failure::new(it, "")).as_ref(), took);
        }
        hosts.failure(&"pve1".into()).is_some()
    }

    #[test]
    fn a_host_is_skipped_only_while_one_guest_after_another_is_silent_or_fails_slowly() {
        let (silent, error) = (Some(FailureKind::Unreachable), Some(FailureKind::BadReply));
        assert!(is_skipped_after(&[(101, silent, 7), (102, silent, 0)]));
        assert!(is_skipped_after(&[(101, error, 3), (102, error, 3)]));
        assert!(!is_skipped_after(&[(101, silent, 7), (101, silent, 7)]));
        assert!(!is_skipped_after(&[(101, silent, 7), (102, error, 0)]));
        assert!(!is_skipped_after(&[
            (101, silent, 7),
            (103, None, 0),
            (102, silent, 7)
        ]));
        assert!(!is_skipped_after(&[
            (101, silent, 7),
            (102, silent, 7),
            (103, None, 0)
        ]));
    }
}
