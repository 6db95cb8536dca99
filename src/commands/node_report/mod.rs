//! The report on one Node, which `status` and `check` both print. It words the `Plan` that the
//! controller carries out, and that `--dry-run` logs.

mod findings;
mod rules;

use jiff::Timestamp;
use serde::Serialize;

use super::finding::Finding;
use super::verdicts::{Verdict, Verdicts};
use crate::cache::GuestId;
use crate::config::Config;
use crate::evidence::{Power, Presence, Reason};
use crate::instance::Instance;
use crate::model::text::quoted;
use crate::model::{Cause, ProviderId, Ready, Region, Taint, Uuid, VmId, label};
use crate::plan::notice::way_out;
use crate::plan::{Action, State};
pub use rules::{RuleEntry, RuleResult};

/// Its fields are those of `status --output json`, which `docs/reference/json.md` promises.
#[derive(Serialize)]
pub struct NodeReport {
    pub name: String,
    pub ready: &'static str,
    pub provider_id: Option<String>,
    pub system_uuid: Option<Uuid>,
    pub region: Option<Region>,
    pub vmid: Option<VmId>,
    pub host: Option<String>,
    pub guest_state: &'static str,
    pub state: State,
    pub out_of_service: bool,
    pub summary: String,
    pub evidence: String,
    pub changes: Vec<Change>,
    pub notices: Vec<String>,
    pub drain: Option<DrainReport>,
    pub deletion_rules: Option<[RuleEntry; 6]>,
    #[serde(skip)]
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub way_out: String,
}

#[derive(Serialize)]
pub struct Change {
    action: &'static str,
    description: String,
    /// In a few words, such as `cordon it`.
    #[serde(skip)]
    pub deed: &'static str,
    #[serde(skip)]
    pub steps: Vec<String>,
}

#[derive(Serialize)]
pub struct DrainReport {
    cause: Cause,
    host: Box<str>,
    ours: bool,
    pub outlived: bool,
    pub description: String,
    /// What keeps it from being drained. Only `status NODE` asks.
    pub left: Option<Vec<String>>,
}

/// What the reports on all Nodes share.
pub struct Reporter<'a> {
    pub config: &'a Config,
    pub instance: &'a Instance,
    /// Whether a controller leads, and so will make the changes.
    pub is_at_work: bool,
    /// Of any Node: one on which the kubelet has refused the driver does not show it.
    pub has_csi: bool,
}

impl Reporter<'_> {
    pub fn report(&self, verdict: &Verdict, verdicts: &Verdicts) -> NodeReport {
        let Verdict {
            node,
            presence,
            plan,
            ..
        } = verdict;
        let (guest, host) = whereabouts(verdict, verdicts);
        let (region, vmid) = guest.unzip();
        let (drain, changes) = (
            drain(verdict),
            Vec::from_iter(plan.actions.iter().map(change)),
        );
        let faults = findings::faults(verdict, verdicts, self.has_csi);
        let status = self.instance.command(&format!("status {}", node.name));
        let identity = findings::identity(verdict, self.config, &status);
        let identity = identity.filter(|_| !node.marks.ignore && !node.marks.bare_metal);
        let mut notices = Vec::from_iter(faults.iter().map(|fault| fault.2.to_string()));
        let of_cordon = plan.cordon.notice.iter().filter(|notice| notice.warning);
        notices.extend(of_cordon.map(|notice| notice.message.clone()));
        // A plan gives the state that its changes lead to.
        let initializes = changes.iter().any(|change| change.action == "initialize");
        NodeReport {
            name: node.name.to_string(),
            ready: node.ready.into(),
            provider_id: (node.provider_id != ProviderId::Unset)
                .then(|| node.provider_id.to_string()),
            system_uuid: node.system_uuid,
            region,
            vmid,
            host,
            guest_state: guest_state(presence),
            state: if initializes {
                State::Uninitialized
            } else {
                plan.state
            },
            out_of_service: node.has_our_out_of_service_taint(),
            summary: self.summary(verdict, &changes, drain.as_ref()),
            evidence: rules::evidence(verdict, self.config),
            changes,
            notices,
            drain,
            deletion_rules: rules::of(verdict, verdicts, self.config),
            findings: (faults
                .iter()
                .map(|it| it.finding(&node.name))
                .chain(identity))
            .collect(),
            way_out: way_out(node),
        }
    }

    /// A few words for the table.
    fn summary(
        &self,
        verdict: &Verdict,
        changes: &[Change],
        drain: Option<&DrainReport>,
    ) -> String {
        let mut parts = Vec::from_iter(drain.map(|drain| match drain.outlived {
            true => "still cordoned after a drain".into(),
            false => format!("cordoned for a drain ({})", drain.cause.name()),
        }));
        if verdict.node.has_our_out_of_service_taint() {
            parts.push("out of service".into());
        }
        let deeds = changes.iter().map(|change| change.deed);
        let mut deeds = Vec::from_iter(deeds);
        if deeds.contains(&INITIALISE) {
            deeds.retain(|deed| [INITIALISE, CORDON].contains(deed));
        }
        let will = if self.is_at_work { "will" } else { "would" };
        let doing = (!deeds.is_empty()).then(|| format!("{will} {}", deeds.join(" and ")));
        parts.extend(match (&deeds[..], &verdict.presence) {
            ([], _) | ([ANNOTATE], Presence::Unknown(_)) => why_nothing_is_done(verdict),
            _ => doing,
        });
        if parts.is_empty() {
            "up to date".into()
        } else {
            parts.join("; ")
        }
    }
}

const INITIALISE: &str = "initialise it";
const ANNOTATE: &str = "update its annotations";
const CORDON: &str = "cordon it";

fn change(action: &Action) -> Change {
    let is_shutdown = |taint: &Taint| taint.key == Taint::SHUTDOWN;
    let (name, deed) = match action {
        Action::SetAddresses(_) => ("set_addresses", "set its addresses"),
        Action::Delete(_) => ("delete", "delete the Node"),
        Action::Update(it) if it.initializes => ("initialize", INITIALISE),
        Action::Update(it) if it.cordon == Some(true) => ("update", CORDON),
        Action::Update(it) if it.cordon == Some(false) => ("update", "uncordon it"),
        Action::Update(it) if it.provider_id.is_some() => ("update", "give it a providerID"),
        Action::Update(it) if it.add_taints.iter().any(is_shutdown) => {
            ("update", "taint it as shut down")
        }
        Action::Update(it) if it.taints().is_some() => ("update", "update its taints"),
        Action::Update(it) if !it.labels.is_empty() => ("update", "update its labels"),
        Action::Update(_) => ("update", ANNOTATE),
    };
    let steps = match action {
        Action::Update(update) => update.steps(),
        Action::Delete(_) => vec![deed.into()],
        Action::SetAddresses(_) => vec![action.to_string()],
    };
    Change {
        action: name,
        description: steps.join(", "),
        deed,
        steps,
    }
}

fn guest_state(presence: &Presence) -> &'static str {
    match presence {
        Presence::Present(guest) if guest.power == Power::Running => "running",
        Presence::Present(_) | Presence::HostDown(_) => "stopped",
        Presence::Unknown(Reason::NotRunning(_)) => "stopped",
        Presence::Gone(_) => "gone",
        Presence::Unknown(_) => "unknown",
    }
}

fn drain(Verdict { node, plan, .. }: &Verdict) -> Option<DrainReport> {
    let drain = node.standing_drain()?;
    let host = quoted(&format!("{}/{}", drain.region, drain.host));
    let outlook = match (plan.cordon.outlived, node.is_ready()) {
        _ if !drain.ours => "; the cordon is somebody else's, and stays".into(),
        (false, _) => String::new(),
        (true, false) => "; that is over, and the cordon goes once the Node is Ready".into(),
        (true, true) => {
            format!("; that is over, and if the cordon stays, run: proxmox-ccm undrain {host}")
        }
    };
    let since = Timestamp::from_second(drain.since).unwrap_or_default();
    Some(DrainReport {
        cause: drain.cause,
        host: drain.host.clone(),
        ours: drain.ours,
        outlived: plan.cordon.outlived,
        left: None,
        description: format!("since {since}, as {}{outlook}", drain.reason()),
    })
}

/// Where its guest is, or else where it was last known to be.
fn whereabouts(verdict: &Verdict, verdicts: &Verdicts) -> (Option<(Region, VmId)>, Option<String>) {
    let (id, host) = match &verdict.presence {
        Presence::Present(it) => (
            Some((it.region.clone(), it.place.vmid)),
            Some(&*it.place.host),
        ),
        Presence::Unknown(
            Reason::HostOffline(GuestId(region, vmid), ..)
            | Reason::Locked(GuestId(region, vmid), _)
            | Reason::NotRunning(GuestId(region, vmid))
            | Reason::Rebuilt(GuestId(region, vmid))
            | Reason::Stale(GuestId(region, vmid)),
        ) => (Some((region.clone(), *vmid)), None),
        // The VMID may be a stranger's by now, so the Node's own memory comes first.
        _ => {
            let node = verdict.node;
            let recorded = node.home_record().and_then(|record| record.host.as_deref());
            (node.home(), recorded.or(node.labels.get(label::HOST)))
        }
    };
    let listed = |id| verdicts.hosts.get(id).map(|host| &**host);
    let host = id
        .as_ref()
        .and_then(|id| host.or(listed(id)))
        .map(String::from);
    (id, host)
}

/// `None` if all is well.
fn why_nothing_is_done(verdict: &Verdict) -> Option<String> {
    let Verdict {
        node,
        presence,
        plan,
        ..
    } = verdict;
    let is_stopped = matches!(presence, Presence::Present(it) if it.power != Power::Running);
    Some(match (presence, plan.state) {
        _ if node.terminating => "deleted, but a finalizer holds it".into(),
        (Presence::Unknown(reason), State::Uninitialized) => {
            format!("cannot initialise: {}", in_short(reason))
        }
        (Presence::Unknown(reason), State::HeldBack) => {
            format!("not deleted: {}", in_short(reason))
        }
        (Presence::Unknown(reason), _) => format!("left alone: {}", in_short(reason)),
        (_, State::Uninitialized) if is_stopped => "cannot initialise: its guest is stopped".into(),
        (_, State::Uninitialized) => "cannot initialise: it has no zone".into(),
        _ if is_stopped && !node.is_ready() => "kept: its guest is only stopped".into(),
        (Presence::HostDown(_), _) => "kept: its host is down".into(),
        _ if node.ready == Ready::Unknown => "not deleted: its guest is running".into(),
        _ if plan.cordon.awaits_ha && node.drain.is_none() => {
            "to be drained, unless HA moves its VM".into()
        }
        (_, State::NoAddress) => "it has no IP address".into(),
        _ => findings::topology(verdict)
            .next()
            .map(|it| format!("{} should be {}", it.key, it.ours))?,
    })
}

fn in_short(reason: &Reason) -> String {
    match reason {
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
        Reason::StoppedCopy(_) => "another guest has its UUID".into(),
        Reason::UnreadCopy(_) => "a likely copy cannot be read".into(),
        Reason::Moved(_) => "its machine runs elsewhere".into(),
        Reason::NoWitness(_) => "the URL may lead to another Proxmox cluster".into(),
        _ => reason.problem().what,
    }
}
