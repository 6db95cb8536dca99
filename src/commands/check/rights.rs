//! Asks the API server about each RBAC verb that the controller uses.

use futures_util::future::join_all;

use super::kubernetes::failed;
use super::report::{Check, Level, Report};
use crate::commands::layout::lease_flags;
use crate::commands::rights::{self, GRANT, Right};
use crate::commands::terminal::count;
use crate::config::Config;
use crate::config::Election;
use crate::kubernetes::{Api, Rule};
use crate::model::Problem;

struct NeededRight<'a> {
    rule: Rule<'a>,
    right: &'a Right,
}

pub async fn check(api: &Api, config: &Config, election: &Election, report: &Report) {
    let roles = rights::roles(config, election);
    let needs = rights::used(&roles).map(|(right, namespace)| NeededRight {
        rule: Rule {
            verb: right.verb,
            group: right.group,
            resource: right.resource,
            namespace,
        },
        right,
    });
    let needs: Vec<_> = needs.collect();
    let answers = join_all(
        needs
            .iter()
            .map(|need| api.may(need.rule, need.right.name.as_deref())),
    )
    .await;
    let whole = Check("kubernetes.rights", &api.server);
    let answers: Vec<bool> = match answers.into_iter().collect() {
        Ok(answers) => answers,
        Err(error) => return report.add(failed(whole, &error)),
    };
    if !answers.contains(&false) {
        let rights = count(needs.len(), "right");
        report.add(whole.ok(format!("the kubeconfig's user has all {rights} it needs")));
    }
    for (need, _) in needs.iter().zip(answers).filter(|(_, met)| !met) {
        let rule = need.rule.to_string();
        let (level, loss) = match need.right.loss {
            Some(loss) => (Level::Warning, format!(", so {loss}")),
            None => (Level::Failure, String::new()),
        };
        let flags = lease_flags(election);
        let problem = Problem::new(
            format!("the kubeconfig's user may not {rule}{loss}"),
            format!("run: {GRANT}{flags}"),
        );
        report.add(Check("kubernetes.rights", &rule).problem(level, problem));
    }
}
