//! `setup kubernetes`: the ServiceAccount with its rights, and a kubeconfig that holds its token.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::admin::{Admin, Object};
use super::plan::{self, Action, Plan, Step};
use super::{Mode, Outcome, files, manifest, scalar};
use crate::cli::{Options, Output, SetupKubernetes};
use crate::commands::layout::{Layout, lease_flags};
use crate::commands::{output, rights};
use crate::config::Config;
use crate::model::Secret;

const APPLY: &str = "setup kubernetes --admin-kubeconfig FILE --apply";

pub async fn kubernetes(options: Options, args: SetupKubernetes) -> ExitCode {
    let mode = Mode {
        apply: args.apply,
        force: args.force,
        output: args.output,
    };
    let admin = args.admin_kubeconfig;
    let task = tokio::task::spawn_blocking(move || run(&options, mode, admin.as_deref()));
    task.await.unwrap_or(ExitCode::FAILURE)
}

fn run(options: &Options, mode: Mode, admin_kubeconfig: Option<&Path>) -> ExitCode {
    let layout = Layout::new(options);
    let roles = rights::roles(&config(options), &options.election);
    let manifest = manifest::text(roles.iter().filter(|role| role.is_wanted));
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

/// The config says which rights are needed, but Kubernetes may be set up before there is one.
fn config(options: &Options) -> Config {
    match options.load_config() {
        Ok(loaded) => loaded.config,
        Err(error) => {
            if options.cloud_config.exists() {
                output::complain(&format!("granting the default rights only: {error}"));
            }
            Config::default()
        }
    }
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
