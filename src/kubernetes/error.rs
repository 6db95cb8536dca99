//! Why a request to the API server failed, sorted by what to do about it.

use std::error::Error;
use std::fmt;

use kube::core::Status;

use crate::model::Problem;

const LONGEST_MESSAGE: usize = 400;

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

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        self.namespace
            .map_or(Ok(()), |namespace| write!(f, " in {namespace}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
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
        let causes = status.details.iter().flat_map(|details| &details.causes);
        let causes = causes.map(|cause| &cause.message);
        let causes = causes.filter(|cause| !status.message.contains(*cause));
        let words = [&status.message].into_iter().chain(causes);
        let words: Vec<_> = words.flat_map(|text| text.split_whitespace()).collect();
        let message: String = words.join(" ").chars().take(LONGEST_MESSAGE).collect();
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
                    "apply the manifest that `proxmox-ccm setup kubernetes` prints",
                ))
            }
            400 | 403 | 422 if is_status => Self::Invalid(Problem::without_fix(format!(
                "the API server refuses to {rule}: {message}"
            ))),
            500.. if is_status => Self::Failing(Problem::without_fix(format!(
                "the API server {server} fails to {rule}: {message}"
            ))),
            code => Self::unreachable(server, format_args!("it answers with status {code}"), None),
        }
    }

    fn of_transport(error: &kube::Error, server: &str) -> Self {
        let causes = || std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
        // The text of such an error can hold a plugin's output, token and all.
        if causes().any(|cause| cause.is::<kube::client::AuthError>()) {
            let why = "the kubeconfig's exec plugin or auth provider gave no credentials";
            return Self::unreachable(server, why, Some("run the plugin by hand to see why"));
        }
        let cause = causes().last().map(ToString::to_string).unwrap_or_default();
        if cause.contains("received fatal alert") {
            Self::rejected(server)
        } else if cause.contains("invalid peer certificate") {
            let fix = "check the kubeconfig's server and certificate-authority";
            Self::unreachable(server, cause, Some(fix))
        } else {
            Self::unreachable(server, cause, None)
        }
    }

    fn rejected(server: &str) -> Self {
        Self::Rejected(Problem::new(
            format!("credentials rejected by the API server {server}"),
            "if they expired or the cluster was rebuilt, write a new kubeconfig with \
             `proxmox-ccm setup kubernetes`",
        ))
    }

    pub(super) fn timed_out(server: &str) -> Self {
        Self::unreachable(server, "no reply in time", None)
    }

    pub(super) fn strange_reply(server: &str) -> Self {
        let fix = "check the kubeconfig's server";
        Self::unreachable(server, "the reply is not Kubernetes'", Some(fix))
    }

    fn unreachable(server: &str, why: impl fmt::Display, fix: Option<&str>) -> Self {
        Self::Unreachable(Problem {
            what: format!("the API server {server} is unreachable: {why}"),
            fix: fix.map(String::from),
        })
    }

    pub fn problem(&self) -> Problem {
        match self {
            Self::Conflict => Problem::without_fix("the object was changed meanwhile"),
            Self::NotFound => Problem::without_fix("the API server has no such object"),
            Self::Expired => Problem::without_fix("the watch has fallen behind"),
            Self::NotLeader => Problem::without_fix("this instance no longer leads"),
            Self::TooManyRequests(message) => {
                Problem::without_fix(format!("the API server asks to try later: {message}"))
            }
            Self::Rejected(problem)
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
            Self::Forbidden(_) => "an RBAC rule is missing",
            Self::Unreachable(_) => "API server unreachable",
            Self::Failing(_) | Self::TooManyRequests(_) => "API server answers with errors",
            _ => "API server refuses requests",
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}

impl Error for ApiError {}
