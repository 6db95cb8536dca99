//! The labels that the controller writes, spelt out apart from its own constants.

use support::kubernetes::NodeState;

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const PROXMOX_ZONE: &str = "topology.proxmox.sinextra.dev/zone";
pub const HOST: &str = "proxmox-ccm/host";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const BETA_INSTANCE_TYPE: &str = "beta.kubernetes.io/instance-type";
pub const ZONES: [&str; 4] = [ZONE, BETA_ZONE, PROXMOX_ZONE, HOST];

/// What a default guest gives its Node.
pub const ALL: [(&str, &str); 9] = [
    (ZONE, "pve1"),
    (BETA_ZONE, "pve1"),
    (PROXMOX_ZONE, "pve1"),
    (HOST, "pve1"),
    (INSTANCE_TYPE, "2VCPU-2GB"),
    (BETA_INSTANCE_TYPE, "2VCPU-2GB"),
    ("topology.kubernetes.io/region", "cluster-1"),
    ("failure-domain.beta.kubernetes.io/region", "cluster-1"),
    ("topology.proxmox.sinextra.dev/region", "cluster-1"),
];

/// `-` stands for a label that is absent.
pub fn of<const N: usize>(node: &NodeState, keys: [&str; N]) -> [String; N] {
    keys.map(|key| node.label(key).unwrap_or("-").to_owned())
}

/// The HA groups that it has a label for.
pub fn groups(node: &NodeState) -> Vec<String> {
    let group = |key: &String| {
        Some(
            key.strip_prefix("group.topology.proxmox.sinextra.dev/")?
                .into(),
        )
    };
    node.labels.keys().filter_map(group).collect()
}
