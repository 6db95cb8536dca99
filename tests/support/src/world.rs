//! A simulated Proxmox cluster, a real control plane, and the controller between them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::kubernetes::{ControlPlane, Node, NodeState, Proxy, Rights};
use crate::proxmox::{Guest, Proxmox, TOKEN_ID, TOKEN_SECRET};
use crate::{Controller, Launch, Scratch};

/// The region that the default config gives [`World::pve`].
pub const REGION: &str = "cluster-1";

const LISTING: &str = "/cluster/resources";

pub struct World {
    pub pve: Proxmox,
    pub k8s: ControlPlane,
    /// For files that several controllers share.
    pub files: Scratch,
    binary: PathBuf,
}

impl World {
    /// Hosts `pve1` to `pve3` with no guest, and a pooled control plane with no Node.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self::of(binary, Proxmox::start(), ControlPlane::pooled())
    }

    pub fn of(binary: impl Into<PathBuf>, pve: Proxmox, k8s: ControlPlane) -> Self {
        Self {
            pve,
            k8s,
            files: Scratch::on_disk(),
            binary: binary.into(),
        }
    }

    /// Starts a controller with the default config and the shipped rights.
    pub fn start(&self) -> Controller {
        self.launch().start()
    }

    /// The same, behind a proxy of its own.
    pub fn start_behind_proxy(&self) -> (Controller, Proxy) {
        let proxy = self.proxy();
        (self.launch().through(&proxy).start(), proxy)
    }

    /// What `start` would run, to change first or to `run` a subcommand with.
    pub fn launch(&self) -> Launch {
        Launch::new(&self.binary)
            .config(config(&[self.cluster(REGION, &self.pve)]))
            .kubeconfig(self.k8s.kubeconfig(Rights::Shipped))
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::to(&self.k8s)
    }

    /// An entry of the config's `clusters`: the first host's URL, an inline token and the CA.
    pub fn cluster(&self, region: &str, pve: &Proxmox) -> Value {
        json!({
            "region": region,
            "url": pve.url(),
            "token_id": TOKEN_ID,
            "token_secret": TOKEN_SECRET,
            "ca_file": self.files.write(&format!("{region}-ca.pem"), pve.ca_pem()),
        })
    }

    /// Creates the guest with `onboot`, and gives the Node that a kubelet in it would register:
    /// the same name and UUID, and a `--node-ip` that ends in the VMID, as in 172.16.0.101.
    pub fn boot(&self, guest: Guest) -> Node {
        let guest = self.pve.create(guest.onboot());
        let [.., high, low] = guest.vmid.to_be_bytes();
        Node::new(&guest.name.to_lowercase())
            .uuid(&guest.system_uuid())
            .node_ip(&format!("172.16.{high}.{low}"))
    }

    /// Boots the guest, and lets its Node join.
    pub fn join(&self, guest: Guest) -> NodeState {
        self.k8s.join(&self.boot(guest))
    }

    /// Boots the guest, lets its Node join, and waits until a controller has initialised it.
    #[track_caller]
    pub fn initialised(&self, guest: Guest) -> NodeState {
        self.k8s.wait_until_initialised(&self.join(guest).name)
    }

    /// Waits until a controller has read the guest list afresh, and has acted on it:
    /// what it has not written by then, it chose not to write.
    #[track_caller]
    pub fn settle(&self) {
        self.wait_for_passes(2);
    }

    /// Like `settle`, but long enough for both readings of a deletion's proof, and the deletion.
    #[track_caller]
    pub fn outlast_a_deletion(&self) {
        self.wait_for_passes(3);
    }

    #[track_caller]
    pub fn wait_for_listings(&self, more: usize) {
        self.pve.log().wait_for_more(LISTING, more);
    }

    /// One pass may list several times in a burst, so only listings that lie apart are counted.
    #[track_caller]
    fn wait_for_passes(&self, passes: usize) {
        const APART: Duration = Duration::from_secs(5);
        let mut earliest = Instant::now();
        for _ in 0..passes {
            self.pve.log().wait_until(|requests| {
                let mut listings = requests
                    .iter()
                    .filter(|request| request.path.contains(LISTING));
                let next = listings.find(|listing| listing.time >= earliest);
                next.inspect(|listing| earliest = listing.time + APART)
                    .is_some()
            });
        }
    }
}

/// The text of a config with these `clusters`. [`Launch::settings`] adds other keys.
pub fn config(clusters: &[Value]) -> String {
    serde_yaml::to_string(&json!({"clusters": clusters})).unwrap()
}
