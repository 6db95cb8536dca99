//! The blocking Proxmox client. It only reads.
//!
//! A [`Client`] picks one of a region's [`Endpoint`]s. An endpoint sends each `request` over a
//! `link`, which is one TCP connection, and `wire` turns the reply into `model` values.

mod auth;
mod client;
mod distrust;
mod endpoint;
mod fault;
mod link;
mod request;
mod session;
mod urls;
mod wire;

pub use client::Client;
pub use endpoint::Endpoint;
pub use fault::short_url;
pub use wire::{Privileges, major_version};
