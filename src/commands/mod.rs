//! The commands that end by themselves.

pub mod check;
mod layout;
pub mod output;
pub mod rights;
pub mod setup;
pub mod status;
mod terminal;
mod verdicts;
