//! The Proxmox client of the simulation.
//!
//! A query blocks, and the world has to go on between its requests. So a query is run once for
//! each request: those before are replayed from a tape, one is made, and those after fail unheard.
//! Each run has a copy of the real client's `Failover`, and only that of the last is kept.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Mutex;
use std::time::Instant;

use proxmox_ccm::cache::{Answer, Query};
use proxmox_ccm::controller::ask;
use proxmox_ccm::model::{
    Connection, Failure, FailureKind, GuestAddress, GuestConfig, HaGroups, Listing, LiveStatus,
    ManagerStatus, Place, Proxmox, QuorumFlag, VmId,
};
use proxmox_ccm::proxmox::Failover;

use crate::api::Api;
use crate::cluster::{Cluster, Condition, NAMES, Route, STRANGER, Time};

/// A cluster and one of its hosts.
type Peer = (usize, usize);

/// A query under way.
pub struct Call {
    pub region: usize,
    pub query: Query,
    /// As it was when the query began, and in the end as the query left it.
    pub failover: Failover,
    tape: Vec<(Time, Box<dyn Any>)>,
}

pub struct Request {
    pub what: &'static str,
    pub peer: Peer,
    pub failure: Option<FailureKind>,
}

impl Call {
    pub fn new(region: usize, query: Query, failover: Failover) -> Self {
        Self {
            region,
            query,
            failover,
            tape: Vec::new(),
        }
    }

    pub fn has_asked(&self) -> bool {
        !self.tape.is_empty()
    }

    /// Makes the next request. The answer comes with the last one.
    pub fn advance(
        &mut self,
        clusters: &mut [Cluster],
        epoch: Instant,
        now: Time,
    ) -> (Option<Request>, Option<Answer>) {
        let client = Client {
            region: self.region,
            failover: Mutex::new(self.failover.clone()),
            epoch,
            urls: clusters[self.region].routes.len(),
            clusters: RefCell::new(clusters),
            tape: RefCell::new(&mut self.tape),
            played: Cell::new(0),
            made: RefCell::new(None),
            unfinished: Cell::new(false),
            now,
        };
        let answer = Some(ask(&self.query, &client)).filter(|_| !client.unfinished.get());
        if answer.is_some() {
            self.failover = client.failover.lock().unwrap().clone();
        }
        (client.made.take(), answer)
    }
}

struct Client<'a> {
    region: usize,
    failover: Mutex<Failover>,
    epoch: Instant,
    urls: usize,
    clusters: RefCell<&'a mut [Cluster]>,
    tape: RefCell<&'a mut Vec<(Time, Box<dyn Any>)>>,
    played: Cell<usize>,
    made: RefCell<Option<Request>>,
    unfinished: Cell<bool>,
    now: Time,
}

struct Socket<'a, 'b> {
    client: &'a Client<'b>,
    url: usize,
    peer: Option<Peer>,
    closed: bool,
}

impl Socket<'_, '_> {
    fn route(&self, clusters: &mut [Cluster]) -> Peer {
        let region = self.client.region;
        let cluster = &mut clusters[region];
        match (cluster.routes[self.url], self.peer) {
            (Route::Host(host), None) => (region, host),
            (Route::Stranger, None) => (STRANGER, 0),
            (Route::BalancedByRequest, None) | (Route::BalancedByConnection, None) => {
                (region, next_in_turn(cluster))
            }
            (Route::BalancedByRequest, Some((its, _))) if its == region => {
                (region, next_in_turn(cluster))
            }
            (_, Some(peer)) => peer,
        }
    }

    fn request<T: Clone + 'static>(
        &mut self,
        what: &'static str,
        serve: impl FnOnce(&Api) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let client = self.client;
        let mut tape = client.tape.borrow_mut();
        let closed = || Failure::new(FailureKind::Unreachable, "the connection was closed");
        if self.closed {
            return Err(closed());
        }
        if client.played.get() == tape.len() {
            if client.made.borrow().is_some() {
                client.unfinished.set(true);
                return Err(closed());
            }
            let mut clusters = client.clusters.borrow_mut();
            let peer = self.route(&mut clusters);
            let api = Api {
                cluster: &clusters[peer.0],
                host: peer.1,
                now: client.now,
            };
            let reply = api.admit().and_then(|()| serve(&api));
            client.made.replace(Some(Request {
                what,
                peer,
                failure: reply.as_ref().err().map(|failure| failure.kind),
            }));
            tape.push((client.now, Box::new((peer, reply))));
        }
        let (_, entry) = &tape[client.played.replace(client.played.get() + 1)];
        let (peer, reply): &(Peer, Result<T, Failure>) = entry.downcast_ref().unwrap();
        self.peer = Some(*peer);
        self.closed = reply.is_err();
        reply.clone()
    }

    fn listing(&mut self, ask_quorum: bool) -> Result<Listing, Failure> {
        let quorum = match ask_quorum {
            true => self.request("quorum", |api| api.quorum())?,
            false => QuorumFlag::NotAsked,
        };
        if quorum == QuorumFlag::Unreadable {
            // The 403 has ended the connection.
            self.peer = None;
        }
        let url = format!("https://{}-{}", NAMES[self.client.region], self.url);
        self.request("listing", |api| Ok(api.listing(url.into(), quorum)))
    }
}

/// A load balancer's health check finds only the hosts that are dead.
fn next_in_turn(cluster: &mut Cluster) -> usize {
    for _ in 0..cluster.hosts.len() {
        cluster.turn = (cluster.turn + 1) % cluster.hosts.len();
        if cluster.hosts[cluster.turn].condition != Condition::Dead {
            break;
        }
    }
    cluster.turn
}

impl<'b> Client<'b> {
    fn dial(&self, url: usize) -> Socket<'_, 'b> {
        Socket {
            client: self,
            url,
            peer: None,
            closed: false,
        }
    }

    fn dial_current(&self) -> Socket<'_, 'b> {
        self.dial(self.failover.lock().unwrap().current)
    }

    /// When the next request is made, or was.
    fn clock(&self) -> Instant {
        let tape = self.tape.borrow();
        self.epoch + tape.get(self.played.get()).map_or(self.now, |(at, _)| *at)
    }

    fn best(&self, ask_quorum: bool) -> Result<(Listing, Socket<'_, 'b>), Failure> {
        let ask = |url| {
            let mut socket = self.dial(url);
            Ok((socket.listing(ask_quorum)?, socket))
        };
        Failover::best(&self.failover, ask_quorum, || self.clock(), ask)
    }
}

impl Proxmox for Client<'_> {
    fn listing(&self, ask_quorum: bool) -> Result<Listing, Failure> {
        Ok(self.best(ask_quorum)?.0)
    }

    fn config(&self, guest: &Place) -> Result<GuestConfig, Failure> {
        self.dial_current().config(guest)
    }

    fn status(&self, guest: &Place) -> Result<LiveStatus, Failure> {
        self.dial_current()
            .request("status", |api| api.status(guest))
    }

    /// All in one step, which is counted as its slowest request.
    fn status_at_every_url(&self, guest: &Place) -> Result<LiveStatus, Failure> {
        let (mut answers, mut made) = (Vec::new(), Vec::new());
        for url in 0..self.urls {
            answers.push(self.dial(url).request("status", |api| api.status(guest)));
            made.extend(self.made.take());
        }
        let is_silent = |it: &Request| it.failure == Some(FailureKind::Unreachable);
        self.made.replace(made.into_iter().max_by_key(is_silent));
        LiveStatus::most_alive(answers).unwrap()
    }

    fn addresses(&self, guest: &Place) -> Result<Vec<GuestAddress>, Failure> {
        self.dial_current()
            .request("addresses", |api| api.addresses(guest))
    }

    fn ha_groups(&self) -> Result<HaGroups, Failure> {
        self.dial_current()
            .request("HA groups", |api| api.ha_groups())
    }

    fn manager_status(&self) -> Result<ManagerStatus, Failure> {
        self.dial_current()
            .request("manager status", |api| api.manager_status())
    }

    fn connect(&self) -> Result<(Listing, Box<dyn Connection + '_>), Failure> {
        let (listing, socket) = self.best(true)?;
        Ok((listing, Box::new(socket)))
    }

    fn retry_failed_url(&self) {
        let list = |url, ask_quorum| self.dial(url).listing(ask_quorum);
        Failover::retry(&self.failover, || self.clock(), list);
    }
}

impl Connection for Socket<'_, '_> {
    fn config(&mut self, guest: &Place) -> Result<GuestConfig, Failure> {
        self.request("config", |api| api.config(guest))
    }

    fn is_free(&mut self, vmid: VmId) -> Result<bool, Failure> {
        let free = self.request("nextid", |api| Ok(api.is_free(vmid)))?;
        self.closed = !free;
        Ok(free)
    }
}
