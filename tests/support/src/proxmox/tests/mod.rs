//! The simulator's own tests, over real HTTPS.

mod api;
mod transport;

use std::time::Duration;

use serde_json::{Value, json};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::*;

const LISTING: &str = "/cluster/resources?type=vm";
const CONFIG: &str = "/nodes/pve2/qemu/101/config?current=1";

fn quick() -> Builder {
    Proxmox::builder().error_delay(Duration::ZERO)
}

/// A cluster in which VM 101 runs on `pve2`, and a client of `pve1`.
fn lab(builder: Builder) -> (Proxmox, Client) {
    let pve = builder.start();
    pve.create(Guest::vm(101, "worker-1").on("pve2"));
    let client = Client::of(&pve, "pve1");
    (pve, client)
}

struct Client {
    agent: ureq::Agent,
    url: String,
    credential: (&'static str, String),
}

impl Client {
    fn of(pve: &Proxmox, host: &str) -> Self {
        Self::new(&pve.ca_pem(), pve.endpoint(host))
    }

    fn new(ca: &str, endpoint: &Endpoint) -> Self {
        let roots = [Certificate::from_pem(ca.as_bytes()).unwrap()];
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::provider())
            .root_certs(RootCerts::new_with_certs(&roots));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(PATIENCE));
        Self {
            agent: config.build().into(),
            url: endpoint.url(),
            credential: (
                "Authorization",
                format!("PVEAPIToken={TOKEN_ID}={TOKEN_SECRET}"),
            ),
        }
    }

    fn try_get(&self, path: &str) -> Result<(u16, String), ureq::Error> {
        let request = self.agent.get(format!("{}{path}", self.url));
        let mut reply = request
            .header(self.credential.0, &self.credential.1)
            .call()?;
        Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
    }

    /// The status and the JSON body, which is `null` when there is none.
    fn get(&self, path: &str) -> (u16, Value) {
        let (status, body) = self.try_get(path).unwrap();
        (status, serde_json::from_str(&body).unwrap_or_default())
    }

    fn status(&self, path: &str) -> u16 {
        self.get(path).0
    }

    #[track_caller]
    fn data(&self, path: &str) -> Value {
        let (status, mut body) = self.get(path);
        assert_eq!(status, 200, "{path}: {body}");
        body["data"].take()
    }

    /// These keys of every row, sorted.
    fn columns(&self, path: &str, keys: &[&str]) -> Value {
        let pick = |row: &Value| keys.iter().map(|key| row[key].clone()).collect();
        let mut rows: Vec<Value> = self
            .data(path)
            .as_array()
            .unwrap()
            .iter()
            .map(pick)
            .collect();
        rows.sort_by_key(Value::to_string);
        json!(rows)
    }

    fn quorum(&self) -> Value {
        self.data("/cluster/ha/status/current")[0]["quorate"].take()
    }
}
