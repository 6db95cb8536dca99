//! Asking what the kubeconfig's user may do. A review stores nothing.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::api::PostParams;

use super::api::Api;
use super::error::{ApiError, Rule};

impl Api {
    /// `name` narrows it to one object.
    pub async fn may(&self, rule: Rule<'_>, name: Option<&str>) -> Result<bool, ApiError> {
        let (resource, subresource) = rule.resource.split_once('/').unwrap_or((rule.resource, ""));
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(ResourceAttributes {
            verb: Some(rule.verb.into()),
            group: Some(rule.group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: rule.namespace.map(String::from),
            name: name.map(String::from),
            ..ResourceAttributes::default()
        });
        let (reviews, params) = (self.all::<SelfSubjectAccessReview>(), PostParams::default());
        let request = reviews.create(&params, &review);
        let answer = reviews.call("create", request).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}
