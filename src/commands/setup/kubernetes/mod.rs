//! `setup kubernetes`: the ServiceAccount with its rights, and a kubeconfig that holds its token.

mod admin;
mod manifest;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::plan::{Procedure, Step, StepKind};
use super::{Fallible, files, scalar};
use crate::cli::{Options, Output, SetupKubernetesArgs};
use crate::commands::output::complain;
use crate::commands::{output, rights};
use crate::config::Config;
use crate::instance::Instance;
use crate::model::Problem;
use admin::{Admin, wait};
use manifest::Object;

pub async fn kubernetes(options: Options, args: SetupKubernetesArgs) -> ExitCode {
    let task = tokio::task::spawn_blocking(move || run(&options, &args));
    task.await.unwrap_or(ExitCode::FAILURE)
}

fn run(options: &Options, args: &SetupKubernetesArgs) -> ExitCode {
    let instance = &options.instance;
    let roles = rights::roles(&config(options), &options.election);
    let manifest = manifest::text(&roles, args.remove);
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
            && let Some(name) = instance_for(&admin.server(), &instance.kubeconfig)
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
    let mut plan = Procedure::run(plan, args.apply);
    // Whether the cluster's CA will do is known only once the Secret is filled.
    let path = &instance.kubeconfig;
    if !args.remove && holds(path, manifest::INSECURE) {
        plan.warnings.push(format!(
            "{} does not verify the API server's certificate. Run this again with --force, and \
             with --server URL if a proxy is in the way or the certificate is another CA's",
            path.display()
        ));
    }
    plan.report(args.output)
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

fn holds(path: &Path, text: &str) -> bool {
    matches!(files::read(path), Ok(Some(all)) if all.contains(text))
}

/// The instance whose kubeconfig names this server, unless the main one at `path` does too.
fn instance_for(server: &str, path: &Path) -> Option<String> {
    let line = format!("server: {}", scalar(server));
    let mut folders = path.parent()?.read_dir().ok()?.flatten();
    let folder = folders.find(|folder| holds(&folder.path().join("kubeconfig"), &line))?;
    (!holds(path, &line)).then(|| folder.file_name().to_string_lossy().into())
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
    let mut known = wait(admin.credentials(&secret))?;
    for object in objects {
        let found = wait(admin.get(&object))?;
        let action = match &found {
            None => StepKind::Create,
            Some(found) if object.is_met_by(found) => StepKind::Unchanged,
            Some(_) => StepKind::overwrite(args.force),
        };
        known.take_if(|_| object.kind() == "Secret" && action != StepKind::Unchanged);
        // A role is changed in place, so that a running controller keeps its rights. The other
        // kinds have fields that cannot be changed.
        let in_the_way = found.filter(|_| !object.kind().ends_with("Role"));
        plan.steps
            .push(Step::new(action, object.to_string(), move || {
                (in_the_way.iter()).try_for_each(|found| admin.delete(&object, found))?;
                admin.apply(&object)
            }));
    }

    let path = &instance.kubeconfig;
    let found = files::read(path)?.filter(|text| !text.trim().is_empty());
    let server = admin.server();
    let moves = (found.as_ref()).is_some_and(|it| it.contains("server:") && !it.contains(&server));
    let action = match (found, known) {
        (None, _) => StepKind::Create,
        (Some(found), Some((config, token))) if found.contains(token.expose()) => {
            if found == manifest::kubeconfig(&config, &token) {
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
        let (config, token) = wait(admin.working_credentials(&secret))?;
        Ok(manifest::kubeconfig(&config, &token))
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
    match (
        files::read(path)?,
        wait(admin.credentials(&secret(&objects)?))?,
    ) {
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
        if let Some(found) = wait(admin.get(&object))? {
            let what = object.to_string();
            let delete = move || admin.delete(&object, &found);
            plan.steps.push(Step::new(StepKind::Remove, what, delete));
        }
    }
    plan.next = instance.stop().unwrap_or_default();
    Ok(plan)
}
