//! `setup proxmox` and `setup kubernetes`.
//!
//! Each looks at what exists and makes a `plan` of steps, which is then printed or applied. The
//! steps are in an order that lets a second run finish whatever a first one left.

mod files;
mod kubernetes;
mod plan;
mod proxmox;

pub use kubernetes::kubernetes;
pub use proxmox::proxmox;

type Fallible<T> = Result<T, crate::model::Problem>;

/// A YAML scalar that stays this text, whatever it looks like.
fn scalar(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
