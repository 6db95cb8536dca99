//! From a Node and what is known of its guest to what should be written and said. Pure and total.

mod action;
mod addresses;
pub mod certificates;
pub mod cordon;
pub mod drain;
pub mod hosts;
mod labels;
pub mod notice;
mod state;
mod taints;
#[cfg(test)]
mod tests;
mod zone;

pub use action::Action;
pub use labels::ForeignLabel;
pub use state::{Ages, State};

use crate::cache::GuestId;
use crate::config::{Config, Provider};
use crate::evidence::{Conclusion, Guest, HostDown, Power, Presence, Reason, is_joining};
use crate::model::{
    EventReason, NodeView, Notice, Problem, ProviderId, Ready, Record, RecordKey, Update,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// In the order in which they are to be written.
    pub actions: Vec<Action>,
    /// What is wrong, or why nothing is done.
    pub notices: Vec<Notice>,
    pub state: State,
    pub foreign_labels: Vec<ForeignLabel>,
    /// Its write and its notice are among those above.
    pub cordon: cordon::Cordon,
}

pub fn plan(node: &NodeView, conclusion: &Conclusion, config: &Config, ages: Ages) -> Plan {
    let mut plan = for_presence(node, &conclusion.presence, config);
    plan.cordon = cordon::follow(node, conclusion, config, ages);
    // First, so that no Pod is scheduled on a Node that joins during a drain.
    let update = plan.cordon.update.clone();
    plan.actions.splice(..0, update.map(Action::Update));
    plan.notices.extend(plan.cordon.notice.clone());
    plan
}

fn for_presence(node: &NodeView, presence: &Presence, config: &Config) -> Plan {
    let nothing = |state| Plan {
        state,
        ..Plan::default()
    };
    if node.marks.ignore {
        return nothing(State::Unmanaged);
    }
    if node.terminating {
        return nothing(State::Gone);
    }
    if node.marks.bare_metal {
        return for_bare_metal(node, config);
    }
    match presence {
        Presence::Present(guest) => for_present(node, guest, config),
        Presence::Unknown(reason) => for_unknown(node, Some(reason), config),
        Presence::HostDown(proof) => for_host_down(node, proof),
        Presence::Gone(proof) => Plan {
            actions: vec![Action::Delete(proof.clone())],
            ..nothing(State::Gone)
        },
    }
}

fn for_bare_metal(node: &NodeView, config: &Config) -> Plan {
    let mut update = Update::of(node);
    if config.controllers.cloud_node && node.is_uninitialized() {
        update.initialize("initialised as bare metal".into());
    }
    Plan {
        actions: update
            .finish(node)
            .map(Action::Update)
            .into_iter()
            .collect(),
        state: State::Unmanaged,
        ..Plan::default()
    }
}

fn for_present(node: &NodeView, guest: &Guest, config: &Config) -> Plan {
    let mut plan = Plan::default();
    let mut update = Update::of(node);
    let mut record = renewed_record(node, guest);
    let joining = is_joining(node, config);
    let obstacle = joining
        .then(|| obstacle_to_joining(node, guest, config))
        .flatten();
    plan.state = match guest.power {
        _ if obstacle.is_some() => State::Uninitialized,
        Power::Running => State::Ok,
        Power::Stopped | Power::OutOfService => State::Stopped,
    };

    if let Some(obstacle) = obstacle {
        plan.notices.push(notice::cannot_initialize(obstacle));
    } else if config.controllers.cloud_node {
        if node.takes_addresses() && guest.power == Power::Running {
            plan_addresses(node, guest, config, &mut plan, &mut record);
        }
        record.others.clear();
        plan.foreign_labels = labels::plan(node, guest, config, &mut update, &mut record);
        taints::follow_tags(node, guest, config, &mut update, &mut record);
        identify(node, guest, config, joining, &mut update);
    }
    let is_ours = node.provider_id.is_proxmox() || update.provider_id.is_some();
    if is_ours {
        taints::return_to_service(node, Some(guest), &mut update, &mut record.taints);
    }
    if config.controllers.lifecycle && is_ours {
        taints::follow_power(node, Some(guest), &mut update, &mut record.taints);
        if node.ready == Ready::Unknown && guest.power == Power::Running {
            plan.notices.push(notice::held_back_by(Problem::new(
                format_args!("{guest} is running"),
                "check its kubelet and its network",
            )));
        }
    }
    // Order is not news.
    for keys in [&mut record.labels, &mut record.taints, &mut record.others] {
        keys.sort();
        keys.dedup();
    }
    update.record = Some(record);
    plan.actions.extend(update.finish(node).map(Action::Update));
    plan
}

fn plan_addresses(
    node: &NodeView,
    guest: &Guest,
    config: &Config,
    plan: &mut Plan,
    record: &mut Record,
) {
    let network = &config.features.network;
    let wanted = addresses::wanted(node, guest, network, record);
    if wanted
        .as_ref()
        .unwrap_or(&node.addresses)
        .iter()
        .all(|it| it.ip().is_none())
    {
        plan.state = State::NoAddress;
        if wanted.is_some() {
            let problem = addresses::why_none(guest, network).within("has no IP address");
            plan.notices
                .push(Notice::about(EventReason::NoAddress, problem));
        }
    }
    let changed = wanted.filter(|wanted| *wanted != node.addresses);
    plan.actions.extend(changed.map(Action::SetAddresses));
}

/// This match, with the claims of the last one.
fn renewed_record(node: &NodeView, guest: &Guest) -> Record {
    let old = node.record.as_ref();
    let claims = |list: fn(&Record) -> &[RecordKey]| old.map(list).unwrap_or_default().to_vec();
    Record {
        version: Record::VERSION,
        region: guest.region.clone(),
        vmid: guest.place.vmid,
        uuid: guest.uuid,
        host: Some((*guest.place.host).into()),
        addresses: node.takes_addresses(),
        from_config: old.is_some_and(|old| old.from_config),
        labels: claims(|old| &old.labels),
        taints: claims(|old| &old.taints),
        others: claims(|old| &old.others),
    }
}

fn obstacle_to_joining(node: &NodeView, guest: &Guest, config: &Config) -> Option<Problem> {
    if guest.power != Power::Running {
        return Some(Problem::new(format_args!("{guest} is stopped"), "start it"));
    }
    zone::of(node, guest, config)
        .err()
        .filter(|_| node.is_uninitialized())
}

/// The providerID, the annotation that goes with it, and the end of initialisation.
fn identify(node: &NodeView, guest: &Guest, config: &Config, joining: bool, update: &mut Update) {
    let unset = node.provider_id == ProviderId::Unset;
    if joining && unset {
        update.provider_id = Some(match (config.features.provider, guest.uuid) {
            (Provider::Capmox, Some(uuid)) => ProviderId::Uuid(uuid),
            _ => ProviderId::Vm(guest.region.clone(), guest.place.vmid),
        });
    }
    let id = update
        .provider_id
        .as_ref()
        .unwrap_or(&node.provider_id)
        .clone();
    // Proxmox CSI finds the VMID there when the providerID does not hold it.
    if matches!(id, ProviderId::Uuid(_)) {
        update.instance_id = Some(guest.place.vmid);
    }
    if joining && node.is_uninitialized() {
        update.initialize(format!("initialised as {id}: {guest}"));
    } else if unset && (joining || node.record.is_none()) {
        update
            .announcements
            .push(notice::joined_without_provider(node, guest, joining));
    }
}

fn for_host_down(node: &NodeView, proof: &HostDown) -> Plan {
    let GuestId(region, vmid) = proof.guest().clone();
    // The record is what makes the taint ours, also to an earlier release.
    let mut record = node.record.clone().unwrap_or_else(|| Record {
        version: Record::VERSION,
        region,
        vmid,
        uuid: None,
        host: Some((**proof.host()).into()),
        addresses: node.takes_addresses(),
        from_config: false,
        labels: Vec::new(),
        taints: Vec::new(),
        others: Vec::new(),
    });
    let mut update = Update::of(node);
    taints::take_out_of_service(&proof.to_string(), &mut update, &mut record.taints);
    record.taints.sort();
    record.taints.dedup();
    update.record = Some(record);
    Plan {
        actions: Vec::from_iter(update.finish(node).map(Action::Update)),
        state: State::HeldBack,
        ..Plan::default()
    }
}

/// All that can be done while a lookup waits for an answer.
pub fn while_waiting(node: &NodeView, config: &Config) -> Plan {
    match node.terminating {
        true => for_presence(node, &Presence::Unknown(Reason::Terminating), config),
        false => for_unknown(node, None, config),
    }
}

fn for_unknown(node: &NodeView, reason: Option<&Reason>, config: &Config) -> Plan {
    let not_ours = matches!(
        reason,
        Some(
            Reason::Foreign(_)
                | Reason::Malformed(_)
                | Reason::Unconfigured(_)
                | Reason::NoProviderId
        )
    );
    let is_ours = node.provider_id.is_proxmox() && !not_ours;
    let watched = config.controllers.lifecycle && is_ours;
    let mut update = Update::of(node);
    if is_ours {
        // Being Ready is the kubelet's word, and needs none from Proxmox.
        let mut record = node.record.clone();
        let mut unrecorded = Vec::new();
        let ours = record
            .as_mut()
            .map_or(&mut unrecorded, |record| &mut record.taints);
        taints::return_to_service(node, None, &mut update, ours);
        if watched {
            taints::follow_power(node, None, &mut update, ours);
        }
        update.record = record;
    }
    let joining = config.controllers.cloud_node && node.is_uninitialized();
    let state = match reason {
        Some(Reason::Stale(_)) => State::Stale,
        // Its providerID is meant for this controller, so no other will lift the taint.
        Some(Reason::Malformed(_) | Reason::Unconfigured(_)) if joining => State::Uninitialized,
        _ if not_ours => State::Unmanaged,
        _ if joining => State::Uninitialized,
        None => State::Unknown,
        _ if watched && !node.is_ready() => State::HeldBack,
        _ => State::Unknown,
    };
    let notices = reason.map_or(Vec::new(), |it| {
        notice::about_unknown(node, it, config, joining, watched)
    });
    Plan {
        actions: update
            .finish(node)
            .map(Action::Update)
            .into_iter()
            .collect(),
        notices,
        state,
        ..Plan::default()
    }
}
