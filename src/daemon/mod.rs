//! What makes the controller a service: signals, systemd, logs and metrics.

pub mod http;
mod leadership;
pub mod logging;
mod metrics;
pub mod monitor;
pub mod notify;
mod run;
pub mod secrets;
pub mod signals;
mod status_line;

pub use run::run;
