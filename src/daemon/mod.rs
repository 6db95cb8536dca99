//! What makes the controller a service: signals, systemd, logs and metrics.

pub mod http;
pub mod logging;
mod metrics;
pub mod monitor;
pub mod notify;
pub mod secrets;
pub mod signals;
mod status_line;
