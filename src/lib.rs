//! A Kubernetes cloud controller manager for Proxmox VE. `docs/architecture.md` is the map.

pub mod backoff;
pub mod cache;
pub mod cli;
pub mod commands;
pub mod config;
pub mod controller;
pub mod daemon;
pub mod evidence;
pub mod kubernetes;
pub mod model;
pub mod monitor;
pub mod plan;
pub mod proxmox;
pub mod service;
mod sync;
pub mod tls;
