//! From a Node and what is known of its guest to what should be written and said. Pure and total.

mod action;
mod addresses;
pub mod certificates;
pub mod cordon;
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
    Cause, EventReason, NodeView, Notice, Problem, ProviderId, Ready, Record, Update, label,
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
    let mut plan = for_guest(node, conclusion, config);
    if is_rebooting(node, ages) && notice::comes_with_a_reboot(&conclusion.presence, node) {
        plan.notices.clear();
    }
    plan.cordon = cordon::follow(node, conclusion, config, ages);
    // First, so that no Pod is scheduled on a Node that joins during a drain.
    let update = plan.cordon.update.clone();
    plan.actions.splice(..0, update.map(Action::Update));
    plan.notices.extend(plan.cordon.notice.clone());
    plan
}

/// Whether its host may be down on purpose, so that the Node's silence is no news.
fn is_rebooting(node: &NodeView, ages: Ages) -> bool {
    node.carried_drain().is_some_and(|drain| {
        // The other drains may come long before their reboot.
        let is_shutdown = drain.cause == Cause::Shutdown;
        (if is_shutdown {
            ages.drain
        } else {
            ages.not_ready
        }) < cordon::LONGEST_SHUTDOWN
    })
}

fn for_guest(node: &NodeView, conclusion: &Conclusion, config: &Config) -> Plan {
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
    match &conclusion.presence {
        Presence::Present(guest) => for_present(node, guest, config),
        Presence::Unknown(reason) => {
            let mut update = Update::of(node);
            note_move(node, conclusion, config, &mut update);
            for_unknown(node, Some(reason), config, update)
        }
        Presence::HostDown(proof) => Plan {
            actions: vec![Action::Update(Box::new(free(node, proof)))],
            ..nothing(State::HeldBack)
        },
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
        actions: Vec::from_iter(update.finish(node).map(Action::Update)),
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
    let is_back = node.is_ready() || guest.power == Power::Running;
    taints::return_to_service(node, is_back, &mut update, &mut record.taints);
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
    let (host, addresses) = (Some(&*guest.place.host), node.takes_addresses());
    let mut record = Record::bare(guest.region.clone(), guest.place.vmid, host, addresses);
    record.uuid = guest.uuid;
    if let Some(old) = node.record.clone() {
        (record.labels, record.taints, record.others) = (old.labels, old.taints, old.others);
        record.from_config = old.from_config;
        record.copy = old.copy.filter(|_| guest.power != Power::Running);
    }
    record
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

/// The write that takes a Node out of service, as its host is off.
pub fn free(node: &NodeView, proof: &HostDown) -> Update {
    let GuestId(region, vmid) = proof.guest.clone();
    let bare = || Record::bare(region, vmid, Some(&proof.host), node.takes_addresses());
    // The record is what makes the taint ours, also to an earlier release.
    let mut record = node.record.clone().unwrap_or_else(bare);
    let mut update = Update::of(node);
    taints::take_out_of_service(&proof.to_string(), &mut update, &mut record.taints);
    record.taints.sort();
    record.taints.dedup();
    update.record = Some(record);
    update
}

/// Keeps in the record that its machine has moved to another cluster, or that it is back.
fn note_move(node: &NodeView, conclusion: &Conclusion, config: &Config, update: &mut Update) {
    let change = conclusion.moved.filter(|moved| *moved != node.has_moved());
    let Some((moved, (region, vmid))) = change.zip(node.home()) else {
        return;
    };
    if moved {
        let reason = Reason::Moved(GuestId(region.clone(), vmid));
        update
            .announcements
            .push(notice::moved(node, &reason, config));
    }
    let last_host = node.labels.get(label::PROXMOX_ZONE);
    let bare = || Record::bare(region, vmid, last_host, node.takes_addresses());
    let mut record = node.record.clone().unwrap_or_else(bare);
    record.moved = moved;
    // Without one it would pass for the record of a match by name.
    record.uuid = record.uuid.or(conclusion.guest().and_then(|it| it.uuid));
    update.record = Some(record);
}

/// All that can be done while a lookup waits for an answer.
pub fn while_waiting(node: &NodeView, config: &Config) -> Plan {
    match node.terminating {
        true => for_guest(node, &Presence::Unknown(Reason::Terminating).into(), config),
        false => for_unknown(node, None, config, Update::of(node)),
    }
}

fn for_unknown(
    node: &NodeView,
    reason: Option<&Reason>,
    config: &Config,
    mut update: Update,
) -> Plan {
    let not_ours = matches!(
        reason,
        Some(
            Reason::Foreign(_)
                | Reason::Malformed(_)
                | Reason::Unconfigured(_)
                | Reason::NoProviderId
        )
    );
    let watched = config.controllers.lifecycle && node.provider_id.is_proxmox() && !not_ours;
    // Being Ready is the kubelet's word, and needs none from Proxmox.
    if watched {
        taints::follow_power(node, None, &mut update, &mut Vec::new());
    }
    let record = update.record.take().or_else(|| node.record.clone());
    if let Some(mut record) = record.filter(|_| !not_ours) {
        let is_back = node.is_ready() || record.moved;
        taints::return_to_service(node, is_back, &mut update, &mut record.taints);
        if let Some(Reason::Stale(copy) | Reason::StoppedCopy(copy)) = reason.filter(|_| watched)
            && node.home() != Some((copy.0.clone(), copy.1))
        {
            record.copy = Some(Box::new((copy.0.clone(), copy.1)));
        }
        update.record = Some(record);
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
        actions: Vec::from_iter(update.finish(node).map(Action::Update)),
        notices,
        state,
        ..Plan::default()
    }
}
