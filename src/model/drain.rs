//! The annotation `proxmox-ccm/drain`: why a Node is cordoned, and whether the cordon is ours.
//!
//! A kubelet can edit it. It therefore decides only when the Node's own cordon is lifted, and
//! never whether a Pod is evicted.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoStaticStr};

use super::{NodeView, Region};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub cause: Cause,
    pub region: Region,
    pub host: Box<str>,
    /// The Node's `bootID` when the drain began.
    pub boot: Box<str>,
    /// In seconds of Unix time.
    pub since: i64,
    /// False if the cordon was there already, or somebody has lifted it since.
    pub ours: bool,
    /// The Node was not Ready when the drain began.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub silent: bool,
    /// Somebody has ended the drain. In maintenance mode, this keeps it from beginning again.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lifted: bool,
    /// The host has begun to shut down since the command was run.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub stopping: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumIter, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Cause {
    Shutdown,
    Maintenance,
    Command,
}

impl Cause {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Drain {
    pub const ANNOTATION: &str = "proxmox-ccm/drain";
    const MAX_BYTES: usize = 1024;

    pub fn is_of(&self, region: &Region, host: &str) -> bool {
        self.region == *region && *self.host == *host
    }

    /// Ends a sentence such as "it is cordoned because".
    pub fn reason(&self) -> String {
        let host = &self.host;
        match self.cause {
            Cause::Shutdown => format!("host {host} shuts down"),
            Cause::Maintenance => format!("host {host} is in maintenance mode"),
            Cause::Command => format!("`proxmox-ccm drain` was run for host {host}"),
        }
    }

    /// An unreadable one counts as absent.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(Some(text).filter(|text| text.len() <= Self::MAX_BYTES)?).ok()
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

impl NodeView {
    /// The drain that it is cordoned for.
    pub fn standing_drain(&self) -> Option<&Drain> {
        self.drain
            .as_deref()
            .filter(|it| self.cordoned && !it.lifted)
    }

    /// The same, if other hosts have to reckon with it. A dead kubelet's Node holds up nobody.
    pub fn carried_drain(&self) -> Option<&Drain> {
        self.standing_drain()
            .filter(|it| !it.silent || self.is_ready())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"boot":"b1","cause":"shutdown","host":"pve2","ours":true,"region":"lab","since":1700000000}"#;

    #[test]
    fn a_stored_one_opens_whole() {
        assert_eq!(Drain::parse(STORED).unwrap().to_json(), STORED);
    }

    #[test]
    fn an_unreadable_one_is_absent() {
        let long = STORED.replace("pve2", &"x".repeat(2000));
        for text in ["", "true", &STORED.replace("shutdown", "other"), &long] {
            assert_eq!(Drain::parse(text), None);
        }
    }
}
