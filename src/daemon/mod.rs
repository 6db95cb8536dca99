//! What makes the controller a service: signals, systemd, logs and the metrics port.

mod handover;
pub mod http;
mod leadership;
pub mod logging;
pub mod notify;
mod run;
pub mod signals;

pub use run::run;
