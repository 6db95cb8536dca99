//! What tests, the demo and the benchmark run the controller against.
//!
//! ```
//! let world = World::new(env!("CARGO_BIN_EXE_proxmox-ccm"));
//! let _controller = world.start(); // or world.launch().settings("...").flag("...").start()
//! world.initialised(Guest::vm(101, "worker-1"));
//!
//! world.pve.stop(101);
//! world.k8s.set_ready("worker-1", Ready::Unknown);
//! let tainted = world.k8s.wait_for_taint("worker-1", SHUTDOWN);
//!
//! world.outlast_a_deletion();
//! assert_eq!(world.k8s.node("worker-1"), tainted); // not written to since
//! ```
//!
//! A failing test prints the log of each controller that is still in scope.

mod controller;
mod janitor;
pub mod kubernetes;
pub mod manual;
pub mod patching;
mod port;
mod process;
pub mod proxmox;
mod scratch;
mod wait;
mod world;

pub use controller::{Controller, Launch};
pub use port::Port;
pub use process::{Outcome, Process};
pub use scratch::Scratch;
pub use wait::{wait_for, wait_for_eq, wait_for_ok, wait_until};
pub use world::{REGION, World, config};
