//! Asking the cache for a fact, and what comes back.

use std::fmt;
use std::time::{Duration, Instant};

use crate::model::{Failure, Host, NodeName, Region, VmId};

/// However long a state has held still, it is read again after this long.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A guest, or the place for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestId(pub Region, pub VmId);

impl fmt::Display for GuestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VMID {} in {}", self.1, self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Reading<T> {
    pub asked: Instant,
    pub value: Result<T, Failure>,
}

/// A join goes before everything, and a proof that has begun before the rest. Those take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Join,
    Proof,
    NotReady,
    Upkeep,
    Search,
}

/// Who needs a fact, how soon, and how old it may be.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    /// The Node to look up again when the answer is in.
    pub node: Option<&'a NodeName>,
    pub priority: Priority,
    /// Since when it has waited. The oldest is served until it is done, so no two hold each other up.
    pub began: Instant,
    /// An answer to a question put before this time will not do.
    pub since: Option<Instant>,
    /// What failed before this time is tried again, however old a fact may be.
    pub retry_since: Instant,
    pub now: Instant,
}

impl Need<'_> {
    /// The cache's own, for no Node.
    pub(super) fn own(now: Instant) -> Self {
        Self {
            node: None,
            priority: Priority::Proof,
            began: now,
            since: None,
            retry_since: now,
            now,
        }
    }

    pub fn since(self, since: impl Into<Option<Instant>>) -> Self {
        let since = since.into();
        Self { since, ..self }
    }
}

/// Why the cache gives no fact.
#[derive(Clone, Debug, PartialEq)]
pub enum Miss {
    /// It will be asked for.
    Wait,
    Unconfigured(Region),
    Region(Region, Failure),
    NotListed(GuestId),
    HostOffline(GuestId, Host),
    Unreadable(GuestId, Failure),
}
