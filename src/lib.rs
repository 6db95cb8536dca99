//! A Kubernetes cloud controller manager for Proxmox VE. `docs/internals/architecture.md` is the map.

mod backoff;
pub mod cache;
pub mod cli;
pub mod commands;
pub mod config;
pub mod controller;
pub mod daemon;
pub mod evidence;
pub mod hosts;
pub mod instance;
mod kubernetes;
pub mod model;
mod monitor;
pub mod plan;
pub mod proxmox;
mod service;
mod sync;
mod tls;

/// As the package has it, with the commit: see `packaging/version`.
pub const VERSION: &str = env!("PROXMOX_CCM_VERSION");
