//! Why a request to the API server failed, sorted by what to do about it.

use std::error::Error;
use std::fmt;

/// What RBAC has to allow for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule<'a> {
    pub verb: &'a str,
    pub resource: &'a str,
    pub namespace: Option<&'a str>,
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        self.namespace
            .map_or(Ok(()), |namespace| write!(f, " in {namespace}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    #[error("the object was changed meanwhile")]
    Conflict,
    #[error("the API server has no such object")]
    NotFound,
    /// A 410, or a watch that went silent: list again.
    #[error("the watch has fallen behind")]
    Expired,
    #[error("this instance no longer leads")]
    NotLeader,
    #[error(
        "credentials rejected by the API server {0}; if they expired or the cluster was rebuilt, \
         write a new kubeconfig with `proxmox-ccm setup kubernetes`"
    )]
    Rejected(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("the API server refuses the request: {0}")]
    Invalid(String),
    #[error("{0}")]
    Unreachable(String),
}

impl ApiError {
    pub(super) fn new(error: &kube::Error, rule: Rule<'_>, server: &str) -> Self {
        match error {
            kube::Error::Api(status) => {
                let message: String = status.message.chars().take(300).collect();
                match status.code {
                    401 => Self::Rejected(server.into()),
                    // An admission policy answers 403 too, in other words.
                    403 if message.contains(" cannot ") => Self::Forbidden(format!(
                        "the kubeconfig's user lacks the RBAC rule \"{rule}\"; apply the manifest that \
                         `proxmox-ccm setup kubernetes` prints"
                    )),
                    403 => Self::Forbidden(format!("the API server forbids \"{rule}\": {message}")),
                    // A proxy with no route says 404 too, and knows nothing of the object.
                    404 if status.reason == "NotFound" => Self::NotFound,
                    409 => Self::Conflict,
                    410 => Self::Expired,
                    400 | 422 => Self::Invalid(message),
                    code => {
                        Self::unreachable(server, format_args!("it answers with status {code}"))
                    }
                }
            }
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::strange_reply(server),
            _ => Self::of_transport(error, server),
        }
    }

    fn of_transport(error: &kube::Error, server: &str) -> Self {
        let causes = || std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
        // The text of such an error can hold a plugin's output, token and all.
        if causes().any(|cause| cause.is::<kube::client::AuthError>()) {
            return Self::unreachable(
                server,
                "the kubeconfig's exec plugin or auth provider gave no credentials",
            );
        }
        let cause = causes().last().map(ToString::to_string).unwrap_or_default();
        if cause.contains("received fatal alert") {
            Self::Rejected(server.into())
        } else if cause.contains("invalid peer certificate") {
            let remedy = "check the kubeconfig's server and certificate-authority";
            Self::unreachable(server, format_args!("{cause}; {remedy}"))
        } else {
            Self::unreachable(server, cause)
        }
    }

    pub(super) fn timed_out(server: &str) -> Self {
        Self::unreachable(server, "no reply in time")
    }

    pub(super) fn strange_reply(server: &str) -> Self {
        Self::unreachable(
            server,
            "the reply is not Kubernetes'; check the kubeconfig's server",
        )
    }

    fn unreachable(server: &str, why: impl fmt::Display) -> Self {
        Self::Unreachable(format!("the API server {server} is unreachable: {why}"))
    }

    /// A few words for the status line.
    pub fn summary(&self) -> &'static str {
        match self {
            Self::Rejected(_) => "credentials rejected",
            Self::Forbidden(_) => "an RBAC rule is missing",
            Self::Unreachable(_) => "API server unreachable",
            _ => "API server refuses requests",
        }
    }
}
