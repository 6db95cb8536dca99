//! A proxy between one controller and the API server, which records requests and injects faults.

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use serde_json::Value;

use super::relay::{self, Feed};
use super::{ControlPlane, NODES};
use crate::{wait_for, wait_for_ok};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: String,
    /// Without the query.
    pub path: String,
    pub query: String,
    pub body: Value,
    /// `None` until it is answered.
    pub status: Option<u16>,
}

impl Request {
    pub fn is_watch(&self) -> bool {
        self.query
            .split('&')
            .any(|pair| matches!(pair, "watch=true" | "watch=1"))
    }

    pub fn is_write(&self) -> bool {
        // An access review is a question, though it is POSTed.
        self.method != "GET" && !self.path.ends_with("reviews")
    }

    pub fn is_about_nodes(&self) -> bool {
        self.path.starts_with(NODES)
    }

    /// About the leader's Lease, and not a kubelet's.
    pub fn is_election(&self) -> bool {
        self.path.contains("/leases") && !self.path.contains("/kube-node-lease/")
    }

    /// `PATCH /api/v1/nodes/worker-1`
    pub fn line(&self) -> String {
        format!("{} {}", self.method, self.path)
    }
}

/// Speaks plain HTTP on loopback. Give it to a controller with `Launch::through`.
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    _plane: ControlPlane,
}

type Matcher = Box<dyn FnMut(&Request) -> bool + Send>;

#[derive(Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    connections: HashMap<usize, TcpStream>,
    watches: Vec<Sender<Feed>>,
    refusals: Vec<(u16, Matcher)>,
    holds: Vec<Gate>,
    cut_off: bool,
    closed: bool,
}

struct Gate {
    matches: Matcher,
    caught: Vec<Request>,
    /// `None` while it holds.
    verdict: Option<Verdict>,
}

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Forward,
    Refuse(u16),
    HangUp,
}

impl Proxy {
    pub fn to(plane: &ControlPlane) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            shared: Arc::default(),
            _plane: plane.clone(),
        };
        let (shared, api) = (Arc::clone(&proxy.shared), plane.api().clone());
        std::thread::spawn(move || {
            for (id, client) in listener.incoming().flatten().enumerate() {
                let mut state = shared.state();
                if state.closed {
                    return;
                }
                if state.cut_off {
                    continue;
                }
                state.connections.insert(id, client.try_clone().unwrap());
                let (shared, api) = (Arc::clone(&shared), api.clone());
                std::thread::spawn(move || {
                    // An error on either side ends the connection, as it would without us.
                    let _ = relay::serve(&client, &api, &shared);
                    shared.state().connections.remove(&id);
                });
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.state().requests.clone()
    }

    pub fn count(&self, matches: impl Fn(&Request) -> bool) -> usize {
        self.shared
            .state()
            .requests
            .iter()
            .filter(|request| matches(request))
            .count()
    }

    /// Every attempt to change something other than the leader's Lease, as `METHOD /path`.
    pub fn writes(&self) -> Vec<String> {
        let requests = self.requests().into_iter();
        let writes = requests.filter(|request| request.is_write() && !request.is_election());
        writes.map(|request| request.line()).collect()
    }

    /// Gives the first answered request that matches, however long ago it came.
    #[track_caller]
    pub fn wait_for_request(&self, matches: impl Fn(&Request) -> bool) -> Request {
        wait_for_ok("a request to the API server", || {
            let requests = self.requests();
            let found = requests
                .iter()
                .find(|request| request.status.is_some() && matches(request));
            let seen = || requests.iter().map(Request::line).collect::<Vec<_>>();
            found
                .cloned()
                .ok_or_else(|| format!("it saw {:#?}", seen()))
        })
    }

    /// Ends every connection, and each new one, until `heal`.
    pub fn cut_off(&self) {
        let mut state = self.shared.state();
        state.cut_off = true;
        state.tell_watches(|| Feed::End);
        for (_, connection) in state.connections.drain() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    /// Answers each matching request with `status`, such as 409 or 429, until `heal`.
    pub fn refuse(&self, status: u16, matches: impl FnMut(&Request) -> bool + Send + 'static) {
        self.shared
            .state()
            .refusals
            .push((status, Box::new(matches)));
    }

    /// Undoes `cut_off` and `refuse`.
    pub fn heal(&self) {
        let mut state = self.shared.state();
        state.cut_off = false;
        state.refusals.clear();
    }

    /// The watches that are open now stay open, and never say another word.
    pub fn silence_watches(&self) {
        self.shared.state().tell_watches(|| Feed::Silence);
    }

    /// The watches that are open now end in a 410.
    pub fn expire_watches(&self) {
        self.shared.state().tell_watches(|| Feed::Expire);
    }

    /// Keeps each matching request from the API server, until the result is released or dropped.
    #[must_use]
    pub fn hold(&self, matches: impl FnMut(&Request) -> bool + Send + 'static) -> Hold {
        let mut state = self.shared.state();
        state.holds.push(Gate {
            matches: Box::new(matches),
            caught: Vec::new(),
            verdict: None,
        });
        Hold {
            shared: Arc::clone(&self.shared),
            index: state.holds.len() - 1,
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut_off();
        self.shared.state().closed = true;
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

/// Requests on their way to the API server. Dropping it discards them.
pub struct Hold {
    shared: Arc<Shared>,
    index: usize,
}

impl Hold {
    /// Gives the first request that it caught.
    #[track_caller]
    pub fn wait(&self) -> Request {
        wait_for("a request to hold", || {
            self.shared.state().holds[self.index]
                .caught
                .first()
                .cloned()
        })
    }

    /// Lets them through, even if their sender has died meanwhile.
    pub fn release(self) {
        self.decide(Verdict::Forward);
    }

    fn decide(&self, verdict: Verdict) {
        self.shared.state().holds[self.index]
            .verdict
            .get_or_insert(verdict);
        self.shared.released.notify_all();
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.decide(Verdict::HangUp);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Records a request, and gives its number and its fate. Blocks while it is held.
    pub(super) fn admit(&self, request: &Request) -> (usize, Verdict) {
        let mut state = self.state();
        let number = state.requests.len();
        state.requests.push(request.clone());
        let mut refusals = state.refusals.iter_mut();
        if let Some(status) =
            refusals.find_map(|(status, matches)| matches(request).then_some(*status))
        {
            return (number, Verdict::Refuse(status));
        }
        let holds = |gate: &mut Gate| gate.verdict.is_none() && (gate.matches)(request);
        let Some(index) = state.holds.iter_mut().position(holds) else {
            return (number, Verdict::Forward);
        };
        state.holds[index].caught.push(request.clone());
        loop {
            match state.holds[index].verdict {
                Some(verdict) => return (number, verdict),
                None => state = self.released.wait(state).unwrap(),
            }
        }
    }

    pub(super) fn answered(&self, number: usize, status: u16) {
        self.state().requests[number].status = Some(status);
    }

    pub(super) fn watch_opened(&self, feed: Sender<Feed>) {
        self.state().watches.push(feed);
    }
}

impl State {
    fn tell_watches(&mut self, feed: impl Fn() -> Feed) {
        for watch in self.watches.drain(..) {
            let _ = watch.send(feed());
        }
    }
}
