//! The process: starting, leading, reloading, and outliving faults.

mod connections;
mod credentials;
mod dry_run;
mod election;
mod handover;
mod kubernetes_faults;
mod leader_faults;
mod metrics;
mod process;
mod profile;
mod proxmox_faults;
mod reload;
mod startup;
