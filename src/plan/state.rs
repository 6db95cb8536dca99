//! How a Node is doing, and for how long.

use std::time::Duration;

/// For how long this process has seen each of these hold, by its own clock. Zero if it does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ages {
    /// The Node has the annotation of this very drain.
    pub drain: Duration,
    /// Its guest's host is in maintenance mode.
    pub maintenance: Duration,
    pub not_ready: Duration,
}

/// A Node in one word, for metrics and `status`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
    pub fn name(self) -> &'static str {
        self.into()
    }
}
