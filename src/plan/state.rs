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
