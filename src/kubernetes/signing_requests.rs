//! Reading, watching and approving the kubelets' requests for serving certificates.

use std::convert::Infallible;

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::api::{ApiResource, PostParams};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc::Sender;

use super::api::{Api, Objects};
use super::error::ApiError;
use super::follow::Watched;
use super::slim::Slim;
use super::term::Term;
use super::x509;
use crate::model::{Approval, SigningRequest};

/// Anyone who may create a request may make it 1 MiB long.
const PAGE_SIZE: u32 = 20;

type SlimRequest = Slim<CertificateSigningRequest, Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    username: Box<str>,
    groups: Vec<Box<str>>,
    usages: Vec<Box<str>>,
    request: ByteString,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    reason: Box<str>,
}

impl Status {
    fn approval(&self) -> Approval {
        let find = |kind| self.conditions.iter().find(|it| it.kind == kind);
        match (find("Denied").or(find("Failed")), find("Approved")) {
            (Some(_), _) => Approval::Refused,
            (None, Some(approved)) => Approval::Approved(approved.reason.clone()),
            (None, None) => Approval::Pending,
        }
    }
}

impl From<SlimRequest> for SigningRequest {
    fn from(request: SlimRequest) -> Self {
        let (metadata, spec) = (request.metadata, request.spec);
        let second = metadata.creation_timestamp.map(|time| time.0.as_second());
        let version = metadata.resource_version.and_then(|it| it.parse().ok());
        Self {
            name: metadata.name.unwrap_or_default().into(),
            uid: metadata.uid.unwrap_or_default().into(),
            created: (second.unwrap_or_default(), version.unwrap_or_default()),
            requester: spec.username,
            groups: spec.groups,
            usages: spec.usages,
            content: x509::request(&spec.request.0),
            approval: request.status.approval(),
        }
    }
}

fn for_our_signer() -> String {
    format!("spec.signerName={}", SigningRequest::SIGNER)
}

impl Api {
    fn signing_requests(&self) -> Objects<SlimRequest> {
        self.all().in_pages_of(PAGE_SIZE)
    }

    pub async fn list_signing_requests(
        &self,
        each: impl FnMut(SigningRequest),
    ) -> Result<(), ApiError> {
        let requests = self.signing_requests();
        requests.list_each(&for_our_signer(), each).await
    }

    pub async fn follow_signing_requests(
        &self,
        changes: Sender<Watched<SigningRequest>>,
    ) -> Infallible {
        (self.signing_requests().follow(&for_our_signer(), changes)).await
    }

    /// False if the request has been decided or replaced meanwhile. Its spec cannot change, so
    /// the same UID means the same request.
    pub async fn approve(&self, term: &Term, name: &str, uid: &str) -> Result<bool, ApiError> {
        // The whole object, so that the update keeps its labels and other people's conditions.
        let requests = self.dynamic(&ApiResource::erase::<CertificateSigningRequest>(&()), None);
        let mut request = requests.call("get", requests.get(name)).await?;
        let status = Status::deserialize(&request.data["status"]);
        let status = status.map_err(|_| self.errors.strange_reply())?;
        if request.metadata.uid.as_deref() != Some(uid) || status.approval() != Approval::Pending {
            return Ok(false);
        }
        let conditions = request.data["status"]["conditions"].as_array();
        let mut conditions = conditions.cloned().unwrap_or_default();
        conditions.push(json!({
            "type": "Approved",
            "status": "True",
            "reason": SigningRequest::OUR_REASON,
            "message": "The Node's guest runs, and nobody else is known to have these names.",
        }));
        request.data["status"] = json!({"conditions": conditions});
        let (approvals, params) = (requests.subresource("approval"), PostParams::default());
        let approvals = approvals.during(term);
        let update = approvals.replace_subresource("approval", name, &params, &request);
        approvals.call("update", update).await.map(|_| true)
    }
}
