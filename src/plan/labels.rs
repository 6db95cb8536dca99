//! Which labels a Node should have, and which of those on it are ours to change.

use std::collections::BTreeMap;

use super::zone;
use crate::config::{Config, TagRule};
use crate::evidence::Guest;
use crate::model::{NodeView, Notice, Problem, Record, RecordKey, Update, label};

/// A label that somebody else set, to a value that is not ours.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignLabel {
    pub key: String,
    pub theirs: String,
    pub ours: String,
}

impl ForeignLabel {
    pub fn is_zone(&self) -> bool {
        [label::ZONE, label::PROXMOX_ZONE].contains(&&*self.key)
    }

    pub fn is_region(&self) -> bool {
        [label::REGION, label::PROXMOX_REGION].contains(&&*self.key)
    }

    pub fn problem(&self, node: &NodeView) -> Problem {
        let Self { key, theirs, ours } = self;
        let twin = label::beta_twin(key).map_or(String::new(), |twin| format!(" {twin}-"));
        Problem::new(
            format_args!(
                "label {key} is {theirs:?}, not {ours:?}, and is left alone as somebody else set it"
            ),
            format_args!(
                "to hand it over, run: kubectl label node {} {key}-{twin}",
                node.name
            ),
        )
    }
}

fn instance_type(guest: &Guest) -> String {
    match guest.sku.as_deref() {
        Some(sku) if !sku.is_empty() && label::is_value(sku) => sku.into(),
        _ => format!("{}VCPU-{}GB", guest.cpus, guest.memory_mib / 1024),
    }
}

pub fn tag_rules<'a>(guest: &'a Guest, config: &'a Config) -> impl Iterator<Item = &'a TagRule> {
    guest
        .tags
        .iter()
        .filter_map(|tag| config.features.tags.get(&**tag))
}

fn wanted(node: &NodeView, guest: &Guest, config: &Config) -> BTreeMap<String, String> {
    let mut labels: BTreeMap<_, _> = tag_rules(guest, config)
        .flat_map(|rule| rule.labels.clone())
        .collect();
    let mut add = |key: &str, value: &str| {
        // One label that the API server refuses would cost the whole write.
        if label::is_key(key) && label::is_value(value) {
            labels.insert(key.into(), value.into());
        }
    };
    add(label::REGION, guest.region.as_str());
    add(label::PROXMOX_REGION, guest.region.as_str());
    add(label::HOST, &guest.place.host);
    add(label::INSTANCE_TYPE, &instance_type(guest));
    if let Ok(zone) = zone::of(node, guest, config) {
        add(label::ZONE, zone);
        add(label::PROXMOX_ZONE, zone);
    }
    for group in guest.ha_groups.iter().flatten().flatten() {
        add(&format!("{}{group}", label::HA_GROUP_PREFIX), "");
    }
    labels
}

/// Whether a label or taint that is on the Node is ours: the record says so, or it equals ours
/// the first time that we see it.
pub fn is_ours(
    node: &NodeView,
    id: &str,
    equal: bool,
    recorded: impl Fn(&Record) -> &[RecordKey],
) -> bool {
    let lists = |keys: &[RecordKey]| keys.iter().any(|key| &**key == id);
    match &node.record {
        Some(record) => lists(recorded(record)) || (equal && !lists(&record.others)),
        None => equal,
    }
}

/// Gives the labels that it leaves alone.
pub fn plan(
    node: &NodeView,
    guest: &Guest,
    config: &Config,
    update: &mut Update,
    record: &mut Record,
) -> Vec<ForeignLabel> {
    let wanted = wanted(node, guest, config);
    let mut foreign = Vec::new();
    let recorded = std::mem::take(&mut record.labels);
    for key in recorded
        .into_iter()
        .filter(|key| !wanted.contains_key(&**key))
    {
        let Some(value) = node.labels.get(&key) else {
            continue;
        };
        // The record may be forged, so only a label that we could have written is removed.
        let of_ha = key.starts_with(label::HA_GROUP_PREFIX) && value.is_empty();
        let mut rules = config.features.tags.values();
        let of_tag = rules.any(|rule| rule.labels.get(&*key).is_some_and(|its| its == value));
        if of_tag || (of_ha && matches!(guest.ha_groups, Ok(Some(_)))) {
            update.labels.insert(key.into(), None);
        } else if label::is_built_in(&key) {
            // Its value is not known just now, which is no reason to give it up.
            record.labels.push(key);
        }
    }
    for (key, value) in &wanted {
        let keys = [Some(key.as_str()), label::beta_twin(key)]
            .into_iter()
            .flatten();
        let present: Vec<_> = keys
            .clone()
            .filter_map(|key| node.labels.get(key))
            .collect();
        // As in the Go controller, force spares the instance type.
        let forced = key == label::HOST
            || (config.features.force_update_labels && key != label::INSTANCE_TYPE);
        let equal = present.iter().all(|its| its == value);
        // The Go controller takes whichever group Proxmox names first.
        let is_group = |its: &&str| zone::groups(guest, config).any(|group| group == *its);
        let names_group = [label::ZONE, label::PROXMOX_ZONE].contains(&key.as_str())
            && present.iter().all(is_group);
        let is_recorded = is_ours(node, key, equal, |record| &record.labels);
        if !(present.is_empty() || forced || names_group || is_recorded) {
            if let Some(theirs) = present.iter().find(|its| *its != value) {
                let label = ForeignLabel {
                    key: key.clone(),
                    theirs: (*theirs).into(),
                    ours: value.clone(),
                };
                let mut known = node.record.iter().flat_map(|old| &old.others);
                if !known.any(|other| **other == **key) {
                    update
                        .announcements
                        .push(Notice::info(label.problem(node).to_string()));
                }
                foreign.push(label);
            }
            record.others.push(key.clone().into());
            continue;
        }
        let held_still = key == label::ZONE && !config.features.follow_migration;
        let value = present
            .first()
            .copied()
            .filter(|_| held_still)
            .unwrap_or(value);
        update
            .labels
            .extend(keys.map(|key| (key.into(), Some(value.into()))));
        record.labels.push(key.clone().into());
        // The kubelet refuses Proxmox CSI's driver while these two differ.
        let moves_to_host = node.labels.get(key) != Some(value) && value == &*guest.place.host;
        if key == label::ZONE && moves_to_host && node.labels.get(label::CSI_ZONE).is_some() {
            update
                .labels
                .insert(label::CSI_ZONE.into(), Some(value.into()));
        }
    }
    // Somebody else's label stays theirs while its value is not known.
    let others = node.record.iter().flat_map(|old| &old.others);
    let unjudged = others.filter(|key| label::is_built_in(key) && !wanted.contains_key(&***key));
    record.others.extend(
        unjudged
            .filter(|key| node.labels.get(key).is_some())
            .cloned(),
    );
    foreign
}
