//! `setup proxmox`: a read-only role, a user, this host's token, the CA and the config.

mod access;
mod by_hand;
mod config;
mod hosts;
mod pve;
mod series;
mod site;
mod token;

use std::process::ExitCode;

use super::plan::{self, Procedure, Step, StepKind};
use super::{Fallible, files};
use crate::cli::{Options, SetupProxmoxArgs};
use crate::config::{CREDENTIAL_KEYS, HOST_KEYS};
use crate::instance::Instance;
use crate::model::Problem;
use crate::service;
use access::Access;
use config::Keys;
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
    plan::finish(plan, args.apply, args.output)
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
    let only_token = args.new_token && !args.force && site.existing().is_some();
    if !only_token {
        add_hosts(&mut plan, &mut keys, site, members.endpoints()?, args.force)?;
    }
    keys.set("token_id", token.id.as_str());
    keys.set_path("token_secret_file", &token.file);
    // After the files that it names, since the unit starts once the config exists.
    plan.steps
        .push(config_step(site, &keys, &token, only_token, args)?);
    plan.steps.extend(token.switch_step());
    retire(&mut plan, site, &access, &token);

    if site.existing().is_none() && site.region != members.name {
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
    let kept = |key| match site.existing().filter(|_| is_partial) {
        Some(config) => config.list(key),
        None => Vec::new(),
    };
    let kept_urls = [kept("url"), kept("urls")].concat();
    let is_sure = |url: &&String| kept_urls.is_empty() || !endpoints.guessed_urls.contains(url);
    let found = endpoints.urls.iter().filter(is_sure).map(String::as_str);
    keys.set("urls", joined(&kept_urls, found));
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
        keys.set_path("ca_file", &path);
    }
    let pins = joined(&kept("fingerprints"), endpoints.fingerprints());
    if !pins.is_empty() {
        keys.set("fingerprints", pins);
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
    let existing = match &site.config {
        Ok(Some(existing)) => existing,
        Ok(None) => {
            let text = config::new(site.instance, &site.region, keys);
            let action = site
                .text
                .as_ref()
                .map_or(StepKind::Create, |_| StepKind::Update);
            return Ok(step(action, text.clone()).detail(text));
        }
        Err(_) if !args.force && site.mentions(&token.id) => {
            return Ok(step(StepKind::Keep, String::new()));
        }
        Err(problem) => {
            return Ok(step(StepKind::Conflict, String::new()).if_conflict(problem.clone()));
        }
    };
    let has_token = site.named_token() == Some(&token.id);
    let mut outdated = Vec::new();
    if !has_token {
        outdated = existing.outdated(&CREDENTIAL_KEYS, keys);
    }
    let of_hosts = if only_token {
        Vec::new()
    } else {
        existing.outdated(&HOST_KEYS, keys)
    };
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
    let step = step(action, existing.edited(&outdated, keys)?);
    Ok(step
        .detail(keys.only(&outdated).text())
        .if_conflict(conflict))
}

/// An old token goes only once the controller has the new one.
fn retire(plan: &mut Procedure, site: &Site, access: &Access, token: &Token) {
    let is_new = token.action != StepKind::Unchanged;
    if token.action == StepKind::Update {
        plan.warnings.extend(staying(site, access));
    }
    let unit = site.instance.unit();
    if let Some(unit) = unit.as_ref().filter(|unit| pve::is_running(unit))
        && (is_new || !token.replaces.is_empty())
    {
        let step = pve::reload(unit).step(StepKind::Update, format!("the running {unit}"));
        plan.steps.push(step);
    }
    if unit.is_none() && is_new && !token.replaces.is_empty() {
        plan.next = format!(
            "reload the controller that reads these files, then remove the old token: {}",
            site.instance.command("setup proxmox --apply")
        );
    } else {
        let removal = |id: &String| token::removal_step(access, id);
        plan.steps.extend(token.replaces.iter().map(removal));
    }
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
    let is_near = |id: &str| site.series.number(id).is_some() || site.token_id() == Some(id);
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
