//! The connections under kube's client, which tell a slow server from a silent one.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::USER_AGENT;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use super::error::is_refused_handshake;
use super::login::Authentication;
use crate::model::Problem;
use crate::sync::lock;

/// For all of the server's addresses together, so that a dead one leaves time for the next.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// With the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_POOL_IDLE: Duration = Duration::from_secs(90);
/// A write may wait long for a webhook, so it takes a connection that has just answered.
const WRITE_POOL_IDLE: Duration = Duration::from_millis(250);
const LEAST_BETWEEN_LOGINS: Duration = Duration::from_secs(2);

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
type Pool = Client<Connector, Body>;
type Reply = Result<Response<Incoming>, BoxError>;

pub struct Transport {
    config: kube::Config,
    server_name: Option<ServerName<'static>>,
    pools: Mutex<Pools>,
    last_login: tokio::sync::Mutex<Instant>,
    shown: Arc<Mutex<Option<CertificateDer<'static>>>>,
}

struct Pools {
    login: Arc<Authentication>,
    /// Made on first use: the pool for reads, and the one for writes.
    made: Option<(Pool, Pool)>,
}

impl Transport {
    /// It makes no request, but runs an exec plugin.
    pub async fn new(mut config: kube::Config) -> Result<Arc<Self>, Problem> {
        // It names us in `managedFields` and in the audit log.
        let name = concat!("proxmox-ccm/", env!("CARGO_PKG_VERSION"));
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(name)));
        let server_name = config.tls_server_name.clone().map(ServerName::try_from);
        let server_name = server_name.transpose().map_err(|_| {
            Problem::new(
                "its tls-server-name is no host name or address",
                "write a name from the API server's certificate, with no port, or remove the key",
            )
        })?;
        Ok(Arc::new(Self {
            pools: Mutex::new(Pools {
                login: Authentication::new(&config).await?,
                made: None,
            }),
            config,
            server_name,
            last_login: Instant::now().into(),
            shown: Arc::default(),
        }))
    }

    /// `asks` hears of each request that this client makes.
    pub fn client(self: &Arc<Self>, asks: Arc<Notify>) -> kube::Client {
        let this = self.clone();
        let send = move |request| {
            asks.notify_one();
            this.clone().send(request)
        };
        kube::Client::new(service_fn(send), "default")
    }

    /// When one connection has gone silent, so have the others, most likely.
    pub fn drop_connections(&self) {
        lock(&self.pools).made = None;
    }

    /// The one that the server showed last.
    pub fn server_certificate(&self) -> Option<CertificateDer<'static>> {
        lock(&self.shown).clone()
    }

    /// What an exec plugin gave may have run out, so after a refusal it is run again.
    async fn send(self: Arc<Self>, request: Request<Body>) -> Reply {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let request = || Request::from_parts(head.clone(), body.clone().into());
        match self.send_once(request())?.await {
            reply if self.config.auth_info.exec.is_none() => return reply,
            Ok(response) if response.status() == StatusCode::UNAUTHORIZED => {}
            Err(error) if is_refused_handshake(&*error) => {}
            reply => return reply,
        }
        // In a task of its own, as the plugin may take longer than this request waits.
        tokio::spawn(self.clone().log_in_again()).await??;
        self.send_once(request())?.await
    }

    async fn log_in_again(self: Arc<Self>) -> Result<(), Problem> {
        let mut last_login = self.last_login.lock().await;
        if last_login.elapsed() >= LEAST_BETWEEN_LOGINS {
            let login = Authentication::new(&self.config).await;
            *last_login = Instant::now();
            *lock(&self.pools) = Pools {
                login: login?,
                made: None,
            };
        }
        Ok(())
    }

    fn send_once(&self, request: Request<Body>) -> kube::Result<BoxFuture<'static, Reply>> {
        let Pools { login, made } = &mut *lock(&self.pools);
        let pool = |idle| self.pool(login, idle);
        let (reads, writes) =
            made.get_or_insert_with(|| (pool(READ_POOL_IDLE), pool(WRITE_POOL_IDLE)));
        // A renewal of the Lease is worth nothing after a long wait.
        let is_brief = request.method() == Method::GET
            || request
                .uri()
                .path()
                .starts_with("/apis/coordination.k8s.io/");
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .option_layer(login.header.as_ref())
            .layer(self.config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(if is_brief { reads } else { writes }.clone());
        Ok(service.oneshot(request).boxed())
    }

    fn pool(&self, login: &Authentication, idle: Duration) -> Pool {
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(login.tls.clone())
            .https_or_http();
        if let Some(name) = self.server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(DIAL_TIMEOUT));
        let (https, shown) = (https.enable_http1().wrap_connector(tcp), self.shown.clone());
        let connect = service_fn(move |url| {
            let (connecting, shown) = (https.clone().oneshot(url), shown.clone());
            async move {
                let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
                let stream = connected.map_err(|_| "no connection in time")??;
                if let MaybeHttpsStream::Https(tls) = &stream {
                    let chain = tls.inner().get_ref().1.peer_certificates();
                    *lock(&shown) = chain.and_then(|chain| chain.first().cloned());
                }
                Ok::<_, BoxError>(stream)
            }
        });
        Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(idle)
            .build(Connector::new(connect))
    }
}
