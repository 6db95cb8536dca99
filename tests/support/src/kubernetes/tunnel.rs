//! A TCP tunnel to the API server, as a virtual IP or a load balancer is.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::ControlPlane;

pub struct Tunnel {
    address: SocketAddr,
    route: Arc<Route>,
}

#[derive(Default)]
struct Route {
    target: Mutex<String>,
    opened: AtomicUsize,
    /// The connections with a lower number are silent.
    first_alive: AtomicUsize,
    /// How many of those the client has written to since.
    tried_in_vain: AtomicUsize,
}

impl Tunnel {
    pub fn to(plane: &ControlPlane) -> Self {
        Self::on("127.0.0.1:0", plane)
    }

    pub fn on(address: &str, plane: &ControlPlane) -> Self {
        let listener = TcpListener::bind(address).expect("a loopback port");
        let tunnel = Self {
            address: listener.local_addr().unwrap(),
            route: Arc::default(),
        };
        tunnel.lead_to(plane);
        let route = Arc::downgrade(&tunnel.route);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(route) = route.upgrade() else { return };
                let number = route.opened.fetch_add(1, SeqCst);
                let Ok(server) = TcpStream::connect(&*route.target.lock().unwrap()) else {
                    continue;
                };
                for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)]
                {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let route = route.clone();
                    std::thread::spawn(move || route.carry(number, from, to, is_request));
                }
            }
        });
        tunnel
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// For new connections.
    pub fn lead_to(&self, plane: &ControlPlane) {
        *self.route.target.lock().unwrap() = plane.url().replace("https://", "");
    }

    pub fn opened(&self) -> usize {
        self.route.opened.load(SeqCst)
    }

    /// The connections that are open now stay open, and carry nothing more. New ones work.
    pub fn silence(&self) {
        self.route.first_alive.store(self.opened(), SeqCst);
    }

    /// The number of silent connections on which a request was sent.
    pub fn tried_in_vain(&self) -> usize {
        self.route.tried_in_vain.load(SeqCst)
    }
}

impl Route {
    fn carry(&self, number: usize, mut from: TcpStream, mut to: TcpStream, mut counts: bool) {
        /// TLS's goodbye is shorter.
        const SHORTEST_REQUEST: usize = 100;
        let is_alive = || number >= self.first_alive.load(SeqCst);
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16384];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if is_alive() {
                let _ = to.write_all(&buffer[..length]);
            } else if length >= SHORTEST_REQUEST && std::mem::take(&mut counts) {
                self.tried_in_vain.fetch_add(1, SeqCst);
            }
        }
        if is_alive() {
            let _ = to.shutdown(Shutdown::Both);
        }
    }
}
