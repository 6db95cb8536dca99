//! Plain data that the other modules pass to each other.

mod ids;
pub mod label;
mod secret;
mod taint;

pub use ids::{ProviderId, Region, Uuid, VmId};
pub use secret::Secret;
pub use taint::{Effect, Taint};
