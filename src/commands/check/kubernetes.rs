//! The API server, and who holds the Lease.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;

use super::report::{Check, Finding, Report};
use crate::cli::Options;
use crate::commands::layout::Layout;
use crate::kubernetes::{Api, ApiError, IDENTITY_MARK};

/// Seconds by which the holder's clock may differ from this machine's.
const CLOCK_SKEW: i64 = 60;

/// Whether it answers and takes the credentials.
pub async fn server(api: &Api, report: &Report) -> bool {
    let check = Check("kubernetes.connection", &api.server);
    let reply = api.version().await;
    report.add(match &reply {
        Ok(version) => check.ok(format!("{} is Kubernetes {version}", api.server)),
        Err(error) => failed(check, error),
    });
    reply.is_ok()
}

pub fn failed(check: Check<'_>, error: &ApiError) -> Finding {
    let fix = match error {
        ApiError::Unreachable(_) => {
            "check that the cluster is up, and that the kubeconfig's server is its address"
        }
        _ => "if this lasts, look at the API server's log",
    };
    check.failure(error.problem().or_fix(fix).to_string())
}

pub async fn lease(api: &Api, options: &Options, report: &Report) {
    let (election, start) = (&options.election, Layout::new(options).start());
    let name = format!("{}/{}", election.namespace, election.name);
    let check = Check("kubernetes.lease", &name);
    if !election.enabled {
        return report.add(check.ok("leader election is off, so only one instance may run"));
    }
    report.add(match api.lease(election).await {
        Ok(lease) => holder(check, lease.spec.unwrap_or_default(), &start),
        Err(ApiError::NotFound) => holder(check, LeaseSpec::default(), &start),
        Err(error) => failed(check, &error),
    });
}

fn holder(check: Check<'_>, spec: LeaseSpec, start: &str) -> Finding {
    let holder = spec.holder_identity.unwrap_or_default();
    if holder.is_empty() {
        return check.warning(format!(
            "nobody holds the Lease, so no controller is at work; run: {start}"
        ));
    }
    let renewed = spec.renew_time.map(|time| time.0);
    let age = renewed.map_or(0, |time| Timestamp::now().duration_since(time).as_secs());
    let duration = i64::from(spec.lease_duration_seconds.unwrap_or_default());
    if age > duration.saturating_add(CLOCK_SKEW) {
        return check.warning(format!(
            "{holder} last renewed the Lease {} min ago, so no controller is at work, or a clock \
             is wrong; run: {start}",
            age / 60
        ));
    }
    match holder.split_once(IDENTITY_MARK) {
        Some((host, _)) => check.ok(format!("proxmox-ccm on {host} holds the Lease")),
        None => check.warning(format!(
            "another kind of controller holds the Lease, as {holder}, so proxmox-ccm stands by; \
             to change over, scale that controller to zero"
        )),
    }
}
