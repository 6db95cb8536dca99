//! The names of tokens. Each host and config has its own, so that replacing one locks out no other.

use std::path::Path;

use super::access::USER;
use crate::instance::Instance;
use crate::service::FOLDER;

/// The IDs of one host's tokens: `ccm-HOST`, then `ccm2-HOST` and so on. A token needs a new name
/// to work beside the one that it replaces.
pub struct Series {
    owner: String,
}

impl Series {
    pub fn new(host: &str, instance: &Instance) -> Self {
        let folder = (instance.config.parent()).filter(|folder| *folder != Path::new(FOLDER));
        let folder = folder
            .and_then(Path::file_name)
            .map(|name| format!("_{}", name.display()));
        let config = unusual_name(instance).map(|name| format!(".{name}"));
        let owner = String::from_iter([host.into()].into_iter().chain(folder).chain(config));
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

/// The config's name, unless that is `config.yaml`. Its folder may then hold a second config.
pub fn unusual_name(instance: &Instance) -> Option<String> {
    let name = instance.config.file_name()?.to_string_lossy();
    (name != "config.yaml").then(|| name.into())
}
