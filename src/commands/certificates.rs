//! The pending requests for serving certificates, as the controller would judge them now.

use super::progress::Progress;
use super::verdicts::Judge;
use crate::config::Config;
use crate::controller::judge_requests;
use crate::kubernetes::{Api, ApiError};
use crate::model::{NodeView, SigningRequest};
use crate::plan::certificates::Doubt;

/// One verdict for each request. Without any, nothing is read.
pub async fn judge(
    api: &Api,
    config: &Config,
    requests: &[&SigningRequest],
    progress: &Progress,
) -> Result<Vec<Result<(), Doubt>>, ApiError> {
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let nodes = api.list_nodes().await?;
    // The other Nodes' guests may hold an address. A silent Node's verdict would take long.
    let asks = |node: &NodeView| requests.iter().any(|it| it.node() == Some(&node.name));
    let mut judge = Judge::new(api, config, &nodes, |node| node.is_ready() || asks(node));
    judge.finish(progress).await;
    Ok(judge_requests(api, &judge.driver, requests).await)
}
