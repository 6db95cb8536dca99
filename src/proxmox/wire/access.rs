//! Replies about the caller and the host that answers.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{Scalar, data};
use super::{NOT_THE_API, Parsed, printable};
use crate::model::Secret;

/// The privileges held on each ACL path. Paths with none are left out.
pub type Privileges = BTreeMap<String, BTreeSet<String>>;

pub fn privileges(body: &[u8]) -> Parsed<Privileges> {
    // The value only says whether the privilege propagates.
    let paths: BTreeMap<String, BTreeMap<String, IgnoredAny>> = data(body)?;
    let held = paths.iter().filter(|(_, held)| !held.is_empty());
    let names = |held: &BTreeMap<String, _>| held.keys().map(|name| printable(name)).collect();
    Ok(held
        .map(|(path, held)| (printable(path), names(held)))
        .collect())
}

pub fn version(body: &[u8]) -> Parsed<String> {
    #[derive(Deserialize)]
    struct Version {
        version: Scalar,
    }
    let version = data::<Version>(body)?.version;
    version.text().map(printable).ok_or(NOT_THE_API)
}

pub fn ticket(body: &[u8]) -> Parsed<Secret> {
    #[derive(Deserialize)]
    struct Login {
        ticket: String,
        #[serde(default, rename = "NeedTFA")]
        needs_second_factor: Scalar,
    }
    let login: Login = data(body)?;
    if login.needs_second_factor.flag()? {
        return Err("asks for a second factor. Use an API token instead of a password");
    }
    let fits_a_cookie = (1..4096).contains(&login.ticket.len())
        && login.ticket.bytes().all(|byte| byte.is_ascii_graphic());
    let ticket = fits_a_cookie.then(|| Secret::new(login.ticket));
    ticket.ok_or(NOT_THE_API)
}
