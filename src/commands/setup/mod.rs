//! `setup proxmox` and `setup kubernetes`.
//!
//! Each looks at what exists and makes a `plan` of steps, which is then printed or applied. The
//! steps are in an order that lets a second run finish whatever a first one left.

mod admin;
mod files;
mod hosts;
mod kubernetes;
mod manifest;
mod plan;
mod proxmox;
mod pve;

pub use kubernetes::kubernetes;
pub use proxmox::proxmox;

use crate::cli::Output;

/// The flags that both setups take.
#[derive(Clone, Copy)]
struct Mode {
    apply: bool,
    force: bool,
    output: Output,
}

/// The error is for the admin: what went wrong, and the remedy.
type Outcome<T> = Result<T, String>;

/// A YAML scalar that stays this text, whatever it looks like.
fn scalar(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
