//! From the bytes of a reply to `model` values: lenient in form, strict in meaning.
//!
//! An error is a fixed text that follows "the reply to PATH". It never quotes the reply, which
//! might hold a secret and would differ from one try to the next.

mod access;
mod addresses;
mod cluster;
mod guest;
mod json;
mod property;
#[cfg(test)]
mod tests;

pub use access::{Privileges, expiry, major_version, privileges, ticket, version};
pub use addresses::addresses;
pub use cluster::{free, ha_groups, ha_rules, listing, quorum, taken};
pub use guest::{config, status};
pub use json::message;

pub type Parsed<T> = Result<T, &'static str>;

const NOT_THE_API: &str =
    "is not what Proxmox sends. Check that the URL, and any proxy, leads to the Proxmox API";

/// Text from outside, made short and safe for a terminal or a log.
pub fn printable(text: &str) -> String {
    const LONGEST: usize = 255;
    if text.len() <= LONGEST && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return text.into();
    }
    let is_safe = |c: char| c.is_ascii_graphic() || c.is_alphanumeric();
    let characters = text.trim().chars().take(LONGEST);
    characters
        .map(|c| if is_safe(c) { c } else { ' ' })
        .collect()
}
