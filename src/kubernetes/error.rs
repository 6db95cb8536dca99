//! Why a request to the API server failed, sorted by what to do about it.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use kube::core::Status;

use crate::backoff::retry;
use crate::model::Problem;
use crate::tls::{Distrust, Untrusted};

const LONGEST_MESSAGE: usize = 400;
pub const CHECK_SERVER: &str =
    "check that the cluster is up, and that the kubeconfig's server is its address";

/// What RBAC has to allow for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule<'a> {
    pub verb: &'a str,
    /// Empty for the core group.
    pub group: &'a str,
    /// With any subresource, as in `nodes/status`.
    pub resource: &'a str,
    pub namespace: Option<&'a str>,
}

impl<'a> Rule<'a> {
    /// In the core group, and in every namespace.
    pub const fn core(verb: &'a str, resource: &'a str) -> Self {
        Self {
            verb,
            group: "",
            resource,
            namespace: None,
        }
    }
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        self.namespace
            .map_or(Ok(()), |namespace| write!(f, " in {namespace}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.problem())]
pub enum ApiError {
    Conflict,
    NotFound,
    /// A 410, or a watch that went silent: list again.
    Expired,
    NotLeader,
    /// A 429, with the server's words. For an eviction they name the disruption budget.
    TooManyRequests(String),
    /// The credentials are not accepted.
    Rejected(Problem),
    /// The server's certificate is not accepted.
    Untrusted(Problem),
    /// RBAC lacks a rule.
    Forbidden(Problem),
    /// Validation, a policy or a webhook said no.
    Invalid(Problem),
    /// The server answers with an error of its own, as when a webhook is down.
    Failing(Problem),
    Unreachable(Problem),
}

/// What it takes to put an API server's failures into words.
pub(super) struct Server {
    pub url: Arc<str>,
    /// The command that grants this instance its rights.
    pub setup: String,
    /// Whether the kubeconfig names a CA.
    pub has_ca: bool,
}

impl Server {
    pub fn explain(&self, error: &kube::Error, rule: Rule<'_>) -> ApiError {
        match error {
            kube::Error::Api(status) => self.of_status(status, rule),
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => self.strange_reply(),
            _ => self.of_transport(error),
        }
    }

    fn of_status(&self, status: &Status, rule: Rule<'_>) -> ApiError {
        let message = words_of(status);
        // Anything but a Status may be a proxy's page, which knows nothing of the object.
        let is_status = status.reason != "Failed to parse error data";
        match status.code {
            401 => self.rejected(),
            409 => ApiError::Conflict,
            410 => ApiError::Expired,
            429 => ApiError::TooManyRequests(message),
            404 if status.reason == "NotFound" => ApiError::NotFound,
            // An admission policy answers 403 too, in other words.
            403 if message.contains(&format!("\" cannot {} ", rule.verb)) => {
                ApiError::Forbidden(Problem::new(
                    format!("the kubeconfig's user lacks the RBAC rule \"{rule}\""),
                    self.run_setup(),
                ))
            }
            400 | 403 | 422 if is_status => ApiError::Invalid(Problem::without_fix(format!(
                "the API server refuses to {rule}: {message}"
            ))),
            500.. if is_status => ApiError::Failing(Problem::without_fix(format!(
                "the API server {self} fails to {rule}: {message}"
            ))),
            code => {
                let is_page = message.starts_with('<');
                let said = if is_page { "and a web page" } else { &message };
                let why = format!("it answers with status {code} {said}");
                let fix = "check that the kubeconfig's server is the API server, and not a proxy";
                self.unreachable(why.trim_end(), is_page.then_some(fix))
            }
        }
    }

    fn of_transport(&self, error: &kube::Error) -> ApiError {
        // The text of such an error can hold a plugin's output, token and all.
        if causes(error).any(|it| it.is::<kube::client::AuthError>() || it.is::<Problem>()) {
            return ApiError::Rejected(Problem::new(
                "the kubeconfig's exec plugin or auth provider gave no credentials",
                "run the plugin by hand to see why",
            ));
        }
        if let Some(untrusted) = tls_error(error).and_then(Untrusted::find) {
            return self.untrusted(untrusted.why);
        }
        if is_refused_handshake(error) {
            return self.rejected();
        }
        let cause = causes(error).last().map(ToString::to_string);
        self.unreachable(cause.unwrap_or_default(), Some(CHECK_SERVER))
    }

    fn untrusted(&self, why: Distrust) -> ApiError {
        let fix = match &why {
            Distrust::Issuer if !self.has_ca => {
                return ApiError::Untrusted(Problem::new(
                    format!(
                        "the kubeconfig names no CA, and none of this machine's CAs signed the \
                         certificate of {self}"
                    ),
                    format!(
                        "add the cluster's CA to it, as certificate-authority or \
                         certificate-authority-data, or {}",
                        self.run_setup()
                    ),
                ));
            }
            Distrust::Issuer => {
                return ApiError::Untrusted(Problem::new(
                    format!(
                        "the cluster's CA has changed, or {self} is another cluster: the \
                         kubeconfig's CA did not sign its certificate"
                    ),
                    format!("if the cluster was rebuilt, {}", self.run_setup()),
                ));
            }
            Distrust::Name { names, .. } => format!(
                "put one of its names in the kubeconfig, as server or as tls-server-name: {}",
                names.join(", ")
            ),
            Distrust::Expired | Distrust::NotYetValid => {
                "check this machine's clock, and renew the certificate if that is right".into()
            }
            _ => "give the API server a certificate with an RSA or P-256 key, signed with SHA-256"
                .into(),
        };
        ApiError::Untrusted(Problem::new(format!("the API server {self}: {why}"), fix))
    }

    fn rejected(&self) -> ApiError {
        ApiError::Rejected(Problem::new(
            format!("credentials rejected by the API server {self}"),
            format!(
                "if they expired or the cluster was rebuilt, {}",
                self.run_setup()
            ),
        ))
    }

    pub fn starting(&self, refusal: &Status) -> ApiError {
        ApiError::Failing(Problem::without_fix(format!(
            "the API server {self} is not ready, as when it is starting, and answers: {}",
            words_of(refusal)
        )))
    }

    pub fn timed_out(&self) -> ApiError {
        self.unreachable("no reply in time", Some(CHECK_SERVER))
    }

    pub fn strange_reply(&self) -> ApiError {
        self.unreachable("the reply is not Kubernetes'", Some(CHECK_SERVER))
    }

    fn unreachable(&self, why: impl fmt::Display, fix: Option<&str>) -> ApiError {
        ApiError::Unreachable(Problem {
            what: format!("the API server {self} is unreachable: {why}"),
            fix: fix.map(String::from),
        })
    }

    /// Without --force a role that lacks a rule stays as it is, and so does another user's kubeconfig.
    fn run_setup(&self) -> String {
        let setup = &self.setup;
        format!(
            "run `{setup} --force`, which also writes the kubeconfig anew (add --server if you use it)"
        )
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

impl ApiError {
    pub fn problem(&self) -> Problem {
        match self {
            Self::Conflict => Problem::without_fix("the object was changed meanwhile"),
            Self::NotFound => Problem::without_fix("the API server has no such object"),
            Self::Expired => Problem::without_fix("the watch has fallen behind"),
            Self::NotLeader => Problem::without_fix("this instance no longer leads"),
            Self::TooManyRequests(message) => {
                Problem::without_fix(format!("the API server is busy (429): {message}"))
            }
            Self::Rejected(problem)
            | Self::Untrusted(problem)
            | Self::Forbidden(problem)
            | Self::Invalid(problem)
            | Self::Failing(problem)
            | Self::Unreachable(problem) => problem.clone(),
        }
    }

    /// A few words for the status line.
    pub fn summary(&self) -> &'static str {
        match self {
            Self::Rejected(_) => "credentials rejected",
            Self::Untrusted(_) => "the API server's certificate is not trusted",
            Self::Forbidden(_) => "an RBAC rule is missing",
            Self::Unreachable(_) => "API server unreachable",
            Self::Failing(_) | Self::TooManyRequests(_) => "API server answers with errors",
            _ => "API server refuses requests",
        }
    }
}

/// Outlasts a server that is busy or away, and a write that somebody else's overtook.
pub async fn patiently<T>(
    patience: Duration,
    request: impl AsyncFnMut() -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    use ApiError::{Conflict, Failing, TooManyRequests, Unreachable};
    let may_pass = |reply: &Result<T, ApiError>| {
        matches!(
            reply,
            Err(Conflict | Failing(_) | TooManyRequests(_) | Unreachable(_))
        )
    };
    retry(patience, request, may_pass).await
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        error.problem()
    }
}

/// On one line, with its causes.
fn words_of(status: &Status) -> String {
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let causes = causes.map(|cause| &cause.message);
    let causes = causes.filter(|cause| !status.message.contains(*cause));
    let words = [&status.message].into_iter().chain(causes);
    let words: Vec<_> = words.flat_map(|text| text.split_whitespace()).collect();
    words.join(" ").chars().take(LONGEST_MESSAGE).collect()
}

/// As by a proxy that checks client certificates itself.
pub(super) fn is_refused_handshake(error: &(dyn Error + 'static)) -> bool {
    matches!(tls_error(error), Some(rustls::Error::AlertReceived(_)))
}

fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // An `io::Error` leaves out the error that it wraps.
    std::iter::successors(Some(error), |&error| {
        match error.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as _),
            None => error.source(),
        }
    })
}
