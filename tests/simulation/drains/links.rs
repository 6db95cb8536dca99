//! The site as the drain code reaches it: through both APIs, on tokio's paused clock.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use proxmox_ccm::cache::{Answer, Query};
use proxmox_ccm::controller::Source;
use proxmox_ccm::controller::drain::{ApiError, Cluster, News, Rule, Shutdowns};
use proxmox_ccm::model::{
    EventReason, Failure, GuestConfig, Host, Listing, LiveStatus, ManagerStatus, NodeView, Nodes,
    Owner, Place, PodView, Problem, Toleration, Update, Volume,
};
use proxmox_ccm::proxmox::Failover;
use tokio::time::{Instant, sleep};

use super::acts::region;
use super::site::{EAST, Phase, Policy, Site, wall_clock};
use super::workload::{App, CONTROL_PLANE_TAINT, Pod};
use crate::client::Call;
use crate::cluster::{Rights, Time, seconds};
use crate::nodes::patch;

#[derive(Clone)]
pub struct Shared(Rc<RefCell<Site>>);

impl Shared {
    pub fn new(site: Site) -> Self {
        Self(Rc::new(RefCell::new(site)))
    }

    /// The site, brought up to tokio's time.
    pub fn get(&self) -> RefMut<'_, Site> {
        let mut site = self.0.borrow_mut();
        let now = Instant::now().into_std() - site.world.epoch;
        site.run_until(now);
        site
    }
}

/// One process's connection to Kubernetes.
#[derive(Clone)]
pub struct Kubernetes {
    pub site: Shared,
    /// The host that it drains. The leader has none.
    pub host: Option<usize>,
    pub is_forced: bool,
    pub clock_error: SignedDuration,
}

impl Kubernetes {
    /// Either the request or its reply may be lost.
    async fn request<T>(
        &self,
        serve: impl FnOnce(&mut Site) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let lost = || ApiError::Unreachable(Problem::without_fix("no reply"));
        let travel = async || {
            let (delay, arrives) = {
                let world = &mut self.site.get().world;
                (
                    world.up_to(world.delays.kubernetes),
                    !world.flaky || world.rng.u8(..10) > 0,
                )
            };
            sleep(delay).await;
            arrives.then_some(()).ok_or_else(lost)
        };
        travel().await?;
        if !self.site.get().kubernetes_answers() {
            sleep(seconds(3)).await;
            return Err(lost());
        }
        let reply = serve(&mut self.site.get());
        travel().await.and(reply)
    }

    fn who(&self) -> String {
        self.host
            .map_or("the leader".into(), |host| format!("pve{host}"))
    }
}

fn view_of(pod: &Pod, app: &App) -> PodView {
    let toleration = || Toleration {
        key: CONTROL_PLANE_TAINT.into(),
        operator: "Exists".into(),
        ..Toleration::default()
    };
    PodView {
        namespace: format!("app{}", pod.app),
        name: pod.id.to_string(),
        uid: pod.id.to_string(),
        node: pod.node.as_deref().unwrap_or_default().into(),
        owner: app.owner,
        controller: String::from_iter((app.owner != Owner::Nobody).then(|| pod.app.to_string())),
        replicated: app.replicas > 0,
        created: wall_clock(pod.created),
        ready: pod.ready,
        finished: pod.finished,
        grace: pod.deleted.map(|_| app.ends_in.min(seconds(90))),
        node_critical: app.is_node_critical,
        has_claim: app.volume.is_some(),
        tolerations: Vec::from_iter(app.tolerates_control_plane.then(toleration)),
    }
}

impl Cluster for Kubernetes {
    async fn may(&self, _: Rule<'_>) -> Result<bool, ApiError> {
        self.request(|_| Ok(true)).await
    }

    async fn nodes(&self) -> Result<Nodes, ApiError> {
        let list = |site: &mut Site| {
            Ok(site
                .nodes()
                .map(|it| (it.name.clone(), it.clone()))
                .collect())
        };
        self.request(list).await
    }

    async fn node(&self, name: &str) -> Result<NodeView, ApiError> {
        self.request(|site| site.node(name).cloned().ok_or(ApiError::NotFound))
            .await
    }

    async fn update(&self, node: &NodeView, update: &Update) -> Result<NodeView, ApiError> {
        self.request(|site| {
            if site
                .node(&node.name)
                .ok_or(ApiError::NotFound)?
                .resource_version
                != node.resource_version
            {
                return Err(ApiError::Conflict);
            }
            site.note(format!("  {} writes {}: {update}", self.who(), node.name));
            site.world
                .store
                .edit(&node.name, |view| patch(view, update));
            site.watch_cordons();
            site.node(&node.name).cloned().ok_or(ApiError::NotFound)
        })
        .await
    }

    async fn volumes(&self, node: &str) -> Result<Vec<Volume>, ApiError> {
        self.request(|site| {
            let attached = site
                .workload
                .attachments
                .iter()
                .filter(|it| *it.node == *node);
            Ok(Vec::from_iter(attached.map(|it| {
                Volume {
                    name: it.pod.to_string(),
                    in_use: it
                        .leaves
                        .is_none_or(|[_, unmounted, _]| site.world.now < unmounted),
                }
            })))
        })
        .await
    }

    async fn pods(
        &self,
        node: Option<&str>,
        keep: impl Fn(&PodView) -> bool,
    ) -> Result<Vec<PodView>, ApiError> {
        self.request(|Site { workload, .. }| {
            let pods = workload
                .pods
                .iter()
                .filter(|pod| node.is_none_or(|node| pod.is_on(node)));
            Ok(pods
                .map(|pod| view_of(pod, &workload.apps[pod.app]))
                .filter(keep)
                .collect())
        })
        .await
    }

    async fn evict(&self, view: &PodView, dry_run: bool) -> Result<(), ApiError> {
        self.request(|site| {
            let id = view.uid.parse().unwrap();
            let index = site.workload.pods.iter().position(|pod| pod.id == id);
            let index = index.ok_or(ApiError::NotFound)?;
            let pod = site.workload.pods[index].clone();
            if site.workload.is_guarded(&pod) {
                site.world.reach("a budget's refusal");
                let words = format!(
                    "The disruption budget app{} needs more healthy pods",
                    pod.app
                );
                return Err(ApiError::TooManyRequests(words));
            }
            if !dry_run && pod.deleted.is_none() && site.node(&view.node).is_some() {
                site.world
                    .note(format!("  {} evicts {view} from {}", self.who(), view.node));
                site.judge_eviction(&pod, self.host, self.is_forced);
                site.workload.pods[index].deleted = Some(site.world.now);
                site.evicted.insert(id);
            }
            Ok(())
        })
        .await
    }

    fn tell(&self, news: News) {
        let (mut site, who) = (self.site.get(), self.who());
        match news {
            News::Pod(..) => {}
            News::Host(notice) => site.world.note(format!("  {who} says: {}", notice.message)),
            News::Node(node, notice) => {
                site.world
                    .note(format!("  {who} says of {}: {}", node.name, notice.message));
                let is_drained = notice.event == Some(EventReason::Drained);
                site.memory(&node.name).was_reported |=
                    is_drained || notice.event == Some(EventReason::DrainBlocked);
                if is_drained {
                    site.judge_drained_node(&node.name, self.host.is_none());
                }
            }
        }
    }

    fn wall_clock(&self) -> Timestamp {
        wall_clock(self.site.get().world.now) + self.clock_error
    }

    fn random(&self) -> f64 {
        self.site.get().world.rng.f64()
    }
}

/// One process's connection to Proxmox.
#[derive(Clone)]
pub struct Proxmox {
    site: Shared,
    failover: Rc<RefCell<Failover>>,
}

impl Proxmox {
    pub fn new(site: &Shared) -> Self {
        let urls = site.get().cluster().routes.len();
        Self {
            site: site.clone(),
            failover: Rc::new(RefCell::new(Failover::new(region(), urls))),
        }
    }

    async fn ask(&self, query: Query) -> Answer {
        let mut call = Call::new(EAST, query, self.failover.borrow().clone());
        loop {
            let (takes, answer): (Time, _) = self.site.get().world.advance(&mut call);
            sleep(takes).await;
            if let Some(answer) = answer {
                if let Answer::Listing(_) = answer {
                    self.failover.replace(call.failover);
                }
                return answer;
            }
        }
    }

    /// Takes as long as a listing, and fails when that does.
    async fn audit<T: Default>(&self, read: impl FnOnce(&Site) -> T) -> Result<T, Failure> {
        self.listing().await?;
        let site = self.site.get();
        let may = site.cluster().rights == Rights::SysAudit;
        Ok(if may { read(&site) } else { T::default() })
    }
}

impl Source for Proxmox {
    async fn listing(&self) -> Result<Listing, Failure> {
        match self.ask(Query::Listing { ask_quorum: true }).await {
            Answer::Listing(listing) => listing,
            _ => unreachable!(),
        }
    }

    async fn config(&self, guest: &Place) -> Result<GuestConfig, Failure> {
        match self.ask(Query::Config(guest.clone())).await {
            Answer::Config(_, config) => config,
            _ => unreachable!(),
        }
    }

    async fn status(&self, guest: &Place) -> Result<LiveStatus, Failure> {
        match self.ask(Query::Status(guest.clone())).await {
            Answer::Status(_, status) => status,
            _ => unreachable!(),
        }
    }

    async fn manager_status(&self) -> Result<ManagerStatus, Failure> {
        match self.ask(Query::ManagerStatus).await {
            Answer::ManagerStatus(status) => status,
            _ => unreachable!(),
        }
    }
}

impl Shutdowns for Proxmox {
    async fn stopping_hosts(&self) -> Result<BTreeSet<Host>, Failure> {
        self.audit(|site| {
            let hosts = site.hosts.iter().zip(&site.cluster().hosts);
            let stopping = hosts.filter(|(host, _)| host.phase == Phase::StoppingGuests);
            stopping.map(|(_, server)| server.name.clone()).collect()
        })
        .await
    }

    async fn migrates_on_shutdown(&self) -> Result<bool, Failure> {
        self.audit(|site| site.policy == Policy::Migrate).await
    }
}
