//! The commands that end by themselves.

pub mod check;
pub mod confirm_down;
pub mod drain;
mod finding;
mod host;
pub mod hosts;
mod leader;
mod node_report;
mod output;
mod progress;
mod refusal;
mod rights;
pub mod setup;
pub mod status;
mod systemctl;
mod terminal;
mod verdicts;
