//! What makes the controller a service: signals, systemd, logs and the metrics port.

mod handover;
mod http;
mod leadership;
pub mod logging;
mod notify;
mod run;
pub mod signals;

pub use run::run;
