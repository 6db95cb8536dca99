//! `setup proxmox`: a read-only role, a user, this host's token, the CA and the config.

mod access;
mod by_hand;
mod edit;
mod hosts;
mod pve;
mod site;
mod token;

use std::path::Path;
use std::process::ExitCode;

use super::plan::{Procedure, Step, StepKind};
use super::{Fallible, files};
use crate::cli::{Options, SetupProxmoxArgs};
use crate::config::yaml::Yaml;
use crate::config::{CREDENTIAL_KEYS, HOST_KEYS};
use crate::instance::Instance;
use crate::model::Problem;
use crate::service;
use access::Access;
use edit::Keys;
use hosts::{Endpoints, Members};
use site::Site;
use token::Token;

pub fn proxmox(options: &Options, args: &SetupProxmoxArgs) -> ExitCode {
    let (instance, region) = (&options.instance, args.region.as_ref());
    let plan = if pve::is_installed() {
        Members::read().and_then(|members| {
            let site = Site::read(instance, members.this_host(), region, &members.name)?;
            if args.remove {
                removal(&site)
            } else {
                installation(&site, &members, args)
            }
        })
    } else {
        match Site::read(instance, &service::hostname(), region, "cluster-1") {
            Ok(site) => return by_hand::instruct(&site, args),
            Err(problem) => Err(problem),
        }
    };
    Procedure::run(plan, args.apply).report(args.output)
}

fn installation(
    site: &Site,
    members: &Members,
    args: &SetupProxmoxArgs,
) -> Fallible<Procedure<'static>> {
    let access = Access::read()?;
    let mut plan = Procedure {
        next: next(site.instance),
        ..Procedure::default()
    };
    plan.steps = access.shared_steps(args.guest_addresses, &mut plan.warnings)?;
    let token = Token::choose(site, &access, args)?;
    plan.steps.extend(token.steps(&access));

    let mut keys = Keys::default();
    let only_token = args.new_token && !args.force && site.entry().is_some();
    if !only_token {
        add_hosts(&mut plan, &mut keys, site, members.endpoints()?, args.force)?;
    }
    keys.extend(token_keys(&token.id, &token.file));
    // After the files that it names, since the unit starts once the config exists.
    plan.steps
        .push(config_step(site, &keys, &token, only_token, args)?);
    plan.steps.extend(token.switch_step());
    hand_over(&mut plan, site, &access, &token);

    if site.entry().is_none() && site.region != members.name {
        let flag = format!("--region {}", site.region);
        let warning = format!("give {flag} on the other hosts too: all must have the same");
        plan.warnings.push(warning);
    }
    Ok(plan)
}

fn add_hosts(
    plan: &mut Procedure,
    keys: &mut Keys,
    site: &Site,
    endpoints: Endpoints,
    force: bool,
) -> Fallible<()> {
    // What the config has for a host that did not answer is better than a guess.
    let is_partial = !endpoints.guessed_urls.is_empty();
    let kept = |key| {
        if is_partial {
            site.list(key)
        } else {
            Vec::new()
        }
    };
    let kept_urls = [kept("url"), kept("urls")].concat();
    let is_sure = |url: &&String| kept_urls.is_empty() || !endpoints.guessed_urls.contains(url);
    let found = endpoints.urls.iter().filter(is_sure).map(String::as_str);
    keys.push(list_key("urls", &joined(&kept_urls, found)));
    if let Some(content) = endpoints.ca_file() {
        let path = site.ca_file();
        let action = match files::read(&path)? {
            None => StepKind::Create,
            Some(found) if found == content => StepKind::Unchanged,
            Some(found) if is_partial && found.contains(&content) => StepKind::Keep,
            Some(found) if !force && found.contains(endpoints.ca.trim()) => StepKind::Keep,
            Some(_) => StepKind::overwrite(force),
        };
        let content = move || Ok(content.clone());
        plan.steps.push(Step::write(action, &path, content));
        keys.push(path_key("ca_file", &path));
    }
    let pins = joined(&kept("fingerprints"), endpoints.fingerprints());
    if !pins.is_empty() {
        keys.push(list_key("fingerprints", &pins));
    }
    plan.warnings.extend(endpoints.warnings);
    Ok(())
}

fn joined<'a>(kept: &[&'a str], found: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let new = found.into_iter().filter(|item| !kept.contains(item));
    kept.iter().copied().chain(new).collect()
}

fn config_step(
    site: &Site,
    keys: &Keys,
    token: &Token,
    only_token: bool,
    args: &SetupProxmoxArgs,
) -> Fallible<Step<'static>> {
    let path = &site.instance.config;
    let step = |action, text: String| Step::write(action, path, move || Ok(text.clone()));
    let old_text = site.text.as_deref().unwrap_or_default();
    let index = match &site.index {
        Ok(Some(index)) => *index,
        Ok(None) => {
            let text = site.new_config(keys);
            let action = if site.text.is_some() {
                StepKind::Update
            } else {
                StepKind::Create
            };
            return Ok(step(action, text.clone()).detail(text));
        }
        // It cannot be edited, as a Secret cannot, and needs no edit.
        Err(_) if !args.force && old_text.contains(&token.id) => {
            return Ok(step(StepKind::Keep, String::new()));
        }
        Err(problem) => {
            return Ok(step(StepKind::Conflict, String::new()).if_conflict(problem.clone()));
        }
    };
    let has_token = site.named_token() == Some(&token.id);
    let wanted = Yaml::Map(keys.clone());
    let differs = |key: &&str| site.entry().and_then(|it| it.find(key)) != wanted.find(key);
    let mut outdated = Vec::from_iter(
        CREDENTIAL_KEYS
            .into_iter()
            .filter(|it| !has_token && differs(it)),
    );
    let of_hosts = Vec::from_iter(
        HOST_KEYS
            .into_iter()
            .filter(|it| !only_token && differs(it)),
    );
    let is_inline = site.token_id() == Some(&token.id) && token.action == StepKind::Unchanged;
    let action = match (has_token, of_hosts.is_empty()) {
        (true, true) => StepKind::Unchanged,
        _ if args.force => StepKind::Update,
        (true, false) => StepKind::Keep,
        (false, _) if is_inline => StepKind::Keep,
        (false, _) if args.new_token => StepKind::Update,
        (false, _) => StepKind::Conflict,
    };
    outdated.extend(of_hosts);
    let conflict = Problem::new(
        format!("{} has other credentials than {}", path.display(), token.id),
        "add --new-token to replace just those, or --force for the hosts and the CA too. The \
         region stays",
    );
    let mut new = keys.clone();
    new.retain(|(key, _)| outdated.contains(&key.as_str()));
    let step = step(action, edit::replace(old_text, index, &outdated, &new)?);
    Ok(step
        .detail(edit::lines(&new, "").join("\n"))
        .if_conflict(conflict))
}

fn token_keys(id: &str, file: &Path) -> [(String, Yaml); 2] {
    let id = ("token_id".into(), Yaml::Text(id.into()));
    [id, path_key("token_secret_file", file)]
}

fn path_key(key: &str, path: &Path) -> (String, Yaml) {
    (key.into(), Yaml::Text(path.to_string_lossy().into()))
}

fn list_key(key: &str, items: &[&str]) -> (String, Yaml) {
    let items = items.iter().map(|item| Yaml::Text((*item).into()));
    (key.into(), Yaml::List(items.collect()))
}

/// Gives a running controller what has changed. An old token goes only once it has the new one.
fn hand_over(plan: &mut Procedure, site: &Site, access: &Access, token: &Token) {
    if token.action == StepKind::Update {
        plan.warnings.extend(staying(site, access));
    }
    let (unit, is_changed) = (site.instance.unit(), plan.is_pending());
    let needs_reload = is_changed || !token.replaces.is_empty();
    if let Some(unit) = unit
        .as_ref()
        .filter(|it| needs_reload && pve::is_running(it))
    {
        let step = pve::reload(unit).step(StepKind::Update, format!("the running {unit}"));
        plan.steps.push(step);
    }
    // With no unit to ask, there may be a controller that only the admin can reload.
    let reload = "reload the controller that reads these files, with `kill -HUP PID`";
    if unit.is_none() && token.action != StepKind::Unchanged && !token.replaces.is_empty() {
        let again = site.instance.command("setup proxmox --apply");
        plan.next = format!("{reload}, then remove the old token: {again}");
        return;
    } else if unit.is_none() && is_changed && site.entry().is_some() {
        plan.next = reload.into();
    }
    let removal = |id: &String| token::removal_step(access, id);
    plan.steps.extend(token.replaces.iter().map(removal));
}

/// The config stays, since it has the region. So do the role and the user, which other hosts use.
fn removal(site: &Site) -> Fallible<Procedure<'static>> {
    let (access, mut plan) = (Access::read()?, Procedure::default());
    let own = access.tokens.iter().filter(|id| site.owns(id));
    plan.steps
        .extend(own.map(|id| token::removal_step(&access, id)));
    plan.warnings = staying(site, &access);
    // Otherwise the files may hold the secret of a token that stays.
    if (site.named_token()).is_some_and(|id| site.owns(id) || !access.has_token(id)) {
        let files = [site.token_file(), site.waiting_file()];
        let files = files.iter().filter(|file| file.exists());
        plan.steps.extend(files.map(|file| Step::remove_file(file)));
    }
    plan.next = site.instance.stop().unwrap_or_default();
    Ok(plan)
}

/// A warning for each token that one might expect to go, and that is not this config's to remove.
fn staying(site: &Site, access: &Access) -> Vec<String> {
    let is_near = |id: &str| site.number(id).is_some() || site.token_id() == Some(id);
    let tokens = access.tokens.iter();
    let tokens = tokens.filter(|id| is_near(id) && !site.owns(id));
    tokens.map(|id| not_ours(access, id)).collect()
}

fn not_ours(access: &Access, id: &str) -> String {
    let commands = Vec::from_iter(access.revocation(id).iter().map(ToString::to_string));
    format!(
        "token {id} stays, since another host or config may use it. To remove it, run: {}",
        commands.join(" && ")
    )
}

fn next(instance: &Instance) -> String {
    if instance.kubeconfig.exists() {
        return instance.check_and_start();
    }
    instance.grant()
}
