//! What tests, the demo and the benchmark run the controller against.

pub mod proxmox;
