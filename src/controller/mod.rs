//! The engine, which decides, and the driver, which feeds it from Kubernetes and Proxmox and
//! carries out its tasks.

mod ask;
mod census;
mod certificates;
pub mod drain;
mod driver;
mod engine;
mod regions;
mod run;
mod shared;
mod survey;
mod writes;

pub use ask::ask;
pub use certificates::judge_requests;
pub use driver::Driver;
pub use engine::{Engine, MOST_WRITES_IN_FLIGHT, Outcome, Subject, Task, Write};
pub use regions::Regions;
pub use run::control;
pub use survey::{Source, Survey, on_a_thread};
