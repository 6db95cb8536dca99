//! A Kubernetes cloud controller manager for Proxmox VE. `docs/architecture.md` is the map.

pub mod cli;
pub mod config;
pub mod daemon;
pub mod model;
pub mod proxmox;
