//! `kube::Api`, with a deadline, a useful error and the term's guard around each request.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject};
use kube::core::NamespaceResourceScope;

use super::error::{ApiError, Rule};
use super::health::Health;
use super::term::Term;

pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A page is held whole as text, so its size sets the peak of memory.
const PAGE_SIZE: u32 = 50;

#[derive(Clone)]
pub struct Api {
    pub(super) client: kube::Client,
    /// The server's URL, for messages.
    pub server: Arc<str>,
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
        let rule = Rule {
            verb: "get",
            group: "",
            resource: "/version",
            namespace: None,
        };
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
            Ok(reply) => reply.map_err(|error| ApiError::new(&error, rule, &self.server)),
            Err(_) => Err(ApiError::timed_out(&self.server)),
        }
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
        let limit = self.limit.unwrap_or(READ_TIMEOUT);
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
