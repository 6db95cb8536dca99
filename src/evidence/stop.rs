//! How a lookup ends short of a guest or a proof.

use super::reason::Reason;
use crate::cache::Miss;

/// The rules of deletion that evidence judges, in the order of `docs/safety.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionRule {
    Ours,
    Silent,
    Gone,
    RunsNowhere,
    Witness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Answer,
    Heartbeat,
    SecondReading,
    Scan,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    /// No conclusion yet. The lookup starts from the top when the wait is over.
    Wait(Awaited),
    /// No conclusion yet. The lookup starts from the top at once, and reads everything anew.
    ReadAgain,
    /// With the rule that this keeps from being met.
    Unknown(Reason, DeletionRule),
}

impl Stop {
    pub fn under(self, rule: DeletionRule) -> Self {
        match self {
            Self::Unknown(reason, _) => Self::Unknown(reason, rule),
            wait => wait,
        }
    }

    /// For a step that may fail without ending the lookup. It is still waited for.
    pub fn unless_unknown<T>(outcome: Result<T, Self>) -> Result<Option<T>, Self> {
        match outcome {
            Err(Self::Unknown(..)) => Ok(None),
            other => other.map(Some),
        }
    }
}

impl Reason {
    pub(super) fn under(self, rule: DeletionRule) -> Stop {
        Stop::Unknown(self, rule)
    }
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        reason.under(DeletionRule::Gone)
    }
}

impl From<Miss> for Stop {
    fn from(miss: Miss) -> Self {
        Self::from(match miss {
            Miss::Wait => return Self::Wait(Awaited::Answer),
            Miss::Unconfigured(region) => Reason::Unconfigured(region),
            Miss::Region(region, why) => Reason::Region(region, why),
            Miss::NotListed(guest) => Reason::NotListed(guest),
            Miss::HostOffline(guest, host) => Reason::HostOffline(guest, host, None),
            Miss::Unreadable(guest, why) => Reason::Unreadable(guest, why),
        })
    }
}
