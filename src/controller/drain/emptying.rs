//! Emptying one cordoned Node, a pass at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{Cluster, News, Room};
use crate::kubernetes::ApiError;
use crate::model::{NodeView, Owner, PodView, Problem, Ready, Said};

/// The cordon is checked before each batch of this many evictions.
const BATCH: usize = 16;
const BETWEEN_TRIES: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// For a Pod to end after its grace period, and for volumes to be detached.
pub(super) const SLACK: Duration = Duration::from_secs(30);
/// A controller that puts Pods on a cordoned Node this often means them to be there.
const MOST_RETURNS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    #[default]
    Starting,
    Evicting,
    /// Only Pods are left that may not be evicted.
    Blocked,
    NoRoom,
    Failing(Problem),
    /// A failure that waiting will not cure.
    #[strum(serialize = "failing")]
    Denied(Problem),
    Detaching,
    Empty,
    /// This is final.
    Uncordoned,
}

/// Where one Pod stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It has yet to be evicted.
    Due,
    /// It waits for the others, which may need it.
    Last,
    NoRoom,
    /// With the API server's words, which name any budget.
    Refused(String),
    Ending,
    /// It is long past its grace period.
    Overdue,
    /// It is evicted, and a silent kubelet will not end it.
    Unattended,
    /// It is not to be evicted.
    Stays,
    Gone,
}

pub struct Followed {
    pub pod: PodView,
    pub fate: Fate,
    /// False if it has no controller, or one that keeps putting Pods here.
    pub is_to_go: bool,
    asked: Option<Instant>,
    /// The last request for it failed, and not for a budget.
    has_failed: bool,
    deleted: Option<Instant>,
}

pub struct Emptying {
    /// As last read.
    pub node: NodeView,
    pub stage: Stage,
    pub pods: Vec<Followed>,
    /// Those that have yet to be detached.
    pub volumes: Vec<String>,
    /// Nothing is evicted: the API server only says what it would do.
    pub(super) dry_run: bool,
    /// In how many passes each controller has had new Pods here.
    arrivals: BTreeMap<String, u32>,
    /// Whether a Pod that stays may hold a volume.
    keeps_a_claim: bool,
    pub(super) emptied: Option<Instant>,
    /// How many passes in a row have failed.
    pub(super) failures: u32,
    changed: Instant,
    pub(super) said: Said,
}

impl Fate {
    pub fn is_pending(&self) -> bool {
        !matches!(self, Self::Unattended | Self::Stays | Self::Gone)
    }
}

impl Followed {
    fn set(&mut self, fate: Fate, cluster: &impl Cluster) -> bool {
        // A budget's words change with each of its counts.
        let is_news = fate.describe(&self.pod) != self.fate.describe(&self.pod);
        self.fate = fate;
        if is_news {
            cluster.tell(News::Pod(&self.pod, &self.fate));
        }
        is_news
    }
}

impl Emptying {
    pub fn new(node: NodeView, dry_run: bool) -> Self {
        Self {
            node,
            stage: Stage::Starting,
            pods: Vec::new(),
            volumes: Vec::new(),
            dry_run,
            arrivals: BTreeMap::new(),
            keeps_a_claim: false,
            emptied: None,
            failures: 0,
            changed: Instant::now(),
            said: Said::default(),
        }
    }

    /// Whether waiting would change nothing.
    pub fn is_settled(&self) -> bool {
        use Stage::{Denied, Empty, NoRoom, Uncordoned};
        matches!(self.stage, Empty | NoRoom | Denied(_) | Uncordoned)
    }

    /// Until the next pass. It grows while nothing happens, since a budget may block for days.
    pub fn pause(&self) -> Duration {
        (self.changed.elapsed() / 10).max(SHORTEST_PAUSE)
    }

    /// Reads the Node's Pods, evicts those that may go, and tells what is news.
    pub async fn pass(&mut self, cluster: &impl Cluster, room: &Room) {
        if self.stage == Stage::Uncordoned {
            return;
        }
        self.stage = match self.advance(cluster, room).await {
            Ok(stage) => stage,
            Err(ApiError::Forbidden(problem)) => Stage::Denied(problem),
            Err(error) => Stage::Failing(error.problem()),
        };
        self.failures = match self.stage {
            Stage::Failing(_) => self.failures + 1,
            _ => 0,
        };
        if let Some(notice) = self.news().filter(|_| !self.dry_run) {
            cluster.tell(News::Node(&self.node, notice));
        }
    }

    async fn advance(&mut self, cluster: &impl Cluster, room: &Room) -> Result<Stage, ApiError> {
        let version = self.node.resource_version.clone();
        self.list_pods(cluster).await?;
        let due = self.sort_out(cluster, room);
        for batch in due.chunks(BATCH) {
            if !self.is_cordoned(cluster).await? {
                return Ok(Stage::Uncordoned);
            }
            self.evict(cluster, batch).await?;
        }
        if !self.is_cordoned(cluster).await? {
            return Ok(Stage::Uncordoned);
        }
        if let Some(stage) = self.stage_of_pods() {
            if self
                .pods
                .iter()
                .any(|it| it.is_to_go && it.fate.is_pending())
            {
                (self.emptied, self.volumes) = (None, Vec::new());
            }
            return Ok(stage);
        }
        self.list_volumes(cluster).await?;
        Ok(if !self.volumes.is_empty() {
            Stage::Detaching
        } else if self.node.resource_version == version {
            Stage::Empty
        } else {
            // It may have been open to new Pods since they were listed.
            self.changed = Instant::now();
            Stage::Evicting
        })
    }

    async fn is_cordoned(&mut self, cluster: &impl Cluster) -> Result<bool, ApiError> {
        self.node = cluster.node(&self.node.name).await?;
        Ok(self.dry_run || self.node.standing_drain().is_some())
    }

    async fn list_pods(&mut self, cluster: &impl Cluster) -> Result<(), ApiError> {
        // An evicted Pod finishes before its kubelet removes it, and a StatefulSet waits for that.
        let is_ending = |pod: &PodView| {
            let mut known = self.pods.iter();
            known.any(|it| it.pod.uid == pod.uid && it.fate == Fate::Ending)
        };
        let matters = |pod: &PodView| !pod.finished || (pod.grace.is_some() && is_ending(pod));
        let mut listed = cluster.pods(Some(&self.node.name), matters).await?;
        self.keeps_a_claim = listed.iter().any(|pod| pod.has_claim);
        listed.retain(|pod| pod.owner != Owner::Node);

        let known = self.pods.drain(..).map(|it| (it.pod.uid.clone(), it));
        let (mut known, mut arrived) = (BTreeMap::from_iter(known), BTreeSet::new());
        for pod in listed {
            let followed = known.remove(&pod.uid).unwrap_or_else(|| {
                arrived.insert(pod.controller.clone());
                let returns = self.arrivals.get(&pod.controller).copied().unwrap_or(0);
                let is_back = returns >= MOST_RETURNS || (returns > 0 && pod.tolerates_a_cordon());
                Followed {
                    pod: PodView::default(),
                    fate: Fate::Due,
                    is_to_go: pod.owner == Owner::Workload && !is_back,
                    asked: None,
                    has_failed: false,
                    deleted: None,
                }
            });
            self.pods.push(Followed { pod, ..followed });
        }
        if !(known.is_empty() && arrived.is_empty()) {
            self.changed = Instant::now();
        }
        for controller in arrived {
            *self.arrivals.entry(controller).or_default() += 1;
        }
        for mut gone in known.into_values() {
            gone.set(Fate::Gone, cluster);
        }
        Ok(())
    }

    /// Gives each Pod the fate that needs no request, and returns the indices of those to ask for.
    fn sort_out(&mut self, cluster: &impl Cluster, room: &Room) -> Vec<usize> {
        let is_silent = self.node.ready == Ready::Unknown;
        let goes_first = |it: &Followed| {
            let is_given_up = is_silent && it.fate == Fate::Unattended;
            it.is_to_go && !it.pod.node_critical && !is_given_up && !self.dry_run
        };
        let others_are_left = self.pods.iter().any(goes_first);
        let mut due = Vec::new();
        for (index, it) in self.pods.iter_mut().enumerate() {
            let fate = match it.pod.grace {
                Some(_) if is_silent => Fate::Unattended,
                Some(grace) => match it.deleted.get_or_insert_with(Instant::now).elapsed() {
                    ending if ending <= grace.saturating_add(SLACK) => Fate::Ending,
                    _ if it.pod.finished => Fate::Gone,
                    _ => Fate::Overdue,
                },
                None if it.is_to_go && !room.fits(&it.pod) => Fate::NoRoom,
                None if it.is_to_go && it.pod.node_critical && others_are_left => Fate::Last,
                None => {
                    let has_just_tried = it.asked.is_some_and(|at| at.elapsed() < BETWEEN_TRIES);
                    if !(matches!(it.fate, Fate::Refused(_)) && has_just_tried) {
                        due.push(index);
                    }
                    continue;
                }
            };
            if it.set(fate, cluster) {
                self.changed = Instant::now();
            }
        }
        due
    }

    /// For a Pod that stays it only asks whether its budget could spare it.
    async fn evict(&mut self, cluster: &impl Cluster, batch: &[usize]) -> Result<(), ApiError> {
        let pods = batch.iter().map(|index| &self.pods[*index]);
        let requests = pods.map(|it| cluster.evict(&it.pod, self.dry_run || !it.is_to_go));
        for (index, answer) in batch.iter().zip(join_all(requests).await) {
            let it = &mut self.pods[*index];
            it.asked = Some(Instant::now());
            let had_failed = std::mem::take(&mut it.has_failed);
            // A Pod that was lost with its kubelet counts in no budget.
            let is_lost = self.node.ready == Ready::Unknown && !it.pod.ready;
            let fate = match answer {
                Ok(()) | Err(ApiError::NotFound) if !it.is_to_go => Fate::Stays,
                Ok(()) | Err(ApiError::NotFound) => Fate::Ending,
                Err(ApiError::TooManyRequests(_)) if is_lost => Fate::Unattended,
                Err(ApiError::TooManyRequests(why)) => Fate::Refused(why),
                Err(error @ (ApiError::Forbidden(_) | ApiError::NotLeader)) => return Err(error),
                Err(error) => {
                    it.has_failed = true;
                    match it.fate {
                        _ if had_failed || self.dry_run => Fate::Refused(error.problem().what),
                        // A lost request is no news, nor is a conflict with a Pod of the same name.
                        Fate::Refused(_) => continue,
                        _ => Fate::Due,
                    }
                }
            };
            if it.set(fate, cluster) {
                self.changed = Instant::now();
            }
        }
        Ok(())
    }

    /// `None` once no Pod is waited for.
    fn stage_of_pods(&self) -> Option<Stage> {
        let any = |test: fn(&Fate) -> bool| self.pods.iter().any(|it| test(&it.fate));
        if any(|fate| matches!(fate, Fate::Due | Fate::Ending | Fate::Overdue)) {
            Some(Stage::Evicting)
        } else if any(|fate| matches!(fate, Fate::Refused(_))) {
            Some(Stage::Blocked)
        } else if any(|fate| *fate == Fate::NoRoom) {
            Some(Stage::NoRoom)
        } else {
            any(Fate::is_pending).then_some(Stage::Evicting)
        }
    }

    /// Nothing says whose a volume is. One that stays mounted is taken to be a remaining Pod's.
    async fn list_volumes(&mut self, cluster: &impl Cluster) -> Result<(), ApiError> {
        let emptied = self.emptied.get_or_insert_with(Instant::now);
        let some_may_stay = self.keeps_a_claim && emptied.elapsed() >= SLACK;
        let mut volumes = Vec::new();
        // A silent kubelet unmounts nothing.
        if self.node.has_volumes && self.node.ready != Ready::Unknown {
            volumes = cluster.volumes(&self.node.name).await?;
        }
        volumes.retain(|volume| !(volume.in_use && some_may_stay));
        self.volumes = volumes.into_iter().map(|volume| volume.name).collect();
        Ok(())
    }
}
