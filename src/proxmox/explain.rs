//! What went wrong with a request, and what to do about it.

use std::fmt::Display;

use ureq::Error;

use super::auth::Auth;
use super::request::{MIB, Request};
use super::wire::{Flaw, printable};
use crate::model::FailureKind::{BadReply, Forbidden, Rejected, Tls, Unreachable};
use crate::model::{Failure, FailureKind, Problem};
use crate::tls::{Distrust, Untrusted};

const CHECK_HOST: &str = "check that the host is up and that its port can be reached";
const CHECK_URL: &str = "check that the URL is that of the Proxmox API, on port 8006";
const RENEW: &str = "`pvecm updatecerts --force && systemctl restart pveproxy`";

/// The URL as people write it.
pub fn short_url(url: &str) -> &str {
    url.strip_suffix("/api2/json").unwrap_or(url)
}

fn at(url: &str, kind: FailureKind, what: impl Display, fix: impl Display) -> Failure {
    Failure::with(kind, Problem::new(what, fix).within(short_url(url)))
}

pub fn closed(url: &str) -> Failure {
    let what = "the connection was closed between two requests that must reach the same host";
    let fix = "if a proxy stands in between, turn on its keep-alive, or list the hosts themselves \
               in `urls`";
    at(url, Unreachable, what, fix)
}

pub fn bad_reply(url: &str, request: &Request, flaw: Flaw) -> Failure {
    let what = format!(
        "{}: the reply to {} {}",
        short_url(url),
        request.path,
        flaw.what
    );
    let fix = flaw.fix.map(String::from);
    Failure::with(BadReply, Problem { what, fix })
}

/// `answer` is the status with Proxmox's own explanation, already fit to print.
pub fn status(url: &str, request: &Request, status: u16, answer: &str, auth: &Auth) -> Failure {
    let (path, grantee) = (&request.path, auth.grantee());
    let (gave, refused) = (
        format!("{path} gave {answer}"),
        format!("{path} was refused ({answer})"),
    );
    match (status, &request.host) {
        (401, _) => at(
            url,
            Rejected,
            "the credentials were rejected (401)",
            auth.remedy(),
        ),
        // The token may well have it on /.
        (403, Some(_)) if request.privilege == "VM.Audit" => {
            let fix = format!(
                "if the guest still exists, check that no permission on it or on its pool takes \
                 VM.Audit from {grantee}"
            );
            at(url, Forbidden, refused, fix)
        }
        (403, _) => {
            let fix = format!("grant {} on / to {grantee}", request.privilege);
            at(url, Forbidden, refused, fix)
        }
        (596, Some(host)) if answer.contains("certificate") => {
            let what = format!("host {host} has a certificate that its cluster does not accept");
            forwarded(url, what, format!("on {host}, run {RENEW}"))
        }
        (595..=599, Some(host)) => silent_host(url, host),
        (595..=599, None) => {
            let fix = "on that host, run: systemctl status pvedaemon";
            at(url, Unreachable, gave, fix)
        }
        (300..=399 | 404, _) => at(url, BadReply, gave, CHECK_URL),
        (_, None) => {
            let fix = "on that host, run: systemctl status pve-cluster pveproxy";
            at(url, BadReply, gave, fix)
        }
        // About one guest, so Proxmox's own words say it best.
        (_, Some(_)) => Failure::new(BadReply, format!("{}: {gave}", short_url(url))),
    }
}

/// An error page that Proxmox did not write, so no right of the token's can mend it.
pub fn proxy(url: &str, request: &Request, answer: &str) -> Failure {
    let path = &request.path;
    let what = format!("a proxy or login page in front of Proxmox answered {path} with {answer}");
    let fix = "make it pass /api2/json on to Proxmox without a login of its own, or list the hosts \
               themselves in `urls`, on port 8006";
    at(url, BadReply, what, fix)
}

/// `connected` is whether the URL's own host took the connection.
pub fn transport(url: &str, request: &Request, error: &Error, connected: bool) -> Failure {
    match (error, &request.host) {
        (Error::Timeout(_), Some(host)) if connected => silent_host(url, host),
        (Error::Timeout(_), _) => {
            let what = format!("no reply within {} s", request.deadline.as_secs());
            at(url, Unreachable, what, CHECK_HOST)
        }
        (Error::HostNotFound, _) => {
            let fix = "check DNS, or put the host's address in the URL";
            at(url, Unreachable, "the name does not resolve", fix)
        }
        (Error::BodyExceedsLimit(limit), _) => {
            let (url, path, limit) = (short_url(url), &request.path, limit / MIB);
            let what = format!("{url}: the reply to {path} exceeds the limit of {limit} MiB");
            Failure::new(BadReply, what)
        }
        (Error::Http(_), _) => {
            let what = "the URL or the credentials hold a character that HTTP does not allow";
            at(url, BadReply, what, "type them again")
        }
        (Error::Tls(why), _) => at(url, Tls, why, CHECK_URL),
        (Error::Rustls(error), _) => tls(url, error),
        (Error::Io(error), _) => match error.get_ref().and_then(|it| it.downcast_ref()) {
            Some(error) => tls(url, error),
            None => at(url, Unreachable, error.kind(), CHECK_HOST),
        },
        (error, _) => {
            let what = format!("no HTTP reply ({})", printable(&error.to_string()));
            at(url, BadReply, what, CHECK_URL)
        }
    }
}

/// The same words for every path and every way of not answering, so that it is said once.
fn silent_host(url: &str, host: &str) -> Failure {
    let fix = format!("check that {host} is up and that its pveproxy and pvedaemon run");
    forwarded(url, format!("host {host} does not answer"), fix)
}

/// The fault is that of the guest's host, not of the one that passed the request on.
fn forwarded(url: &str, what: String, fix: String) -> Failure {
    let what = format!("{what} (asked through {})", short_url(url));
    Failure::with(Unreachable, Problem::new(what, fix))
}

pub fn tls(url: &str, error: &rustls::Error) -> Failure {
    let Some(untrusted) = Untrusted::find(error) else {
        return at(url, Tls, format!("TLS failed ({error})"), CHECK_URL);
    };
    let fix = match &untrusted.why {
        Distrust::Issuer => "set `ca_file` to a copy of the cluster's /etc/pve/pve-root-ca.pem, \
                             or of the CA that signed the host's custom certificate (for a public \
                             CA such as Let's Encrypt, remove `ca_file` and `fingerprints`)"
            .into(),
        Distrust::Name { names, .. } if !names.is_empty() => {
            let names = printable(&names.join(", "));
            format!("put one of its names in the URL ({names})")
        }
        Distrust::Name { .. } | Distrust::Version1 => {
            "give the host a certificate with its name as a subjectAltName".into()
        }
        Distrust::Expired => format!("renew it (the built-in one with {RENEW} on that host)"),
        Distrust::NotYetValid => "correct the clock of this machine or of that host".into(),
        Distrust::Signature => "add the host's own certificate to `ca_file`".into(),
        Distrust::Key => "give the host a certificate with an RSA, P-256 or P-384 key, or go back \
                          to the built-in one with `pvenode cert delete 1` on that host"
            .into(),
    };
    let pin = untrusted.shown.as_ref().map(|shown| {
        format!(
            ", or compare its fingerprint with the Proxmox UI and add it to `fingerprints`: {}",
            shown.fingerprint
        )
    });
    at(url, Tls, &untrusted, fix + &pin.unwrap_or_default())
}
