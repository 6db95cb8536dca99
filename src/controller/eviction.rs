//! Emptying one cordoned Node, a step at a time. The leader, the shutdown unit and the command
//! all do it with this.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::kubernetes::{Api, ApiError, Term};
use crate::model::{EventReason, NodeView, Notice, Owner, PodView, Problem, Ready};

/// Lets hosts that go down together cordon their Nodes, so that no Pod is moved onto one of those.
pub const SETTLING: Duration = Duration::from_secs(3);
pub const BETWEEN_STEPS: Duration = Duration::from_secs(1);
const BETWEEN_TRIES: Duration = Duration::from_secs(5);
/// A DaemonSet's volume never leaves.
const DETACHING: Duration = Duration::from_secs(30);
const MOST_IN_FLIGHT: usize = 8;
const MOST_NAMED: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    #[default]
    Starting,
    /// Evicted Pods are in their grace period.
    Evicting,
    /// Only Pods are left that may not be evicted.
    Blocked,
    NoRoom,
    Failing(Problem),
    Detaching,
    Empty,
    Uncordoned,
}

impl Stage {
    pub fn name(&self) -> &'static str {
        self.into()
    }
}

#[derive(Default)]
pub struct Eviction {
    pub stage: Stage,
    /// Those that have yet to go.
    pub pods: Vec<PodView>,
    /// They stay, since nothing would replace them.
    pub unowned: Vec<PodView>,
    /// The UIDs found at first. A Pod that tolerates the cordon may be replaced on this very Node.
    chosen: Option<BTreeSet<String>>,
    /// Why, by UID.
    refusals: BTreeMap<String, String>,
    last_try: Option<Instant>,
    emptied: Option<Instant>,
    /// The kinds of hindrance that have had their Event.
    said: BTreeSet<&'static str>,
}

impl Eviction {
    /// Only reads.
    pub async fn list_pods(&mut self, api: &Api, node: &str) -> Result<(), ApiError> {
        let pods = api.pods(Some(node), |_| true).await?;
        let of = |owner| pods.iter().filter(move |pod| pod.owner == owner).cloned();
        (self.pods, self.unowned) = (of(Owner::Workload).collect(), of(Owner::Nobody).collect());
        Ok(())
    }

    /// Gives what is news. `has_room` is whether any Node takes Pods.
    pub async fn step(
        &mut self,
        api: &Api,
        term: &Term,
        node: &NodeView,
        has_room: bool,
    ) -> Option<Notice> {
        let stage = self.advance(api, term, node, has_room).await;
        self.stage = stage.unwrap_or_else(|error| Stage::Failing(error.problem()));
        let (kind, reason) = match self.stage {
            Stage::Empty => ("empty", EventReason::Drained),
            Stage::NoRoom | Stage::Failing(_) => (self.stage.name(), EventReason::DrainBlocked),
            _ if self.blocked().next().is_some() => ("blocked", EventReason::DrainBlocked),
            _ => return None,
        };
        let is_news = self.said.insert(kind);
        is_news.then(|| Notice::event(reason, self.to_string()))
    }

    async fn advance(
        &mut self,
        api: &Api,
        term: &Term,
        node: &NodeView,
        has_room: bool,
    ) -> Result<Stage, ApiError> {
        if !node.cordoned {
            return Ok(Stage::Uncordoned);
        }
        self.list_pods(api, &node.name).await?;
        let uids = || self.pods.iter().map(|pod| pod.uid.clone()).collect();
        let chosen = self.chosen.get_or_insert_with(uids);
        self.pods.retain(|pod| chosen.contains(&pod.uid));
        if has_room && self.last_try.is_none_or(|at| at.elapsed() >= BETWEEN_TRIES) {
            self.evict(api, term).await;
        }
        // A silent kubelet ends no Pod, and unmounts no volume.
        let is_silent = node.ready == Ready::Unknown;
        self.pods.retain(|pod| !(is_silent && pod.grace.is_some()));
        Ok(if self.pods.iter().any(|pod| pod.grace.is_some()) {
            Stage::Evicting
        } else if !self.pods.is_empty() && has_room {
            Stage::Blocked
        } else if !self.pods.is_empty() {
            Stage::NoRoom
        } else {
            let emptied = self.emptied.get_or_insert_with(Instant::now);
            let waits = node.has_volumes && !is_silent && emptied.elapsed() < DETACHING;
            if waits {
                Stage::Detaching
            } else {
                Stage::Empty
            }
        })
    }

    async fn evict(&mut self, api: &Api, term: &Term) {
        let mut staying: Vec<_> = self
            .pods
            .iter_mut()
            .filter(|it| it.grace.is_none())
            .collect();
        for batch in staying.chunks_mut(MOST_IN_FLIGHT) {
            let answers = join_all(batch.iter().map(|pod| api.evict(term, pod, false))).await;
            for (pod, answer) in batch.iter_mut().zip(answers) {
                let why = match answer {
                    // A conflict is another Pod under its name.
                    Ok(()) | Err(ApiError::NotFound | ApiError::Conflict) => {
                        pod.grace = Some(Duration::ZERO);
                        continue;
                    }
                    Err(ApiError::TooManyRequests(why)) => why,
                    Err(error) => error.to_string(),
                };
                self.refusals.insert(pod.uid.clone(), why);
            }
        }
        self.last_try = Some(Instant::now());
    }

    /// The Pods that were refused, each with the API server's words, which name the budget.
    pub fn blocked(&self) -> impl Iterator<Item = (&PodView, &str)> {
        let staying = self.pods.iter().filter(|pod| pod.grace.is_none());
        staying.filter_map(|pod| Some((pod, self.refusals.get(&pod.uid)?.as_str())))
    }
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        match &self.stage {
            Stage::Starting => parts.push("not begun".into()),
            Stage::Evicting => {
                let leaving = self.pods.iter().filter(|pod| pod.grace.is_some());
                parts.push(format!("waiting for {} to end", named(leaving)));
            }
            Stage::Blocked => {}
            Stage::NoRoom => parts.push(format!(
                "no other Node is Ready and uncordoned, so {} will not be evicted",
                named(&self.pods)
            )),
            Stage::Failing(problem) => parts.push(format!("cannot be drained: {problem}")),
            Stage::Detaching => parts.push("waiting for its volumes to be detached".into()),
            Stage::Empty if self.unowned.is_empty() => parts.push("drained".into()),
            Stage::Empty => parts.push(format!(
                "drained, except for {}, which no controller would replace",
                named(&self.unowned)
            )),
            Stage::Uncordoned => parts.push("was uncordoned, which ends its drain".into()),
        }
        if matches!(self.stage, Stage::Evicting | Stage::Blocked) {
            let blocked = self.blocked().map(|(pod, why)| format!("{pod} ({why})"));
            let blocked = Some(named(blocked)).filter(|text| !text.is_empty());
            parts.extend(blocked.map(|pods| format!("not allowed to evict {pods}")));
        }
        f.write_str(&parts.join("; "))
    }
}

fn named(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(MOST_NAMED).map(|item| item.to_string());
    let first = Vec::from_iter(first).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
