//! Asking the cache for a fact, and what comes back.

use std::fmt;
use std::time::Instant;

use crate::model::{Failure, Host, NodeName, Region, VmId};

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

/// How many seconds a query may be overtaken for. Nothing starves: its turn comes with age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Now = 0,
    Join = 30,
    Upkeep = 60,
    Scan = 90,
}

/// Who needs a fact, how soon, and how old it may be.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    /// The Node to look up again when the answer is in.
    pub node: Option<&'a NodeName>,
    pub priority: Priority,
    /// An answer to a question put before this time will not do.
    pub since: Option<Instant>,
    pub now: Instant,
}

impl Need<'_> {
    pub fn since(self, since: impl Into<Option<Instant>>) -> Self {
        let since = since.into();
        Self { since, ..self }
    }

    pub fn at(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }
}

/// Why the cache gives no fact.
#[derive(Clone, Debug, PartialEq)]
pub enum Miss {
    /// It has been asked for.
    Wait,
    Unconfigured(Region),
    Region(Region, Failure),
    NotListed(GuestId),
    HostOffline(GuestId, Host),
    Unreadable(GuestId, Failure),
}
