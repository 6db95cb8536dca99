//! Whole-process tests: the binary, a real etcd and kube-apiserver, and the Proxmox simulator.

mod addresses;
mod check;
mod daemon;
mod dry_run;
mod election;
mod guests;
mod harness;
mod holds_back;
mod initialise;
mod kubernetes_faults;
mod labels;
mod leader_faults;
mod lifecycle;
mod manual;
mod metrics;
mod out_of_service;
mod parity;
mod provisioning;
mod proxmox_faults;
mod reload;
mod requests;
mod setup;
mod site;
mod startup;
mod status;
mod still_goes;
mod upkeep;

use std::sync::LazyLock;

use support::{Port, World};

const BINARY: &str = env!("CARGO_BIN_EXE_proxmox-ccm");

fn world() -> World {
    World::new(BINARY)
}

/// `127.0.0.1:PORT`, with a port that is ours and on which nothing listens.
fn nobody() -> String {
    static PORT: LazyLock<Port> = LazyLock::new(Port::reserve);
    PORT.address()
}
