//! What is said about a Node, in the log and as an Event.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    pub warning: bool,
    /// Without one it goes to the log alone.
    pub event: Option<EventReason>,
    pub message: String,
}

/// Each variant's name is an Event's `reason`, and so a promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventReason {
    Synced,
    DeletingNode,
    GuestStopped,
    JoinedWithoutCloudProvider,
    OutOfService,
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

impl fmt::Display for EventReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Notice {
    pub fn info(message: String) -> Self {
        Self {
            warning: false,
            event: None,
            message,
        }
    }

    pub fn warning(message: String) -> Self {
        Self {
            warning: true,
            event: None,
            message,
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
        }
    }
}
