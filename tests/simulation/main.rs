//! The real engine, on simulated time, against a Proxmox and a Node store that live in memory.
//!
//! `histories` makes up worlds and what befalls them; `scenarios` tells one story for each rule.
//! Both run in a `World`, which checks the `invariants` on every write.

mod api;
mod change;
mod client;
mod cluster;
mod convergence;
mod drains;
mod driver;
mod exemptions;
mod ha;
mod histories;
mod invariants;
mod moves;
mod nodes;
mod rest;
mod scenarios;
mod statistics;
mod world;
