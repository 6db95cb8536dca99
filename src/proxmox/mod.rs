//! The blocking Proxmox client. It only reads.
//!
//! A [`Client`] picks one of a region's [`Endpoint`]s. An endpoint sends each `request` over a
//! `link`, which is one TCP connection, and `wire` turns the reply into `model` values.

mod auth;
mod client;
mod endpoint;
mod fault;
mod link;
mod request;
mod session;
mod tls;
mod wire;

use std::sync::Arc;
use std::time::Duration;

pub use client::Client;
pub use endpoint::Endpoint;
pub use tls::Certificate;
pub use wire::Privileges;
pub use wire::major_version;

/// Told of every request: its name for the metric label, how long it took and whether it failed.
pub type Observer = Arc<dyn Fn(&'static str, Duration, bool) + Send + Sync>;
