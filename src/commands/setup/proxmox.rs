//! `setup proxmox`: a read-only role, a user, this host's token, the CA and the config.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Deserialize;
use serde_json::{Value, json};

use super::hosts::{Cluster, is_set};
use super::plan::{self, Action, Plan, Step};
use super::pve::{self, Tool, pveum};
use super::{Mode, Outcome, files, scalar};
use crate::cli::{Options, Output, SetupProxmox};
use crate::commands::layout::Layout;
use crate::commands::output;
use crate::proxmox::major_version;
use crate::service;

const ROLE: &str = "ProxmoxCCM";
const USER: &str = "proxmox-ccm@pve";
const PRIVILEGES: [&str; 2] = ["Sys.Audit", "VM.Audit"];
const AGENT_PRIVILEGE: &str = "VM.GuestAgent.Audit";
const OLD_AGENT_PRIVILEGE: &str = "VM.Monitor";
const OLD_AGENT_WARNING: &str = "before Proxmox VE 9, reading guest addresses takes VM.Monitor, \
    which also lets the token run commands as root in every guest that has an agent. The \
    kubelet's --node-ip needs no such right";

const TOKEN_FILE: &str = "token";
const CA_FILE: &str = "pve-root-ca.pem";

pub fn proxmox(options: &Options, args: &SetupProxmox) -> ExitCode {
    let mode = Mode {
        apply: args.apply,
        force: args.force,
        output: args.output,
    };
    let guest_addresses = args.guest_addresses;
    let layout = Layout::new(options);
    if !pve::is_installed() {
        return instruct(&layout, mode, guest_addresses);
    }
    plan::finish(make_plan(&layout, mode.force, guest_addresses), mode)
}

fn make_plan(layout: &Layout, force: bool, guest_addresses: bool) -> Outcome<Plan<'static>> {
    let cluster = Cluster::discover()?;
    let mut warnings = cluster.warnings.clone();
    let mut privileges = PRIVILEGES.to_vec();
    if guest_addresses && installed_version()? >= 9 {
        privileges.push(AGENT_PRIVILEGE);
    } else if guest_addresses {
        privileges.push(OLD_AGENT_PRIVILEGE);
        warnings.push(OLD_AGENT_WARNING.into());
    }
    let token = Token::new(&cluster.this_host, layout);
    let mut steps = access_steps(&privileges, &token, force, &mut warnings)?;

    let ca_path = layout.beside_config(CA_FILE);
    let ca = cluster.ca_file();
    let region = cluster.region.as_str();
    let ca_file = ca.is_some().then_some(ca_path.as_path());
    let config = config(
        region,
        &cluster.urls,
        &token,
        ca_file,
        &cluster.fingerprints(),
    );
    if let Some(ca) = ca {
        let has_ca = |found: &str| found.contains(cluster.ca.trim());
        let action = files::compare(&ca_path, &ca, force, has_ca)?;
        steps.push(file_step(action, ca_path, ca));
    }
    // Last, since the unit starts only once the config exists.
    let uses_token = |found: &str| found.contains(&token.id());
    let action = files::compare(&layout.config, &config, force, uses_token)?;
    steps.push(file_step(action, layout.config.clone(), config.clone()).detail(config));

    Ok(Plan {
        steps,
        warnings,
        next: next(layout),
    })
}

fn next(layout: &Layout) -> String {
    if layout.kubeconfig.exists() {
        return layout.check_and_start();
    }
    layout.command("setup kubernetes --admin-kubeconfig FILE --apply")
}

fn installed_version() -> Outcome<u32> {
    let reply: Value = pve::get("/version")?;
    let major = reply["version"].as_str().and_then(major_version);
    major.ok_or_else(|| "`pvesh get /version` gives no version".into())
}

/// One for each host and instance, so that replacing it locks out no other.
#[derive(Clone)]
struct Token {
    name: String,
    file: PathBuf,
}

impl Token {
    fn new(host: &str, layout: &Layout) -> Self {
        let instance = layout.instance().map(|name| format!("_{name}"));
        let name = format!("ccm-{host}{}", instance.unwrap_or_default());
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        Self {
            name: name.replace(|c| !is_allowed(c), "-"),
            file: layout.beside_config(TOKEN_FILE),
        }
    }

    fn id(&self) -> String {
        format!("{USER}!{}", self.name)
    }

    fn add(&self) -> Tool {
        pveum(&["user", "token", "add", USER, &self.name, "--privsep", "1"])
    }

    /// Proxmox shows a secret only once, so a token whose file is lost can only be made anew.
    fn step(
        &self,
        exists: bool,
        has_rights: bool,
        force: bool,
    ) -> Outcome<(Action, Step<'static>)> {
        let action = match (exists, files::read(&self.file)?.is_some()) {
            (true, true) => Action::Unchanged,
            // Rights come last: a token without them is left from a failed run, and nobody's.
            (_, false) if !(exists && has_rights) => Action::Create,
            _ => Action::overwrite(force),
        };
        let remove = exists.then(|| pveum(&["user", "token", "remove", USER, &self.name]));
        let commands = remove.iter().map(|remove| format!("{remove}\n"));
        let detail = commands.collect::<String>() + &self.add().to_string();
        let what = format!("token {} in {}", self.id(), self.file.display());
        let token = self.clone();
        let work = move || {
            #[derive(Deserialize)]
            struct Issued {
                value: String,
            }
            // First, so that no failure can leave the new token beside an old secret.
            files::remove(&token.file)?;
            remove.as_ref().map_or(Ok(()), Tool::run)?;
            let issued: Issued = token.add().json()?;
            files::write(&token.file, &format!("{}\n", issued.value))
        };
        Ok((action, Step::new(action, what, work).detail(detail)))
    }
}

fn add_role(privileges: &[&str]) -> Tool {
    pveum(&["role", "add", ROLE, "--privs", &privileges.join(",")])
}

fn add_user() -> Tool {
    pveum(&["user", "add", USER])
}

/// `kind` is `user` or `token`. A token has only the rights that both have.
fn grant(kind: &str, id: &str) -> Tool {
    pveum(&[
        "acl",
        "modify",
        "/",
        &format!("--{kind}s"),
        id,
        "--roles",
        ROLE,
    ])
}

fn access_steps(
    privileges: &[&str],
    token: &Token,
    force: bool,
    warnings: &mut Vec<String>,
) -> Outcome<Vec<Step<'static>>> {
    let list = |words: &[&str]| pveum(words).json::<Vec<Value>>();
    let has_user = list(&["user", "list"])?
        .iter()
        .any(|row| row["userid"] == USER);
    let is_ours = |row: &Value| row["tokenid"] == token.name;
    let has_token = has_user && list(&["user", "token", "list", USER])?.iter().any(is_ours);
    let acl = list(&["acl", "list"])?;
    let is_granted = |id: &str| {
        let mut own = acl
            .iter()
            .filter(|row| row["ugid"] == id && row["roleid"] == ROLE);
        own.any(|row| row["path"] == "/" && is_set(&row["propagate"]))
    };
    let unless = |exists| {
        if exists {
            Action::Unchanged
        } else {
            Action::Create
        }
    };

    let id = token.id();
    let has_rights = acl.iter().any(|row| row["ugid"] == id);
    let (token_action, token_step) = token.step(has_token, has_rights, force)?;
    let token_is_granted = token_action == Action::Unchanged && is_granted(&id);
    let grant_step = |exists, kind, id| {
        tool_step(
            unless(exists),
            format!("ACL entry on / for {id}"),
            grant(kind, id),
        )
    };
    Ok(vec![
        role_step(&list(&["role", "list"])?, privileges, warnings),
        tool_step(unless(has_user), format!("user {USER}"), add_user()),
        grant_step(is_granted(USER), "user", USER),
        token_step,
        grant_step(token_is_granted, "token", &id),
    ])
}

/// The role only ever gains privileges here, since the other hosts' tokens have it too.
fn role_step(roles: &[Value], wanted: &[&str], warnings: &mut Vec<String>) -> Step<'static> {
    let what = format!("role {ROLE}");
    let Some(role) = roles.iter().find(|row| row["roleid"] == ROLE) else {
        return tool_step(Action::Create, what, add_role(wanted));
    };
    let held = role["privs"].as_str().unwrap_or_default();
    let held: Vec<_> = held.split(',').filter(|name| !name.is_empty()).collect();
    let is_excess = |name: &&str| !name.ends_with(".Audit") && !wanted.contains(name);
    let excess: Vec<_> = held.iter().copied().filter(is_excess).collect();
    if !excess.is_empty() {
        let reset = pveum(&["role", "modify", ROLE, "--privs", &wanted.join(",")]);
        let excess = excess.join(", ");
        warnings.push(format!(
            "the role is not read-only: it has {excess}. To reset it: {reset}"
        ));
    }
    let is_enough = wanted.iter().all(|name| held.contains(name));
    let action = if is_enough {
        Action::Unchanged
    } else {
        Action::Update
    };
    let append = [
        "role",
        "modify",
        ROLE,
        "--append",
        "1",
        "--privs",
        &wanted.join(","),
    ];
    tool_step(action, what, pveum(&append))
}

fn tool_step(action: Action, what: String, tool: Tool) -> Step<'static> {
    let detail = tool.to_string();
    Step::new(action, what, move || tool.run()).detail(detail)
}

fn file_step(action: Action, path: PathBuf, content: String) -> Step<'static> {
    let what = path.display().to_string();
    Step::new(action, what, move || files::write(&path, &content))
}

fn config(
    region: &str,
    urls: &[String],
    token: &Token,
    ca: Option<&Path>,
    pins: &[&str],
) -> String {
    let path = |path: &Path| scalar(&path.to_string_lossy());
    let item = |text: &str| format!("      - {}", scalar(text));
    let mut lines = vec![
        "clusters:".into(),
        "  # The region becomes part of each Node's providerID, which can never change.".into(),
        format!("  - region: {}", scalar(region)),
        "    urls:".into(),
    ];
    lines.extend(urls.iter().map(|url| item(url)));
    lines.push(format!("    token_id: {}", token.id()));
    lines.push(format!("    token_secret_file: {}", path(&token.file)));
    lines.extend(ca.map(|ca| format!("    ca_file: {}", path(ca))));
    if !pins.is_empty() {
        lines.push("    fingerprints:".into());
        lines.extend(pins.iter().map(|pin| item(pin)));
    }
    lines.join("\n") + "\n"
}

/// Off a Proxmox host, all that can be done is to say how.
fn instruct(layout: &Layout, mode: Mode, guest_addresses: bool) -> ExitCode {
    let token = Token::new(&service::hostname(), layout);
    let mut privileges = PRIVILEGES.to_vec();
    let mut warnings = Vec::new();
    if guest_addresses {
        privileges.push(AGENT_PRIVILEGE);
        warnings.push(format!(
            "{OLD_AGENT_WARNING}. To accept that, write it in place of {AGENT_PRIVILEGE}"
        ));
    }
    let commands = [
        add_role(&privileges),
        add_user(),
        grant("user", USER),
        token.add(),
        grant("token", &token.id()),
    ];
    let commands = commands.map(|tool| tool.to_string());
    let ca = layout.beside_config(CA_FILE);
    let urls = ["https://pve1.example:8006".into()];
    let config = config("cluster-1", &urls, &token, Some(&ca), &[]);
    let by_hand = format!(
        "Then, on this machine, put the token's value in {} (mode 640, group proxmox-ccm),\n\
         copy that host's /etc/pve/pve-root-ca.pem to {},\n\
         and write {}, with your cluster's name and hosts:",
        token.file.display(),
        ca.display(),
        layout.config.display(),
    );
    let next = next(layout);
    let error = mode
        .apply
        .then_some("--apply works only on a Proxmox host, and pvesh is not in the PATH");

    output::print(&match mode.output {
        Output::Json => format!(
            "{:#}",
            json!({
                "changed": false, "commands": commands, "config": config, "warnings": warnings,
                "next": next, "error": error,
            })
        ),
        Output::Text => {
            let commands = commands.join("\n");
            let warnings: String = warnings
                .iter()
                .map(|text| format!("Warning: {text}\n"))
                .collect();
            format!(
                "This is not a Proxmox host. Run these on one, as root:\n\n{commands}\n\n\
                 {by_hand}\n\n{config}\n{warnings}Nothing was changed.\nNext: {next}"
            )
        }
    });
    error.map_or(ExitCode::SUCCESS, |problem| {
        output::complain(problem);
        ExitCode::FAILURE
    })
}
