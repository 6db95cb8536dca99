//! Replies about the caller and the host that answers.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{Entries, Fold, Folded, Scalar, check_entries, data, folded};
use super::{Flaw, NOT_THE_API, Parsed, printable};
use crate::model::Secret;

/// The privileges held on each ACL path. Paths with none are left out.
pub type Privileges = BTreeMap<String, BTreeSet<String>>;

pub fn privileges(body: &[u8]) -> Parsed<Privileges> {
    let mut privileges = Privileges::new();
    // The value only says whether the privilege propagates.
    for (path, held) in folded::<Entries<Folded<Entries<IgnoredAny>>>>(body)? {
        let names = BTreeSet::from_iter(held.0?.into_keys().map(|name| printable(&name)));
        privileges.extend((!names.is_empty()).then(|| (printable(&path), names)));
    }
    Ok(privileges)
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
    let user = id.split_once('!').map_or(id, |(user, _)| user);
    let Expiries(all) = folded(body)?;
    let ours = all
        .into_iter()
        .filter(|(name, _)| *name == printable(user) || *name == printable(id));
    Ok(ours.map(|(_, expires)| expires).min())
}

/// Of the users and tokens that expire.
#[derive(Default)]
struct Expiries(Vec<(String, Timestamp)>);

#[derive(Deserialize)]
struct Account {
    #[serde(alias = "tokenid")]
    userid: String,
    #[serde(default)]
    expire: Scalar,
    tokens: Option<Folded<Expiries>>,
}

impl Fold for Expiries {
    type Row = Account;

    fn add(&mut self, _: String, account: Account) -> Parsed<()> {
        let second = account.expire.text().and_then(|it| it.parse().ok());
        // Zero means never.
        let expires = second
            .filter(|it| *it > 0)
            .and_then(|it| Timestamp::from_second(it).ok());
        let (user, Expiries(tokens)) = (
            printable(&account.userid),
            account.tokens.unwrap_or_default().0?,
        );
        let tokens = tokens
            .into_iter()
            .map(|(token, expires)| (printable(&format!("{user}!{token}")), expires));
        let mut all = tokens.chain(expires.map(|it| (user.clone(), it)));
        all.try_for_each(|entry| {
            self.0.push(entry);
            check_entries(self.0.len())
        })
    }
}
