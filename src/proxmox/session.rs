//! Requests on one TCP connection, which is never replaced behind its user's back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::ClientConfig;
use ureq::{Agent, Error, RequestBuilder};

use super::auth::Auth;
use super::dial::Dialler;
use super::explain;
use super::request::Request;
use super::wire::{self, Parsed};
use crate::config::Credentials;
use crate::model::{
    Connection, Failure, FailureKind, GuestConfig, Listing, LiveStatus, Place, QuorumFlag, Secret,
    Url, VmId,
};
use crate::sync::lock;
use crate::tls::Certificate;

/// Told of every request: its name for the metric label, how long it took and whether it failed.
pub type Observer = Arc<dyn Fn(&'static str, Duration, bool) + Send + Sync>;

/// What the sessions of one region have in common.
pub struct Shared {
    pub auth: Auth,
    pub tls: Result<Arc<ClientConfig>, rustls::Error>,
    pub observer: Observer,
}

pub struct Session {
    pub url: Url,
    shared: Arc<Shared>,
    dialler: Dialler,
    agent: Agent,
    has_answered: bool,
    /// The last request failed only because its connection or its ticket was old.
    is_stale: bool,
}

impl Session {
    /// Connects with the first request.
    pub fn new(url: &Url, shared: &Arc<Shared>) -> Result<Self, Failure> {
        let tls = shared.tls.as_ref().map_err(|why| explain::tls(url, why))?;
        let dialler = Dialler::new(tls.clone());
        Ok(Self {
            url: url.clone(),
            shared: shared.clone(),
            agent: dialler.agent(),
            dialler,
            has_answered: false,
            is_stale: false,
        })
    }

    /// Starts `work` again on a new connection, if the old one or the ticket was stale.
    pub fn with_retries<T>(
        &mut self,
        work: impl Fn(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        for _connection_then_ticket in 0..2 {
            match work(self) {
                Err(_) if self.is_stale => *self = Self::new(&self.url, &self.shared)?,
                outcome => return outcome,
            }
        }
        work(self)
    }

    pub fn certificate(&self) -> Option<Certificate> {
        let seen = lock(&self.dialler.seen);
        seen.certificate.as_ref().map(Certificate::new)
    }

    pub fn listing(&mut self, ask_quorum: bool) -> Result<Listing, Failure> {
        let read_flag = |status, body: &[u8]| match status {
            200 => Some(wire::quorum(body)),
            403 => Some(Ok(QuorumFlag::Unreadable)),
            _ => None,
        };
        let quorum = Request::large("getQuorum", "/cluster/ha/status/current");
        let flag = match ask_quorum {
            true => self.ask(&quorum, read_flag)?,
            false => QuorumFlag::NotAsked,
        };
        // The 403 has ended the connection, and nothing was learnt on it.
        if flag == QuorumFlag::Unreadable {
            *self = Self::new(&self.url, &self.shared)?;
        }
        let mut request = Request::large("getClusterResources", "/cluster/resources");
        request.privilege = "VM.Audit";
        let url = self.url.clone();
        self.get(&request, |it| wire::listing(it, url.clone(), flag.clone()))
    }

    pub fn status(&mut self, guest: &Place) -> Result<LiveStatus, Failure> {
        let request = Request::about(guest, "getVmState", "status/current");
        self.get(&request, |body| wire::status(body, guest.vmid))
    }

    /// Reads the body of a 200.
    pub fn get<T>(
        &mut self,
        request: &Request,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Result<T, Failure> {
        self.ask(request, |status, body| (status == 200).then(|| parse(body)))
    }

    /// `read` gives `None` for a status that is no answer.
    pub fn ask<T>(
        &mut self,
        request: &Request,
        read: impl Fn(u16, &[u8]) -> Option<Parsed<T>>,
    ) -> Result<T, Failure> {
        let (ticket, is_new) = self.ticket(request)?;
        let started = Instant::now();
        let outcome = self
            .send(request, ticket.as_ref())
            .and_then(|(status, body)| match read(status, &body) {
                Some(parsed) => parsed.map_err(|flaw| explain::bad_reply(&self.url, request, flaw)),
                None => Err(self.refusal(request, status, &body, ticket.as_ref())),
            });
        // Proxmox closes connections as a matter of course, so that is not counted.
        if !self.is_stale {
            (self.shared.observer)(request.name, started.elapsed(), outcome.is_err());
        }
        let is_rejected = matches!(&outcome, Err(it) if it.kind == FailureKind::Rejected);
        if is_rejected && ticket.is_some() {
            self.shared.auth.drop_ticket();
            self.is_stale = !is_new;
        }
        outcome
    }

    /// The ticket, if the request needs one, and whether it took a login. Two threads may log in
    /// at once: that is cheaper than one waiting for the other.
    fn ticket(&mut self, request: &Request) -> Result<(Option<Secret>, bool), Failure> {
        let auth = &self.shared.auth;
        let login = match (&auth.credentials, auth.ticket(Instant::now())) {
            _ if request.form.is_some() => return Ok((None, false)),
            (Credentials::Password { username, password }, None) => {
                Request::login(username, password)
            }
            (_, known) => return Ok((known, false)),
        };
        let ticket = self.get(&login, wire::ticket)?;
        self.shared.auth.keep_ticket(ticket.clone());
        Ok((Some(ticket), true))
    }

    /// Gives the reply's status and body.
    fn send(
        &mut self,
        request: &Request,
        ticket: Option<&Secret>,
    ) -> Result<(u16, Vec<u8>), Failure> {
        let url = format!("{}{}", self.url, request.path);
        let sent = match &request.form {
            Some(form) => within(request.deadline, self.agent.post(url))
                .content_type("application/x-www-form-urlencoded")
                .send(form.expose()),
            None => {
                let (name, value) = self.shared.auth.header(ticket);
                within(request.deadline, self.agent.get(url).header(name, value)).call()
            }
        };
        self.is_stale = self.has_answered && matches!(sent, Err(Error::Io(_)));
        if self.is_stale {
            return Err(explain::closed(&self.url));
        }
        let connected = lock(&self.dialler.seen).connected;
        let failed = |error| explain::transport(&self.url, request, &error, connected);
        let mut response = sent.map_err(failed)?;
        self.has_answered = true;
        let status = response.status().as_u16();
        let body = response.body_mut().with_config().limit(request.limit);
        match body.read_to_vec() {
            Ok(body) => Ok((status, body)),
            // Older hosts end an error by dropping the connection; the status still stands.
            Err(_) if status != 200 => Ok((status, Vec::new())),
            Err(error) => Err(failed(error)),
        }
    }

    fn refusal(
        &self,
        request: &Request,
        status: u16,
        body: &[u8],
        ticket: Option<&Secret>,
    ) -> Failure {
        let auth = &self.shared.auth;
        let said = wire::message(body).unwrap_or_else(|| self.dialler.reason());
        let said = auth.redact(&said, ticket);
        // Shortened last, since half a secret would not be recognised.
        let answer = format!("{status} {}", wire::printable(&said));
        let answer = answer.trim_end_matches([' ', '.']);
        match wire::is_foreign(body) {
            true => explain::proxy(&self.url, request, answer),
            false => explain::status(&self.url, request, status, answer, auth),
        }
    }
}

fn within<B>(deadline: Duration, request: RequestBuilder<B>) -> RequestBuilder<B> {
    request.config().timeout_global(Some(deadline)).build()
}

impl Connection for Session {
    fn config(&mut self, guest: &Place) -> Result<GuestConfig, Failure> {
        let request = Request::about(guest, "getVMConfig", "config?current=1");
        self.get(&request, |body| wire::config(body, guest.kind))
    }

    fn is_free(&mut self, vmid: VmId) -> Result<bool, Failure> {
        let request = Request::new("getVmInfo", format!("/cluster/nextid?vmid={vmid}"));
        self.ask(&request, |status, body| match status {
            200 => Some(wire::free(body, vmid).map(|()| true)),
            400 => wire::taken(body, vmid).then_some(Ok(false)),
            _ => None,
        })
    }
}
