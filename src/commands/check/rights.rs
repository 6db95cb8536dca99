//! Asks the API server about each RBAC verb that the controller uses. A review stores nothing.

use futures_util::future::join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::api::PostParams;

use super::kubernetes::failed;
use super::report::{Check, Level, Report};
use crate::commands::layout::lease_flags;
use crate::commands::rights::{self, Right};
use crate::commands::terminal::count;
use crate::config::Config;
use crate::config::Election;
use crate::kubernetes::{Api, ApiError, Rule};

struct Need<'a> {
    rule: Rule<'a>,
    right: &'a Right,
}

impl Need<'_> {
    async fn is_met(&self, api: &Api) -> Result<bool, ApiError> {
        let resource = self.rule.resource;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(ResourceAttributes {
            verb: Some(self.rule.verb.into()),
            group: Some(self.rule.group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: self.rule.namespace.map(String::from),
            name: self.right.name.clone(),
            ..ResourceAttributes::default()
        });
        let (reviews, params) = (api.all::<SelfSubjectAccessReview>(), PostParams::default());
        let answer = reviews
            .call("create", reviews.create(&params, &review))
            .await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}

pub async fn check(api: &Api, config: &Config, election: &Election, report: &Report) {
    let roles = rights::roles(config, election);
    let needs = rights::used(&roles).map(|(right, namespace)| Need {
        rule: Rule {
            verb: right.verb,
            group: right.group,
            resource: right.resource,
            namespace,
        },
        right,
    });
    let needs: Vec<_> = needs.collect();
    let answers = join_all(needs.iter().map(|need| need.is_met(api))).await;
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
        let remedy =
            format!("apply the manifest that `proxmox-ccm setup kubernetes{flags}` prints");
        let problem = format!("the kubeconfig's user may not {rule}{loss}; {remedy}");
        report.add(Check("kubernetes.rights", &rule).problem(level, problem));
    }
}
