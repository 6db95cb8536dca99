//! The commands that end by themselves, and the manual.

mod check;
mod completion;
mod in_use;
mod manual;
mod setup;
mod status;
