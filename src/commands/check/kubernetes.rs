//! The API server, and who holds the Lease.

use super::report::{Check, Finding, Report};
use crate::cli::Options;
use crate::commands::leader::Leader;
use crate::config::Config;
use crate::kubernetes::{Api, ApiError, CHECK_SERVER};

/// Whether it answers and takes the credentials.
pub async fn server(api: &Api, config: &Config, report: &Report) -> bool {
    let check = Check("kubernetes.connection", &api.server);
    let reply = api.version().await;
    report.add(match &reply {
        Ok(version) => check.ok(format!("{} is Kubernetes {version}", api.server)),
        Err(error) => failed(check, error),
    });
    if let Ok(version) = &reply {
        report.add_all(super::floors::kubernetes(config, &api.server, version));
    }
    reply.is_ok()
}

pub fn failed(check: Check<'_>, error: &ApiError) -> Finding {
    let fix = match error {
        ApiError::Unreachable(_) => CHECK_SERVER,
        _ => "if this lasts, look at the API server's log",
    };
    check.failure(error.problem().or_fix(fix))
}

pub async fn lease(api: &Api, options: &Options, report: &Report) {
    let name = format!("{}/{}", options.election.namespace, options.election.name);
    let check = Check("kubernetes.lease", &name);
    report.add(match Leader::find(api, options).await {
        Ok(leader) if leader.is_at_work => check.ok(leader.message),
        Ok(leader) => check.warning(leader.problem()),
        Err(error) => failed(check, &error),
    });
}
