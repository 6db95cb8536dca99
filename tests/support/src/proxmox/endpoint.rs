//! A loopback port that leads to one or more hosts.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use tokio::net::TcpSocket;

use super::fault::Faults;
use super::http::API_ROOT;
use super::log::InFlight;
use super::tls::Certificates;
use super::{Cluster, Fault, Gate, Log, Proxmox, connection, locked, strings};

/// A host's API port, or a load balancer's. It closes on drop.
pub struct Endpoint {
    address: SocketAddr,
    /// Bound and never listening: it keeps the port ours while connections are refused.
    _reservation: TcpSocket,
    acceptor: Mutex<Option<JoinHandle<()>>>,
    front: Arc<Front>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rotation {
    PerConnection,
    PerRequest,
}

/// What an endpoint shares with its connections.
pub(super) struct Front {
    pub name: String,
    pub rotation: Rotation,
    pub faults: Faults,
    pub log: Log,
    pub in_flight: InFlight,
    pub certificates: Arc<Certificates>,
    route: Mutex<Route>,
    refusing: AtomicBool,
    sockets: Mutex<BTreeMap<usize, Arc<TcpStream>>>,
}

struct Route {
    backends: Vec<Backend>,
    turn: usize,
}

#[derive(Clone)]
pub(super) struct Backend {
    pub cluster: Arc<Cluster>,
    pub host: String,
    /// The host whose certificate is shown.
    pub shown_as: String,
}

impl Endpoint {
    pub(super) fn open(
        name: &str,
        cluster: &Arc<Cluster>,
        certificates: &Arc<Certificates>,
        hosts: &[&str],
        rotation: Rotation,
    ) -> Self {
        let reservation = TcpSocket::new_v4().expect("open a socket");
        reservation.set_reuseaddr(true).expect("share the port");
        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        reservation.bind(any_port).expect("bind a loopback port");
        let backends = strings(hosts).into_iter().map(|host| Backend {
            cluster: cluster.clone(),
            shown_as: locked(&cluster.state).host(&host).name.clone(),
            host,
        });
        let backends = backends.collect();
        let endpoint = Self {
            address: reservation.local_addr().expect("read the port"),
            _reservation: reservation,
            acceptor: Mutex::default(),
            front: Arc::new(Front {
                name: name.into(),
                rotation,
                faults: Faults::default(),
                log: Log::default(),
                in_flight: InFlight::default(),
                certificates: certificates.clone(),
                route: Mutex::new(Route { backends, turn: 0 }),
                refusing: AtomicBool::new(false),
                sockets: Mutex::default(),
            }),
        };
        endpoint.listen();
        endpoint
    }

    /// `https://127.0.0.1:<port>/api2/json`.
    pub fn url(&self) -> String {
        format!("https://{}{API_ROOT}", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn inject(&self, fault: Fault) {
        self.front.faults.add(fault);
    }

    /// Removes the faults injected here. Requests that they made hang lose their connection.
    pub fn heal(&self) {
        self.front.faults.clear();
    }

    /// Holds matching requests. They are answered from the state at the time of release.
    pub fn hold(&self, path: &str) -> Gate {
        let gate = Gate::default();
        self.inject(Fault::hold(&gate).on(path));
        gate
    }

    /// Closes the port and its connections. The host stays a healthy member of its cluster.
    pub fn refuse(&self) {
        if let Some(acceptor) = locked(&self.acceptor).take() {
            self.front.refusing.store(true, SeqCst);
            // Only a connection wakes a thread that is blocked in `accept`.
            let _waker = TcpStream::connect(self.address);
            let _ = acceptor.join();
        }
        self.close_connections();
    }

    /// Opens the same port again.
    pub fn listen(&self) {
        locked(&self.acceptor).get_or_insert_with(|| {
            let listener = TcpListener::bind(self.address).expect("listen on the reserved port");
            let front = self.front.clone();
            front.refusing.store(false, SeqCst);
            thread::spawn(move || accept(&listener, &front))
        });
    }

    /// Leads to the first host of `other` from now on. The certificate stays the same, and so do
    /// the default credentials, so only the answers tell that it is another cluster.
    pub fn point_at(&self, other: &Proxmox) {
        for backend in &mut locked(&self.front.route).backends {
            backend.cluster = other.cluster.clone();
            backend.host.clone_from(&other.hosts[0]);
        }
        self.close_connections();
    }

    pub fn log(&self) -> &Log {
        &self.front.log
    }

    /// The most requests that were under way through this endpoint at once.
    pub fn peak_in_flight(&self) -> usize {
        self.front.in_flight.peak(&self.front.name)
    }

    pub(super) fn close_connections(&self) {
        for socket in locked(&self.front.sockets).values() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.refuse();
    }
}

impl Front {
    /// The next living host in turn.
    pub fn next_backend(&self) -> Option<Backend> {
        let mut route = locked(&self.route);
        (0..route.backends.len()).find_map(|_| {
            let backend = route.backends[route.turn % route.backends.len()].clone();
            route.turn += 1;
            backend.is_alive().then_some(backend)
        })
    }

    /// The backend of a new connection. An HTTP balancer uses up no turn on it.
    pub fn first_backend(&self) -> Option<Backend> {
        match self.rotation {
            Rotation::PerConnection => self.next_backend(),
            Rotation::PerRequest => locked(&self.route).backends.first().cloned(),
        }
    }
}

impl Backend {
    pub fn is_alive(&self) -> bool {
        locked(&self.cluster.state).host(&self.host).alive
    }
}

fn accept(listener: &TcpListener, front: &Arc<Front>) {
    static CONNECTIONS: AtomicUsize = AtomicUsize::new(1);
    for socket in listener.incoming() {
        if front.refusing.load(SeqCst) {
            return;
        }
        let Ok(socket) = socket.map(Arc::new) else {
            continue;
        };
        let number = CONNECTIONS.fetch_add(1, SeqCst);
        locked(&front.sockets).insert(number, socket.clone());
        let front = front.clone();
        thread::spawn(move || {
            connection::serve(&front, &socket, number);
            locked(&front.sockets).remove(&number);
        });
    }
}
