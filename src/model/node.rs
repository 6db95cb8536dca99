//! A Node, cut down to what the controller decides on.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Drain, ProviderId, Record, Region, Taint, Uuid, VmId, label};

pub type NodeName = Arc<str>;
pub type Nodes = BTreeMap<NodeName, NodeView>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub name: NodeName,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub provider_id: ProviderId,
    /// `None` when it is empty or only a machine ID.
    pub system_uuid: Option<Uuid>,
    pub ready: Ready,
    /// When `ready` last changed, by the cluster's clocks.
    pub ready_since: Timestamp,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub addresses: Vec<Address>,
    /// The kubelet's `--node-ip`.
    pub provided_ips: Vec<IpAddr>,
    pub pod_cidrs: Vec<IpNet>,
    pub instance_id: Option<VmId>,
    pub record: Option<Record>,
    pub marks: Marks,
    /// The keys that look like a mark, and are none.
    pub misspelt_marks: Box<[Box<str>]>,
    pub has_proxmox_csi: bool,
    /// Deleted already, and held by a finalizer.
    pub terminating: bool,
    /// `spec.unschedulable`.
    pub cordoned: bool,
    pub drain: Option<Box<Drain>>,
    pub boot_id: Box<str>,
    /// `status.volumesAttached` is not empty.
    pub has_volumes: bool,
    /// As it has in a container.
    pub has_proxmox_kernel: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Ready {
    True,
    /// `False`, or no condition yet.
    #[default]
    False,
    Unknown,
}

/// What a Node's owner has asked for, by label or by annotation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub ignore: bool,
    pub keep: bool,
    pub bare_metal: bool,
}

impl Marks {
    pub const IGNORE: &str = "proxmox-ccm/ignore";
    pub const KEEP: &str = "proxmox-ccm/keep";
    pub const BARE_METAL: &str = "proxmox-ccm/bare-metal";
    pub const ALL: [&str; 3] = [Self::IGNORE, Self::KEEP, Self::BARE_METAL];

    /// Takes in a label or an annotation. A mark that only protects counts unless it is plainly
    /// false. `bare-metal` lets Pods onto a Node, so it has to be `true`.
    pub fn read(&mut self, key: &str, value: &str) {
        let is_one_of =
            |words: &[&str]| words.iter().any(|it| value.trim().eq_ignore_ascii_case(it));
        let is_false = || is_one_of(&["false", "no", "off", "0"]);
        match key {
            Self::IGNORE => self.ignore |= !is_false(),
            Self::KEEP => self.keep |= !is_false(),
            Self::BARE_METAL => self.bare_metal |= is_one_of(&["true"]),
            _ => {}
        }
    }
}

impl NodeView {
    pub const INSTANCE_ID: &str = "proxmox.sinextra.dev/instance-id";

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether it has the out-of-service taint, and its record says that we set it.
    pub fn has_our_out_of_service_taint(&self) -> bool {
        let claims = |it: &Record| it.taints.contains(&Taint::out_of_service().id().into());
        self.has_taint(Taint::OUT_OF_SERVICE) && self.record.as_ref().is_some_and(claims)
    }

    /// Whether its record says that its machine runs in another Proxmox cluster.
    pub fn has_moved(&self) -> bool {
        self.record.as_ref().is_some_and(|it| it.moved)
    }

    /// The guest that its record calls a copy of its own.
    pub fn noted_copy(&self) -> Option<&(Region, VmId)> {
        self.record.as_ref()?.copy.as_deref()
    }

    pub fn is_uninitialized(&self) -> bool {
        self.has_taint(Taint::UNINITIALIZED)
    }

    pub fn is_ready(&self) -> bool {
        self.ready == Ready::True
    }

    /// Where its guest should be: by the providerID, else by the last match.
    pub fn home(&self) -> Option<(Region, VmId)> {
        match (&self.provider_id, &self.record) {
            (ProviderId::Vm(region, vmid), _) => Some((region.clone(), *vmid)),
            (ProviderId::Foreign(_) | ProviderId::Malformed(_), _) => None,
            (_, Some(record)) => Some((record.region.clone(), record.vmid)),
            (ProviderId::Uuid(_), None) => {
                let region = self.labels.get(label::PROXMOX_REGION);
                let region = region.or_else(|| self.labels.get(label::REGION))?;
                Some((region.parse().ok()?, self.instance_id?))
            }
            (ProviderId::Unset | ProviderId::Distribution(_), None) => None,
        }
    }

    /// The record, if it is about the guest at the Node's home.
    pub fn home_record(&self) -> Option<&Record> {
        let (region, vmid) = self.home()?;
        self.record
            .as_ref()
            .filter(|record| record.region == region && record.vmid == vmid)
    }

    /// Whether a guest has this Node's name. The short form of a fully qualified name counts.
    pub fn is_named(&self, guest: &str) -> bool {
        guest.eq_ignore_ascii_case(&self.name)
            || guest.eq_ignore_ascii_case(short_name(&self.name))
            || short_name(guest).eq_ignore_ascii_case(&self.name)
    }

    pub fn published_ips(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(Address::ip)
    }

    /// Whether its addresses are a cloud controller's to write. A kubelet that joined without
    /// the taint writes its own, and would undo ours with every heartbeat.
    pub fn takes_addresses(&self) -> bool {
        let has = |key| self.labels.get(key).is_some();
        // The Go controller writes an instance type only when it initialises a Node.
        let initialized_by_go = self.provider_id.is_proxmox()
            && has(label::PROXMOX_REGION)
            && has(label::INSTANCE_TYPE)
            && (!has(label::HOST) || !self.provided_ips.is_empty());
        let recorded = self.record.as_ref().map(|record| record.addresses);
        !matches!(self.provider_id, ProviderId::Distribution(_))
            && (self.is_uninitialized() || recorded.unwrap_or(initialized_by_go))
    }
}

pub fn short_name(name: &str) -> &str {
    name.split_once('.').map_or(name, |(short, _)| short)
}

/// One entry of `status.addresses`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub address: Box<str>,
}

impl Address {
    pub const INTERNAL: &str = "InternalIP";
    pub const EXTERNAL: &str = "ExternalIP";
    pub const HOSTNAME: &str = "Hostname";

    pub fn new(kind: &str, address: impl ToString) -> Self {
        Self {
            kind: kind.into(),
            address: address.to_string().into(),
        }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        let is_ip = [Self::INTERNAL, Self::EXTERNAL].contains(&&*self.kind);
        self.address.parse().ok().filter(|_| is_ip)
    }
}

/// A Node's labels as `key=value` lines, which take a fifth of a map's memory. The API server
/// allows neither separator in a key or a value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once('='))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut text = String::new();
        for (key, value) in pairs {
            text.extend([key.as_ref(), "=", value.as_ref(), "\n"]);
        }
        Self(text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_that_protects_needs_no_exact_value() {
        for (value, protects, is_metal) in [
            ("True", true, true),
            ("yes", true, false),
            ("", true, false),
            (" FALSE ", false, false),
            ("0", false, false),
        ] {
            let mut marks = Marks::default();
            for key in Marks::ALL {
                marks.read(key, value);
            }
            let read = (marks.keep, marks.ignore, marks.bare_metal);
            assert_eq!(read, (protects, protects, is_metal), "{value:?}");
        }
    }
}
