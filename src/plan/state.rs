//! How a Node is doing.

/// A Node in one word, for metrics and `status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Ok,
    Uninitialized,
    #[default]
    Unknown,
    Stopped,
    Stale,
    HeldBack,
    Gone,
    Unmanaged,
    NoAddress,
}

impl State {
    pub const ALL: [Self; 9] = [
        Self::Ok,
        Self::Uninitialized,
        Self::Unknown,
        Self::Stopped,
        Self::Stale,
        Self::HeldBack,
        Self::Gone,
        Self::Unmanaged,
        Self::NoAddress,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Uninitialized => "uninitialized",
            Self::Unknown => "unknown",
            Self::Stopped => "stopped",
            Self::Stale => "stale",
            Self::HeldBack => "held_back",
            Self::Gone => "gone",
            Self::Unmanaged => "unmanaged",
            Self::NoAddress => "no_address",
        }
    }
}
