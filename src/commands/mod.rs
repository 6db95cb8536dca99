//! The commands that end by themselves.

pub mod check;
pub mod output;
mod terminal;
