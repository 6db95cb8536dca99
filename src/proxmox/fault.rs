//! What went wrong with a request, in words that name the remedy.

use ureq::Error;

use super::auth::Auth;
use super::request::{MIB, Request};
use super::wire::printable;
use crate::model::{Failure, FailureKind};

/// A [`Failure`], with what the client itself needs to decide on a second try.
pub struct Fault {
    pub cause: Cause,
    pub failure: Failure,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A connection that had worked was closed.
    Closed,
    Status(u16),
    Other,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        fault.failure
    }
}

impl Fault {
    pub fn new(url: &str, kind: FailureKind, text: &str) -> Self {
        let place = url.strip_suffix("/api2/json").unwrap_or(url);
        Self {
            cause: Cause::Other,
            failure: Failure::new(kind, format!("{place}: {text}")),
        }
    }

    pub fn closed(url: &str) -> Self {
        let text = "the connection was closed between two requests that must reach the same \
                    host. If a proxy stands in between, turn on its keep-alive, or list the \
                    hosts themselves in `urls`";
        Self {
            cause: Cause::Closed,
            ..Self::new(url, FailureKind::Unreachable, text)
        }
    }

    pub fn bad_reply(url: &str, request: &Request, flaw: &str) -> Self {
        let text = format!("the reply to {} {flaw}", request.path);
        Self::new(url, FailureKind::BadReply, &text)
    }

    /// `said` is Proxmox's own explanation, already fit to print.
    pub fn status(url: &str, request: &Request, status: u16, said: &str, auth: &Auth) -> Self {
        let answer = format!("{status} {said}");
        let (path, answer) = (&request.path, answer.trim_end_matches([' ', '.']));
        let (kind, text) = match status {
            401 => (
                FailureKind::Rejected,
                format!("the credentials were rejected (401). {}", auth.remedy()),
            ),
            403 => (
                FailureKind::Forbidden,
                format!(
                    "{path} was refused ({answer}). Grant {} on / to {}",
                    request.privilege,
                    auth.grantee()
                ),
            ),
            595..=599 => (
                FailureKind::Unreachable,
                format!("no answer from the host that serves {path}. Check that it is up"),
            ),
            300..=399 | 404 => (
                FailureKind::BadReply,
                format!("{path} gave {answer}. Check that the URL is that of the Proxmox API"),
            ),
            _ => (FailureKind::BadReply, format!("{path} gave {answer}")),
        };
        Self {
            cause: Cause::Status(status),
            ..Self::new(url, kind, &text)
        }
    }

    pub fn transport(url: &str, request: &Request, error: &Error) -> Self {
        use FailureKind::{BadReply, Tls, Unreachable};
        const CHECK_HOST: &str = "Check that the host is up and that its port can be reached";
        const CHECK_URL: &str = "Check that the URL is that of the Proxmox API, on port 8006";
        let tls = match error {
            Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
            Error::Rustls(error) => Some(error),
            _ => None,
        };
        let (kind, text) = match (error, tls) {
            (_, Some(rustls::Error::General(explained))) => (Tls, explained.clone()),
            (_, Some(error)) => (Tls, format!("TLS failed ({error}). {CHECK_URL}")),
            (Error::Tls(why), _) => (Tls, (*why).into()),
            (Error::Timeout(_), _) => {
                let seconds = request.deadline.as_secs();
                let text = format!("no reply within {seconds} s. {CHECK_HOST}");
                (Unreachable, text)
            }
            (Error::HostNotFound, _) => (
                Unreachable,
                "the name does not resolve. Check DNS, or put the host's address in the URL".into(),
            ),
            (Error::Io(error), _) => (Unreachable, format!("{}. {CHECK_HOST}", error.kind())),
            (Error::BodyExceedsLimit(limit), _) => {
                let flaw = format!("exceeds the limit of {} MiB", limit / MIB);
                return Self::bad_reply(url, request, &flaw);
            }
            (Error::Http(_), _) => (
                BadReply,
                "the URL or the credentials hold a character that HTTP does not allow".into(),
            ),
            (error, _) => {
                let error = printable(&error.to_string());
                (BadReply, format!("no HTTP reply ({error}). {CHECK_URL}"))
            }
        };
        Self::new(url, kind, &text)
    }
}
