//! The commands that end by themselves, and the manual.

mod check;
mod completion;
mod hosts;
mod in_use;
pub mod machine;
mod manual;
mod remedies;
mod setup;
mod status;
