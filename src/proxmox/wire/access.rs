//! Replies about the caller and the host that answers.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{Scalar, data};
use super::{Flaw, NOT_THE_API, Parsed, printable};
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

pub fn major_version(version: &str) -> Option<u32> {
    version.split('.').next()?.parse().ok()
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
        return Err(Flaw {
            what: "asks for a second factor",
            fix: Some("use an API token instead of a password"),
        });
    }
    let fits_a_cookie = (1..4096).contains(&login.ticket.len())
        && login.ticket.bytes().all(|byte| byte.is_ascii_graphic());
    let ticket = fits_a_cookie.then(|| Secret::new(login.ticket));
    ticket.ok_or(NOT_THE_API)
}

/// The earlier expiry of a user and of their token, where `id` is `user` or `user!token`.
pub fn expiry(body: &[u8], id: &str) -> Parsed<Option<Timestamp>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Account {
        #[serde(alias = "tokenid")]
        userid: String,
        expire: Scalar,
        tokens: Option<Vec<Account>>,
    }
    let (user, token) = id.split_once('!').unwrap_or((id, ""));
    let users: Vec<Account> = data(body)?;
    let user = users.iter().find(|account| account.userid == user);
    let mut tokens = user.iter().flat_map(|user| user.tokens.iter().flatten());
    let token = tokens.find(|account| account.userid == token);
    let seconds = [user, token]
        .into_iter()
        .filter_map(|account| account?.expire.text()?.parse().ok());
    // Zero means never.
    let first = seconds.filter(|second| *second > 0).min();
    Ok(first.and_then(|second| Timestamp::from_second(second).ok()))
}
