//! The commands that end by themselves, and the manual.

mod check;
mod manual;
mod setup;
mod status;
