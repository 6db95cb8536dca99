//! How a Node is doing.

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
        self.into()
    }
}
