//! Identifiers, parsed once at the edge.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::label;

/// A Proxmox host's name.
pub type Host = Arc<str>;

/// The name that the config gives to one Proxmox cluster. Always a non-empty label value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Region(Arc<str>);

impl Region {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Region {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() || !label::is_value(text) {
            return Err(label::VALUE_RULE);
        }
        Ok(Self(text.into()))
    }
}

impl TryFrom<String> for Region {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Region> for String {
    fn from(region: Region) -> Self {
        region.0.to_string()
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A guest's number: unique within one region, and reused once the guest is destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct VmId(u32);

impl VmId {
    const RULE: &'static str = "a VMID is a number from 100 to 999999999";
}

impl TryFrom<u64> for VmId {
    type Error = &'static str;

    fn try_from(number: u64) -> Result<Self, Self::Error> {
        match u32::try_from(number) {
            Ok(id @ 100..=999_999_999) => Ok(Self(id)),
            _ => Err(Self::RULE),
        }
    }
}

impl FromStr for VmId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // `u64::from_str` would also take "+101".
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Self::RULE);
        }
        text.parse::<u64>().map_err(|_| Self::RULE)?.try_into()
    }
}

impl fmt::Display for VmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An SMBIOS UUID. It needs its dashes: without them it is a machine ID, which names no VM.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Uuid(uuid::Uuid);

impl Uuid {
    /// The same UUID as old firmware reports it, with the first three fields byte-swapped.
    pub fn swapped(self) -> Self {
        Self(uuid::Uuid::from_bytes_le(self.0.into_bytes()))
    }

    /// Whether both name one machine, in either byte order.
    pub fn same_machine(self, other: Self) -> bool {
        self == other || self == other.swapped()
    }
}

impl FromStr for Uuid {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const RULE: &str = "a UUID is 8-4-4-4-12 hex digits, and not all 0 or all f";
        let uuid = text
            .parse::<uuid::fmt::Hyphenated>()
            .or(Err(RULE))?
            .into_uuid();
        // SMBIOS uses these two for "not set".
        let is_set = !uuid.is_nil() && !uuid.is_max();
        is_set.then_some(Self(uuid)).ok_or(RULE)
    }
}

impl TryFrom<String> for Uuid {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Uuid> for String {
    fn from(uuid: Uuid) -> Self {
        uuid.to_string()
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A Node's `spec.providerID`. Every text is one of these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ProviderId {
    #[default]
    Unset,
    /// `proxmox://<region>/<vmid>`
    Vm(Region, VmId),
    /// `proxmox://<uuid>`, as Cluster API writes it.
    Uuid(Uuid),
    /// `k3s://…` or `rke2://…`, from the distribution's built-in controller.
    Distribution(String),
    /// Starts with `proxmox`, but is neither form.
    Malformed(String),
    Foreign(String),
}

impl ProviderId {
    pub fn is_proxmox(&self) -> bool {
        matches!(self, Self::Vm(..) | Self::Uuid(_))
    }
}

impl From<&str> for ProviderId {
    fn from(text: &str) -> Self {
        let ours = |rest: &str| match rest.split_once('/') {
            Some((region, vmid)) => Some(Self::Vm(region.parse().ok()?, vmid.parse().ok()?)),
            None => rest.parse().ok().map(Self::Uuid),
        };
        if text.is_empty() {
            Self::Unset
        } else if text.starts_with("proxmox") {
            let parsed = text.strip_prefix("proxmox://").and_then(ours);
            parsed.unwrap_or_else(|| Self::Malformed(text.into()))
        } else if text.starts_with("k3s://") || text.starts_with("rke2://") {
            Self::Distribution(text.into())
        } else {
            Self::Foreign(text.into())
        }
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset => Ok(()),
            Self::Vm(region, vmid) => write!(f, "proxmox://{region}/{vmid}"),
            Self::Uuid(uuid) => write!(f, "proxmox://{uuid}"),
            Self::Distribution(text) | Self::Malformed(text) | Self::Foreign(text) => {
                f.write_str(text)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "3f6c1d52-8a47-4e0b-9c31-7d2e5b90a614";

    #[test]
    fn each_provider_id_has_its_kind() {
        let vm = ProviderId::Vm("lab".parse().unwrap(), "123".parse().unwrap());
        assert_eq!(ProviderId::from("proxmox://lab/123"), vm);
        let upper = format!("proxmox://{}", UUID.to_uppercase());
        assert_eq!(
            ProviderId::from(&*upper),
            ProviderId::Uuid(UUID.parse().unwrap())
        );
        assert_eq!(ProviderId::from(""), ProviderId::Unset);
        assert_eq!(
            ProviderId::from("k3s://a"),
            ProviderId::Distribution("k3s://a".into())
        );
        assert_eq!(
            ProviderId::from("aws:///i-1"),
            ProviderId::Foreign("aws:///i-1".into())
        );
        for rest in [
            "mycluster/mypvenode",
            "/123",
            "lab/99",
            "lab/+123",
            "lab/123/",
            "123",
            "",
        ] {
            let text = format!("proxmox://{rest}");
            assert_eq!(ProviderId::from(&*text), ProviderId::Malformed(text));
        }
    }

    #[test]
    fn a_machine_id_or_an_unset_uuid_is_no_uuid() {
        for text in [
            &UUID.replace('-', ""),
            "00000000-0000-0000-0000-000000000000",
            "",
        ] {
            assert!(text.parse::<Uuid>().is_err(), "{text}");
        }
    }

    #[test]
    fn swapping_turns_the_first_three_fields() {
        let swapped = UUID.parse::<Uuid>().unwrap().swapped();
        assert_eq!(swapped.to_string(), "521d6c3f-478a-0b4e-9c31-7d2e5b90a614");
    }

    #[test]
    fn any_provider_id_prints_as_it_reads() {
        let parts = [
            "proxmox",
            "proxmox://",
            "k3s://",
            "/",
            "lab",
            "1.10",
            "123",
            "7",
            "-",
            "é",
            UUID,
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut ours = 0;
        for _ in 0..20_000 {
            let count = random.usize(0..5);
            let text: String = (0..count).filter_map(|_| random.choice(parts)).collect();
            let id = ProviderId::from(&*text);
            assert_eq!(id.to_string(), text);
            ours += usize::from(id.is_proxmox());
        }
        assert!(ours > 10, "the generator made only {ours} valid IDs");
    }
}
