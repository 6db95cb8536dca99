//! A Node's pending request for a serving certificate.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::config::Config;
use crate::controller::{Driver, judge_requests};
use crate::kubernetes::{Api, ApiError};
use crate::model::NewestRequests;

#[derive(Serialize)]
pub struct PendingRequest {
    pub name: Box<str>,
    /// Why it stays pending. `None` if a running controller approves it.
    pub reason: Option<String>,
}

impl fmt::Display for PendingRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = self.reason.as_deref();
        let reason = reason.unwrap_or("it passes every rule, so a running controller approves it, or says why not in an Event");
        write!(f, "request {} is pending: {reason}", self.name)
    }
}

/// By Node: that of `only`, or everyone's. `driver` has looked up those Nodes.
pub async fn pending(
    api: &Api,
    config: &Config,
    only: Option<&str>,
    driver: &mut Driver,
) -> Result<BTreeMap<String, PendingRequest>, ApiError> {
    let mut newest = NewestRequests::default();
    if config.certificates.approve {
        api.list_signing_requests(|it| newest.insert(it)).await?;
    }
    let wanted = newest
        .pending()
        .filter(|it| only.is_none() || it.node() == only);
    let requests: Vec<_> = wanted.cloned().collect();
    let verdicts = judge_requests(api, driver, &requests).await;
    let mut by_node = BTreeMap::new();
    for (request, verdict) in requests.iter().zip(verdicts) {
        if let Some(node) = request.node() {
            let (name, reason) = (request.name.clone(), verdict.err().map(|it| it.what()));
            by_node.insert(node.into(), PendingRequest { name, reason });
        }
    }
    Ok(by_node)
}
