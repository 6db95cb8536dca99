//! Which guest is this Node, and is it stopped or gone?
//!
//! No I/O and no clock. [`NodeMemory::look_up`] reads top to bottom as plain code. Where the cache
//! lacks a fact it ends in a wait, and the caller runs it again when the answer is in.

mod absence;
mod agent;
mod candidates;
mod conclude;
mod copies;
mod fence;
mod heartbeat;
mod host_down;
mod identity;
mod lookup;
mod matching;
mod memory;
mod obstacle;
mod pace;
mod power;
mod presence;
mod proof;
mod reason;
mod stop;
mod witness;

pub use absence::deletable_home;
pub use agent::AgentAddresses;
pub use heartbeat::{Heartbeat, SILENCE};
pub use host_down::HostDown;
pub use lookup::is_joining;
pub use memory::NodeMemory;
pub use obstacle::Obstacle;
pub use power::Power;
pub use presence::{Conclusion, Guest, Presence};
pub use proof::{BETWEEN_READINGS, Proof};
pub use reason::Reason;
pub use stop::{Awaited, DeletionRule};
