//! Which guest is this Node, and is it stopped or gone?
//!
//! No I/O and no clock. A lookup, which begins in `conclude`, reads top to bottom as plain code.
//! Where the cache lacks a fact it ends in a wait, and is run again when the answer is in. It changes
//! nothing, in the cache or in what is remembered of the Node: [`NodeMemory`] does that afterwards.

mod absence;
mod agent;
mod candidates;
mod conclude;
mod confirm;
mod fence;
mod freshness;
mod heartbeat;
mod host_down;
mod identity;
mod lookup;
mod matching;
mod memory;
mod moved;
mod obstacle;
mod power;
mod presence;
mod progress;
mod reason;
mod stop;
mod witness;

pub use absence::{Proof, deletable_home};
pub use agent::AgentAddresses;
pub use freshness::BETWEEN_READINGS;
pub use heartbeat::{Heartbeat, SILENCE};
pub use host_down::HostDown;
pub use lookup::is_joining;
pub use memory::NodeMemory;
pub use obstacle::Obstacle;
pub use power::Power;
pub use presence::{Conclusion, Guest, Presence};
pub use reason::Reason;
pub use stop::{Awaited, DeletionRule};
