//! Why a request to the API server failed, sorted by what to do about it.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use kube::core::Status;

use crate::backoff::retry;
use crate::model::Problem;
use crate::tls::{Distrust, Untrusted};

const LONGEST_MESSAGE: usize = 400;
pub const CHECK_SERVER: &str =
    "check that the cluster is up, and that the kubeconfig's server is its address";
/// Without --force a role that lacks a rule stays as it is, and so does another user's kubeconfig.
const SETUP: &str = "`proxmox-ccm setup kubernetes --admin-kubeconfig FILE --apply --force`, which \
    also writes the kubeconfig anew (add any --server and --leader-elect-resource flags that you use)";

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

impl ApiError {
    pub(super) fn new(error: &kube::Error, rule: Rule<'_>, server: &str) -> Self {
        match error {
            kube::Error::Api(status) => Self::of_status(status, rule, server),
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::strange_reply(server),
            _ => Self::of_transport(error, server),
        }
    }

    fn of_status(status: &Status, rule: Rule<'_>, server: &str) -> Self {
        let message = words_of(status);
        // Anything but a Status may be a proxy's page, which knows nothing of the object.
        let is_status = status.reason != "Failed to parse error data";
        match status.code {
            401 => Self::rejected(server),
            409 => Self::Conflict,
            410 => Self::Expired,
            429 => Self::TooManyRequests(message),
            404 if status.reason == "NotFound" => Self::NotFound,
            // An admission policy answers 403 too, in other words.
            403 if message.contains(&format!("\" cannot {} ", rule.verb)) => {
                Self::Forbidden(Problem::new(
                    format!("the kubeconfig's user lacks the RBAC rule \"{rule}\""),
                    format!("run {SETUP}"),
                ))
            }
            400 | 403 | 422 if is_status => Self::Invalid(Problem::without_fix(format!(
                "the API server refuses to {rule}: {message}"
            ))),
            500.. if is_status => Self::Failing(Problem::without_fix(format!(
                "the API server {server} fails to {rule}: {message}"
            ))),
            code => {
                let is_page = message.starts_with('<');
                let said = if is_page { "and a web page" } else { &message };
                let why = format!("it answers with status {code} {said}");
                let fix = "check that the kubeconfig's server is the API server, and not a proxy";
                Self::unreachable(server, why.trim_end(), is_page.then_some(fix))
            }
        }
    }

    fn of_transport(error: &kube::Error, server: &str) -> Self {
        // The text of such an error can hold a plugin's output, token and all.
        if causes(error).any(|it| it.is::<kube::client::AuthError>() || it.is::<Problem>()) {
            return Self::Rejected(Problem::new(
                "the kubeconfig's exec plugin or auth provider gave no credentials",
                "run the plugin by hand to see why",
            ));
        }
        if let Some(untrusted) = tls_error(error).and_then(Untrusted::find) {
            return Self::untrusted(server, untrusted.why);
        }
        if is_refused_handshake(error) {
            return Self::rejected(server);
        }
        let cause = causes(error).last().map(ToString::to_string);
        Self::unreachable(server, cause.unwrap_or_default(), Some(CHECK_SERVER))
    }

    fn untrusted(server: &str, why: Distrust) -> Self {
        let fix = match &why {
            Distrust::Issuer => {
                return Self::Untrusted(Problem::new(
                    format!(
                        "the cluster's CA has changed, or {server} is another cluster: the \
                         kubeconfig's CA did not sign its certificate"
                    ),
                    format!("if the cluster was rebuilt, run {SETUP}"),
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
        Self::Untrusted(Problem::new(format!("the API server {server}: {why}"), fix))
    }

    fn rejected(server: &str) -> Self {
        Self::Rejected(Problem::new(
            format!("credentials rejected by the API server {server}"),
            format!("if they expired or the cluster was rebuilt, run {SETUP}"),
        ))
    }

    pub(super) fn starting(server: &str, refusal: &Status) -> Self {
        Self::Failing(Problem::without_fix(format!(
            "the API server {server} is not ready, as when it is starting, and answers: {}",
            words_of(refusal)
        )))
    }

    pub(super) fn timed_out(server: &str) -> Self {
        Self::unreachable(server, "no reply in time", Some(CHECK_SERVER))
    }

    pub(super) fn strange_reply(server: &str) -> Self {
        Self::unreachable(server, "the reply is not Kubernetes'", Some(CHECK_SERVER))
    }

    fn unreachable(server: &str, why: impl fmt::Display, fix: Option<&str>) -> Self {
        Self::Unreachable(Problem {
            what: format!("the API server {server} is unreachable: {why}"),
            fix: fix.map(Problem::advice),
        })
    }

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
