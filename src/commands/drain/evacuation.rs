//! Cordoning and emptying all the Nodes on one host, for the command and for a shutdown.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::events::Events;
use super::requests;
use super::residents::{LeftOut, Residents};
use super::voice::Voice;
use crate::commands::host::Found;
use crate::controller::eviction::{BETWEEN_STEPS, Eviction, SETTLING, Stage};
use crate::kubernetes::{Api, ApiError, Term};
use crate::model::{Cause, NodeName, NodeView, Notice, Problem};
use crate::plan::{cordon, drain};

pub struct Evacuation<'a> {
    api: &'a Api,
    voice: &'a Voice,
    pub members: Vec<Member>,
    pub left_out: Vec<LeftOut>,
    /// A Node that took Pods when last asked.
    spare: Option<NodeName>,
    events: Events<'a>,
}

pub struct Member {
    pub node: NodeView,
    pub eviction: Eviction,
    /// Waiting would change nothing.
    is_over: bool,
    said: String,
}

impl<'a> Evacuation<'a> {
    pub fn new(api: &'a Api, voice: &'a Voice, residents: Residents) -> Self {
        for node in &residents.left_out {
            let line = format!("Node {}: left out, as {}", node.name, node.reason);
            voice.speak(node.in_doubt, &line);
        }
        let member = |node| Member {
            node,
            eviction: Eviction::default(),
            is_over: false,
            said: String::new(),
        };
        Self {
            api,
            voice,
            members: residents.to_drain.into_iter().map(member).collect(),
            left_out: residents.left_out,
            spare: None,
            events: Events::new(api),
        }
    }

    /// Only reads.
    pub async fn preview(&mut self) -> Result<(), Problem> {
        for Member { node, eviction, .. } in &mut self.members {
            requests::patiently(async || eviction.list_pods(self.api, &node.name).await).await?;
            self.voice
                .say(&format!("Node {}: would be cordoned", node.name));
            for pod in &eviction.pods {
                self.voice.say(&format!("  would evict {pod}"));
            }
            for pod in &eviction.unowned {
                let line = format!("  would leave {pod}, which no controller would replace");
                self.voice.say(&line);
            }
        }
        Ok(())
    }

    /// Gives up once there has been nothing but refusals for `patience`.
    pub async fn run(&mut self, host: &Found, cause: Cause, patience: Duration) {
        if self.members.is_empty() {
            return;
        }
        self.cordon(host, cause).await;
        sleep(SETTLING).await;
        let mut last_progress = Instant::now();
        loop {
            self.step().await;
            let mut stages = self.members.iter().map(|member| &member.eviction.stage);
            if stages.any(|stage| matches!(stage, Stage::Evicting | Stage::Detaching)) {
                last_progress = Instant::now();
            }
            if self.is_over() || last_progress.elapsed() >= patience {
                return self.events.finish().await;
            }
            sleep(BETWEEN_STEPS).await;
        }
    }

    async fn cordon(&mut self, host: &Found, cause: Cause) {
        let now = jiff::Timestamp::now();
        let plan = |node: &NodeView| cordon::begin(node, cause, &host.region, &host.name, now);
        let members = self.members.iter();
        let writes = members.map(|member| requests::update(self.api, &member.node.name, plan));
        let results = join_all(writes).await;
        for (member, result) in self.members.iter_mut().zip(results) {
            let name = &member.node.name;
            match result {
                Ok(notices) => notices.into_iter().for_each(|notice| {
                    self.voice.say(&format!("Node {name}: {}", notice.message));
                    self.events.post(&member.node, notice);
                }),
                Err(problem) => {
                    (member.eviction.stage, member.is_over) = (Stage::Failing(problem), true);
                    self.voice
                        .warn(&format!("Node {name}: {}", member.eviction));
                }
            }
        }
    }

    async fn step(&mut self) {
        let (api, term, has_room) = (self.api, Term::without_end(), self.has_room().await);
        let step = async |member: &mut Member| {
            let mut notice = None;
            match (api.node(&member.node.name).await, &has_room) {
                (Ok(node), Ok(has_room)) => {
                    notice = member.eviction.step(api, &term, &node, *has_room).await;
                }
                (Err(ApiError::NotFound), _) => member.eviction.stage = Stage::Empty,
                (Err(error), _) => member.eviction.stage = Stage::Failing(error.problem()),
                (_, Err(error)) => member.eviction.stage = Stage::Failing(error.problem()),
            }
            let stage = &member.eviction.stage;
            member.is_over = matches!(stage, Stage::Empty | Stage::NoRoom | Stage::Uncordoned);
            let line = format!("Node {}: {}", member.node.name, member.eviction);
            if line != member.said {
                let is_warning = notice.as_ref().is_some_and(|notice| notice.warning);
                self.voice.speak(is_warning, &line);
                member.said = line;
            }
            Some((member.node.clone(), notice?))
        };
        let open = self.members.iter_mut().filter(|member| !member.is_over);
        for (node, notice) in join_all(open.map(step)).await.into_iter().flatten() {
            self.events.post(&node, notice);
        }
    }

    async fn has_room(&mut self) -> Result<bool, ApiError> {
        if let Some(spare) = &self.spare
            && self
                .api
                .node(spare)
                .await
                .is_ok_and(|node| drain::takes_pods(&node))
        {
            return Ok(true);
        }
        let nodes = self.api.list_nodes().await?;
        let is_other = |node: &NodeView| self.members.iter().all(|it| it.node.name != node.name);
        let spare = nodes
            .values()
            .find(|it| drain::takes_pods(it) && is_other(it));
        self.spare = spare.map(|node| node.name.clone());
        Ok(self.spare.is_some())
    }

    pub fn is_over(&self) -> bool {
        self.members.iter().all(|member| member.is_over)
    }

    /// One line for each Node that is not known to be empty.
    pub fn unfinished(&self) -> Vec<String> {
        let full = self
            .members
            .iter()
            .filter(|it| it.eviction.stage != Stage::Empty);
        let full = full.map(|it| format!("Node {}: {}", it.node.name, it.eviction));
        let doubted = self.left_out.iter().filter(|it| it.in_doubt);
        full.chain(doubted.map(|it| format!("Node {}: {}", it.name, it.reason)))
            .collect()
    }

    /// Posts a Warning Event on each Node.
    pub fn warn_all(&mut self, notice: &Notice) {
        self.voice.warn(&notice.message);
        for member in &self.members {
            self.events.post(&member.node, notice.clone());
        }
    }
}
