//! `setup kubernetes`: the ServiceAccount with its rights, and a kubeconfig that holds its token.

mod admin;
mod kubeconfig;
mod manifest;
mod object;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::plan::{self, Procedure, Step, StepKind};
use super::{Fallible, files};
use crate::cli::{Options, Output, SetupKubernetesArgs};
use crate::commands::output::complain;
use crate::commands::{output, rights};
use crate::config::Config;
use crate::instance::Instance;
use crate::model::Problem;
use admin::Admin;
use object::Object;

pub async fn kubernetes(options: Options, args: SetupKubernetesArgs) -> ExitCode {
    let task = tokio::task::spawn_blocking(move || run(&options, &args));
    task.await.unwrap_or(ExitCode::FAILURE)
}

fn run(options: &Options, args: &SetupKubernetesArgs) -> ExitCode {
    let instance = &options.instance;
    let roles = rights::roles(&config(options), &options.election);
    let manifest = manifest::text(roles.iter().filter(|role| role.is_wanted || args.remove));
    let path = args.admin_kubeconfig.as_deref();
    let path = path.filter(|path| !path.as_os_str().is_empty());
    if path.is_none() && !args.apply && !args.remove {
        let next = instance.grant();
        return print_manifest(&manifest, &next, args.output);
    }
    let Some(path) = path.filter(|path| !is_same_file(path, &instance.kubeconfig)) else {
        complain(
            "this needs --admin-kubeconfig FILE, which must not be the controller's own \
             kubeconfig (--kubeconfig)",
        );
        return ExitCode::from(2);
    };
    let admin = Admin::new(path, args.server.as_ref());
    let plan = admin.as_ref().map_err(Problem::clone).and_then(|admin| {
        let objects = Object::all(&manifest)?;
        if args.remove {
            return removal(admin, objects, instance);
        }
        // A forgotten --instance would point the main service at that instance's cluster.
        if options.kubeconfig.is_none()
            && let Some(name) = kubeconfig::instance_for(&admin.server(), &instance.kubeconfig)
        {
            let what = format!("{} is the cluster of the instance {name}", admin.server());
            return Err(Problem::new(what, format!("add --instance {name}")));
        }
        let mut plan = installation(admin, objects, instance, args)?;
        if !instance.lease_flags.is_empty() {
            let (file, flags) = (instance.flags_file(), &instance.lease_flags);
            let warning = format!("add these flags to ARGS in {}:{flags}", file.display());
            plan.warnings.push(warning);
        }
        let manifest = Some(manifest);
        Ok(Procedure { manifest, ..plan })
    });
    plan::finish(plan, args.apply, args.output)
}

/// The config says which rights are needed, but Kubernetes may be set up before there is one.
fn config(options: &Options) -> Config {
    match options.load_config() {
        Ok(loaded) => loaded.config,
        Err(error) => {
            if options.cloud_config.exists() {
                complain(format!(
                    "the config does not load, so only the default rights are granted: {error}"
                ));
            }
            Config::default()
        }
    }
}

fn print_manifest(manifest: &str, next: &str, format: Output) -> ExitCode {
    match format {
        Output::Json => output::json(json!({"changed": false, "manifest": manifest, "next": next})),
        Output::Text => output::print(&format!(
            "{manifest}\n# Nothing was changed. To create what is missing of the above, and \
             write the kubeconfig:\n# Next: {next}"
        )),
    }
    ExitCode::SUCCESS
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}

fn secret(objects: &[Object]) -> Fallible<Object> {
    let secret = objects.iter().find(|object| object.kind() == "Secret");
    (secret.cloned()).ok_or_else(|| Problem::without_fix("the manifest has no Secret"))
}

fn installation<'a>(
    admin: &'a Admin,
    objects: Vec<Object>,
    instance: &Instance,
    args: &SetupKubernetesArgs,
) -> Fallible<Procedure<'a>> {
    admin.refuse_known_proxy()?;
    let (mut plan, secret) = (Procedure::default(), secret(&objects)?);
    let mut known = admin.credentials(&secret)?;
    for object in objects {
        let action = match admin.get(&object)? {
            None => StepKind::Create,
            Some(found) if object.is_met_by(&found) => StepKind::Unchanged,
            Some(_) => StepKind::overwrite(args.force),
        };
        known.take_if(|_| object.kind() == "Secret" && action != StepKind::Unchanged);
        let what = object.to_string();
        plan.steps
            .push(Step::new(action, what, move || match action {
                StepKind::Create => admin.create(&object),
                _ => admin.replace(&object),
            }));
    }

    let path = &instance.kubeconfig;
    let found = files::read(path)?.filter(|text| !text.trim().is_empty());
    let server = admin.server();
    let moves = (found.as_ref()).is_some_and(|it| kubeconfig::names_another(&server, it));
    let action = match (found, known) {
        (None, _) => StepKind::Create,
        (Some(found), Some((config, token))) if found.contains(token.expose()) => {
            if found == kubeconfig::text(&config, &token) {
                StepKind::Unchanged
            } else if args.force || args.server.is_some() {
                StepKind::Update
            } else {
                StepKind::Keep
            }
        }
        (Some(_), _) => StepKind::overwrite(args.force),
    };
    let content = move || {
        let (config, token) = admin.wait_for_credentials(&secret)?;
        admin.wait_until_accepted(&config, &token)?;
        Ok(kubeconfig::text(&config, &token))
    };
    let conflict = Problem::new(
        format!("{} does not hold this cluster's token", path.display()),
        "to replace it, as after the cluster was rebuilt, add --force. For a second cluster, add \
         --instance NAME",
    );
    let step = Step::write(action, path, content);
    plan.steps.push(step.if_conflict(conflict));

    if moves && action == StepKind::Update && args.server.is_none() {
        plan.warnings.push(format!(
            "{} gets the admin's server, {server}, in place of the one that it had. For another, \
             run this again with --server URL",
            path.display()
        ));
    }
    if admin.is_insecure() {
        plan.warnings.push(
            "like the admin's, the kubeconfig does not verify the API server's certificate. In \
             the admin's, put a certificate-authority in place of insecure-skip-tls-verify, and run \
             this again with --force"
                .into(),
        );
    }
    plan.next = if instance.config.exists() {
        instance.check_and_start()
    } else {
        instance.command("setup proxmox --apply")
    };
    Ok(plan)
}

fn removal<'a>(
    admin: &'a Admin,
    objects: Vec<Object>,
    instance: &Instance,
) -> Fallible<Procedure<'a>> {
    let (mut plan, path) = (Procedure::default(), &instance.kubeconfig);
    // First, while the Secret can still show that the file is this cluster's.
    match (files::read(path)?, admin.credentials(&secret(&objects)?)?) {
        (None, _) => {}
        (Some(found), Some((_, token))) if found.contains(token.expose()) => {
            plan.steps.push(Step::remove_file(path));
        }
        (Some(_), _) => plan.warnings.push(format!(
            "{} stays, since it does not hold a current token of this cluster",
            path.display()
        )),
    }
    for object in objects.into_iter().rev() {
        if admin.get(&object)?.is_some() {
            let what = object.to_string();
            let delete = move || admin.delete(&object);
            plan.steps.push(Step::new(StepKind::Remove, what, delete));
        }
    }
    plan.next = instance.stop().unwrap_or_default();
    Ok(plan)
}
