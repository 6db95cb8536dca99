//! The config and the kubeconfig, read as the controller reads them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::expiry;
use super::report::{Check, Level, Report};
use crate::cli::Options;
use crate::config::Config;
use crate::kubernetes::Api;
use crate::kubernetes::kubeconfig::Error;
use crate::service;

pub fn are_the_services(options: &Options, report: &Report) {
    if let Some(difference) = options.difference_from_service() {
        let path = options.cloud_config.to_string_lossy();
        report.add(Check("config.service", &path).warning(difference));
    }
}

pub fn config(options: &Options, report: &Report) -> Option<Config> {
    let path = options.cloud_config.display().to_string();
    let check = Check("config.file", &path);
    let loaded = options.load_config();
    let loaded = loaded
        .map_err(|error| report.add(check.failure(error)))
        .ok()?;
    let clusters = loaded.config.clusters.iter();
    let regions: Vec<_> = clusters.map(|cluster| cluster.region.as_str()).collect();
    report.add(check.ok(format!(
        "{path} is valid, for region {}",
        regions.join(", ")
    )));
    for warning in &loaded.warnings {
        report.add(check.warning(warning.clone()));
    }
    exposed("config.mode", &loaded.secret_files, report);
    let config = std::slice::from_ref(&options.cloud_config);
    locked("config.mode", config, &loaded.named_files, report);
    Some(loaded.config)
}

pub async fn kubeconfig(options: &Options, offline: bool, report: &Report) -> Option<Api> {
    let source = options.find_kubeconfig();
    let name = source.name();
    let check = Check("kubeconfig.file", &name);
    let complain = |error: Error| {
        // The controller waits for a kubeconfig, so a reload without one is no mistake.
        let level = match error {
            Error::Missing(..) if offline => Level::Warning,
            _ => Level::Failure,
        };
        report.add(check.problem(level, error.into()));
    };
    let settings = source.load().await.map_err(complain).ok()?;
    let api = if offline && settings.auth_info.exec.is_some() {
        report.add(check.ok(format!("{name} is valid, but its exec plugin was not run")));
        None
    } else {
        let api = source.connect().await.map_err(complain).ok()?;
        report.add(check.ok(format!("{name} is valid, for {}", api.server)));
        Some(api)
    };
    expiry::kubeconfig(&source, &settings.auth_info, report);
    exposed("kubeconfig.mode", &source.secret_files(), report);
    let named = source.named_files();
    locked("kubeconfig.mode", source.paths(), &named, report);
    api
}

fn exposed(check: &'static str, paths: &[PathBuf], report: &Report) {
    for path in paths {
        if let Some(warning) = service::warn_if_exposed(path) {
            report.add(Check(check, &path.to_string_lossy()).warning(warning));
        }
    }
}

/// Files elsewhere, such as an admin's own kubeconfig, are not the service's to read.
fn locked(check: &'static str, files: &[PathBuf], named: &[PathBuf], report: &Report) {
    let own = files.iter().find(|file| service::is_in_its_folder(file));
    let own = own.and_then(|file| std::path::absolute(file).ok());
    let Some(home) = own.as_ref().and_then(|file| file.parent()) else {
        return;
    };
    for path in BTreeSet::from_iter(files.iter().chain(named)) {
        if let Some(warning) = service::warn_if_locked_out(path, home) {
            report.add(Check(check, &path.to_string_lossy()).warning(warning));
        }
    }
}
