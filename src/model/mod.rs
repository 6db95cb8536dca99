//! Plain data that the other modules pass to each other.

mod ids;
pub mod label;
mod node;
mod proxmox;
mod record;
mod secret;
mod taint;
pub mod text;

pub use ids::{ProviderId, Region, Uuid, VmId};
pub use node::*;
pub use proxmox::*;
pub use record::Record;
pub use secret::Secret;
pub use taint::{Effect, Taint};
