//! What went wrong with a request, and what to do about it.

use ureq::Error;

use super::auth::Auth;
use super::distrust;
use super::request::{MIB, Request};
use super::wire::{Flaw, printable};
use crate::model::FailureKind::{BadReply, Forbidden, Rejected, Tls, Unreachable};
use crate::model::{Failure, FailureKind, Problem};
use crate::tls::Untrusted;

const CHECK_HOST: &str = "check that the host is up and that its port can be reached";
const CHECK_URL: &str = "check that the URL is that of the Proxmox API, on port 8006";

/// A [`Failure`], with what the client itself needs to decide on a second try.
pub struct Fault {
    pub kind: FaultKind,
    pub failure: Failure,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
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

/// The URL as people write it.
pub fn short_url(url: &str) -> &str {
    url.strip_suffix("/api2/json").unwrap_or(url)
}

impl Fault {
    pub fn new(url: &str, kind: FailureKind, problem: Problem) -> Self {
        Self {
            kind: FaultKind::Other,
            failure: Failure::with(kind, problem.within(short_url(url))),
        }
    }

    pub fn closed(url: &str) -> Self {
        let problem = Problem::new(
            "the connection was closed between two requests that must reach the same host",
            "if a proxy stands in between, turn on its keep-alive, or list the hosts themselves \
             in `urls`",
        );
        Self::new(url, Unreachable, problem).because(FaultKind::Closed)
    }

    pub fn bad_reply(url: &str, request: &Request, flaw: Flaw) -> Self {
        let problem = Problem {
            what: format!("the reply to {} {}", request.path, flaw.what),
            fix: flaw.fix.map(String::from),
        };
        Self::new(url, BadReply, problem)
    }

    /// `answer` is the status with Proxmox's own explanation, already fit to print.
    pub fn status(url: &str, request: &Request, status: u16, answer: &str, auth: &Auth) -> Self {
        let path = &request.path;
        let new = |kind, what: String, fix: &str| Self::new(url, kind, Problem::new(what, fix));
        let gave = format!("{path} gave {answer}");
        let fault = match (status, &request.host) {
            (401, _) => {
                let what = "the credentials were rejected (401)".into();
                new(Rejected, what, &auth.remedy())
            }
            // The token may well have it on /.
            (403, Some(_)) if request.privilege == "VM.Audit" => {
                let fix = format!(
                    "if the guest still exists, check that no permission on it or on its pool \
                     takes VM.Audit from {}",
                    auth.grantee()
                );
                new(Forbidden, format!("{path} was refused ({answer})"), &fix)
            }
            (403, _) => {
                let fix = format!("grant {} on / to {}", request.privilege, auth.grantee());
                new(Forbidden, format!("{path} was refused ({answer})"), &fix)
            }
            (596, Some(host)) if answer.contains("certificate") => Self::forwarded(
                format!("host {host} has a certificate that its cluster does not accept"),
                url,
                format!(
                    "add the URL of {host} to `urls`, or run `pvecm updatecerts --force && \
                     systemctl restart pveproxy` on {host}"
                ),
            ),
            (595..=599, Some(host)) => Self::silent_host(url, host),
            (595..=599, None) => {
                let fix = "on that host, run: systemctl status pvedaemon";
                new(Unreachable, gave, fix)
            }
            (300..=399 | 404, _) => new(BadReply, gave, CHECK_URL),
            (_, None) => {
                let fix = "on that host, run: systemctl status pve-cluster pveproxy";
                new(BadReply, gave, fix)
            }
            // About one guest, so Proxmox's own words say it best.
            (_, Some(_)) => Self::new(url, BadReply, Problem::without_fix(gave)),
        };
        fault.because(FaultKind::Status(status))
    }

    /// An error page that Proxmox did not write, so no right of the token's can mend it.
    pub fn proxy(url: &str, request: &Request, answer: &str) -> Self {
        let problem = Problem::new(
            format!(
                "a proxy or login page in front of Proxmox answered {} with {answer}",
                request.path
            ),
            "make it pass /api2/json on to Proxmox without a login of its own, or list the hosts \
             themselves in `urls`, on port 8006",
        );
        Self::new(url, BadReply, problem)
    }

    /// `connected` is whether the URL's own host took the connection.
    pub fn transport(url: &str, request: &Request, error: &Error, connected: bool) -> Self {
        let (kind, what, fix) = match (error, &request.host) {
            (Error::Timeout(_), Some(host)) if connected => return Self::silent_host(url, host),
            (Error::Timeout(_), _) => {
                let what = format!("no reply within {} s", request.deadline.as_secs());
                (Unreachable, what, CHECK_HOST)
            }
            (Error::HostNotFound, _) => (
                Unreachable,
                "the name does not resolve".into(),
                "check DNS, or put the host's address in the URL",
            ),
            (Error::BodyExceedsLimit(limit), _) => {
                let (path, limit) = (&request.path, limit / MIB);
                let what = format!("the reply to {path} exceeds the limit of {limit} MiB");
                return Self::new(url, BadReply, Problem::without_fix(what));
            }
            (Error::Http(_), _) => (
                BadReply,
                "the URL or the credentials hold a character that HTTP does not allow".into(),
                "type them again",
            ),
            (Error::Tls(why), _) => (Tls, (*why).into(), CHECK_URL),
            (Error::Rustls(error), _) => return Self::tls(url, error),
            (Error::Io(error), _) => match error.get_ref().and_then(|it| it.downcast_ref()) {
                Some(error) => return Self::tls(url, error),
                None => (Unreachable, error.kind().to_string(), CHECK_HOST),
            },
            (error, _) => {
                let what = format!("no HTTP reply ({})", printable(&error.to_string()));
                (BadReply, what, CHECK_URL)
            }
        };
        Self::new(url, kind, Problem::new(what, fix))
    }

    pub fn tls(url: &str, error: &rustls::Error) -> Self {
        let explained = Untrusted::find(error).as_ref().map(distrust::explain);
        let unexplained = || Problem::new(format!("TLS failed ({error})"), CHECK_URL);
        Self::new(url, Tls, explained.unwrap_or_else(unexplained))
    }

    /// Whether a host said that it could not pass the request on.
    pub fn is_from_forwarding(&self) -> bool {
        matches!(self.kind, FaultKind::Status(595..=599))
    }

    /// The same words for every path and every way of not answering, so that it is said once.
    fn silent_host(url: &str, host: &str) -> Self {
        let fix = format!("check that {host} is up and that its pveproxy and pvedaemon run");
        Self::forwarded(format!("host {host} does not answer"), url, fix)
    }

    /// The fault is that of the guest's host, not of the one that passed the request on.
    fn forwarded(what: String, url: &str, fix: String) -> Self {
        let problem = Problem::new(format!("{what} (asked through {})", short_url(url)), fix);
        Self {
            kind: FaultKind::Other,
            failure: Failure::with(Unreachable, problem),
        }
    }

    fn because(self, kind: FaultKind) -> Self {
        Self { kind, ..self }
    }
}
