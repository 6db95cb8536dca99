//! Rule 2: is the kubelet silent? For a Node with Ready=False, only its Lease tells.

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
    asked: Instant,
    unchanged_since: Instant,
    has_changed: bool,
}

impl HeartbeatWatch {
    pub fn after(before: Option<&Self>, last: Heartbeat, asked: Instant, now: Instant) -> Self {
        let (unchanged_since, has_changed) = match before {
            Some(before) if before.last == last => (before.unchanged_since, before.has_changed),
            _ => (now, before.is_some_and(|before| before.last.is_ok())),
        };
        Self {
            last,
            asked,
            unchanged_since,
            has_changed,
        }
    }

    /// `None` if the Lease has to be read again first.
    pub fn check_silent(&self, now: Instant) -> Option<Result<(), Stop>> {
        (now < self.asked + HEARTBEAT_INTERVAL).then(|| match &self.last {
            Err(why) => Err(Reason::NoHeartbeat(why.clone()).under(DeletionRule::Silent)),
            Ok(_) if self.asked >= self.unchanged_since + SILENCE => Ok(()),
            Ok(_) if self.has_changed => Err(Reason::KubeletAlive.under(DeletionRule::Silent)),
            Ok(_) => Err(Stop::Wait(Awaited::Heartbeat)),
        })
    }
}
