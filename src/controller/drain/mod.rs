//! Draining a host's Nodes: for the command, for a shutdown, and for maintenance mode.
//!
//! All three empty a Node with [`Emptying`]. They reach Kubernetes through [`Cluster`] and tell the
//! time by tokio's clock alone, so the simulation runs them as they are.

mod command;
mod emptying;
mod host;
mod maintenance;
mod outlook;
mod report;
mod shutdown;

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

pub use crate::kubernetes::{ApiError, Rule};
pub use command::{LONGEST_WAIT, Manner, command};
pub use emptying::{Emptying, Fate, Stage};
pub use host::{HostDrain, Stopped, write};
pub use maintenance::{Maintenance, notices};
pub use outlook::{LeftOut, Room};
pub use shutdown::{GoingDown, Shutdowns, answer, shutdown};

use crate::kubernetes::{Api, Term};
use crate::model::{NodeView, Nodes, Notice, PodView, Update, Volume};

/// How long a server may be away.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Lets hosts that go down together cordon their Nodes, so that no Pod is moved onto one of those.
const SETTLING: Duration = Duration::from_secs(3);

/// One Kubernetes cluster, or a simulation of it.
#[allow(async_fn_in_trait, reason = "everything runs on one thread")]
pub trait Cluster: Clone + 'static {
    async fn may(&self, rule: Rule<'_>) -> Result<bool, ApiError>;
    async fn nodes(&self) -> Result<Nodes, ApiError>;
    async fn node(&self, name: &str) -> Result<NodeView, ApiError>;
    /// Fails if the Node has changed since it was read.
    async fn update(&self, node: &NodeView, update: &Update) -> Result<NodeView, ApiError>;
    async fn volumes(&self, node: &str) -> Result<Vec<Volume>, ApiError>;
    /// Those of one Node, or of all, that `keep` wants.
    async fn pods(
        &self,
        node: Option<&str>,
        keep: impl Fn(&PodView) -> bool,
    ) -> Result<Vec<PodView>, ApiError>;
    async fn evict(&self, pod: &PodView, dry_run: bool) -> Result<(), ApiError>;
    fn tell(&self, news: News);
    fn wall_clock(&self) -> Timestamp;
    /// From 0 to 1.
    fn random(&self) -> f64;
}

/// What a drain has to say, as it happens.
pub enum News<'a> {
    /// About a Node. Most are Events.
    Node(&'a NodeView, Notice),
    Pod(&'a PodView, &'a Fate),
    Host(Notice),
}

/// The real cluster.
#[derive(Clone)]
pub struct Live {
    api: Api,
    term: Term,
    listener: Rc<dyn Fn(News)>,
}

impl Live {
    pub fn new(api: &Api, term: &Term, listener: impl Fn(News) + 'static) -> Self {
        Self {
            api: api.clone(),
            term: term.clone(),
            listener: Rc::new(listener),
        }
    }
}

impl Cluster for Live {
    async fn may(&self, rule: Rule<'_>) -> Result<bool, ApiError> {
        self.api.may(rule, None).await
    }

    async fn nodes(&self) -> Result<Nodes, ApiError> {
        self.api.list_nodes().await
    }

    async fn node(&self, name: &str) -> Result<NodeView, ApiError> {
        self.api.node(name).await
    }

    async fn update(&self, node: &NodeView, update: &Update) -> Result<NodeView, ApiError> {
        let (name, version) = (&node.name, &node.resource_version);
        self.api.update(&self.term, name, version, update).await
    }

    async fn volumes(&self, node: &str) -> Result<Vec<Volume>, ApiError> {
        self.api.volumes(node).await
    }

    async fn pods(
        &self,
        node: Option<&str>,
        keep: impl Fn(&PodView) -> bool,
    ) -> Result<Vec<PodView>, ApiError> {
        self.api.pods(node, keep).await
    }

    async fn evict(&self, pod: &PodView, dry_run: bool) -> Result<(), ApiError> {
        self.api.evict(&self.term, pod, dry_run).await
    }

    fn tell(&self, news: News) {
        (self.listener)(news);
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random(&self) -> f64 {
        use std::hash::{BuildHasher, RandomState};
        RandomState::new().hash_one(()) as f64 / u64::MAX as f64
    }
}
