//! Authenticated requests on one connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::auth::{Auth, redact};
use super::fault::Fault;
use super::link::{HttpLink, HttpReply, LinkError};
use super::request::Request;
use super::wire::{self, Parsed};
use crate::config::Credentials;
use crate::model::Secret;

/// Told of every request: its name for the metric label, how long it took and whether it failed.
pub type Observer = Arc<dyn Fn(&'static str, Duration, bool) + Send + Sync>;

pub struct Session<'a> {
    pub url: &'a str,
    pub auth: &'a Auth,
    pub observer: &'a Observer,
    pub link: HttpLink,
    /// The one that this session sends, once it has needed one.
    pub ticket: Option<Secret>,
}

impl Session<'_> {
    /// Reads the body of a 200.
    pub fn get<T>(
        &mut self,
        request: &Request,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Result<T, Fault> {
        self.ask(request, |reply| {
            (reply.status == 200).then(|| parse(&reply.body))
        })
    }

    /// `read` gives `None` for a status that is no answer.
    pub fn ask<T>(
        &mut self,
        request: &Request,
        read: impl Fn(&HttpReply) -> Option<Parsed<T>>,
    ) -> Result<T, Fault> {
        let (name, value) = match &self.auth.credentials {
            Credentials::Token { id, secret } => {
                let value = format!("PVEAPIToken={id}={}", secret.expose());
                ("Authorization", value)
            }
            Credentials::Password { username, password } => {
                let ticket = self.log_in(username, password)?;
                ("Cookie", format!("PVEAuthCookie={}", ticket.expose()))
            }
        };
        self.exchange(request, Some((name, &value)), read)
    }

    /// Two threads may log in at once: that is cheaper than one waiting for the other.
    fn log_in(&mut self, username: &str, password: &Secret) -> Result<Secret, Fault> {
        let known = self.ticket.take();
        let ticket = match known.or_else(|| self.auth.ticket(Instant::now())) {
            Some(ticket) => ticket,
            None => {
                let read =
                    |reply: &HttpReply| (reply.status == 200).then(|| wire::ticket(&reply.body));
                let ticket = self.exchange(&Request::login(username, password), None, read)?;
                self.auth.keep_ticket(ticket.clone());
                ticket
            }
        };
        Ok(self.ticket.insert(ticket).clone())
    }

    fn exchange<T>(
        &mut self,
        request: &Request,
        header: Option<(&str, &str)>,
        read: impl Fn(&HttpReply) -> Option<Parsed<T>>,
    ) -> Result<T, Fault> {
        let started = Instant::now();
        let outcome = match self.link.send(self.url, request, header) {
            // Proxmox closes connections as a matter of course, so this is not counted.
            Err(LinkError::Closed) => return Err(Fault::closed(self.url)),
            Err(LinkError::Http(error)) => Err(Fault::transport(
                self.url,
                request,
                &error,
                self.link.is_connected(),
            )),
            Ok(reply) => match read(&reply) {
                Some(parsed) => parsed.map_err(|flaw| Fault::bad_reply(self.url, request, flaw)),
                None => Err(self.refusal(request, &reply)),
            },
        };
        (self.observer)(request.name, started.elapsed(), outcome.is_err());
        outcome
    }

    fn refusal(&self, request: &Request, reply: &HttpReply) -> Fault {
        let mut said = wire::message(&reply.body).unwrap_or_else(|| reply.reason.clone());
        if let Some(ticket) = &self.ticket {
            said = redact(&said, ticket);
        }
        // Shortened last, since half a secret would not be recognised.
        let said = wire::printable(&self.auth.redact(&said));
        let answer = format!("{} {said}", reply.status);
        let answer = answer.trim_end_matches([' ', '.']);
        match wire::is_foreign(&reply.body) {
            true => Fault::proxy(self.url, request, answer),
            false => Fault::status(self.url, request, reply.status, answer, self.auth),
        }
    }
}
