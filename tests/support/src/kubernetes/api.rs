//! A plain client of the API server: paths and JSON values.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

#[derive(Clone)]
pub struct Api {
    pub(super) agent: Agent,
    pub(super) url: String,
    token: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// A string where the body is not JSON.
    pub body: Value,
}

impl Api {
    pub(super) fn new(url: String, ca_pem: &str, token: &str) -> Self {
        let ca = Certificate::from_pem(ca_pem.as_bytes()).expect("our own CA");
        #[expect(deprecated, reason = "ring is the provider that the product uses")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&[ca]))
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(32)
            .max_idle_connections_per_host(32)
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_recv_response(Some(Duration::from_secs(90)))
            .build();
        Self {
            agent: config.into(),
            url,
            token: token.to_owned(),
        }
    }

    /// Any request, with any outcome. A PATCH is a merge patch, and a null body is none.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Result<Reply, ureq::Error> {
        let content_type = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("Authorization", format!("Bearer {}", self.token))
            .header("Content-Type", content_type);
        let mut response = match body {
            Value::Null => self.agent.run(request.body(())?)?,
            _ => self.agent.run(request.body(body.to_string())?)?,
        };
        let bytes = response
            .body_mut()
            .with_config()
            .limit(u64::MAX)
            .read_to_vec()?;
        Ok(Reply {
            status: response.status().as_u16(),
            body: json_or_text(&bytes),
        })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect("GET", path, &Value::Null, &[]).body
    }

    /// `None` if there is no such object.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        let reply = self.expect("GET", path, &Value::Null, &[404]);
        (reply.status != 404).then_some(reply.body)
    }

    /// The items of a collection.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        match self.get(path)["items"].take() {
            Value::Array(items) => items,
            _ => panic!("{path} is not a collection"),
        }
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: &Value) -> Value {
        self.expect("POST", collection, object, &[]).body
    }

    #[track_caller]
    pub fn patch(&self, path: &str, merge_patch: &Value) -> Value {
        self.expect("PATCH", path, merge_patch, &[]).body
    }

    /// Deletes an object, or all of a collection.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.expect("DELETE", path, &Value::Null, &[]);
    }

    /// The events of a collection from now on, each a line of JSON, for at most ten minutes.
    #[track_caller]
    pub fn watch(&self, collection: &str) -> impl Iterator<Item = String> + use<> {
        let list = self.get(&format!("{collection}?limit=1"));
        let version = list["metadata"]["resourceVersion"].as_str().unwrap();
        let query = format!("watch=true&timeoutSeconds=600&resourceVersion={version}");
        let request = self.agent.get(format!("{}{collection}?{query}", self.url));
        let response = request
            .header("Authorization", format!("Bearer {}", self.token))
            .call();
        BufReader::new(response.unwrap().into_body().into_reader())
            .lines()
            .map_while(Result::ok)
    }

    #[track_caller]
    pub(super) fn expect(
        &self,
        method: &str,
        path: &str,
        body: &Value,
        tolerated: &[u16],
    ) -> Reply {
        match self.send(method, path, body) {
            Ok(reply) if reply.status < 300 || tolerated.contains(&reply.status) => reply,
            Ok(reply) => panic!("{method} {path}: {} {}", reply.status, reply.body),
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }
}

pub(super) fn json_or_text(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
}
