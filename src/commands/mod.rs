//! The commands that end by themselves.

pub mod check;
pub mod host;
mod layout;
mod leader;
pub mod output;
pub mod rights;
pub mod setup;
pub mod status;
mod terminal;
mod verdicts;
