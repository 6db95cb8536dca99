//! Plain data that the other modules pass to each other.

mod certificate;
mod drain;
mod ha;
mod ids;
mod interface;
pub mod label;
mod node;
mod notice;
mod pod;
mod problem;
mod proxmox;
mod record;
mod said;
mod secret;
mod taint;
pub mod text;
mod update;

pub use certificate::*;
pub use drain::{Cause, Drain};
pub use ha::{HaHost, HaResource, LrmStatus, ManagerStatus};
pub use ids::{Host, ProviderId, Region, Uuid, VmId};
pub use interface::{GuestAddress, InterfaceKind, Mac, is_routable};
pub use node::*;
pub use notice::{EventReason, Notice};
pub use pod::{Owner, PodView, Toleration, Volume};
pub use problem::Problem;
pub use proxmox::*;
pub use record::{Record, RecordKey};
pub use said::Said;
pub use secret::Secret;
pub use taint::{Effect, Taint};
pub use update::Update;
