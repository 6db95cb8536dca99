//! Who may log in, and what they may see.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Cluster, sha256_hex, strings};

/// The credentials that every simulated cluster accepts at first.
pub const TOKEN_ID: &str = "kubernetes@pve!ccm";
pub const TOKEN_SECRET: &str = "0d9b6a52-41c7-4f0e-8b3a-5e27c1f4a968";
pub const USER: &str = "kubernetes@pve";
pub const PASSWORD: &str = "p@ss word&100%";

const TICKET_LIFETIME: Duration = Duration::from_secs(2 * 3600);

/// Rights. All users have the same ones, at first `VM.Audit` and `Sys.Audit` on `/`, and so do
/// all tokens, which are privilege-separated.
impl Cluster {
    /// Sets the privileges on a path, in place of what it inherits. None at all is `NoAccess`.
    pub fn grant(&self, path: &str, privileges: &[&str]) {
        self.change_acls(|acl| {
            acl.insert(path.into(), strings(privileges));
        });
    }

    /// Like [`Cluster::grant`], but for the user alone: a token has only what both have.
    pub fn grant_user(&self, path: &str, privileges: &[&str]) {
        self.change(|state| {
            state
                .access
                .users
                .0
                .insert(path.into(), strings(privileges))
        });
    }

    pub fn only_vm_audit(&self) {
        self.grant("/", &["VM.Audit"]);
    }

    /// Adds the privilege to read guest addresses, under the names of all versions.
    pub fn allow_guest_agent(&self) {
        self.change_acls(|acl| {
            for privileges in acl.values_mut().filter(|held| !held.is_empty()) {
                privileges.extend(strings(&["VM.GuestAgent.Audit", "VM.Monitor"]));
            }
        });
    }

    /// Leaves `VM.Audit` and `Pool.Audit` on the pool, and nothing else.
    pub fn scope_to_pool(&self, pool: &str) {
        self.drop_rights();
        self.grant(&format!("/pool/{pool}"), &["VM.Audit", "Pool.Audit"]);
    }

    pub fn hide(&self, vmid: u32) {
        self.grant(&format!("/vms/{vmid}"), &[]);
    }

    /// The credentials still work, and give no right.
    pub fn drop_rights(&self) {
        self.change_acls(BTreeMap::clear);
    }

    /// Returns to the first rights, and makes [`TOKEN_ID`] valid again.
    pub fn restore_rights(&self) {
        self.change_acls(|acl| *acl = Acl::auditor().0);
        self.set_token(TOKEN_ID, TOKEN_SECRET);
    }

    /// Adds a token, or changes its secret.
    pub fn set_token(&self, id: &str, secret: &str) {
        self.change(|state| state.access.secrets.insert(id.into(), secret.into()));
    }

    pub fn revoke_token(&self, id: &str) {
        let removed = self.change(|state| state.access.secrets.remove(id));
        assert!(removed.is_some(), "there is no token {id}");
    }

    fn change_acls(&self, change: impl Fn(&mut BTreeMap<String, Vec<String>>)) {
        self.change(|state| {
            change(&mut state.access.users.0);
            change(&mut state.access.tokens.0);
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Caller {
    User,
    Token,
}

pub(super) struct Access {
    secrets: BTreeMap<String, String>,
    passwords: BTreeMap<String, String>,
    /// When each was issued.
    tickets: BTreeMap<String, Duration>,
    users: Acl,
    tokens: Acl,
}

impl Access {
    pub fn new() -> Self {
        Self {
            secrets: [(TOKEN_ID.into(), TOKEN_SECRET.into())].into(),
            passwords: [(USER.into(), PASSWORD.into())].into(),
            tickets: BTreeMap::new(),
            users: Acl::auditor(),
            tokens: Acl::auditor(),
        }
    }

    /// Checks `ID=SECRET`.
    pub fn accepts_token(&self, token: &str) -> bool {
        let known = |(id, secret)| self.secrets.get(id).map(String::as_str) == Some(secret);
        token.rsplit_once('=').is_some_and(known)
    }

    pub fn accepts_ticket(&self, ticket: &str, now: Duration) -> bool {
        let issued = self.tickets.get(ticket);
        issued.is_some_and(|issued| now < *issued + TICKET_LIFETIME)
    }

    /// Issues a ticket for a password, or for a valid ticket of the same user.
    pub fn log_in(&mut self, user: &str, password: &str, now: Duration) -> Option<String> {
        let prefix = format!("PVE:{user}:");
        let renews = password.starts_with(&prefix) && self.accepts_ticket(password, now);
        if !renews && self.passwords.get(user)? != password {
            return None;
        }
        // A real signature is base64, so it has characters that a form must escape.
        let signature = sha256_hex(&fastrand::u64(..).to_be_bytes());
        let ticket = format!("{prefix}{:08X}::{signature}+/==", now.as_secs());
        self.tickets.insert(ticket.clone(), now);
        Some(ticket)
    }

    pub fn forget_guest(&mut self, vmid: u32) {
        let path = format!("/vms/{vmid}");
        self.users.0.remove(&path);
        self.tokens.0.remove(&path);
    }

    /// `pool` is the pool of the guest that `path` names.
    pub fn holds(&self, caller: Caller, path: &str, pool: Option<&str>, privilege: &str) -> bool {
        self.users.holds(path, pool, privilege)
            && (caller == Caller::User || self.tokens.holds(path, pool, privilege))
    }

    /// Every path that has an entry.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.users.0.keys().chain(self.tokens.0.keys())
    }

    /// Every privilege that the user holds somewhere.
    pub fn privileges(&self) -> BTreeSet<&str> {
        self.users
            .0
            .values()
            .flatten()
            .map(String::as_str)
            .collect()
    }
}

struct Acl(BTreeMap<String, Vec<String>>);

impl Acl {
    fn auditor() -> Self {
        Self([("/".into(), strings(&["VM.Audit", "Sys.Audit"]))].into())
    }

    fn holds(&self, path: &str, pool: Option<&str>, privilege: &str) -> bool {
        let from_pool = pool.and_then(|pool| self.deepest(&format!("/pool/{pool}")));
        let entries = || self.deepest(path).into_iter().chain(from_pool);
        !entries().any(<[String]>::is_empty) && entries().flatten().any(|held| held == privilege)
    }

    fn deepest(&self, mut path: &str) -> Option<&[String]> {
        while !path.is_empty() {
            if let Some(privileges) = self.0.get(path) {
                return Some(privileges);
            }
            path = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        }
        self.0.get("/").map(Vec::as_slice)
    }
}
