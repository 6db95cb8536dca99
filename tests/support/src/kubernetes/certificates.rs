//! Requests for serving certificates as a kubelet sends them, and its credentials.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use serde_json::{Value, json};

use super::api::json_or_text;
use super::servers::ADMIN_TOKEN;
use super::{ControlPlane, Rights, SIGNING_REQUESTS};
use crate::wait_until;

/// By default, what the Node's own kubelet would send.
#[derive(Clone)]
pub struct SigningRequest {
    pub sender: String,
    pub signer: &'static str,
    pub params: CertificateParams,
}

impl SigningRequest {
    /// Asks for the Node's name, and for `more` names and addresses.
    pub fn new(node: &str, more: &[&str]) -> Self {
        let names = [&node].into_iter().chain(more).map(|name| name.to_string());
        let mut params = CertificateParams::new(Vec::from_iter(names)).unwrap();
        let sender = format!("system:node:{node}");
        let subject = &mut params.distinguished_name;
        subject.push(DnType::OrganizationName, "system:nodes");
        subject.push(DnType::CommonName, &sender);
        Self {
            sender,
            signer: "kubernetes.io/kubelet-serving",
            params,
        }
    }

    fn json(&self) -> Value {
        let request = self.params.serialize_request(&KeyPair::generate().unwrap());
        json!({
            "metadata": {"generateName": "csr-"},
            "spec": {
                "signerName": self.signer,
                "usages": ["digital signature", "server auth"],
                "request": STANDARD.encode(request.unwrap().pem().unwrap()),
            },
        })
    }
}

impl ControlPlane {
    /// Creates the request in its sender's name, and gives the name that it got.
    #[track_caller]
    pub fn request_certificate(&self, request: &SigningRequest) -> String {
        let post = self
            .api()
            .agent
            .post(format!("{}{SIGNING_REQUESTS}", self.url()));
        let reply = post
            .header("Authorization", format!("Bearer {ADMIN_TOKEN}"))
            .header("Impersonate-User", &request.sender)
            .header("Impersonate-Group", "system:nodes")
            // Stands in for the Node authorizer, which this API server runs without.
            .header("Impersonate-Group", "system:masters")
            .header("Content-Type", "application/json")
            .send(request.json().to_string());
        let created = json_or_text(&reply.unwrap().into_body().read_to_vec().unwrap());
        match created["metadata"]["name"].as_str() {
            Some(name) => name.to_owned(),
            None => panic!("the request was not created: {created}"),
        }
    }

    #[track_caller]
    pub fn signing_request(&self, name: &str) -> Value {
        self.api().get(&format!("{SIGNING_REQUESTS}/{name}"))
    }

    /// The types of a request's conditions: none while it is pending.
    #[track_caller]
    pub fn decisions(&self, name: &str) -> Vec<String> {
        let request = self.signing_request(name);
        let conditions = request["status"]["conditions"].as_array();
        let kind = |condition: &Value| condition["type"].as_str().unwrap().to_owned();
        conditions.into_iter().flatten().map(kind).collect()
    }

    #[track_caller]
    pub fn wait_until_approved(&self, name: &str) {
        wait_until(&format!("{name} to be approved"), || {
            self.decisions(name) == ["Approved"]
        });
    }

    /// The text of a kubeconfig with a client certificate for that Node's kubelet.
    pub fn kubelets_kubeconfig(&self, node: &str) -> String {
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, "kubernetes");
        let ca = Issuer::new(ca, KeyPair::from_pem(&self.files().read("ca.key")).unwrap());
        let key = KeyPair::generate().unwrap();
        let certificate = SigningRequest::new(node, &[]).params.signed_by(&key, &ca);
        let credentials = format!(
            "client-certificate-data: {}\n      client-key-data: {}",
            STANDARD.encode(certificate.unwrap().pem()),
            STANDARD.encode(key.serialize_pem()),
        );
        let admins = self.kubeconfig(Rights::Admin).text();
        admins.replace(&format!("token: {ADMIN_TOKEN}"), &credentials)
    }
}
