//! The taints that follow a guest's tags, and those that follow its power.

use std::collections::BTreeMap;

use super::labels::{is_ours, tag_rules};
use crate::config::Config;
use crate::evidence::{Guest, Power};
use crate::model::{EventReason, NodeView, Notice, Record, RecordKey, Taint, Update};

pub fn follow_tags(
    node: &NodeView,
    guest: &Guest,
    config: &Config,
    update: &mut Update,
    record: &mut Record,
) {
    let wanted = tag_rules(guest, config).flat_map(|rule| &rule.taints);
    let wanted: BTreeMap<_, _> = wanted.map(|taint| (taint.id(), taint)).collect();
    let out_of_service = Taint::out_of_service().id();
    // The record may be forged, so only a taint that we could have written is removed.
    let is_configured = |taint: &Taint| {
        let mut configured = config.features.tags.values().flat_map(|rule| &rule.taints);
        configured.any(|its| its.id() == taint.id() && its.value == taint.value)
    };
    for id in std::mem::take(&mut record.taints) {
        if *id == *out_of_service {
            record.taints.push(id);
        } else if !wanted.contains_key(&*id) {
            update.untaint(|taint| taint.id() == *id && is_configured(taint));
        }
    }
    for (id, wanted) in wanted {
        let present = node.taints.iter().find(|taint| taint.id() == id);
        let equal = present.is_some_and(|taint| taint.value == wanted.value);
        if present.is_some() && !is_ours(node, &id, equal, |record| &record.taints) {
            record.others.push(id.into());
            continue;
        }
        if !equal {
            update.untaint(|taint| taint.id() == id);
            update.add_taints.push(wanted.clone());
        }
        record.taints.push(id.into());
    }
}

/// `ours` is the record's list of taints.
pub fn follow_power(
    node: &NodeView,
    guest: Option<&Guest>,
    update: &mut Update,
    ours: &mut Vec<RecordKey>,
) {
    let stopped = guest.filter(|guest| guest.power != Power::Running && !node.is_ready());
    if node.is_ready() {
        update.untaint(|taint| taint.key == Taint::SHUTDOWN);
    } else if let Some(guest) = stopped.filter(|_| !node.has_taint(Taint::SHUTDOWN)) {
        update.add_taints.push(Taint::shutdown());
        let message = format!("{guest} is stopped");
        update
            .announcements
            .push(Notice::event(EventReason::GuestStopped, message));
    }

    let is_on = node.has_taint(Taint::OUT_OF_SERVICE);
    if let Some(guest) = stopped.filter(|guest| guest.power == Power::OutOfService && !is_on) {
        let why = format!("{guest} has been stopped for all of lifecycle.out_of_service_after");
        take_out_of_service(&why, update, ours);
    }
}

pub fn take_out_of_service(why: &str, update: &mut Update, ours: &mut Vec<RecordKey>) {
    let taint = Taint::out_of_service();
    ours.push(taint.id().into());
    update.add_taints.push(taint);
    let message =
        format!("{why}, so its Pods and volumes are freed; the taint goes when it runs again");
    update
        .announcements
        .push(Notice::event(EventReason::OutOfService, message));
}

/// Whatever the config says, since `confirm-down` sets the taint without it. An administrator sets
/// it by hand too, and then only they take it off.
pub fn return_to_service(
    node: &NodeView,
    is_back: bool,
    update: &mut Update,
    ours: &mut Vec<RecordKey>,
) {
    let out_of_service = Taint::out_of_service();
    let id = out_of_service.id();
    let is_on = node.has_taint(Taint::OUT_OF_SERVICE);
    if (is_back || !is_on) && ours.extract_if(.., |own| **own == *id).count() > 0 {
        update.untaint(|taint| taint.id() == id && taint.value == out_of_service.value);
    }
}
