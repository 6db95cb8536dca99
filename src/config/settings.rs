//! The validated settings: all that the rest of the program knows of the config file.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use rustls::pki_types::CertificateDer;

use crate::model::{Region, Secret, Taint};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// One for each region, in the file's order.
    pub clusters: Vec<Cluster>,
    pub features: Features,
    pub lifecycle: Lifecycle,
    /// The section asks for the rights to evict, even when it is empty.
    pub drain: Option<Draining>,
    pub certificates: Certificates,
    pub controllers: Controllers,
}

impl Config {
    pub fn cluster(&self, region: &Region) -> Option<&Cluster> {
        self.clusters
            .iter()
            .find(|cluster| cluster.region == *region)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub region: Region,
    /// `url`, then `urls`, without repeats. Each ends in `/api2/json`.
    pub urls: Vec<String>,
    pub credentials: Credentials,
    pub trust: Trust,
    /// Zone by host. The config's `zone` is under `OTHER_HOSTS`.
    pub zones: BTreeMap<String, String>,
}

impl Cluster {
    pub const OTHER_HOSTS: &str = "*";

    pub fn zone_of(&self, host: &str) -> Option<&str> {
        let zone = self.zones.get(host).or(self.zones.get(Self::OTHER_HOSTS));
        zone.map(String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    Token { id: String, secret: Secret },
    Password { username: String, password: Secret },
}

impl Credentials {
    /// The token or the user that logs in.
    pub fn id(&self) -> &str {
        let (Self::Token { id, .. } | Self::Password { username: id, .. }) = self;
        id
    }
}

/// Which certificates a Proxmox host may show.
#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    Insecure,
    /// The system's roots: neither `ca_file` nor `fingerprints` is set.
    System,
    /// A certificate that one of `roots` signed, or whose SHA-256 is in `fingerprints`.
    Own {
        roots: Vec<CertificateDer<'static>>,
        fingerprints: Vec<[u8; 32]>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Features {
    pub provider: Provider,
    pub ha_group: bool,
    pub force_update_labels: bool,
    pub adopt_nodes: bool,
    pub follow_migration: bool,
    pub network: Network,
    /// By tag, in lower case.
    pub tags: BTreeMap<String, TagRule>,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            provider: Provider::Default,
            ha_group: false,
            force_update_labels: false,
            adopt_nodes: false,
            follow_migration: true,
            network: Network::default(),
            tags: BTreeMap::new(),
        }
    }
}

/// The form of new providerIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Default,
    Capmox,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    /// Mode `qemu` or `auto`: ask the guest even when the kubelet has a `--node-ip`.
    pub discover: bool,
    /// The plain entries of `external_ip_cidrs`.
    pub external: Vec<IpNet>,
    /// The plain entries of `ip_sort_order`.
    pub sort_order: Vec<IpNet>,
    /// The `!` entries of both.
    pub hidden: Vec<IpNet>,
    pub ipv6_disabled: bool,
}

/// What a VM's tag gives its Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TagRule {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lifecycle {
    pub delete_nodes: bool,
    pub max_deletions_per_minute: u32,
    pub out_of_service_after: Option<Duration>,
    pub out_of_service_when_fenced: bool,
}

impl Default for Lifecycle {
    fn default() -> Self {
        Self {
            delete_nodes: true,
            max_deletions_per_minute: 10,
            out_of_service_after: None,
            out_of_service_when_fenced: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Draining {
    pub on_shutdown: bool,
    pub on_maintenance: bool,
    /// How long a shutdown is held, and how long the command waits.
    pub timeout: Duration,
}

impl Default for Draining {
    fn default() -> Self {
        Self {
            on_shutdown: false,
            on_maintenance: false,
            timeout: Duration::from_secs(180),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Certificates {
    pub approve: bool,
    /// `addresses: proven`
    pub proven_only: bool,
    pub deny: Vec<IpNet>,
}

/// Which of the two controllers run: `--controllers`, else Helm's `enabledControllers`, else both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Controllers {
    pub cloud_node: bool,
    pub lifecycle: bool,
}

impl Default for Controllers {
    fn default() -> Self {
        Self {
            cloud_node: true,
            lifecycle: true,
        }
    }
}
