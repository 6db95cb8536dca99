//! What a kubelet's Lease shows. Ready cannot tell: `False` may be a living kubelet's word or its
//! last, and `True` outlasts a dead one by most of a minute.

use std::time::{Duration, Instant};

use super::reason::Reason;
use super::stop::{Awaited, DeletionRule, Stop};

/// A kubelet renews its Lease every 10 s.
pub const SILENCE: Duration = Duration::from_secs(15);
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// A heartbeat Lease's `renewTime` as text, which is never read as a time. `None` without a Lease.
pub type Heartbeat = Result<Option<String>, String>;

pub struct HeartbeatWatch {
    last: Heartbeat,
    pub asked: Instant,
    unchanged_since: Instant,
    /// The last heartbeat came after this time, by two readings that differ.
    pub renewed_after: Option<Instant>,
}

impl HeartbeatWatch {
    pub fn after(before: Option<&Self>, last: Heartbeat, asked: Instant, now: Instant) -> Self {
        let (unchanged_since, renewed_after) = match before {
            Some(before) if before.last == last => (before.unchanged_since, before.renewed_after),
            Some(before) if before.last.is_ok() && matches!(last, Ok(Some(_))) => {
                (now, Some(before.asked))
            }
            _ => (now, None),
        };
        Self {
            last,
            asked,
            unchanged_since,
            renewed_after,
        }
    }

    pub fn check_silent(&self) -> Result<(), Stop> {
        let why = match &self.last {
            Err(why) => Reason::NoHeartbeat(why.clone()),
            Ok(_) if self.asked >= self.unchanged_since + SILENCE => return Ok(()),
            Ok(_) if self.renewed_after.is_some() => Reason::KubeletAlive,
            Ok(_) => return Err(Stop::Wait(Awaited::Heartbeat)),
        };
        Err(why.under(DeletionRule::Silent))
    }
}
