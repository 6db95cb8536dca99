//! Whole-process tests: the binary, a real etcd and kube-apiserver, and the Proxmox simulator.

mod certificates;
mod commands;
mod daemon;
mod drain;
mod helpers;
mod lifecycle;
mod nodes;
mod patching;
mod remedies;
mod rig;
mod runbooks;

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
