//! The names of tokens. Each host and config has its own, so that replacing one locks out no other.

use super::access::USER;
use crate::commands::layout::Layout;

/// The IDs of one host's tokens: `ccm-HOST`, then `ccm2-HOST` and so on. A token needs a new name
/// to work beside the one that it replaces.
pub struct Series {
    owner: String,
}

impl Series {
    pub fn new(host: &str, layout: &Layout) -> Self {
        let instance = layout.instance().map(|name| format!("_{name}"));
        let config = layout.unusual_name().map(|name| format!(".{name}"));
        let owner = String::from_iter([host.into()].into_iter().chain(instance).chain(config));
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let owner = owner.replace(|c| !is_allowed(c), "-");
        Self { owner }
    }

    pub fn id(&self, number: u32) -> String {
        match number {
            1 => format!("{USER}!ccm-{}", self.owner),
            _ => format!("{USER}!ccm{number}-{}", self.owner),
        }
    }

    /// `None` for somebody else's token.
    pub fn number(&self, id: &str) -> Option<u32> {
        let (digits, _) = id.split_once("!ccm")?.1.split_once('-')?;
        Some(digits.parse().unwrap_or(1)).filter(|number| self.id(*number) == id)
    }

    /// The ID that follows all of these.
    pub fn after<'a>(&self, ids: impl IntoIterator<Item = &'a str>) -> String {
        let last = ids.into_iter().filter_map(|id| self.number(id)).max();
        self.id(last.map_or(1, |last| last.saturating_add(1)))
    }
}
