//! The six rules of deletion, read off a verdict. They decide nothing here.

use serde::Serialize;

use crate::commands::verdicts::{Verdict, Verdicts};
use crate::config::Config;
use crate::evidence::{DeletionRule, Power, Presence, SILENCE, deletable_home};
use crate::model::Ready;
use crate::model::text::count;
use crate::plan::notice::explain;

const TITLES: [&str; 6] = [
    "This controller may delete it",
    "Its kubelet is silent",
    "Its guest is proven gone",
    "Its guest has no copy, and has not moved",
    "The URL leads to the right Proxmox cluster",
    "The limit on deletions is not used up",
];

#[derive(Serialize)]
pub struct RuleEntry {
    pub rule: usize,
    pub title: &'static str,
    pub result: RuleResult,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleResult {
    Met,
    NotMet,
    NotReached,
}

/// `None` when it was not reached.
type Judged = Option<Result<String, String>>;

/// `None` for a Node that is Ready, or that is joining and not Ready yet.
pub fn of(verdict: &Verdict, verdicts: &Verdicts, config: &Config) -> Option<[RuleEntry; 6]> {
    let Verdict { node, presence, .. } = verdict;
    if node.is_ready() || (node.ready == Ready::False && !node.provider_id.is_proxmox()) {
        return None;
    }
    let is_proven = matches!(presence, Presence::Gone(_));
    let judge = |rule, how: &str| -> Judged {
        if verdict.stopped_by == Some(rule) {
            return Some(Err(evidence(verdict, config)));
        }
        (is_proven || verdict.met.contains(&rule)).then(|| Ok(how.to_owned()))
    };
    let home = deletable_home(node, config).map_err(|why| why.to_string());
    let no_heartbeat = format!("it has sent no heartbeat for {} s", SILENCE.as_secs());
    let mut rules = [
        Some(home.map(|guest| format!("it is the Node of {guest}"))),
        match node.ready {
            Ready::Unknown => Some(Ok("Ready is Unknown".into())),
            _ => judge(DeletionRule::Silent, &no_heartbeat),
        },
        judge(
            DeletionRule::Gone,
            "a Proxmox host with quorum said so twice",
        ),
        judge(
            DeletionRule::RunsNowhere,
            "no other guest that can be read has its UUID",
        ),
        judge(
            DeletionRule::Witness,
            "another Node's guest is found through it",
        ),
        is_proven.then(|| room(verdicts, config)),
    ];
    Some(std::array::from_fn(|index| {
        let (result, detail) = match rules[index].take() {
            Some(Ok(why)) => (RuleResult::Met, Some(why)),
            Some(Err(why)) => (RuleResult::NotMet, Some(why)),
            None => (RuleResult::NotReached, None),
        };
        RuleEntry {
            rule: index + 1,
            title: TITLES[index],
            result,
            detail,
        }
    }))
}

pub fn evidence(verdict: &Verdict, config: &Config) -> String {
    match &verdict.presence {
        Presence::Present(guest) => {
            let power = match guest.power {
                Power::Running => "running",
                Power::Stopped | Power::OutOfService => "stopped",
            };
            let how = match guest.uuid {
                Some(_) => "has the Node's UUID",
                None => "has no UUID, but the Node's providerID or name",
            };
            format!("{guest} {how}, and is {power}")
        }
        Presence::Unknown(reason) => explain(verdict.node, reason, config).to_string(),
        Presence::HostDown(proof) => proof.to_string(),
        Presence::Gone(proof) => proof.to_string(),
    }
}

fn room(verdicts: &Verdicts, config: &Config) -> Result<String, String> {
    let is_gone = |verdict: &&Verdict| matches!(verdict.presence, Presence::Gone(_));
    let due = verdicts.all.iter().filter(is_gone).count();
    let limit = config.lifecycle.max_deletions_per_minute as usize;
    let allowed = format!("{} a minute", count(limit, "deletion"));
    match due <= limit {
        true => Ok(format!("the config allows {allowed}")),
        false => Err(format!(
            "{due} Nodes are due and the config allows {allowed}, so some wait their turn"
        )),
    }
}
