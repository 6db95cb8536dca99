//! Events, in the shape that `kubectl describe node` shows.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};

use super::api::Api;
use super::term::Term;
use super::{ApiError, patiently};
use crate::model::{EventReason, Notice};
use crate::service::hostname;

const PATIENCE: Duration = Duration::from_secs(300);

impl Api {
    /// A notice is given only once, so this outlasts a busy API server. Failing that, the log
    /// has the same words.
    pub async fn post_event(&self, term: &Term, node: &str, uid: &str, notice: &Notice) {
        let Some(reason) = notice.event else { return };
        let event = node_event(node, uid, reason, notice);
        let events = self.namespaced::<Event>("default").during(term);
        let params = PostParams::default();
        let create = async move || match events.call("create", events.create(&params, &event)).await
        {
            // A conflict is an earlier try that went through.
            Ok(_) | Err(ApiError::Conflict) => Ok(()),
            Err(error) => Err(error),
        };
        let posted = patiently(PATIENCE, create).await;
        if let Err(error @ (ApiError::Forbidden(_) | ApiError::Invalid(_))) = posted {
            self.health.event_refused(&error);
        }
    }
}

fn node_event(node: &str, uid: &str, reason: EventReason, notice: &Notice) -> Event {
    // Upstream's names, which people's filters and dashboards know.
    let component = match reason {
        EventReason::DeletingNode
        | EventReason::DeletionHeldBack
        | EventReason::GuestStopped
        | EventReason::OutOfService => "cloud-node-lifecycle-controller",
        _ => "cloud-node-controller",
    };
    // With a name of our choosing, a retry after a lost reply makes no second Event.
    let stem: String = node.chars().take_while(|c| *c != '.').take(63).collect();
    let now = Time(jiff::Timestamp::now());
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{stem}-{:016x}", RandomState::new().hash_one(uid))),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(node.into()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        },
        type_: Some(if notice.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(reason.to_string()),
        message: Some(format!("Node {node}: {}", notice.message)),
        source: Some(EventSource {
            component: Some(component.into()),
            host: Some(hostname()),
        }),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..Event::default()
    }
}
