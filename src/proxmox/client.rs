//! One region's Proxmox: the calls, over connections that are kept for a moment.

use std::collections::BTreeSet;
use std::iter::from_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::auth::Auth;
use super::failover::{Failover, no_url};
use super::request::Request;
use super::session::{Observer, Session, Shared};
use super::wire::{self, Parsed, Privileges};
use crate::config::Cluster;
use crate::model::{
    Connection, Failure, GuestAddress, GuestConfig, HaGroups, Host, HostAddresses, Listing,
    LiveStatus, ManagerStatus, Place, Proxmox, Url,
};
use crate::sync::lock;
use crate::tls::{self, Certificate};

/// Proxmox closes a connection after 5 s without a request.
const KEEP_IDLE: Duration = Duration::from_secs(3);
/// Once a guest's host has answered at one URL, the others have this long to say otherwise.
const OTHER_URLS_WAIT: Duration = Duration::from_secs(1);

pub struct Client {
    urls: Vec<Url>,
    shared: Arc<Shared>,
    failover: Mutex<Failover>,
    /// Never more than were in use at once.
    idle: Mutex<Vec<(Session, Instant)>>,
    /// Proxmox VE 9 turns HA's groups into rules, for good.
    has_ha_rules: AtomicBool,
}

impl Client {
    pub fn new(cluster: &Cluster, observer: Observer) -> Self {
        Self {
            urls: cluster.urls.iter().map(|url| url.as_str().into()).collect(),
            shared: Arc::new(Shared {
                auth: Auth::new(cluster.credentials.clone()),
                tls: tls::client_config(&cluster.trust, None).map(Arc::new),
                observer,
            }),
            failover: Mutex::new(Failover::new(cluster.region.clone(), cluster.urls.len())),
            idle: Mutex::default(),
            has_ha_rules: AtomicBool::new(false),
        }
    }

    /// For a command, which keeps no metrics.
    pub fn unobserved(cluster: &Cluster) -> Self {
        Self::new(cluster, Arc::new(|_, _, _| {}))
    }

    /// A version such as `8.4.1`, and the certificate that came with it, from the first URL that
    /// takes the credentials. Else the first URL's failure.
    pub fn version(&self) -> Result<(String, Option<Certificate>), Failure> {
        let ask = |session: &mut Session| {
            let version = session.get(&Request::new("getVersion", "/version"), wire::version)?;
            Ok((version, session.certificate()))
        };
        let mut outcomes = (0..self.urls.len()).map(|url| self.call(url, ask));
        let first = outcomes.next().ok_or_else(no_url)?;
        first.or_else(|failure| outcomes.find_map(Result::ok).ok_or(failure))
    }

    /// What the credentials may do.
    pub fn privileges(&self) -> Result<Privileges, Failure> {
        let request = Request::new("getPermissions", "/access/permissions");
        self.get(&request, wire::privileges)
    }

    /// When the token or its user expires. `None` if neither does, or if the token may not know:
    /// it needs `Sys.Audit` to see itself.
    pub fn credentials_expire(&self) -> Result<Option<Timestamp>, Failure> {
        let id = self.shared.auth.credentials.id();
        let request = Request::large("getUsers", "/access/users?full=1");
        self.get(&request, |body| wire::expiry(body, id))
    }

    /// Needs `Sys.Audit`.
    pub fn host_addresses(&self) -> Result<HostAddresses, Failure> {
        let request = Request::new("getClusterStatus", "/cluster/status");
        self.get(&request, wire::host_addresses)
    }

    /// Whether HA moves its guests off a host that shuts down. Needs `Sys.Audit`.
    pub fn migrates_on_shutdown(&self) -> Result<bool, Failure> {
        let request = Request::new("getClusterOptions", "/cluster/options");
        self.get(&request, wire::migrates_on_shutdown)
    }

    /// The hosts that run a `stopall` task. Without `Sys.Audit` none shows.
    pub fn stopping_hosts(&self) -> Result<BTreeSet<Host>, Failure> {
        let request = Request::new("getClusterTasks", "/cluster/tasks");
        self.get(&request, wire::stopping_hosts)
    }

    fn get<T>(&self, request: &Request, parse: impl Fn(&[u8]) -> Parsed<T>) -> Result<T, Failure> {
        self.call(self.current(), |session| session.get(request, &parse))
    }

    fn current(&self) -> usize {
        lock(&self.failover).current
    }

    fn call<T>(
        &self,
        url: usize,
        work: impl Fn(&mut Session) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut session = self.take_idle(url).map_or_else(|| self.open(url), Ok)?;
        let value = session.with_retries(work)?;
        lock(&self.idle).push((session, Instant::now()));
        Ok(value)
    }

    fn take_idle(&self, url: usize) -> Option<Session> {
        let (url, mut idle) = (self.urls.get(url)?, lock(&self.idle));
        idle.retain(|(_, since)| since.elapsed() < KEEP_IDLE);
        let newest = idle.iter().rposition(|(session, _)| session.url == *url)?;
        Some(idle.remove(newest).0)
    }

    fn open(&self, url: usize) -> Result<Session, Failure> {
        Session::new(self.urls.get(url).ok_or_else(no_url)?, &self.shared)
    }

    /// On a new connection, which is far from Proxmox's limit of requests.
    fn list_with_quorum(&self, url: usize) -> Result<(Listing, Session), Failure> {
        let mut session = self.open(url)?;
        Ok((session.with_retries(|it| it.listing(true))?, session))
    }

    fn list(&self, url: usize, ask_quorum: bool) -> Result<Listing, Failure> {
        match ask_quorum {
            true => Ok(self.list_with_quorum(url)?.0),
            false => self.call(url, |session| session.listing(false)),
        }
    }
}

impl Proxmox for Client {
    fn listing(&self, ask_quorum: bool) -> Result<Listing, Failure> {
        let ask = |url| Ok((self.list(url, ask_quorum)?, ()));
        Ok(Failover::best(&self.failover, ask_quorum, Instant::now, ask)?.0)
    }

    fn connect(&self) -> Result<(Listing, Box<dyn Connection + '_>), Failure> {
        let ask = |url| self.list_with_quorum(url);
        let (listing, session) = Failover::best(&self.failover, true, Instant::now, ask)?;
        Ok((listing, Box::new(session)))
    }

    fn retry_failed_url(&self) {
        let list = |url, ask_quorum| self.list(url, ask_quorum);
        Failover::retry(&self.failover, Instant::now, list);
    }

    fn config(&self, guest: &Place) -> Result<GuestConfig, Failure> {
        self.call(self.current(), |session| session.config(guest))
    }

    fn status(&self, guest: &Place) -> Result<LiveStatus, Failure> {
        self.call(self.current(), |session| session.status(guest))
    }

    fn status_at_every_url(&self, guest: &Place) -> Result<LiveStatus, Failure> {
        let (sender, receiver) = mpsc::channel();
        for url in 0..self.urls.len() {
            let (mut session, guest, sender) = (self.open(url)?, guest.clone(), sender.clone());
            std::thread::spawn(move || sender.send(session.with_retries(|it| it.status(&guest))));
        }
        drop(sender);
        let mut answers = Vec::new();
        // Failures may all come from hosts that cannot pass the question on.
        while !answers.iter().any(Result::is_ok)
            && let Ok(answer) = receiver.recv()
        {
            answers.push(answer);
        }
        answers.extend(from_fn(|| receiver.recv_timeout(OTHER_URLS_WAIT).ok()));
        LiveStatus::most_alive(answers).ok_or_else(no_url)?
    }

    fn addresses(&self, guest: &Place) -> Result<Vec<GuestAddress>, Failure> {
        let request = Request::addresses(guest);
        self.get(&request, |body| wire::addresses(body, guest.kind))
    }

    fn ha_groups(&self) -> Result<HaGroups, Failure> {
        let groups = |session: &mut Session| {
            let request = Request::new("getHAGroups", "/cluster/ha/groups");
            session.ask(&request, |status, body| match status {
                200 => Some(wire::ha_groups(body).map(Some)),
                // "Migrated to rules". The 500 of a cluster database that is down has no body.
                500 => wire::message(body).map(|_| Ok(None)),
                _ => None,
            })
        };
        if !self.has_ha_rules.load(Relaxed)
            && let Some(groups) = self.call(self.current(), groups)?
        {
            return Ok(groups);
        }
        let request = Request::new("getHARules", "/cluster/ha/rules");
        let rules = self.get(&request, wire::ha_rules);
        self.has_ha_rules.store(rules.is_ok(), Relaxed);
        rules
    }

    fn manager_status(&self) -> Result<ManagerStatus, Failure> {
        let request = Request::large("getHAManagerStatus", "/cluster/ha/status/manager_status");
        self.get(&request, wire::manager_status)
    }
}
