//! Gives ureq one TCP connection and no second, with our own TLS settings.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::Uri;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::config::Config;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, TcpConnector, Transport,
    TransportAdapter,
};
use ureq::{Agent, Error};

use crate::sync::lock;

const BUFFER: usize = 16 * 1024;

/// Resolves and connects, once.
#[derive(Clone, Debug)]
pub struct Dialler {
    tls: Arc<ClientConfig>,
    pub seen: Arc<Mutex<Seen>>,
}

/// What the connection knows and ureq does not pass on.
#[derive(Debug, Default)]
pub struct Seen {
    dialled: bool,
    /// The other side took the connection, and with TLS, finished the handshake.
    pub connected: bool,
    pub certificate: Option<CertificateDer<'static>>,
    /// Of the reply to the last request.
    status_line: Option<String>,
}

impl Dialler {
    pub fn new(tls: Arc<ClientConfig>) -> Self {
        let seen = Arc::default();
        Self { tls, seen }
    }

    pub fn agent(&self) -> Agent {
        let config = Config::builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("proxmox-ccm/", env!("CARGO_PKG_VERSION")))
            .input_buffer_size(BUFFER)
            .output_buffer_size(BUFFER)
            .max_idle_age(Duration::from_secs(3600))
            .build();
        Agent::with_parts(config, self.clone(), self.clone())
    }

    /// The words after the last reply's status. Before version 8.3, Proxmox says only there what
    /// went wrong.
    pub fn reason(&self) -> String {
        let line = lock(&self.seen).status_line.take().unwrap_or_default();
        line.splitn(3, ' ').nth(2).unwrap_or_default().into()
    }
}

fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

impl Resolver for Dialler {
    /// ureq asks before every request, and its own resolver starts a thread each time.
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let mut addresses = self.empty();
        if lock(&self.seen).dialled {
            return Ok(addresses);
        }
        if let (Ok(ip), Some(port)) = (bare_host(uri).parse::<IpAddr>(), uri.port_u16()) {
            addresses.push(SocketAddr::new(ip, port));
            return Ok(addresses);
        }
        let resolved = DefaultResolver::default().resolve(uri, config, timeout);
        resolved.map_err(|_| Error::HostNotFound)
    }
}

impl Connector for Dialler {
    type Out = Box<dyn Transport>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        chained: Option<()>,
    ) -> Result<Option<Self::Out>, Error> {
        if std::mem::replace(&mut lock(&self.seen).dialled, true) {
            return Err(io::Error::from(io::ErrorKind::NotConnected).into());
        }
        let started = Instant::now();
        let tcp = TcpConnector::default().connect(details, chained)?;
        let tcp = tcp.ok_or(Error::ConnectionFailed)?.boxed();
        if !details.needs_tls() {
            lock(&self.seen).connected = true;
            return Ok(Some(tcp));
        }

        let name = ServerName::try_from(bare_host(details.uri).to_owned())
            .map_err(|_| Error::Tls("the URL's host is neither a DNS name nor an address"))?;
        let mut tls = ClientConnection::new(self.tls.clone(), name)?;
        let mut socket = TransportAdapter::new(tcp, details.current_time.clone());
        let mut timeout = details.timeout;
        timeout.after = timeout.after.saturating_sub(started.elapsed()).into();
        socket.set_timeout(timeout);
        tls.complete_io(&mut socket)?;
        lock(&self.seen).connected = true;
        lock(&self.seen).certificate = tls.peer_certificates().and_then(<[_]>::first).cloned();
        Ok(Some(Box::new(TlsTransport {
            stream: StreamOwned::new(tls, socket),
            buffers: LazyBuffers::new(BUFFER, BUFFER),
            seen: self.seen.clone(),
        })))
    }
}

struct TlsTransport {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
    seen: Arc<Mutex<Seen>>,
}

impl std::fmt::Debug for TlsTransport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TlsTransport")
    }
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        lock(&self.seen).status_line = None;
        Ok(self.stream.write_all(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);

        let (input, mut seen) = (self.buffers.input(), lock(&self.seen));
        if seen.status_line.is_none()
            && let Some(end) = input.iter().position(|byte| *byte == b'\n')
        {
            seen.status_line = Some(String::from_utf8_lossy(&input[..end]).into());
        }
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
