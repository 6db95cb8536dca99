//! This host's token: kept, made, or replaced by the next in number.

use std::path::PathBuf;

use serde::Deserialize;

use super::access::{self, Access};
use super::site::Site;
use crate::cli::SetupProxmoxArgs;
use crate::commands::setup::plan::{Step, StepKind};
use crate::commands::setup::{Fallible, files};
use crate::model::Problem;

/// The token that the config is to name, and what that takes.
pub struct Token {
    pub id: String,
    pub file: PathBuf,
    pub action: StepKind,
    /// This config's tokens that it replaces.
    pub replaces: Vec<String>,
    /// The token whose ACL entries a new one gets.
    predecessor: Option<String>,
    waiting_file: PathBuf,
    /// The file holds a secret that may still be of use.
    saves_file: bool,
    conflict: Option<Problem>,
}

impl Token {
    pub fn choose(site: &Site, access: &Access, args: &SetupProxmoxArgs) -> Fallible<Self> {
        let (named, file) = (site.named_token(), site.token_file());
        let own = || {
            let ids = access.tokens.iter().map(String::as_str);
            ids.filter(|id| site.number(id).is_some())
        };
        let newest = own().max_by_key(|id| site.number(id));
        let inline = site.token_id().filter(|id| site.owns(id));
        let id = named.or(inline).or(newest);
        let id = id.map_or_else(|| site.id(1), String::from);
        let (exists, has_file) = (access.has_token(&id), files::read(&file)?.is_some());
        let is_own = site.number(&id).is_some();
        // Rights come last: a token without them is left from a failed run, and nobody's.
        let is_in_use = exists && access.entries(&id).next().is_some();

        let (path, waiting_file) = (file.display(), site.waiting_file());
        let conflict = match (exists, has_file) {
            _ if waiting_file.exists() => Some(format!(
                "replacing the token was interrupted, so {path} may not hold the secret of {id}"
            )),
            (true, false) if is_in_use || !is_own => Some(format!(
                "token {id} exists in Proxmox, but its secret is not in {path}"
            )),
            (false, true) => Some(format!(
                "{path} holds a secret, but Proxmox has no token {id}"
            )),
            _ => None,
        };
        let renews = args.new_token || (args.force && conflict.is_some());
        let is_missing = !exists && conflict.is_none();
        let (id, action) = match (renews, &conflict) {
            _ if is_missing && is_own => (id, StepKind::Create),
            _ if is_missing => (site.id_after(own()), StepKind::Create),
            (true, _) => (
                site.id_after(own().chain(site.token_id())),
                StepKind::Update,
            ),
            (false, Some(_)) => (id, StepKind::Conflict),
            (false, None) if has_file => (id, StepKind::Unchanged),
            (false, None) => (id, StepKind::Create),
        };
        let is_older = |other: &&str| site.number(other) < site.number(&id);
        let replaces = own().filter(is_older).filter(|id| site.owns(id));
        Ok(Self {
            replaces: replaces.map(String::from).collect(),
            predecessor: site.token_id().map(String::from),
            waiting_file,
            saves_file: !(exists && is_own),
            conflict: conflict.map(|what| Problem::new(what, "add --new-token to make another")),
            id,
            file,
            action,
        })
    }

    /// Proxmox shows a secret only once, so it goes straight into a file.
    pub fn steps(&self, access: &Access) -> Vec<Step<'static>> {
        #[derive(Deserialize)]
        struct Issued {
            value: String,
        }
        let mut first = Vec::new();
        if access.has_token(&self.id) {
            first = access.revocation(&self.id);
        }
        let add = access::add_token(&self.id);
        let commands: String = first.iter().map(|tool| format!("{tool}\n")).collect();
        // A secret that works is overwritten only by one that works.
        let (file, grants) = match self.action {
            StepKind::Update => (
                self.waiting_file.clone(),
                access.grants(&self.id, self.predecessor.as_deref()),
            ),
            _ => (self.file.clone(), Vec::new()),
        };
        let own_grant = grants.is_empty().then(|| access.grant_step(&self.id));
        let last: String = grants.iter().map(|tool| format!("\n{tool}")).collect();
        let detail = format!("{commands}{add}{last}");
        let what = format!("token {} in {}", self.id, file.display());
        let work = move || {
            first.iter().try_for_each(|tool| tool.run())?;
            let issued: Issued = add.json()?;
            grants.iter().try_for_each(|tool| tool.run())?;
            files::write(&file, format!("{}\n", issued.value))
        };
        let mut step = Step::new(self.action, what, work).detail(detail);
        if let Some(conflict) = &self.conflict {
            step = step.if_conflict(conflict.clone());
        }
        [step].into_iter().chain(own_grant).collect()
    }

    /// Puts a new secret in the old one's place, once the config names its token.
    pub fn switch_step(&self) -> Option<Step<'static>> {
        let (from, to) = (self.waiting_file.clone(), self.file.clone());
        let what = format!("{}, from {}", to.display(), from.display());
        let work = move || files::copy(&from, &to).and_then(|()| files::remove(&from));
        let mut step = Step::new(self.action, what, work);
        if self.saves_file {
            step = step.saving(&self.file);
        }
        (self.action == StepKind::Update).then_some(step)
    }
}

pub fn removal_step(access: &Access, id: &str) -> Step<'static> {
    let tools = access.revocation(id);
    let detail: String = tools.iter().map(|tool| format!("{tool}\n")).collect();
    let work = move || tools.iter().try_for_each(|tool| tool.run());
    let what = format!("token {id}, with its ACL entries");
    Step::new(StepKind::Remove, what, work).detail(detail)
}
