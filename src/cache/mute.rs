//! Hosts that are listed as online and do not answer. Their guests are not asked about, since each
//! would cost a time-out.

use std::collections::BTreeMap;
use std::time::Instant;

use super::queue::STALLED;
use crate::model::{Failure, Host, Place, VmId};

#[derive(Default)]
pub struct MuteHosts {
    /// With the time of the next try.
    mute: BTreeMap<Host, (Failure, Instant)>,
    streaks: BTreeMap<Host, Streak>,
}

/// Configs that a host has failed to give, one straight after another.
struct Streak {
    first: VmId,
    began: Instant,
    ended: Instant,
}

impl MuteHosts {
    pub fn failure(&self, host: &Host) -> Option<&Failure> {
        self.mute.get(host).map(|(failure, _)| failure)
    }

    pub fn due_for_a_try(&self, now: Instant) -> impl Iterator<Item = &Host> {
        let due = self.mute.iter().filter(move |(_, (_, at))| now >= *at);
        due.map(|(host, _)| host)
    }

    pub fn add(&mut self, host: &Host, failure: &Failure, asked: Instant, now: Instant) {
        // The longer a try takes, the rarer the tries.
        let retry_at = now + now.saturating_duration_since(asked) * 2;
        self.mute.insert(host.clone(), (failure.clone(), retry_at));
    }

    pub fn remove(&mut self, host: &Host) {
        self.mute.remove(host);
    }

    pub fn clear(&mut self) {
        self.mute.clear();
    }

    /// Whether a host has failed for one guest after another, for so long that it is as good as mute.
    pub fn is_failing(
        &mut self,
        place: &Place,
        failed: bool,
        asked: Instant,
        now: Instant,
    ) -> bool {
        let streak = self.streaks.remove(&place.host);
        if !failed {
            return false;
        }
        let streak = streak.filter(|streak| asked < streak.ended + STALLED);
        let (first, began) = streak.map_or((place.vmid, asked), |it| (it.first, it.began));
        let ended = now;
        self.streaks.insert(
            place.host.clone(),
            Streak {
                first,
                began,
                ended,
            },
        );
        first != place.vmid && now >= began + STALLED
    }
}
