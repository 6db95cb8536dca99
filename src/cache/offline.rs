//! What hosts that are listed as offline have said of their guests. One that has lost only the
//! cluster's own network still answers.

use std::collections::BTreeMap;
use std::time::Instant;

use super::guests::CachedGuest;
use super::reading::Need;
use crate::model::{Failure, FailureKind, Host, LiveStatus, Place, VmId};

#[derive(Clone, Debug)]
pub enum OfflineReply {
    /// This guest or another, now or earlier in the same absence.
    Runs(VmId),
    /// No answer had come by then, about this guest or another.
    Silence(Instant),
    /// The guest is stopped, or the answer was an error.
    NotRunning { lock: Option<Box<str>> },
}

#[derive(Default)]
pub struct OfflineHosts(BTreeMap<Host, Heard>);

struct Heard {
    /// Tells one absence of the host from the next.
    absence: Option<u64>,
    /// An answer to an earlier question may be from before the host was lost.
    first_asked: Instant,
    runs: Option<VmId>,
    /// When the question was put, and when it was given up.
    silence: Option<(Instant, Instant)>,
}

impl OfflineHosts {
    /// `None` if the host has to be asked. From the first call on, its answers are noted.
    pub fn reply(
        &mut self,
        guest: &CachedGuest,
        absence: Option<u64>,
        need: Need<'_>,
    ) -> Option<OfflineReply> {
        let Place { host, vmid, .. } = &guest.row.place;
        if self.0.get(host).is_none_or(|it| it.absence != absence) {
            let heard = Heard {
                absence,
                first_asked: need.now,
                runs: None,
                silence: None,
            };
            self.0.insert(host.clone(), heard);
        }
        let heard = self.0.get(host)?;
        let own = guest
            .status
            .as_ref()
            .filter(|it| Some(it.asked) >= need.since);
        match (heard.runs, own.map(|it| &it.value)) {
            (Some(vmid), _) => Some(OfflineReply::Runs(vmid)),
            (_, Some(Ok(status))) if status.running => Some(OfflineReply::Runs(*vmid)),
            (_, Some(Ok(status))) => Some(OfflineReply::NotRunning {
                lock: status.lock.clone(),
            }),
            (_, Some(Err(failure))) if !is_silence(failure) => {
                Some(OfflineReply::NotRunning { lock: None })
            }
            _ => {
                let silence = heard
                    .silence
                    .filter(|(asked, _)| Some(*asked) >= need.since);
                silence.map(|(_, ended)| OfflineReply::Silence(ended))
            }
        }
    }

    pub fn note(
        &mut self,
        place: &Place,
        answer: &Result<LiveStatus, Failure>,
        asked: Instant,
        now: Instant,
    ) {
        let Some(heard) = self
            .0
            .get_mut(&place.host)
            .filter(|it| asked >= it.first_asked)
        else {
            return;
        };
        let is_silent = answer.as_ref().is_err_and(is_silence);
        heard.silence = is_silent.then_some((asked, now));
        if answer.as_ref().is_ok_and(|it| it.running) {
            heard.runs.get_or_insert(place.vmid);
        }
    }
}

fn is_silence(failure: &Failure) -> bool {
    failure.kind == FailureKind::Unreachable
}
