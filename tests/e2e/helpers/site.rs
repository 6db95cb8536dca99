//! Scenarios side by side: each has a region of its own, and one controller serves them all.

use std::time::Duration;

use serde_json::{Value, json};
use support::kubernetes::{Node, NodeState, Ready};
use support::proxmox::{Builder, Endpoint, Guest, Proxmox};
use support::{Controller, Launch, World, config};

/// The guest of the Node that a scenario is about.
pub const VM: u32 = 101;
/// The guest of a second Node, which shows that the URL leads to the right cluster.
pub const WITNESS: u32 = 102;

/// A region, and the Node of the same name.
pub struct Site {
    pub name: String,
    pub pve: Proxmox,
    pub node: Node,
    witness: Node,
    balancer: Option<Endpoint>,
    /// Its entry in the config's `clusters`.
    pub cluster: Value,
}

/// Three hosts that do not hold back their errors.
pub fn quick_proxmox() -> Builder {
    Proxmox::builder().error_delay(Duration::from_millis(20))
}

impl Site {
    pub fn new(world: &World, name: &str) -> Self {
        Self::on(world, name, quick_proxmox().start())
    }

    /// The URL leads to the first host, which has the witness. The Node's VM is on the second.
    pub fn on(world: &World, name: &str, pve: Proxmox) -> Self {
        let boot = |guest| {
            let guest = pve.create(guest);
            Node::new(&guest.name)
                .uuid(&guest.system_uuid())
                .node_ip("172.16.0.1")
        };
        let host = pve.hosts().get(1).unwrap_or(&pve.hosts()[0]);
        Self {
            name: name.into(),
            node: boot(Guest::vm(VM, name).on(host)),
            witness: boot(Guest::vm(WITNESS, &format!("witness-of-{name}"))),
            balancer: None,
            cluster: world.cluster(name, &pve),
            pve,
        }
    }

    pub fn behind(mut self, balancer: fn(&Proxmox, &[&str]) -> Endpoint) -> Self {
        let balancer = self.balancer.insert(balancer(&self.pve, HOSTS));
        self.cluster["url"] = json!(balancer.url());
        self
    }

    pub fn with_every_url(mut self) -> Self {
        self.cluster["urls"] = json!(self.pve.urls()[1..]);
        self
    }

    pub fn fall_silent(&self, world: &World) -> NodeState {
        world.k8s.set_ready(&self.name, Ready::Unknown)
    }

    pub fn destroy(&self, world: &World) {
        self.pve.destroy(VM);
        self.fall_silent(world);
    }
}

pub const HOSTS: &[&str] = &["pve1", "pve2", "pve3"];

/// The sites' regions, and the world's own. Its listings count the controller's passes.
pub fn config_of<'a>(world: &World, sites: impl IntoIterator<Item = &'a Site>) -> String {
    let mut clusters = vec![world.cluster(support::REGION, &world.pve)];
    clusters.extend(sites.into_iter().map(|site| site.cluster.clone()));
    config(&clusters)
}

/// A controller that never runs out of deletions.
pub fn launch<'a>(world: &World, sites: impl IntoIterator<Item = &'a Site>) -> Launch {
    let launch = world.launch().config(config_of(world, sites));
    launch.settings("lifecycle: {max_deletions_per_minute: 100, out_of_service_after: 1s}")
}

pub fn join<'a>(world: &World, sites: impl IntoIterator<Item = &'a Site>) {
    let nodes = sites.into_iter().flat_map(|it| [&it.node, &it.witness]);
    let joined: Vec<_> = nodes.map(|node| world.k8s.join(node)).collect();
    for node in joined {
        world.k8s.wait_until_initialised(&node.name);
    }
}

/// Starts a controller, and lets it initialise the sites' Nodes.
pub fn start<'a>(world: &World, sites: impl IntoIterator<Item = &'a Site> + Clone) -> Controller {
    let launch = launch(world, sites.clone());
    let controller = launch.flag("--leader-elect=false").start();
    join(world, sites);
    controller
}

/// The log's lines about a Node that begin with `opening`, without their time and level.
pub fn said(controller: &Controller, node: &str, opening: &str) -> Vec<String> {
    let opening = format!("Node {node}: {opening}");
    let log = controller.log();
    let from_opening = |line: &str| Some(line[line.find(&opening)?..].to_owned());
    log.lines().filter_map(from_opening).collect()
}

/// The messages of a Node's Warning Events.
pub fn warnings(world: &World, node: &str) -> Vec<String> {
    let events = world.k8s.events(node).into_iter();
    let warnings = events.filter(|event| event.kind == "Warning");
    warnings.map(|event| event.message).collect()
}
