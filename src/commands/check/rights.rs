//! Asks the API server about each RBAC verb that the controller uses.

use futures_util::future::join_all;

use super::kubernetes::failed;
use super::report::{Check, Level, Report};
use crate::commands::rights;
use crate::config::{Config, Election};
use crate::kubernetes::Api;
use crate::model::Problem;
use crate::model::text::count;

pub async fn check(api: &Api, config: &Config, election: &Election, report: &Report) {
    let roles = rights::roles(config, election);
    let needs = rights::used(&roles);
    let questions = needs
        .iter()
        .map(|(rule, right)| api.may(*rule, right.name.as_deref()));
    let answers = join_all(questions).await;
    let whole = Check("kubernetes.rights", &api.server);
    let answers: Vec<bool> = match answers.into_iter().collect() {
        Ok(answers) => answers,
        Err(error) => return report.add(failed(whole, &error)),
    };
    if !answers.contains(&false) {
        let rights = count(needs.len(), "right");
        report.add(whole.ok(format!("the kubeconfig's user has all {rights} it needs")));
    }
    for ((rule, right), _) in needs.iter().zip(answers).filter(|(_, met)| !met) {
        let rule = rule.to_string();
        let (level, loss) = match right.loss {
            Some(loss) => (Level::Warning, format!(", so {loss}")),
            None => (Level::Failure, String::new()),
        };
        let grant = report.instance.grant();
        let problem = Problem::new(
            format!("the kubeconfig's user may not {rule}{loss}"),
            format!("run `{grant}`. If that finds a conflict, add --force"),
        );
        report.add(Check("kubernetes.rights", &rule).problem(level, problem));
    }
}
