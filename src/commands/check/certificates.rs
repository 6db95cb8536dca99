//! The kubelets' serving certificates: which requests are pending, why, and who else approves them.

use std::collections::BTreeSet;

use super::kubernetes::failed;
use super::report::{Check, Report};
use crate::config::Config;
use crate::controller::{Driver, judge_requests};
use crate::kubernetes::{Api, ApiError};
use crate::model::text::count;
use crate::model::{Approval, NewestRequests, Problem, SigningRequest};

/// The reason that `kubectl certificate approve` gives.
const BY_HAND: &str = "KubectlApprove";

/// `driver` has looked up the Nodes.
pub async fn check(api: &Api, config: &Config, driver: &mut Driver, report: &Report) {
    match examine(api, config, driver, report).await {
        // A missing right has its own finding, and with the key off, none is needed.
        Ok(()) | Err(ApiError::Forbidden(_)) => {}
        Err(_) if !config.certificates.approve => {}
        Err(error) => report.add(failed(Check("certificates.list", &api.server), &error)),
    }
}

async fn examine(
    api: &Api,
    config: &Config,
    driver: &mut Driver,
    report: &Report,
) -> Result<(), ApiError> {
    let (mut newest, mut approvers) = (NewestRequests::default(), BTreeSet::new());
    let keep = |request: SigningRequest| {
        if let Approval::Approved(reason) = &request.approval {
            approvers.insert(reason.clone());
        }
        newest.insert(request);
    };
    api.list_signing_requests(keep).await?;
    let pending = Vec::from_iter(newest.pending().cloned());
    let (grant, reload) = (report.instance.grant(), report.instance.reload());

    if !config.certificates.approve {
        if !pending.is_empty() {
            let requests = count(pending.len(), "request");
            let problem = Problem::new(
                format!("nobody has approved {requests} for a kubelet's serving certificate"),
                format!(
                    "add `certificates: {{approve: true}}` to the config, and run `{grant}` and `{reload}`"
                ),
            );
            report.add(Check("certificates.approve", &api.server).warning(problem));
        }
        return Ok(());
    }

    approvers.retain(|reason| ![SigningRequest::OUR_REASON, BY_HAND].contains(&&**reason));
    for reason in &approvers {
        report.add(Check("certificates.approver", reason).warning(Problem::new(
            format!("something else approves kubelets' requests too, giving the reason {reason:?}"),
            "uninstall it: a request needs only one approval, so the laxest approver decides. This \
             warning ends when Kubernetes drops those requests, an hour or more later",
        )));
    }
    if pending.is_empty() {
        let fine = "no kubelet waits for its serving certificate";
        report.add(Check("certificates.list", &api.server).ok(fine));
    }
    let verdicts = judge_requests(api, driver, &pending).await;
    for (request, verdict) in pending.iter().zip(verdicts) {
        let problem = match verdict {
            Err(doubt) => doubt.problem(request),
            Ok(_) => Problem::new(
                format!(
                    "certificate request {} passes every rule, and is still pending",
                    request.name
                ),
                format!(
                    "if the Node has a CertificatePending Event, that says why. If not, start the \
                     controller, or give the one that leads this config, and there run: {reload}"
                ),
            ),
        };
        let sender = request.node().unwrap_or(&request.requester);
        report.add(Check("certificates.pending", &request.name).warning(problem.within(sender)));
    }
    Ok(())
}
