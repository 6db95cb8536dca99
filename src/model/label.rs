//! Label keys that have a meaning here, and what Kubernetes takes as a key or a value.

pub const REGION: &str = "topology.kubernetes.io/region";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const PROXMOX_REGION: &str = "topology.proxmox.sinextra.dev/region";
pub const PROXMOX_ZONE: &str = "topology.proxmox.sinextra.dev/zone";
/// Proxmox CSI prefers it to `ZONE`. It is never added, only moved with that.
pub const CSI_ZONE: &str = "topology.proxmox.sinextra.dev/node";
pub const HA_GROUP_PREFIX: &str = "group.topology.proxmox.sinextra.dev/";
pub const HOST: &str = "proxmox-ccm/host";

pub const COMMON: [&str; 6] = [
    REGION,
    ZONE,
    INSTANCE_TYPE,
    PROXMOX_REGION,
    PROXMOX_ZONE,
    HOST,
];

/// Each standard label with its deprecated twin.
pub const TWINS: [(&str, &str); 3] = [
    (REGION, "failure-domain.beta.kubernetes.io/region"),
    (ZONE, BETA_ZONE),
    (INSTANCE_TYPE, "beta.kubernetes.io/instance-type"),
];

pub const VALUE_RULE: &str =
    "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
pub const KEY_RULE: &str = "use an optional lower-case domain and '/', then at most 63 letters, \
                            digits, '-', '_' and '.', with a letter or digit at each end";

pub fn beta_twin(key: &str) -> Option<&'static str> {
    let pair = TWINS.iter().find(|(standard, _)| *standard == key);
    pair.map(|(_, beta)| *beta)
}

/// Whether the controller writes this label whatever the config names.
pub fn is_built_in(key: &str) -> bool {
    COMMON.contains(&key)
        || key.starts_with(HA_GROUP_PREFIX)
        || TWINS.iter().any(|&(_, beta)| key == beta)
}

pub fn is_value(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.is_empty() || (text.len() <= 63 && has_plain_ends(text) && text.chars().all(allowed))
}

pub fn is_key(text: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && is_value(name);
    match text.split_once('/') {
        Some((domain, name)) => is_domain(domain) && is_name(name),
        None => is_name(text),
    }
}

/// Whether Kubernetes takes this as a key's prefix or as an object's name.
pub fn is_domain(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_part = |part: &str| has_plain_ends(part) && part.chars().all(allowed);
    text.len() <= 253 && text.split('.').all(is_part)
}

fn has_plain_ends(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain)
}
