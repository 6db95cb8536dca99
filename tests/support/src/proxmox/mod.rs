//! A simulated Proxmox VE cluster: real HTTPS, one loopback endpoint per host, stopped on drop.
//!
//! ```
//! let pve = Proxmox::start(); // "cluster-1": pve1, pve2 and pve3, on Proxmox VE 9
//! pve.create(Guest::vm(101, "worker-1").on("pve2").cores(4).tags("gpu"));
//! // The config takes pve.url(), pve.ca_pem(), TOKEN_ID and TOKEN_SECRET; the Node, pve.uuid(101).
//!
//! pve.edit(101, |vm| vm.memory(8192));
//! pve.before("/101/config", |pve| pve.migrate(101, "pve3")); // between two requests
//! pve.inject(Fault::login_page().on("/cluster/nextid").times(2));
//! pve.endpoint("pve1").inject(Fault::hang());
//! pve.log().wait_for_more("/cluster/resources", 2);
//! ```
//!
//! | To stage | See |
//! |---|---|
//! | Hosts, versions, certificates, load balancers | [`Builder`], [`Proxmox`] |
//! | A VM or container, its config and its addresses | [`Guest`] |
//! | What happens to guests, hosts, HA, statistics and the clock | [`Cluster`], in `verbs.rs` |
//! | Rights, tokens and passwords | [`Cluster`], in `access.rs` |
//! | Bad, late or held replies | [`Fault`] and [`Gate`], on a [`Cluster`] or one [`Endpoint`] |
//! | What the client asked | [`Log`], and `peak_in_flight` on a [`Cluster`] or an [`Endpoint`] |
//!
//! A path pattern matches any request whose path and query contain it. A verb panics when its
//! guest or host does not exist. The clock moves only by [`Cluster::advance`].
//!
//! Unlike Proxmox, the simulator has ECDSA keys, never compresses, has no `/api2/extjs`, and shows
//! a change of rights on a cut-off host too.

mod access;
mod api;
mod connection;
mod endpoint;
mod fault;
mod guest;
mod http;
mod log;
mod state;
#[cfg(test)]
mod tests;
mod tls;
mod verbs;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use access::{PASSWORD, TOKEN_ID, TOKEN_SECRET, USER};
pub use endpoint::Endpoint;
pub use fault::{Fault, Gate};
pub use guest::{Agent, Guest};
pub use log::{Log, Logged};
pub use state::{Pmxcfs, Profile, Statistics};
pub use verbs::Cluster;

use endpoint::Rotation;
use state::State;
use tls::Certificates;

/// How long a wait lasts before it fails its test.
const PATIENCE: Duration = Duration::from_secs(90);

/// A running cluster. It dereferences to [`Cluster`], which has most of the verbs.
pub struct Proxmox {
    cluster: Arc<Cluster>,
    certificates: Arc<Certificates>,
    hosts: Vec<String>,
    endpoints: BTreeMap<String, Endpoint>,
}

impl Proxmox {
    /// Starts `cluster-1`, with hosts `pve1`, `pve2` and `pve3` on Proxmox VE 9.
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> Builder {
        Builder {
            name: Some("cluster-1".into()),
            hosts: strings(&["pve1", "pve2", "pve3"]),
            profile: Profile::Pve9,
            host_profiles: BTreeMap::new(),
            extra_names: Vec::new(),
            error_delay: Duration::from_secs(3),
        }
    }

    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    pub fn endpoint(&self, host: &str) -> &Endpoint {
        let endpoint = self.endpoints.get(host);
        endpoint.unwrap_or_else(|| panic!("no host {host} among {:?}", self.hosts))
    }

    /// The first host's URL, ending in `/api2/json`.
    pub fn url(&self) -> String {
        self.endpoint(&self.hosts[0]).url()
    }

    /// Every host's URL, in the order of the hosts.
    pub fn urls(&self) -> Vec<String> {
        let url = |host: &String| self.endpoint(host).url();
        self.hosts.iter().map(url).collect()
    }

    /// Cuts the power: the host refuses connections, and the others answer 595 for it.
    pub fn kill(&self, host: &str) {
        self.cluster.set_alive(host, false);
        self.endpoint(host).refuse();
    }

    /// Brings a killed host back on the same port, with its guests as they were.
    pub fn revive(&self, host: &str) {
        self.cluster.set_alive(host, true);
        self.endpoint(host).listen();
    }

    /// A load balancer that takes each connection to the next living host, and shows its certificate.
    pub fn tcp_balancer(&self, hosts: &[&str]) -> Endpoint {
        self.open("tcp-balancer", hosts, Rotation::PerConnection)
    }

    /// A load balancer that takes each request to the next living host.
    pub fn http_balancer(&self, hosts: &[&str]) -> Endpoint {
        self.open("http-balancer", hosts, Rotation::PerRequest)
    }

    fn open(&self, name: &str, hosts: &[&str], rotation: Rotation) -> Endpoint {
        Endpoint::open(name, &self.cluster, &self.certificates, hosts, rotation)
    }

    /// The cluster's `pve-root-ca.pem`.
    pub fn ca_pem(&self) -> String {
        self.certificates.ca_pem()
    }

    /// The SHA-256 of the host's certificate, as the web interface shows it: `AB:CD:...`.
    pub fn fingerprint(&self, host: &str) -> String {
        self.certificates.fingerprint(host)
    }

    /// Gives the host a new certificate from the cluster's CA, for these names alone.
    pub fn reissue_certificate(&self, host: &str, names: &[&str]) {
        self.certificates.issue(host, strings(names));
        self.endpoint(host).close_connections();
    }

    /// Gives the host a certificate from another CA, as ACME does, and returns that CA as PEM.
    pub fn custom_certificate(&self, host: &str, names: &[&str]) -> String {
        let ca = self.certificates.issue_elsewhere(host, strings(names));
        self.endpoint(host).close_connections();
        ca
    }
}

impl Deref for Proxmox {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

#[must_use]
pub struct Builder {
    name: Option<String>,
    hosts: Vec<String>,
    profile: Profile,
    host_profiles: BTreeMap<String, Profile>,
    extra_names: Vec<String>,
    error_delay: Duration,
}

impl Builder {
    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Quorum takes a majority, so of two hosts neither can be spared.
    pub fn hosts(mut self, hosts: &[&str]) -> Self {
        self.hosts = strings(hosts);
        self
    }

    /// One host that belongs to no cluster.
    pub fn standalone(mut self, host: &str) -> Self {
        self.name = None;
        self.hosts(&[host])
    }

    pub fn profile(mut self, profile: Profile) -> Self {
        self.profile = profile;
        self
    }

    /// One host on another version, as during an upgrade.
    pub fn host_profile(mut self, host: &str, profile: Profile) -> Self {
        self.host_profiles.insert(host.into(), profile);
        self
    }

    /// Further names or addresses for every host's certificate.
    pub fn certificate_names(mut self, names: &[&str]) -> Self {
        self.extra_names = strings(names);
        self
    }

    /// How long a 401, a 595, a stopped pmxcfs and a silent agent take. Proxmox's 3 s by default.
    pub fn error_delay(mut self, delay: Duration) -> Self {
        self.error_delay = delay;
        self
    }

    pub fn start(self) -> Proxmox {
        let mut state = State::new(self.name, self.error_delay);
        let certificates = Certificates::new();
        for host in &self.hosts {
            let profile = *self.host_profiles.get(host).unwrap_or(&self.profile);
            let mut names = strings(&["127.0.0.1", "::1", "localhost", host]);
            names.push(state.add_host(host, profile).address());
            names.push(format!("{host}.example"));
            names.extend_from_slice(&self.extra_names);
            certificates.issue(host, names);
        }
        let mut pve = Proxmox {
            cluster: Arc::new(Cluster::new(state)),
            certificates: Arc::new(certificates),
            hosts: self.hosts.clone(),
            endpoints: BTreeMap::new(),
        };
        for host in self.hosts {
            let endpoint = pve.open(&host, &[&host], Rotation::PerConnection);
            pve.endpoints.insert(host, endpoint);
        }
        pve
    }
}

/// Locks even after a panic, so that a failed test still shuts down and shows its own message.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn sha256_hex(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|b| format!("{b:02x}")).collect()
}

/// `abcd` becomes `AB:CD`.
fn colon_pairs(hex: &str) -> String {
    let pairs: Vec<_> = (0..hex.len()).step_by(2).map(|i| &hex[i..i + 2]).collect();
    pairs.join(":").to_uppercase()
}
