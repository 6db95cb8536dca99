//! Whole-process tests: the binary, a real etcd and kube-apiserver, and the Proxmox simulator.

mod client;
mod daemon;
mod election;
mod harness;
mod initialise;
mod lifecycle;
mod manual;
mod metrics;
mod provisioning;
mod reload;
mod setup;
mod startup;

use support::World;

const BINARY: &str = env!("CARGO_BIN_EXE_proxmox-ccm");

fn world() -> World {
    World::new(BINARY)
}
