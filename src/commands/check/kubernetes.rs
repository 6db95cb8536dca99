//! The API server, our rights there, and who holds the Lease.

use futures_util::future::join_all;

use super::report::{Check, Finding, Report};
use crate::cli::Options;
use crate::commands::leader::Leader;
use crate::commands::rights;
use crate::config::{Config, Election};
use crate::kubernetes::{Api, ApiError, CHECK_SERVER};
use crate::model::Problem;
use crate::model::text::count;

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

pub async fn lease(api: &Api, options: &Options, config: &Config, report: &Report) {
    let name = format!("{}/{}", options.election.namespace, options.election.name);
    let check = Check("kubernetes.lease", &name);
    let leader = Leader::find(api, options, config).await;
    for difference in leader.iter().flat_map(|it| &it.differences) {
        report.add(Check("kubernetes.leader", &name).warning(difference.clone()));
    }
    report.add(match leader {
        Ok(leader) if leader.is_at_work => check.ok(leader.message),
        Ok(leader) => check.warning(leader.problem()),
        Err(error) => failed(check, &error),
    });
}

/// Asks about each RBAC verb that the controller uses.
pub async fn rights(api: &Api, config: &Config, election: &Election, report: &Report) {
    let needs = rights::needs(config, election);
    let questions = needs.iter().map(|need| api.may(need.rule, need.name));
    let whole = Check("kubernetes.rights", &api.server);
    let answers: Vec<bool> = match join_all(questions).await.into_iter().collect() {
        Ok(answers) => answers,
        Err(error) => return report.add(failed(whole, &error)),
    };
    if !answers.contains(&false) {
        let rights = count(needs.len(), "right");
        report.add(whole.ok(format!("the kubeconfig's user has all {rights} it needs")));
    }
    let grant = report.instance.grant();
    let lacks = move |rules: &[&str]| {
        let what = format!("the kubeconfig's user may not {}", rules.join(", "));
        Problem::new(
            what,
            format!("run `{grant}`. If that finds a conflict, add --force"),
        )
    };
    for (need, _) in needs.iter().zip(answers).filter(|(_, met)| !met) {
        let rule = need.rule.to_string();
        let check = Check("kubernetes.rights", &rule);
        let finding = match need.loss {
            Some(loss) => check.warning(lacks(&[&format!("{rule}, so {loss}")])),
            None => check.failure(lacks(&[&rule])),
        };
        report.add(finding.together("rights", lacks.clone()));
    }
}
