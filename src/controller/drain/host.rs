//! One host's Nodes in one cluster: look, cordon, empty them, and look a last time.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::outlook::Outlook;
use super::{Cluster, Emptying, GoingDown, LeftOut, Manner, News, PATIENCE, Room, Stage};
use crate::controller::{Source, Survey};
use crate::hosts::Obstacle;
use crate::kubernetes::{ApiError, Rule, patiently};
use crate::model::{Cause, Drain, Host, NodeName, NodeView, Nodes, Notice, Problem};
use crate::model::{Owner, PodView, Region, Said, Update};
use crate::plan::cordon;

const BETWEEN_LOOKS: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const NEEDED: [Rule; 3] = [
    Rule::core("patch", "nodes"),
    Rule::core("list", "pods"),
    Rule::core("create", "pods/eviction"),
];

/// Why a host is not drained. [`HostDrain::in_the_way`] has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopped {
    /// Kubernetes or Proxmox does not answer.
    Away,
    /// A right is missing, or the credentials do not work.
    Denied,
    ControlPlane,
    NoTurn,
    /// The host has no Node that could hold its turn.
    NoLock,
    /// What is left will not go by waiting.
    Unfinished,
    OutOfTime,
    Interrupted,
    /// A shutdown must not wait any longer.
    LetGo,
}

pub struct HostDrain<C, S> {
    pub(super) cluster: C,
    survey: Survey<S>,
    pub region: Region,
    pub host: Host,
    pub timeout: Duration,
    /// Whether the host's HA VMs are left to Proxmox.
    pub(super) ha_migrates: bool,
    /// The command's flags.
    pub(super) manner: Manner,
    pub going_down: GoingDown,
    /// The Node on which `--wait` last saw a Pod that had not recovered.
    pub(super) slow_node: Option<String>,
    /// `--wait` has seen nothing to refuse for. What comes later may pass with another host's turn.
    pub(super) is_in_the_queue: bool,
    /// The last [`Self::empty`] had nothing to wait for.
    pub(super) was_drained_at_once: bool,
    /// A server has been away since the Pods were last read.
    has_waited_for_a_server: bool,
    pub(super) nodes: Nodes,
    pub(super) outlook: Outlook,
    pub emptying: BTreeMap<NodeName, Emptying>,
    /// The drain that each Node had before this run cordoned it.
    before: BTreeMap<NodeName, Option<Drain>>,
    /// What stands in the way, apart from the Nodes.
    pub objections: Vec<Problem>,
    /// The rights that it was refused.
    pub lacks: Vec<Rule<'static>>,
    said: Said,
}

/// Writes what `plan` makes of the Node as it is now, and gives the Node after that.
pub async fn write(
    cluster: &impl Cluster,
    name: &str,
    mut plan: impl FnMut(&NodeView) -> Option<Box<Update>>,
) -> Result<NodeView, ApiError> {
    patiently(PATIENCE, async || {
        let node = cluster.node(name).await?;
        let Some(update) = plan(&node) else {
            return Ok(node);
        };
        let node = cluster.update(&node, &update).await?;
        for notice in update.announcements {
            cluster.tell(News::Node(&node, notice));
        }
        Ok(node)
    })
    .await
}

impl<C: Cluster, S: Source> HostDrain<C, S> {
    /// The survey's focus is the host.
    pub fn new(
        cluster: C,
        survey: Survey<S>,
        region: Region,
        host: Host,
        timeout: Duration,
    ) -> Self {
        Self {
            cluster,
            survey,
            region,
            host,
            timeout,
            ha_migrates: false,
            manner: Manner::default(),
            going_down: GoingDown::default(),
            slow_node: None,
            is_in_the_queue: false,
            was_drained_at_once: false,
            has_waited_for_a_server: false,
            nodes: Nodes::default(),
            outlook: Outlook::default(),
            emptying: BTreeMap::new(),
            before: BTreeMap::new(),
            objections: Vec::new(),
            lacks: Vec::new(),
            said: Said::default(),
        }
    }

    pub fn left_out(&self) -> &[LeftOut] {
        &self.outlook.left_out
    }

    /// Whether this run has cordoned a Node, and not taken that back.
    pub fn has_cordoned(&self) -> bool {
        !self.before.is_empty()
    }

    pub fn in_the_way(&self) -> Vec<Problem> {
        let of_nodes = self.emptying.iter().flat_map(|(name, emptying)| {
            let problems = emptying.in_the_way().into_iter();
            problems.map(move |problem| problem.within(name))
        });
        let doubts = self.outlook.doubts();
        let doubts = doubts.filter(|it| !self.objections.contains(it));
        let others = doubts.chain(&self.objections).cloned();
        of_nodes.chain(others).collect()
    }

    pub(super) fn stop(&mut self, why: Stopped, problem: Problem) -> Stopped {
        self.objections = vec![problem];
        why
    }

    pub(super) fn fail(&mut self, error: ApiError) -> Stopped {
        use ApiError::{Forbidden, Invalid, Rejected, Untrusted};
        match error {
            Forbidden(problem) | Invalid(problem) | Rejected(problem) | Untrusted(problem) => {
                self.stop(Stopped::Denied, problem)
            }
            error => self.stop(Stopped::Away, error.problem()),
        }
    }

    pub(super) fn say_once(&mut self, notice: Notice) {
        if self.said.is_news(&notice, ()) {
            self.cluster.tell(News::Host(notice));
        }
    }

    /// Reads Proxmox and then the Nodes, so that what changes fastest is freshest.
    pub(super) async fn look(&mut self) -> Result<(), Stopped> {
        if self.nodes.is_empty() {
            self.list_nodes().await?;
        }
        let read = self.survey.read(&self.nodes).await;
        read.map_err(|problem| self.stop(Stopped::Away, problem))?;
        self.look_at_nodes().await
    }

    /// Goes by what Proxmox said last.
    pub(super) async fn look_at_nodes(&mut self) -> Result<(), Stopped> {
        self.list_nodes().await?;
        let hosts = self.survey.hosts(&self.nodes);
        let Some(view) = hosts.host(&self.region, &self.host) else {
            let what = format!("Proxmox no longer lists host {}", self.host);
            return Err(self.stop(Stopped::Away, Problem::without_fix(what)));
        };
        self.outlook = Outlook::of(view, self.ha_migrates);
        self.objections.clear();
        Ok(())
    }

    async fn list_nodes(&mut self) -> Result<(), Stopped> {
        let nodes = patiently(PATIENCE, async || self.cluster.nodes().await).await;
        self.nodes = nodes.map_err(|error| self.fail(error))?;
        Ok(())
    }

    /// A cluster with no Node on the host needs none.
    pub(super) async fn ensure_rights(&mut self) -> Result<(), Stopped> {
        if self.outlook.to_drain.is_empty() || !self.said.is_news("rights", ()) {
            return Ok(());
        }
        for rule in NEEDED {
            match patiently(PATIENCE, async || self.cluster.may(rule).await).await {
                Ok(true) => {}
                Ok(false) => self.lacks.push(rule),
                Err(error) => {
                    self.lacks.clear();
                    self.said.forget("rights");
                    return Err(self.fail(error));
                }
            }
        }
        self.lacks.is_empty().then_some(()).ok_or(Stopped::Denied)
    }

    pub(super) fn name_left_out(&mut self) {
        for it in &self.outlook.left_out {
            let node = self.nodes.get(&it.name);
            if let Some(node) = node.filter(|_| self.said.is_news(&it.name, &it.reason)) {
                let notice = match it.in_doubt {
                    true => Notice::warning(format!("in doubt: {}", it.reason)),
                    false => Notice::info(format!("not drained, as {}", it.reason)),
                };
                self.cluster.tell(News::Node(node, notice));
            }
        }
    }

    /// Cordons the host's Nodes that this run has not cordoned yet.
    pub(super) async fn cordon(&mut self, cause: Cause) -> Result<(), Stopped> {
        let to_drain = self.outlook.to_drain.clone();
        self.emptying.retain(|name, _| to_drain.contains(name));
        let mut outcome = Ok(());
        for name in to_drain {
            if self.emptying.contains_key(&name) {
                continue;
            }
            let now = self.cluster.wall_clock();
            let begin = |node: &NodeView| {
                let before = self.before.entry(name.clone());
                before.or_insert_with(|| cordon::in_force(node).cloned());
                cordon::begin(node, cause, &self.region, &self.host, now)
            };
            match write(&self.cluster, &name, begin).await {
                Ok(node) => _ = self.emptying.insert(name, Emptying::new(node, false)),
                Err(ApiError::NotFound) => {}
                Err(error) => outcome = Err(self.fail(error)),
            }
            if outcome == Err(Stopped::Away) {
                break;
            }
        }
        outcome
    }

    /// Takes back what [`Self::cordon`] did. What fails is tried again by the next call.
    pub(super) async fn release(&mut self, why: &str) {
        self.emptying.retain(|_, it| it.stage != Stage::Starting);
        for (name, before) in self.before.clone() {
            let undo = |node: &NodeView| {
                cordon::take_back(node, &self.region, &self.host, before.clone(), why)
            };
            match write(&self.cluster, &name, undo).await {
                Ok(_) | Err(ApiError::NotFound) => _ = self.before.remove(&name),
                Err(_) => return,
            }
        }
    }

    /// Says what a drain would do.
    pub(super) async fn preview(&mut self) -> Result<(), Stopped> {
        let room = self.room();
        let nodes = self.outlook.to_drain.iter();
        for node in nodes.filter_map(|name| self.nodes.get(name)) {
            let notice = Notice::info("would be cordoned".into());
            self.cluster.tell(News::Node(node, notice));
            let mut emptying = Emptying::new(node.clone(), true);
            emptying.pass(&self.cluster, &room).await;
            if let Stage::Failing(problem) | Stage::Denied(problem) = emptying.stage {
                self.objections = vec![problem];
                return Err(Stopped::Away);
            }
            self.emptying.insert(node.name.clone(), emptying);
        }
        Ok(())
    }

    fn room(&self) -> Room {
        match self.manner.force {
            true => Room::anywhere(),
            false => self.outlook.room.clone(),
        }
    }

    /// Empties the cordoned Nodes, and any that turn up. It waits without end for what may change.
    /// Call it after a look.
    pub(super) async fn empty(&mut self, cause: Cause) -> Result<(), Stopped> {
        // Another host takes the room away for a moment, as it tries for the turn.
        let waits_for_room = self.manner.wait;
        let mut looked = Instant::now();
        self.was_drained_at_once = true;
        loop {
            self.has_waited_for_a_server = false;
            // One Node after another, so that one page of Pods is held at a time.
            let room = self.room();
            for emptying in self.emptying.values_mut() {
                emptying.pass(&self.cluster, &room).await;
                // The leader has put its own cordon in place of ours, or is about to lift it.
                let node = &emptying.node;
                let is_over =
                    |it: &Drain| it.cause == Cause::Maintenance || it.boot != node.boot_id;
                if node.standing_drain().is_some_and(is_over) {
                    emptying.stage = Stage::Uncordoned;
                }
            }
            let is_settled = self
                .emptying
                .values()
                .all(|it| it.is_settled() && !(waits_for_room && it.stage == Stage::NoRoom));
            if is_settled && self.emptying.values().any(|it| it.stage != Stage::Empty) {
                return Err(Stopped::Unfinished);
            }
            if is_settled || looked.elapsed() >= BETWEEN_LOOKS {
                let guarded = self.guarded_and_ignored(cause).await;
                self.look_again(cause).await?;
                looked = Instant::now();
                self.objections.extend(guarded);
                if self.is_drained(cause) && !self.has_waited_for_a_server {
                    return Ok(());
                }
            }
            self.was_drained_at_once = false;
            let pauses = self.emptying.values().map(Emptying::pause);
            sleep(pauses.fold(LONGEST_PAUSE, Duration::min)).await;
        }
    }

    /// The Pods of an ignored Node die with the host, so their budgets must be able to spare them.
    async fn guarded_and_ignored(&self, cause: Cause) -> Option<Problem> {
        let is_bound = cause == Cause::Command && !self.manner.force;
        let dies = |pod: &PodView| pod.owner != Owner::Node && !pod.finished;
        for node in self.outlook.ignored.iter().filter(|_| is_bound) {
            let ask = async {
                for pod in self.cluster.pods(Some(node), dies).await? {
                    self.cluster.evict(&pod, true).await?;
                }
                Ok(())
            };
            let what = match ask.await {
                Ok(()) => continue,
                Err(ApiError::TooManyRequests(why)) => why,
                Err(error) => error.problem().what,
            };
            let what = format!("{node} is ignored, and its Pods cannot be spared: {what}");
            return Some(Problem::new(what, "move them by hand, or add --force"));
        }
        None
    }

    /// Outlasts a server that is away, and cordons the Nodes that have turned up.
    pub(super) async fn look_again(&mut self, cause: Cause) -> Result<(), Stopped> {
        loop {
            let outcome = async {
                self.look().await?;
                self.ensure_rights().await?;
                self.name_left_out();
                self.cordon(cause).await
            };
            match outcome.await {
                Err(Stopped::Away) => {
                    self.has_waited_for_a_server = true;
                    sleep(LONGEST_PAUSE).await;
                }
                // One Node that cannot be cordoned does not keep the others from being emptied.
                Err(Stopped::Denied) if self.emptying.values().any(|it| !it.is_settled()) => {
                    return Ok(());
                }
                outcome => return outcome,
            }
        }
    }

    /// By the last look. No Node has changed since it was seen empty.
    pub(super) fn is_drained(&mut self, cause: Cause) -> bool {
        let Manner { force, wait, .. } = self.manner;
        let binding = self.outlook.obstacles.iter().filter(|it| match it {
            Obstacle::ControlPlane { .. } => cause == Cause::Command && !force,
            _ => wait,
        });
        self.objections.extend(binding.map(Obstacle::problem));
        let is_as_seen = |it: &Emptying| {
            let node = self.nodes.get(&it.node.name);
            node.is_some_and(|node| node.resource_version == it.node.resource_version)
        };
        self.emptying.keys().eq(&self.outlook.to_drain)
            && self.emptying.values().all(is_as_seen)
            && self.in_the_way().is_empty()
    }
}
