//! The calls to one URL, over connections that are kept for a moment.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustls::ClientConfig;

use super::auth::Auth;
use super::fault::{Fault, FaultKind};
use super::link::{HttpLink, HttpReply};
use super::request::Request;
use super::session::{Observer, Session};
use super::wire::{self, Parsed, Privileges};
use crate::model::{Failure, HaGroups, Listing, QuorumFlag, Url};
use crate::sync::lock;
use crate::tls::Certificate;

/// Proxmox closes a connection after 5 s without a request.
const KEEP_IDLE: Duration = Duration::from_secs(3);
const MAX_IDLE_LINKS: usize = 2;
const REMEMBER_HA_SOURCE: Duration = Duration::from_secs(3600);

/// What the endpoints of one region have in common.
pub(super) struct RegionAccess {
    pub auth: Auth,
    pub tls: Result<Arc<ClientConfig>, rustls::Error>,
    pub observer: Observer,
}

/// One of a region's URLs. Its calls never turn to another.
pub struct Endpoint {
    url: Url,
    shared: Arc<RegionAccess>,
    idle: Mutex<Vec<(HttpLink, Instant)>>,
    ha_source: Mutex<Option<(HaSource, Instant)>>,
}

/// The only one of the two that a host was last seen to have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HaSource {
    Groups,
    Rules,
}

impl Endpoint {
    pub(super) fn new(url: &str, shared: Arc<RegionAccess>) -> Self {
        Self {
            url: url.into(),
            shared,
            idle: Mutex::default(),
            ha_source: Mutex::default(),
        }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The host's version, such as `8.4.1`, and the certificate that it showed.
    pub fn version(&self) -> Result<(String, Option<Certificate>), Failure> {
        Ok(self.call(|session| {
            let version = session.get(&Request::version(), wire::version)?;
            Ok((version, session.link.certificate()))
        })?)
    }

    /// What the credentials may do.
    pub fn privileges(&self) -> Result<Privileges, Failure> {
        self.get(&Request::privileges(), wire::privileges)
    }

    /// When the token or its user expires. `None` if neither does, or if the token may not know:
    /// it needs `Sys.Audit` to see itself.
    pub fn credentials_expire(&self) -> Result<Option<Timestamp>, Failure> {
        let id = self.shared.auth.credentials.id();
        self.get(&Request::users(), |body| wire::expiry(body, id))
    }

    pub fn listing(&self, ask_quorum: bool) -> Result<Listing, Failure> {
        if !ask_quorum {
            return Ok(self.call(|session| self.list(session, QuorumFlag::NotAsked))?);
        }
        let (listing, session) = self.connect()?;
        self.keep(session.link);
        Ok(listing)
    }

    /// Quorum and listing from a new connection, which is far from Proxmox's limit of requests.
    pub(super) fn connect(&self) -> Result<(Listing, Session<'_>), Failure> {
        Ok(self.with_retries(None, |session| {
            let quorum = session.ask(&Request::quorum(), |reply| match reply.status {
                200 => Some(wire::quorum(&reply.body)),
                403 => Some(Ok(QuorumFlag::Unreadable)),
                _ => None,
            })?;
            if quorum == QuorumFlag::Unreadable {
                session.link = self.new_link()?;
            }
            self.list(session, quorum)
        })?)
    }

    fn list(&self, session: &mut Session<'_>, quorum: QuorumFlag) -> Result<Listing, Fault> {
        session.get(&Request::listing(), |body| {
            wire::listing(body, self.url.clone(), quorum.clone())
        })
    }

    pub(super) fn ha_groups(&self) -> Result<HaGroups, Failure> {
        let known = *lock(&self.ha_source);
        let known = known.filter(|(_, since)| since.elapsed() < REMEMBER_HA_SOURCE);
        let known = known.map(|(source, _)| source);
        let learn = |source| *lock(&self.ha_source) = Some((source, Instant::now()));
        // A handler's own 500 has a body; the one for a cluster database that is down has none.
        let migrated =
            |reply: &HttpReply| reply.status == 500 && wire::message(&reply.body).is_some();
        let absent = |reply: &HttpReply| reply.status == 501;
        let groups = || self.get_unless(&Request::ha_groups(), wire::ha_groups, migrated);

        if known == Some(HaSource::Groups)
            && let Some(groups) = groups()?
        {
            return Ok(groups);
        }
        let Some(rules) = self.get_unless(&Request::ha_rules(), wire::ha_rules, absent)? else {
            learn(HaSource::Groups);
            return self.get(&Request::ha_groups(), wire::ha_groups);
        };
        if known == Some(HaSource::Rules) {
            return Ok(rules);
        }
        // Until an upgraded cluster migrates its groups, those that no guest uses have no rule.
        let mut all = groups()?.unwrap_or_else(|| {
            learn(HaSource::Rules);
            HaGroups::new()
        });
        all.extend(rules);
        Ok(all)
    }

    pub(super) fn get<T>(
        &self,
        request: &Request,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Result<T, Failure> {
        Ok(self.try_get(request, parse)?)
    }

    pub(super) fn try_get<T>(
        &self,
        request: &Request,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Result<T, Fault> {
        self.call(|session| session.get(request, &parse))
    }

    fn get_unless<T>(
        &self,
        request: &Request,
        parse: impl Fn(&[u8]) -> Parsed<T>,
        unavailable: impl Fn(&HttpReply) -> bool,
    ) -> Result<Option<T>, Failure> {
        Ok(self.call(|session| {
            session.ask(request, |reply| match reply.status {
                200 => Some(parse(&reply.body).map(Some)),
                _ => unavailable(reply).then_some(Ok(None)),
            })
        })?)
    }

    fn call<T>(&self, work: impl Fn(&mut Session<'_>) -> Result<T, Fault>) -> Result<T, Fault> {
        let (value, session) = self.with_retries(self.take_idle(), work)?;
        self.keep(session.link);
        Ok(value)
    }

    /// Starts `work` again on a new connection: once if the old one was closed under it, and once
    /// if a ticket was rejected.
    fn with_retries<T>(
        &self,
        mut link: Option<HttpLink>,
        work: impl Fn(&mut Session<'_>) -> Result<T, Fault>,
    ) -> Result<(T, Session<'_>), Fault> {
        let RegionAccess { auth, observer, .. } = &*self.shared;
        let (mut reconnected, mut renewed) = (false, false);
        loop {
            let mut session = Session {
                url: &self.url,
                auth,
                observer,
                link: link.take().map_or_else(|| self.new_link(), Ok)?,
                ticket: None,
            };
            match work(&mut session) {
                Ok(value) => return Ok((value, session)),
                Err(fault) => match fault.kind {
                    FaultKind::Closed if !reconnected => reconnected = true,
                    FaultKind::Status(401) if !renewed && session.ticket.is_some() => {
                        auth.drop_ticket();
                        renewed = true;
                    }
                    _ => return Err(fault),
                },
            }
        }
    }

    fn new_link(&self) -> Result<HttpLink, Fault> {
        match &self.shared.tls {
            Ok(tls) => Ok(HttpLink::new(tls.clone())),
            Err(error) => Err(Fault::tls(&self.url, error)),
        }
    }

    fn take_idle(&self) -> Option<HttpLink> {
        let mut idle = lock(&self.idle);
        idle.retain(|(_, since)| since.elapsed() < KEEP_IDLE);
        idle.pop().map(|(link, _)| link)
    }

    fn keep(&self, link: HttpLink) {
        let mut idle = lock(&self.idle);
        if idle.len() == MAX_IDLE_LINKS {
            idle.remove(0);
        }
        idle.push((link, Instant::now()));
    }
}
