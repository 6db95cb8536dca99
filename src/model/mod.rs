//! Plain data that the other modules pass to each other.

mod ids;
pub mod label;
mod proxmox;
mod secret;
mod taint;

pub use ids::{ProviderId, Region, Uuid, VmId};
pub use proxmox::*;
pub use secret::Secret;
pub use taint::{Effect, Taint};
