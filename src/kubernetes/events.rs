//! Events, in the shape that `kubectl describe node` shows.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::json;

use super::{Api, ApiError, Call, Rule, Term, hostname};
use crate::plan::{EventReason, Notice};

const TRIES: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(100);

impl Api {
    /// Gives up after a few tries: the log has the same words.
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
        let event = json!({
            "metadata": {"generateName": format!("{node}-")},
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
        for attempt in 0..TRIES {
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
                Err(_) => tokio::time::sleep(FIRST_RETRY * 2_u32.pow(attempt)).await,
            }
        }
    }
}
