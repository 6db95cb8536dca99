//! From the bytes of a reply to `model` values: lenient in form, strict in meaning.
//!
//! Every array or object that is kept goes through `json::Fold`, which bounds the memory it takes.
//!
//! A `Flaw` is a fixed text that follows "the reply to PATH". It never quotes the reply, which
//! might hold a secret and would differ from one try to the next.

mod access;
mod addresses;
mod cluster;
mod guest;
mod json;
mod manager;
mod property;
#[cfg(test)]
mod tests;

pub use access::{Privileges, expiry, major_version, privileges, ticket, version};
pub use addresses::addresses;
pub use cluster::{
    free, ha_groups, ha_rules, host_addresses, listing, migrates_on_shutdown, quorum,
    stopping_hosts, taken,
};
pub use guest::{config, status};
pub use json::{is_foreign, message};
pub use manager::manager_status;

pub type Parsed<T> = Result<T, Flaw>;

/// Why a reply is no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flaw {
    pub what: &'static str,
    pub fix: Option<&'static str>,
}

const fn flaw(what: &'static str) -> Flaw {
    Flaw { what, fix: None }
}

const NOT_THE_API: Flaw = Flaw {
    what: "is not what Proxmox sends",
    fix: Some("check that the URL, and any proxy, leads to the Proxmox API"),
};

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
