//! What becomes of each Node: its taint, or the reason why it gets none.

use std::time::Duration;

use serde::Serialize;

use super::residents::Resident;
use crate::commands::terminal::Style;
use crate::evidence::{Obstacle, Presence, Reason};
use crate::kubernetes::{ApiError, Term, patiently};
use crate::model::text::{count, escape};
use crate::model::{NodeView, Taint, VmId};
use crate::plan::free;

const UNTIL_WRITTEN: Duration = Duration::from_secs(10);

/// Its fields are those of `--output json`, which `docs/reference/json.md` promises.
#[derive(Serialize)]
pub struct DownNode {
    name: String,
    instance: Option<String>,
    vmid: Option<VmId>,
    result: Fate,
    reason: Option<String>,
    /// For an administrator who knows more than can be read.
    fix: Option<String>,
    /// Neither it is freed, nor has its administrator or HA taken charge of it.
    #[serde(skip)]
    pub fails: bool,
    #[serde(skip)]
    prefix: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fate {
    WouldTaint,
    Tainted,
    AlreadyTainted,
    /// It is not to get the taint.
    LeftAlone,
    /// It may get it when the command is run again.
    Unfinished,
}

pub fn by_hand(node: &str) -> String {
    let (taint, key) = (Taint::out_of_service(), Taint::OUT_OF_SERVICE);
    format!(
        "if you are sure that its machine is off, run `kubectl taint node {node} {taint}`, and once \
         it is back, `kubectl taint node {node} {key}-`"
    )
}

impl Resident<'_> {
    pub async fn settle(&self, apply: bool) -> DownNode {
        use Fate::{AlreadyTainted, LeftAlone, Tainted, Unfinished, WouldTaint};
        let node = &self.node;
        let (mut is_seen_to, mut cannot_know) = (false, false);
        let (result, reason) = match &self.presence {
            _ if node.has_taint(Taint::OUT_OF_SERVICE) => (AlreadyTainted, None),
            Presence::HostDown(_) if !apply => (WouldTaint, None),
            Presence::HostDown(_) => match self.write().await {
                Ok(true) => (Tainted, None),
                Ok(false) => (Unfinished, Some("it was changed meanwhile".into())),
                Err(error) => (Unfinished, Some(error.to_string())),
            },
            Presence::Unknown(Reason::HostOffline(_, _, Some(obstacle))) => {
                is_seen_to = matches!(obstacle, Obstacle::Kept | Obstacle::HaGuest);
                cannot_know = matches!(
                    obstacle,
                    Obstacle::NeverMatched | Obstacle::NoQuorum | Obstacle::UnseenCopy(_)
                );
                let may_pass = matches!(obstacle, Obstacle::KubeletAlive | Obstacle::NoQuorum);
                let result = if may_pass { Unfinished } else { LeftAlone };
                (result, Some(obstacle.to_string()))
            }
            Presence::Unknown(why @ Reason::Marked(_)) => {
                is_seen_to = true;
                (LeftAlone, Some(why.to_string()))
            }
            Presence::Unknown(
                why @ (Reason::Stale(_)
                | Reason::Namesake(_)
                | Reason::Moved(_)
                | Reason::Terminating),
            ) => (LeftAlone, Some(why.problem().what)),
            _ if !self.is_certain => {
                (is_seen_to, cannot_know) = (node.marks.keep, !node.marks.keep);
                let why = "nothing shows which guest is its machine, and it may be on this host";
                (LeftAlone, Some(why.into()))
            }
            Presence::Unknown(why) => {
                cannot_know = true;
                (Unfinished, Some(why.to_string()))
            }
            _ => (LeftAlone, Some("its guest is not on this host now".into())),
        };
        DownNode {
            name: node.name.to_string(),
            instance: self.instance.options.instance.name().map(String::from),
            vmid: self.vmid,
            result,
            fails: reason.is_some() && !is_seen_to,
            reason,
            fix: cannot_know.then(|| by_hand(&node.name)),
            prefix: self.instance.prefix(),
        }
    }

    /// False if the Node has changed so that it needs a new verdict. Kubernetes taints a silent Node
    /// too, and often in the same moment, so other taints are no such change.
    async fn write(&self) -> Result<bool, ApiError> {
        let (api, term) = (&self.instance.api, Term::without_end());
        let attempt = async || {
            let node = api.node(&self.node.name).await?;
            let as_judged = NodeView {
                taints: node.taints.clone(),
                resource_version: node.resource_version.clone(),
                ..self.node.clone()
            };
            let update = match &self.presence {
                _ if node.has_taint(Taint::OUT_OF_SERVICE) => return Ok(true),
                Presence::HostDown(proof) if node == as_judged => free(&node, proof),
                _ => return Ok(false),
            };
            api.update(&term, &node.name, &node.resource_version, &update)
                .await?;
            for notice in &update.announcements {
                api.post_event(&term, &node.name, &node.uid, notice).await;
            }
            Ok(true)
        };
        patiently(UNTIL_WRITTEN, attempt).await
    }
}

pub fn text(host: &str, nodes: &[DownNode]) -> String {
    let style = Style::of_stdout();
    let width = nodes.iter().map(|it| it.name.len()).max().unwrap_or(0);
    let mut lines = vec![format!(
        "{host} is offline, with {}.",
        count(nodes.len(), "Node")
    )];
    for node in nodes {
        let result = match node.result {
            Fate::WouldTaint => "would be marked out of service",
            Fate::Tainted => "is now out of service",
            Fate::AlreadyTainted => "was out of service already",
            Fate::LeftAlone => "is left alone",
            Fate::Unfinished => "cannot be marked yet",
        };
        let reason = String::from_iter(node.reason.iter().map(|it| format!(": {}", escape(it))));
        let fix = String::from_iter(node.fix.iter().map(|it| format!("; {it}")));
        let story = format!("{}{result}{reason}{fix}", node.prefix);
        let story = style.paragraph(width + 4, &story);
        lines.push(format!("  {:width$}  {story}", node.name));
    }
    let mut add = |fate, text: &str| {
        if nodes.iter().any(|it| it.result == fate) {
            lines.push(format!("\n{}", style.paragraph(0, text)));
        }
    };
    let risk = format!(
        "The Pods of each marked Node would start elsewhere at once, with their volumes. If {host} \
         is only cut off and still running, those volumes then have two writers, which destroys \
         data. Once you have seen that it is powered off, run this again with --apply."
    );
    add(Fate::WouldTaint, &risk);
    add(
        Fate::Tainted,
        "The Pods of each marked Node will start elsewhere. The controller lifts each taint when the guest runs again.",
    );
    add(
        Fate::LeftAlone,
        "The Pods of a Node that is left alone stay where they are.",
    );
    add(
        Fate::Unfinished,
        "Run this again for the Nodes that cannot be marked yet.",
    );
    lines.join("\n")
}
