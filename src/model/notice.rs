//! What is said about a Node, in the log and as an Event.

use super::Problem;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    pub warning: bool,
    /// Without one it goes to the log alone.
    pub event: Option<EventReason>,
    pub message: String,
    /// The message's cause and remedy, where it has those.
    pub problem: Option<Box<Problem>>,
}

/// Each variant's name is an Event's `reason`, and so a promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::VariantNames)]
pub enum EventReason {
    Synced,
    DeletingNode,
    GuestStopped,
    GuestMoved,
    JoinedWithoutCloudProvider,
    OutOfService,
    OutOfServiceHeldBack,
    InitializationFailed,
    DeletionHeldBack,
    StaleProviderID,
    AmbiguousGuest,
    NoAddress,
    WriteFailed,
    Draining,
    Drained,
    DrainBlocked,
    ControlPlaneAtRisk,
    Uncordoned,
    StillCordoned,
    CertificatePending,
}

impl Notice {
    pub fn info(message: String) -> Self {
        Self {
            warning: false,
            event: None,
            message,
            problem: None,
        }
    }

    pub fn warning(message: String) -> Self {
        Self {
            warning: true,
            ..Self::info(message)
        }
    }

    pub fn about(reason: EventReason, problem: Problem) -> Self {
        let notice = Self::event(reason, problem.to_string());
        Self {
            problem: Some(problem.into()),
            ..notice
        }
    }

    pub fn event(reason: EventReason, message: String) -> Self {
        use EventReason::*;
        let normal = matches!(
            reason,
            Synced
                | Draining
                | Drained
                | Uncordoned
                | DeletingNode
                | GuestStopped
                | JoinedWithoutCloudProvider
        );
        Self {
            warning: !normal,
            event: Some(reason),
            message,
            problem: None,
        }
    }
}
