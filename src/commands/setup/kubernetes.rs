//! `setup kubernetes`: the ServiceAccount with its rights, and a kubeconfig that holds its token.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::admin::{Admin, Object};
use super::plan::{self, Action, Plan, Step};
use super::{Mode, Outcome, files, scalar};
use crate::cli::{Options, Output};
use crate::commands::layout::{Layout, lease_flags};
use crate::commands::output;
use crate::config::Election;
use crate::model::Secret;

const MANIFEST: &str = include_str!("../../../packaging/rbac.yaml");
const APPLY: &str = "setup kubernetes --admin-kubeconfig FILE --apply";

pub async fn kubernetes(options: Options, mode: Mode, admin: Option<PathBuf>) -> ExitCode {
    let task = tokio::task::spawn_blocking(move || run(&options, mode, admin.as_deref()));
    task.await.unwrap_or(ExitCode::FAILURE)
}

fn run(options: &Options, mode: Mode, admin_kubeconfig: Option<&Path>) -> ExitCode {
    let layout = Layout::new(options);
    let manifest = manifest(&options.election);
    let lease_flags = lease_flags(&options.election);
    if !mode.apply {
        let next = layout.command(&format!("{APPLY}{lease_flags}"));
        output::print(&match mode.output {
            Output::Json => format!(
                "{:#}",
                json!({"changed": false, "manifest": manifest, "next": next})
            ),
            Output::Text => format!(
                "{manifest}\n# Nothing was changed. To create what is missing of the above, and \
                 write the kubeconfig:\n# Next: {next}"
            ),
        });
        return ExitCode::SUCCESS;
    }
    let Some(path) = admin_kubeconfig.filter(|path| !is_same_file(path, &layout.kubeconfig)) else {
        output::complain(
            "--apply needs --admin-kubeconfig FILE, and that must not be the kubeconfig to be \
             written (--kubeconfig)",
        );
        return ExitCode::from(2);
    };
    match Admin::new(path) {
        Ok(admin) => {
            let mut plan = make_plan(&admin, &manifest, &layout, mode.force);
            if let (Ok(plan), false) = (&mut plan, lease_flags.is_empty()) {
                plan.warnings.push(format!(
                    "the controller needs these flags too:{lease_flags}"
                ));
            }
            plan::finish(plan, mode)
        }
        Err(problem) => plan::finish(Err(problem), mode),
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}

/// The shipped manifest, for the Lease that the flags name. It is edited as text to keep its comments.
fn manifest(election: &Election) -> String {
    let default = Election::default();
    let name = |name: &str| format!("resourceNames: [{name}]");
    let place = |namespace: &str| format!("name: proxmox-ccm-election\n  namespace: {namespace}");
    let mut text = MANIFEST.to_owned();
    if election.name != default.name {
        text = text.replace(&name(&default.name), &name(&scalar(&election.name)));
    }
    if election.namespace != default.namespace {
        text = text.replace(
            &place(&default.namespace),
            &place(&scalar(&election.namespace)),
        );
    }
    text
}

fn make_plan<'a>(
    admin: &'a Admin,
    manifest: &str,
    layout: &'a Layout,
    force: bool,
) -> Outcome<Plan<'a>> {
    let mut plan = Plan::default();
    let mut secret = None;
    for document in serde_yaml::Deserializer::from_str(manifest) {
        let object = Object(Value::deserialize(document).map_err(|error| error.to_string())?);
        let action = match admin.get(&object)? {
            None => Action::Create,
            Some(found) if object.is_met_by(&found) => Action::Unchanged,
            Some(_) => Action::overwrite(force),
        };
        if object.kind() == "Secret" {
            secret = Some((object.clone(), action));
        }
        plan.steps.push(Step::new(
            action,
            object.to_string(),
            move || match action {
                Action::Create => admin.create(&object),
                _ => admin.replace(&object),
            },
        ));
    }

    let (secret, secret_action) = secret.ok_or("the manifest has no Secret")?;
    let path = &layout.kubeconfig;
    let known = admin
        .token(&secret)?
        .filter(|_| secret_action == Action::Unchanged);
    let action = match known {
        Some(token) => {
            let has_token = |found: &str| found.contains(token.expose());
            files::compare(path, &kubeconfig(admin, &token), force, has_token)?
        }
        None => files::read(path)?.map_or(Action::Create, |_| Action::overwrite(force)),
    };
    plan.steps
        .push(Step::new(action, path.display().to_string(), move || {
            let token = admin.wait_for_token(&secret)?;
            admin.wait_until_accepted(&token)?;
            files::write(path, &kubeconfig(admin, &token))
        }));

    if admin.config.accept_invalid_certs {
        plan.warnings.push(
            "like the admin's, the kubeconfig does not verify the API server's certificate. Give \
             the admin's a certificate-authority, and run this again with --force"
                .into(),
        );
    }
    plan.next = if layout.config.exists() {
        layout.check_and_start()
    } else {
        layout.command("setup proxmox --apply")
    };
    Ok(plan)
}

/// Of the admin's kubeconfig it takes only where the API server is and how to recognise it.
fn kubeconfig(admin: &Admin, token: &Secret) -> String {
    let mut cluster = vec![format!("server: {}", scalar(&admin.server()))];
    if admin.config.accept_invalid_certs {
        cluster.push("insecure-skip-tls-verify: true".into());
    } else if let Some(roots) = &admin.config.root_cert {
        let data = BASE64_STANDARD.encode(files::pem(roots));
        cluster.push(format!("certificate-authority-data: {data}"));
    }
    let name = admin.config.tls_server_name.as_deref();
    cluster.extend(name.map(|name| format!("tls-server-name: {}", scalar(name))));
    let (cluster, token) = (cluster.join("\n      "), scalar(token.expose()));
    format!(
        "\
apiVersion: v1
kind: Config
current-context: proxmox-ccm
contexts:
  - name: proxmox-ccm
    context: {{cluster: kubernetes, user: proxmox-ccm}}
clusters:
  - name: kubernetes
    cluster:
      {cluster}
users:
  - name: proxmox-ccm
    user:
      token: {token}
"
    )
}
