//! The annotation `proxmox-ccm/record`: the controller's only state.
//!
//! A kubelet can edit it, so whoever acts on a claim in it first checks that the key is one that
//! the controller could have written.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Region, Uuid, VmId, label};

/// The keys that every Node has are not kept once for each.
pub type RecordKey = Cow<'static, str>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "v")]
    pub version: u8,
    pub region: Region,
    pub vmid: VmId,
    /// Set when the match was by UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Box<str>>,
    /// Whether the Node's addresses are ours to keep.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub addresses: bool,
    /// Whether they are the static ones in the guest's config, and so follow it.
    #[serde(default, rename = "static", skip_serializing_if = "std::ops::Not::not")]
    pub from_config: bool,
    /// Whether its kubelet has outlived this guest, so that its machine runs somewhere else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moved: bool,
    /// Another guest with its UUID, for a leader that cannot read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<Box<(Region, VmId)>>,
    /// Our labels' keys. A standard label stands for its beta twin too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<RecordKey>,
    /// Our taints, as `key:effect`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<RecordKey>,
    /// Labels and taints that somebody else set first. They stay theirs even if our value
    /// comes to equal theirs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<RecordKey>,
}

impl Record {
    pub const ANNOTATION: &str = "proxmox-ccm/record";
    pub const VERSION: u8 = 1;
    const MAX_BYTES: usize = 32 * 1024;

    /// One that claims nothing.
    pub fn bare(region: Region, vmid: VmId, host: Option<&str>, addresses: bool) -> Self {
        Self {
            version: Self::VERSION,
            region,
            vmid,
            uuid: None,
            host: host.map(Box::from),
            addresses,
            from_config: false,
            moved: false,
            copy: None,
            labels: Vec::new(),
            taints: Vec::new(),
            others: Vec::new(),
        }
    }

    /// An unreadable record counts as absent.
    pub fn parse(text: &str) -> Option<Self> {
        if text.len() > Self::MAX_BYTES {
            return None;
        }
        let mut record: Self = serde_json::from_str(text).ok()?;
        for key in &mut record.labels {
            if let Some(common) = label::COMMON.into_iter().find(|it| it == key) {
                *key = common.into();
            }
        }
        record.labels.shrink_to_fit();
        (record.version == Self::VERSION).then_some(record)
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = r#"{"addresses":true,"host":"pve1","labels":["proxmox-ccm/host"],"others":["topology.kubernetes.io/zone"],"region":"lab","static":true,"taints":["gpu:NoSchedule"],"uuid":"3f6c1d52-8a47-4e0b-9c31-7d2e5b90a614","v":1,"vmid":123}"#;
        assert_eq!(Record::parse(stored).unwrap().to_json(), stored);
    }

    #[test]
    fn an_unreadable_record_is_absent() {
        let long = format!(
            r#"{{"v":1,"region":"lab","vmid":123}}{}"#,
            " ".repeat(40_000)
        );
        for text in [
            "",
            "[]",
            r#"{"v":2,"region":"lab","vmid":123}"#,
            r#"{"v":1,"region":"a/b","vmid":123}"#,
            r#"{"v":1,"region":"lab","vmid":7}"#,
            r#"{"v":1,"region":"lab","vmid":123,"uuid":"x"}"#,
            &long,
        ] {
            assert_eq!(Record::parse(text), None);
        }
    }
}
