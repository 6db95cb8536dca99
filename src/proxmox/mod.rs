//! The blocking Proxmox client. It only reads.
//!
//! A [`Client`] stands for a region, and picks one of its URLs. A `Session` is one TCP connection to
//! that URL. `wire` turns each reply into `model` values, and `explain` each error into a `Failure`.

mod auth;
mod client;
mod dial;
mod explain;
mod failover;
mod request;
mod session;
mod wire;

pub use client::Client;
pub use explain::short_url;
pub use failover::Failover;
pub use wire::{Privileges, major_version};
