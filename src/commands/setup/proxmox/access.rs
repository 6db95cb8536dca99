//! Who may read Proxmox: the role and the user, which all hosts share, and the ACL.

use std::collections::BTreeSet;

use serde_json::Value;

use super::hosts::is_set;
use super::pve::{self, Tool, pveum};
use crate::commands::setup::Fallible;
use crate::commands::setup::plan::{Step, StepKind};
use crate::model::Problem;
use crate::proxmox::major_version;

pub const USER: &str = "proxmox-ccm@pve";
const ROLE: &str = "ProxmoxCCM";
pub const PRIVILEGES: [&str; 2] = ["Sys.Audit", "VM.Audit"];
pub const AGENT_PRIVILEGE: &str = "VM.GuestAgent.Audit";
const OLD_AGENT_PRIVILEGE: &str = "VM.Monitor";
pub const OLD_AGENT_WARNING: &str = "before Proxmox VE 9, reading guest addresses takes \
    VM.Monitor, which also lets the token run commands as root in every guest that has an agent. \
    The kubelet's --node-ip needs no such right";

/// What Proxmox has now.
pub struct Access {
    has_user: bool,
    /// The IDs of our user's tokens.
    pub tokens: Vec<String>,
    acl: Vec<Value>,
}

impl Access {
    pub fn read() -> Fallible<Self> {
        let has_user = has_user()?;
        let mut tokens = Vec::new();
        if has_user {
            let rows = list(&["user", "token", "list", USER])?;
            let names = rows.iter().filter_map(|row| row["tokenid"].as_str());
            tokens.extend(names.map(|name| format!("{USER}!{name}")));
        }
        Ok(Self {
            has_user,
            tokens,
            acl: list(&["acl", "list"])?,
        })
    }

    pub fn has_token(&self, id: &str) -> bool {
        self.tokens.iter().any(|token| token == id)
    }

    pub fn entries<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Value> {
        self.acl.iter().filter(move |row| row["ugid"] == id)
    }

    /// Those for the role, the user, and the user's ACL entry.
    pub fn shared_steps(
        &self,
        guest_addresses: bool,
        warnings: &mut Vec<String>,
    ) -> Fallible<Vec<Step<'static>>> {
        let mut privileges = PRIVILEGES.to_vec();
        if guest_addresses && installed_version()? >= 9 {
            privileges.push(AGENT_PRIVILEGE);
        } else if guest_addresses {
            privileges.push(OLD_AGENT_PRIVILEGE);
            warnings.push(OLD_AGENT_WARNING.into());
        }
        // Another host may be at the same step.
        let add = || {
            add_user()
                .run()
                .or_else(|e| has_user()?.then_some(()).ok_or(e))
        };
        let action = StepKind::create_unless(self.has_user);
        Ok(vec![
            role_step(privileges, warnings)?,
            Step::new(action, format!("user {USER}"), add).detail(add_user()),
            self.grant_step(USER),
        ])
    }

    pub fn grant_step(&self, id: &str) -> Step<'static> {
        let mut entries = self.entries(id);
        let action =
            StepKind::create_unless(entries.any(|r| is_usual(r) && is_set(&r["propagate"])));
        grant(id).step(action, format!("ACL entry on / for {id}"))
    }

    /// The commands that give the token `id` the usual ACL entry, and each one that `old` has.
    pub fn grants(&self, id: &str, old: Option<&str>) -> Vec<Tool> {
        let copy = |row: &Value| {
            let tool = acl("modify", text(&row["path"]), id, text(&row["roleid"]));
            match is_set(&row["propagate"]) {
                true => tool,
                false => tool.with(&["--propagate", "0"]),
            }
        };
        let entries = old.into_iter().flat_map(|old| self.entries(old));
        let added = entries.filter(|row| !is_usual(row)).map(copy);
        added.chain([grant(id)]).collect()
    }

    /// The commands that take a token back. Proxmox keeps the ACL entries of a removed token, and
    /// then warns of them in every command, so they go first.
    pub fn revocation(&self, id: &str) -> Vec<Tool> {
        let entries = self.entries(id);
        let entries =
            entries.map(|row| acl("delete", text(&row["path"]), id, text(&row["roleid"])));
        entries.chain([token("remove", id, &[])]).collect()
    }
}

fn is_usual(entry: &Value) -> bool {
    entry["roleid"] == ROLE && entry["path"] == "/"
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(words: &[&str]) -> Fallible<Vec<Value>> {
    pveum(words).json()
}

fn has_user() -> Fallible<bool> {
    let users = list(&["user", "list"])?;
    Ok(users.iter().any(|row| row["userid"] == USER))
}

/// `None` if there is no such role.
fn held_privileges() -> Fallible<Option<Vec<String>>> {
    let roles = list(&["role", "list"])?;
    let role = roles.iter().find(|row| row["roleid"] == ROLE);
    let held = role.map(|role| role["privs"].as_str().unwrap_or_default());
    Ok(held.map(|held| held.split_terminator(',').map(String::from).collect()))
}

fn installed_version() -> Fallible<u32> {
    let reply: Value = pve::get("/version")?;
    let major = reply["version"].as_str().and_then(major_version);
    major.ok_or_else(|| Problem::without_fix("`pvesh get /version` gives no version"))
}

/// The role only ever gains privileges here, since the other hosts' tokens have it too.
fn role_step(wanted: Vec<&'static str>, warnings: &mut Vec<String>) -> Fallible<Step<'static>> {
    let (what, all) = (format!("role {ROLE}"), wanted.join(","));
    let append = pveum(&["role", "modify", ROLE, "--append", "1", "--privs", &all]);
    let Some(held) = held_privileges()? else {
        let detail = add_role(&wanted);
        // Another host may be at the same step.
        let add = move || {
            let added = add_role(&wanted).run();
            added.or_else(|error| held_privileges()?.map_or(Err(error), |_| append.run()))
        };
        return Ok(Step::new(StepKind::Create, what, add).detail(detail));
    };
    let held: Vec<_> = held.iter().map(String::as_str).collect();
    let is_excess = |name: &&str| !name.ends_with(".Audit") && !wanted.contains(name);
    let excess: Vec<_> = held.iter().copied().filter(is_excess).collect();
    if !excess.is_empty() {
        let kept = held.iter().chain(&wanted).copied();
        let kept = Vec::from_iter(BTreeSet::from_iter(kept.filter(|name| !is_excess(name))));
        let reset = pveum(&["role", "modify", ROLE, "--privs", &kept.join(",")]);
        let excess = excess.join(", ");
        warnings.push(format!(
            "the role is not read-only: it has {excess}. Unless a host needs that, run: {reset}"
        ));
    }
    let action = if wanted.iter().all(|name| held.contains(name)) {
        StepKind::Unchanged
    } else {
        StepKind::Update
    };
    Ok(append.step(action, what))
}

pub fn add_role(privileges: &[&str]) -> Tool {
    pveum(&["role", "add", ROLE, "--privs", &privileges.join(",")])
}

pub fn add_user() -> Tool {
    pveum(&["user", "add", USER])
}

pub fn add_token(id: &str) -> Tool {
    token("add", id, &["--privsep", "1"])
}

/// A token has only the rights that both it and its user have.
pub fn grant(id: &str) -> Tool {
    acl("modify", "/", id, ROLE)
}

/// For a token that has just the ACL entry that `grant` gives.
pub fn usual_revocation(id: &str) -> [Tool; 2] {
    [acl("delete", "/", id, ROLE), token("remove", id, &[])]
}

fn acl(verb: &str, path: &str, id: &str, role: &str) -> Tool {
    let kind = if id == USER { "--users" } else { "--tokens" };
    pveum(&["acl", verb, path, kind, id, "--roles", role])
}

fn token(verb: &str, id: &str, flags: &[&str]) -> Tool {
    let (user, name) = id.split_once('!').unwrap_or((USER, id));
    pveum(&[&["user", "token", verb, user, name], flags].concat())
}
