//! Sending the engine's writes and Events.

use tokio::sync::mpsc;
use tracing::debug;

use super::engine::{Outcome, Subject, Write};
use crate::kubernetes::{Api, ApiError, Term};
use crate::model::{Drain, Notice, Update};
use crate::plan::Action;

const MOST_EVENTS_IN_FLIGHT: usize = 4;

pub async fn apply(api: &Api, term: &Term, write: &Write) -> Outcome {
    let Write {
        node,
        resource_version,
        action,
    } = write;
    let patched = |node| Outcome::Patched(Box::new(node));
    let result = match action {
        Action::SetAddresses(addresses) => api
            .set_addresses(term, &node.name, resource_version, addresses)
            .await
            .map(patched),
        Action::Update(update) => api
            .update(term, &node.name, resource_version, &dated(update))
            .await
            .map(patched),
        Action::Delete(_) => api
            .delete(term, &node.name, &node.uid, resource_version)
            .await
            .map(|()| Outcome::Deleted),
    };
    match result.inspect_err(|error| debug!("Node {}: a write failed: {error}", node.name)) {
        Ok(outcome) => outcome,
        // The watch may be behind, or silent.
        Err(ApiError::Conflict) => Outcome::Conflict(api.node(&node.name).await.ok().map(Box::new)),
        Err(ApiError::NotFound) => Outcome::NotFound,
        Err(error @ (ApiError::Forbidden(_) | ApiError::Invalid(_))) => {
            Outcome::Refused(error.to_string())
        }
        Err(error) => Outcome::Failed(error.to_string()),
    }
}

/// The engine has no wall clock, so a drain that it begins gets its time here.
fn dated(update: &Update) -> Update {
    let mut update = update.clone();
    if let Some(Some(drain @ Drain { since: 0, .. })) = &mut update.drain {
        drain.since = jiff::Timestamp::now().as_second();
    }
    update
}

pub async fn post_events(api: Api, term: Term, mut unposted: mpsc::Receiver<(Subject, Notice)>) {
    let mut batch = Vec::new();
    while unposted.recv_many(&mut batch, MOST_EVENTS_IN_FLIGHT).await > 0 {
        let posts = batch
            .iter()
            .map(|(node, notice)| api.post_event(&term, &node.name, &node.uid, notice));
        futures_util::future::join_all(posts).await;
        batch.clear();
    }
}
