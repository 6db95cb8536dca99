//! One Node's status. The fields are those of `--output json`, which `docs/reference/json.md` promises.

use serde::Serialize;

use super::certificate::PendingRequest;
use super::drain::DrainEntry;
use super::rules::{self, RuleEntry, evidence};
use crate::cache::GuestId;
use crate::commands::leader::Leader;
use crate::commands::verdicts::{Verdict, Verdicts};
use crate::config::Config;
use crate::evidence::{Power, Presence, Reason};
use crate::model::{NodeView, ProviderId, Ready, Region, Taint, Update, Uuid, VmId, label};
use crate::plan::notice::{explain, way_out};
use crate::plan::{Action, ForeignLabel, Plan, State};

#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    pub ready: &'static str,
    pub provider_id: Option<String>,
    pub system_uuid: Option<Uuid>,
    pub region: Option<Region>,
    pub vmid: Option<VmId>,
    pub host: Option<String>,
    pub guest_state: &'static str,
    pub state: State,
    pub summary: String,
    pub evidence: String,
    pub changes: Vec<ChangeEntry>,
    pub notices: Vec<String>,
    pub certificate_request: Option<PendingRequest>,
    pub drain: Option<DrainEntry>,
    pub deletion_rules: Option<[RuleEntry; 6]>,
    #[serde(skip)]
    pub way_out: String,
}

#[derive(Serialize)]
pub struct ChangeEntry {
    action: &'static str,
    description: String,
    #[serde(skip)]
    pub steps: Vec<String>,
}

impl Entry {
    pub fn new(verdict: &Verdict, verdicts: &Verdicts, config: &Config, leader: &Leader) -> Self {
        let (node, presence, plan) = (verdict.node, &verdict.presence, &verdict.plan);
        let (guest, host) = whereabouts(verdict, verdicts);
        let (region, vmid) = guest.unzip();
        let drain = DrainEntry::of(verdict, config);
        let summary = summary(verdict, if leader.is_at_work { "will" } else { "would" });
        let notices = plan.notices.iter().map(|notice| notice.message.clone());
        // What is said about any other Node repeats the evidence.
        let notices = notices.filter(|_| matches!(presence, Presence::Present(_)));
        let labels = topology(plan).map(|label| label.problem(node).to_string());
        Self {
            name: node.name.to_string(),
            ready: node.ready.into(),
            provider_id: (node.provider_id != ProviderId::Unset)
                .then(|| node.provider_id.to_string()),
            system_uuid: node.system_uuid,
            region,
            vmid,
            host,
            guest_state: match presence {
                Presence::Present(guest) if guest.power == Power::Running => "running",
                Presence::Present(_)
                | Presence::HostDown(_)
                | Presence::Unknown(Reason::NotRunning(_)) => "stopped",
                Presence::Gone(_) => "gone",
                Presence::Unknown(_) => "unknown",
            },
            // A plan gives the state that its changes lead to.
            state: match initializes(plan) {
                true => State::Uninitialized,
                false => plan.state,
            },
            summary: match &drain {
                Some(drain) => format!("{}; {summary}", drain.summary()),
                None => summary,
            },
            drain,
            evidence: match presence {
                Presence::Unknown(reason) => explain(node, reason, config).to_string(),
                _ => evidence(presence),
            },
            changes: plan.actions.iter().map(ChangeEntry::new).collect(),
            notices: notices.chain(labels).collect(),
            certificate_request: None,
            deletion_rules: rules::of(verdict, verdicts, config),
            way_out: way_out(node),
        }
    }
}

impl ChangeEntry {
    fn new(action: &Action) -> Self {
        let (name, description) = match action {
            Action::SetAddresses(_) => ("set_addresses", action.to_string()),
            Action::Update(update) if update.initializes => ("initialize", action.to_string()),
            Action::Update(_) => ("update", action.to_string()),
            Action::Delete(_) => ("delete", "delete the Node".into()),
        };
        Self {
            action: name,
            steps: match action {
                Action::Update(update) => update.steps(),
                _ => vec![description.clone()],
            },
            description,
        }
    }
}

/// Where its guest is, or else where it was last known to be.
fn whereabouts(verdict: &Verdict, verdicts: &Verdicts) -> (Option<(Region, VmId)>, Option<String>) {
    match &verdict.presence {
        Presence::Present(guest) => {
            let id = (guest.region.clone(), guest.place.vmid);
            (Some(id), Some(guest.place.host.to_string()))
        }
        Presence::Unknown(
            Reason::HostOffline(GuestId(region, vmid), ..)
            | Reason::Locked(GuestId(region, vmid), _)
            | Reason::NotRunning(GuestId(region, vmid))
            | Reason::Rebuilt(GuestId(region, vmid))
            | Reason::Stale(GuestId(region, vmid)),
        ) => {
            let id = (region.clone(), *vmid);
            let host = verdicts.hosts.get(&id).map(ToString::to_string);
            (Some(id), host)
        }
        _ => {
            let home = verdict.node.home();
            let listed = home.as_ref().and_then(|home| verdicts.hosts.get(home));
            // The VMID may be a stranger's by now, so the Node's own memory comes first.
            let host = host_on_node(verdict.node).or(listed.map(|host| &**host));
            let host = host.filter(|_| home.is_some()).map(String::from);
            (home, host)
        }
    }
}

fn host_on_node(node: &NodeView) -> Option<&str> {
    let recorded = node.home_record().and_then(|record| record.host.as_deref());
    recorded.or(node.labels.get(label::HOST))
}

/// A few words for the table.
fn summary(verdict: &Verdict, will: &str) -> String {
    let (node, presence, plan) = (verdict.node, &verdict.presence, &verdict.plan);
    let deed = plan.actions.iter().map(|action| match action {
        Action::Delete(_) => "delete the Node",
        Action::SetAddresses(_) => "set its addresses",
        Action::Update(update) => deed(update),
    });
    let deeds: Vec<_> = deed.collect();
    match presence {
        _ if initializes(plan) => format!("{will} initialise it"),
        _ if !deeds.is_empty() => format!("{will} {}", deeds.join(" and ")),
        _ if node.terminating => "deleted, but a finalizer holds it".into(),
        Presence::Unknown(reason) => {
            let why = match reason {
                Reason::Region(region, _) => format!("region {region} cannot be read"),
                Reason::Unreadable(..) => "its guest cannot be read".into(),
                Reason::HostOffline(_, host, _) => format!("host {host} is offline"),
                Reason::NoQuorum(_) => "Proxmox has no quorum".into(),
                Reason::Unconfigured(_) => "region not in the config".into(),
                Reason::Foreign(_) => "another provider's".into(),
                Reason::Malformed(_) => "malformed providerID".into(),
                Reason::Stale(_) => "its providerID names the wrong guest".into(),
                Reason::NoGuest(_) => "no guest has its UUID".into(),
                Reason::NoUuid => "it reports no UUID".into(),
                Reason::NotListed(_) => "its guest is not listed".into(),
                Reason::Ambiguous(_) => "several guests match it".into(),
                Reason::KubeletAlive => "its kubelet is alive".into(),
                Reason::NoHeartbeat(_) => "its heartbeat cannot be read".into(),
                Reason::Hidden(_) => "the token cannot see its guest".into(),
                Reason::Rebuilt(_) => "its VM was rebuilt".into(),
                Reason::NoWitness(_) => "the URL may lead to another Proxmox cluster".into(),
                _ => reason.problem().what,
            };
            match plan.state {
                State::Uninitialized => format!("cannot initialise: {why}"),
                State::HeldBack => format!("not deleted: {why}"),
                _ => format!("left alone: {why}"),
            }
        }
        _ if plan.state == State::Uninitialized && is_stopped(presence) => {
            "cannot initialise: its guest is stopped".into()
        }
        _ if plan.state == State::Uninitialized => "cannot initialise: it has no zone".into(),
        _ if is_stopped(presence) && !node.is_ready() => "kept: its guest is only stopped".into(),
        _ if node.ready == Ready::Unknown => "not deleted: its guest is running".into(),
        _ if plan.state == State::NoAddress => "it has no IP address".into(),
        _ => match topology(plan).next() {
            Some(label) => format!("{} should be {}", label.key, label.ours),
            None => "up to date".into(),
        },
    }
}

/// The region and zone labels that somebody else set to another value.
fn topology(plan: &Plan) -> impl Iterator<Item = &ForeignLabel> {
    let labels = plan.foreign_labels.iter();
    labels.filter(|label| label.is_region() || label.is_zone())
}

fn initializes(plan: &Plan) -> bool {
    let mut actions = plan.actions.iter();
    actions.any(|action| matches!(action, Action::Update(update) if update.initializes))
}

fn is_stopped(presence: &Presence) -> bool {
    matches!(presence, Presence::Present(guest) if guest.power != Power::Running)
}

fn deed(update: &Update) -> &'static str {
    let is_shutdown = |taint: &Taint| taint.key == Taint::SHUTDOWN;
    if update.provider_id.is_some() {
        "give it a providerID"
    } else if update.add_taints.iter().any(is_shutdown) {
        "taint it as shut down"
    } else if update.taints().is_some() {
        "update its taints"
    } else if !update.labels.is_empty() {
        "update its labels"
    } else {
        "update its annotations"
    }
}
