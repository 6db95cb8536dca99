//! `kube::Api`, with a deadline, a useful error and the term's guard around each request.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject};
use kube::core::NamespaceResourceScope;
use rustls::pki_types::CertificateDer;

use super::error::{ApiError, Rule, Server};
use super::health::Health;
use super::term::Term;
use super::transport::Transport;
use crate::model::Problem;

pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server gives its admission webhooks 30 s at most, and then answers.
const WRITE_TIMEOUT: Duration = Duration::from_secs(35);
const READYZ_TIMEOUT: Duration = Duration::from_secs(2);
/// A page is held whole as text, so its size sets the peak of memory.
const PAGE_SIZE: u32 = 50;

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    pub(super) transport: Arc<Transport>,
    /// The server's URL, for messages.
    pub server: Arc<str>,
    pub(super) errors: Arc<Server>,
    pub health: Arc<Health>,
}

/// The objects of one kind. It derefs to their `kube::Api`, whose requests go through
/// [`Self::call`]: `pods.call("get", pods.get(name)).await`.
#[derive(Clone)]
pub struct Objects<K> {
    pub(super) api: Api,
    typed: kube::Api<K>,
    group: String,
    resource: String,
    namespace: Option<String>,
    limit: Option<Duration>,
    pub(super) page_size: u32,
    term: Option<Term>,
}

impl Api {
    /// It makes no request, but runs an exec plugin. `setup` is the command for remedies.
    pub(super) async fn new(config: kube::Config, setup: &str) -> Result<Self, Problem> {
        let url = &config.cluster_url;
        let (Some(scheme), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(Problem::new(
                "its server is not a URL",
                "write it as https://HOST:6443",
            ));
        };
        let without_user = authority.as_str().rsplit('@').next().unwrap_or_default();
        let server = Server {
            url: format!("{scheme}://{without_user}").into(),
            setup: setup.into(),
            has_ca: config.root_cert.as_ref().is_some_and(|it| !it.is_empty()),
        };
        let transport = Transport::new(config).await?;
        Ok(Self {
            client: transport.client(Arc::default()),
            transport,
            server: server.url.clone(),
            errors: server.into(),
            health: Arc::default(),
        })
    }

    /// The one that the server showed on the newest connection. `None` before that, and without TLS.
    pub fn server_certificate(&self) -> Option<CertificateDer<'static>> {
        self.transport.server_certificate()
    }

    /// A kind that has no namespace, or the objects of all namespaces.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Objects<K> {
        self.objects(kube::Api::all(self.client.clone()), &())
    }

    pub fn namespaced<K>(&self, namespace: &str) -> Objects<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        self.objects(kube::Api::namespaced(self.client.clone(), namespace), &())
    }

    pub fn dynamic(&self, kind: &ApiResource, namespace: Option<&str>) -> Objects<DynamicObject> {
        let all = kube::Api::all_with(self.client.clone(), kind);
        self.objects(all.constrain(namespace.unwrap_or_default()), kind)
    }

    fn objects<K: Resource>(&self, typed: kube::Api<K>, kind: &K::DynamicType) -> Objects<K> {
        Objects {
            api: self.clone(),
            group: K::group(kind).into(),
            resource: K::plural(kind).into(),
            namespace: typed.namespace().map(String::from),
            typed,
            limit: None,
            page_size: PAGE_SIZE,
            term: None,
        }
    }

    /// Such as `v1.34.1`.
    pub async fn version(&self) -> Result<String, ApiError> {
        let rule = Rule::core("get", "/version");
        let request = self.client.apiserver_version();
        Ok(self.send(rule, READ_TIMEOUT, request).await?.git_version)
    }

    async fn send<T>(
        &self,
        rule: Rule<'_>,
        limit: Duration,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        match tokio::time::timeout(limit, request).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(error)) => Err(self.explain(&error, rule).await),
            Err(_) => Err(self.give_up_waiting()),
        }
    }

    pub(super) fn give_up_waiting(&self) -> ApiError {
        self.transport.drop_connections();
        self.errors.timed_out()
    }

    /// Until it has read its RBAC rules, an API server refuses everyone in the usual words.
    pub(super) async fn explain(&self, error: &kube::Error, rule: Rule<'_>) -> ApiError {
        match (self.errors.explain(error, rule), error) {
            (ApiError::Forbidden(_), kube::Error::Api(status)) if self.is_starting().await => {
                self.errors.starting(status)
            }
            (error, _) => error,
        }
    }

    async fn is_starting(&self) -> bool {
        let mut request = http::Request::default();
        *request.uri_mut() = http::Uri::from_static("/readyz");
        let reply = tokio::time::timeout(READYZ_TIMEOUT, self.client.request_text(request));
        matches!(reply.await, Ok(Err(kube::Error::Api(it))) if matches!(it.code, 403 | 500))
    }
}

impl<K> Objects<K> {
    /// Requests go no further once the term is over.
    pub fn during(mut self, term: &Term) -> Self {
        self.term = Some(term.clone());
        self
    }

    /// In place of the usual deadline.
    pub fn within(mut self, limit: Duration) -> Self {
        self.limit = Some(limit);
        self
    }

    /// For a kind whose objects may be big.
    pub fn in_pages_of(mut self, page_size: u32) -> Self {
        self.page_size = page_size;
        self
    }

    /// So that a refusal names the right rule, such as `pods/eviction`.
    pub fn subresource(mut self, name: &str) -> Self {
        self.resource = format!("{}/{name}", self.resource);
        self
    }

    /// `verb` is the request's name in RBAC.
    pub async fn call<T>(
        &self,
        verb: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let limit = self.limit.unwrap_or(match verb {
            "get" | "list" => READ_TIMEOUT,
            _ => WRITE_TIMEOUT,
        });
        let reply = self.api.send(self.rule(verb), limit, request);
        Term::guard(self.term.as_ref(), reply).await
    }

    pub fn rule<'a>(&'a self, verb: &'a str) -> Rule<'a> {
        Rule {
            verb,
            group: &self.group,
            resource: &self.resource,
            namespace: self.namespace.as_deref(),
        }
    }
}

impl<K> Deref for Objects<K> {
    type Target = kube::Api<K>;

    fn deref(&self) -> &Self::Target {
        &self.typed
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::time::Instant;

    use futures_util::future::join_all;
    use k8s_openapi::api::coordination::v1::Lease;

    use super::*;

    /// Its server answers one request on each connection, the `first` together, and then no more.
    async fn leases(first: usize) -> Objects<Lease> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut open, mut answered) = (Vec::new(), 0);
            for stream in listener.incoming().flatten() {
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                lines.find(String::is_empty);
                open.push(stream);
                while open.len() >= first && answered < open.len() {
                    let _ =
                        open[answered].write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}");
                    answered += 1;
                }
            }
        });
        let config = kube::Config::new(url.parse().unwrap());
        Api::new(config, "").await.unwrap().namespaced("default")
    }

    async fn get(leases: &Objects<Lease>) -> Result<(), ApiError> {
        leases.call("get", leases.get("any")).await.map(drop)
    }

    #[tokio::test]
    async fn after_one_silent_connection_the_others_are_not_tried() {
        let leases = leases(3).await;
        assert_eq!(join_all([&leases; 3].map(get)).await, vec![Ok(()); 3]);
        let impatient = leases.clone().within(Duration::from_millis(200));
        assert!(matches!(
            get(&impatient).await,
            Err(ApiError::Unreachable(_))
        ));
        assert_eq!(get(&leases).await, Ok(()));
    }

    #[tokio::test]
    async fn no_request_is_made_once_the_term_is_over() {
        let leases = leases(1).await.during(&Term::until(Instant::now()));
        assert_eq!(get(&leases).await, Err(ApiError::NotLeader));
    }
}
