//! Events, in the shape that `kubectl describe node` shows.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::json;

use super::{Api, ApiError, Call, Rule, Term};
use crate::model::{EventReason, Notice};
use crate::service::hostname;

/// About five minutes' worth.
const TRIES: u32 = 45;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

impl Api {
    /// A notice is given only once, so this outlasts a busy API server. Failing that, the log
    /// has the same words.
    pub async fn post_event(&self, term: &Term, node: &str, uid: &str, notice: &Notice) {
        let Some(reason) = notice.event else { return };
        // Upstream's names, which people's filters and dashboards know.
        let component = match reason {
            EventReason::DeletingNode
            | EventReason::DeletionHeldBack
            | EventReason::GuestStopped
            | EventReason::OutOfService => "cloud-node-lifecycle-controller",
            _ => "cloud-node-controller",
        };
        let now = jiff::Timestamp::now()
            .strftime("%Y-%m-%dT%H:%M:%SZ")
            .to_string();
        // With a name of our choosing, a retry after a lost reply makes no second Event.
        let stem: String = node.chars().take_while(|c| *c != '.').take(63).collect();
        let name = format!("{stem}-{:016x}", RandomState::new().hash_one(uid));
        let event = json!({
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid},
            "type": if notice.warning { "Warning" } else { "Normal" },
            "reason": reason.to_string(),
            "message": format!("Node {node}: {}", notice.message),
            "source": {"component": component, "host": hostname()},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let rule = Rule {
            verb: "create",
            resource: "events",
            namespace: Some("default"),
        };
        let mut retry = FIRST_RETRY;
        for _ in 0..TRIES {
            let call = Call {
                rule,
                path: "/api/v1/namespaces/default/events".into(),
                body: Some(&event),
            };
            match term.guard(self.call::<IgnoredAny>(call)).await {
                Ok(_) => return self.health.worked("events"),
                Err(error @ (ApiError::Forbidden(_) | ApiError::Invalid(_))) => {
                    return self.health.failed("events", &error);
                }
                // An earlier try went through.
                Err(ApiError::Conflict) if retry > FIRST_RETRY => return,
                Err(ApiError::NotLeader) => return,
                Err(_) => tokio::time::sleep(retry).await,
            }
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }
}
