//! What makes the controller a service: signals, systemd, logs and the metrics port.

mod handover;
mod http;
mod leadership;
pub mod logging;
mod notify;
mod profile;
mod run;
pub mod signals;

pub use handover::Handover;
pub use profile::Profile;
pub use run::run;
