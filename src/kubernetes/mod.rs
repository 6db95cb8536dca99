//! The API server: Nodes, Events and the Lease. Every request has a deadline.

mod election;
mod error;
mod events;
mod health;
pub mod kubeconfig;
mod nodes;
mod term;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use http::Method;
use kube::core::WatchEvent;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use election::{Elector, IDENTITY_MARK};
pub use error::{ApiError, Rule};
pub use health::Health;
pub use nodes::Change;
pub use term::Term;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The server ends each watch after this long, so one that goes on has gone silent.
const WATCH_SECONDS: u64 = 25;
const WATCH_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// The server's URL, for messages.
    pub server: Arc<str>,
    pub health: Arc<Health>,
}

/// One request. Its rule is what RBAC has to allow.
pub struct Call<'a> {
    pub rule: Rule<'a>,
    pub path: String,
    pub body: Option<&'a Value>,
}

impl Call<'_> {
    fn request(&self) -> Result<http::Request<Vec<u8>>, ApiError> {
        let (method, content_type) = match self.rule.verb {
            "create" => (Method::POST, "application/json"),
            "update" => (Method::PUT, "application/json"),
            "delete" => (Method::DELETE, "application/json"),
            // A strategic patch would merge addresses by their type.
            "patch" => (Method::PATCH, "application/merge-patch+json"),
            _ => (Method::GET, "application/json"),
        };
        http::Request::builder()
            .method(method)
            .uri(&self.path)
            .header(http::header::CONTENT_TYPE, content_type)
            .body(
                self.body
                    .map(|body| body.to_string().into_bytes())
                    .unwrap_or_default(),
            )
            .map_err(|error| ApiError::Invalid(error.to_string()))
    }
}

impl Api {
    pub async fn call<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, ApiError> {
        self.call_within(TIMEOUT, call).await
    }

    async fn call_within<T: DeserializeOwned>(
        &self,
        limit: Duration,
        call: Call<'_>,
    ) -> Result<T, ApiError> {
        let text = self.fetch(limit, call).await?;
        serde_json::from_str(&text).map_err(|_| ApiError::strange_reply(&self.server))
    }

    async fn fetch(&self, limit: Duration, call: Call<'_>) -> Result<String, ApiError> {
        match tokio::time::timeout(limit, self.client.request_text(call.request()?)).await {
            Ok(reply) => reply.map_err(|error| ApiError::new(&error, call.rule, &self.server)),
            Err(_) => Err(ApiError::timed_out(&self.server)),
        }
    }

    /// Hands each event to `each` until the server ends the watch. `query` ends in `?` or `&`.
    async fn watch<T: Clone + DeserializeOwned>(
        &self,
        rule: Rule<'_>,
        query: &str,
        mut each: impl AsyncFnMut(WatchEvent<T>),
    ) -> Result<(), ApiError> {
        let path = format!("{query}watch=true&timeoutSeconds={WATCH_SECONDS}");
        let request = Call {
            rule,
            path,
            body: None,
        }
        .request()?;
        let failed = |error| ApiError::new(&error, rule, &self.server);
        let follow = async {
            let events = self
                .client
                .request_events::<T>(request)
                .await
                .map_err(failed)?;
            let mut events = std::pin::pin!(events);
            while let Some(event) = events.try_next().await.map_err(failed)? {
                match event {
                    WatchEvent::Error(status) => return Err(failed(kube::Error::Api(status))),
                    event => each(event).await,
                }
            }
            Ok(())
        };
        let limit = Duration::from_secs(WATCH_SECONDS) + WATCH_GRACE;
        tokio::time::timeout(limit, follow)
            .await
            .unwrap_or(Err(ApiError::Expired))
    }
}

fn encode(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}
