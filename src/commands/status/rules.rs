//! The six rules of deletion, read off a verdict. They decide nothing here.
//!
//! The controller stops at the first rule that fails, so a rule counts as met only where the
//! Node itself or the verdict shows that it is.

use serde::Serialize;

use super::entry::evidence;
use crate::commands::terminal::count;
use crate::commands::verdicts::{Verdict, Verdicts};
use crate::config::Config;
use crate::evidence::{GuestId, Presence, Reason, SILENCE, deletable_home};
use crate::model::{NodeView, Ready};

const TITLES: [&str; 6] = [
    "It is ours",
    "Its kubelet is silent",
    "Its guest is proven gone",
    "It runs nowhere else",
    "The URL has a witness",
    "The budget allows it",
];

#[derive(Serialize)]
pub struct Rule {
    pub rule: usize,
    pub title: &'static str,
    pub result: Outcome,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Met,
    NotMet,
    NotReached,
}

/// `None` when it was not reached.
type Judged = Option<Result<String, String>>;

/// `None` for a Node that is Ready, or that is joining and not Ready yet.
pub fn of(verdict: &Verdict, verdicts: &Verdicts, config: &Config) -> Option<[Rule; 6]> {
    let Verdict { node, presence, .. } = verdict;
    if node.is_ready() || (node.ready == Ready::False && !node.provider_id.is_proxmox()) {
        return None;
    }
    let mut rules: [Judged; 6] = Default::default();
    let [ours, silent, gone, nowhere, witness, budget] = &mut rules;
    let met = |why: &str| Some(Ok(why.to_owned()));
    let not_met = Some(Err(evidence(presence)));
    let no_heartbeat = met(&format!(
        "it has sent no heartbeat for {} s",
        SILENCE.as_secs()
    ));
    let witnessed = met("another Node's guest is found through it");
    match presence {
        Presence::Gone(_) => {
            *silent = no_heartbeat;
            *gone = met("a host with quorum said so twice");
            *nowhere = met("no running guest that can be read has its UUID");
            *witness = witnessed;
            *budget = Some(room(verdicts, config));
        }
        Presence::Present(_) => *gone = not_met,
        Presence::Unknown(reason) => match reason {
            Reason::Pending
            | Reason::Marked(_)
            | Reason::Foreign(_)
            | Reason::Malformed(_)
            | Reason::Unconfigured(_)
            | Reason::NoProviderId
            | Reason::LifecycleOff
            | Reason::DeletionOff
            | Reason::NoHome => {}
            Reason::KubeletAlive | Reason::NoHeartbeat(_) => *silent = not_met,
            Reason::Unreadable(id, _) | Reason::HostOffline(id, _) | Reason::Locked(id, _)
                if !is_home(node, id) =>
            {
                *nowhere = not_met;
            }
            Reason::Stale(_) | Reason::Namesake(_) | Reason::Ambiguous(_) | Reason::NoUuid => {
                *nowhere = not_met
            }
            Reason::NoWitness(_) => (*silent, *witness) = (no_heartbeat, not_met),
            Reason::Hidden(_) | Reason::Contradicts(_) => {
                (*silent, *gone, *witness) = (no_heartbeat, not_met, witnessed);
            }
            Reason::Rebuilt(_) => (*silent, *gone) = (no_heartbeat, not_met),
            Reason::Region(..)
            | Reason::Unreadable(..)
            | Reason::HostOffline(..)
            | Reason::NoQuorum(_)
            | Reason::Locked(..)
            | Reason::NoGuest(_)
            | Reason::NotListed(_)
            | Reason::OtherMachine(_)
            | Reason::NotRunning(_) => *gone = not_met,
        },
    }
    let home = deletable_home(node, config).map_err(|why| why.to_string());
    *ours = Some(home.map(|guest| format!("it is the Node of {guest}")));
    if node.ready == Ready::Unknown {
        *silent = met("Ready is Unknown");
    }
    Some(std::array::from_fn(|index| {
        let (result, detail) = match rules[index].take() {
            Some(Ok(why)) => (Outcome::Met, Some(why)),
            Some(Err(why)) => (Outcome::NotMet, Some(why)),
            None => (Outcome::NotReached, None),
        };
        Rule {
            rule: index + 1,
            title: TITLES[index],
            result,
            detail,
        }
    }))
}

fn is_home(node: &NodeView, GuestId(region, vmid): &GuestId) -> bool {
    node.home() == Some((region.clone(), *vmid))
}

fn room(verdicts: &Verdicts, config: &Config) -> Result<String, String> {
    let is_gone = |verdict: &&Verdict| matches!(verdict.presence, Presence::Gone(_));
    let due = verdicts.all.iter().filter(is_gone).count();
    let limit = config.lifecycle.max_deletions_per_minute as usize;
    let allowed = format!("{} a minute", count(limit, "deletion"));
    match due <= limit {
        true => Ok(format!("it allows {allowed}")),
        false => Err(format!(
            "{due} Nodes are due and it allows {allowed}, so some wait their turn"
        )),
    }
}
