//! A Node's zone: from the config, else from its host's HA groups, else the host's name.

use crate::config::Config;
use crate::evidence::Guest;
use crate::model::{NodeView, Problem, label};

/// How Proxmox VE 9's web UI names every rule, whatever guest it is for.
const GENERATED: &str = "ha-rule-";
const NAME_IT: &str = "give it a zone under `zones` in the config and reload the service";

/// The zone, or why there is none.
pub fn of<'a>(node: &NodeView, guest: &'a Guest, config: &'a Config) -> Result<&'a str, Problem> {
    let host = &*guest.place.host;
    match configured(guest, config) {
        Some(zone) => return Ok(zone),
        None if !config.features.ha_group => return Ok(host),
        None => {}
    }
    let keys = [label::ZONE, label::BETA_ZONE, label::PROXMOX_ZONE];
    let present = || keys.iter().filter_map(|key| node.labels.get(key));
    let groups = || groups(guest, config);
    let kept = present().find_map(|zone| groups().find(|group| *group == zone));
    let named = || groups().find(|group| !group.starts_with(GENERATED));
    // A generated name is better than no zone, but replaces none that somebody chose.
    let has_chosen = !node.is_uninitialized() && present().any(|it| !it.starts_with(GENERATED));
    let generated = || groups().next().filter(|_| !has_chosen);
    kept.or_else(named).or_else(generated).ok_or_else(|| {
        let problem = match &guest.ha_groups {
            Ok(_) => Problem::new(
                format_args!("host {host} is in no HA group or node-affinity rule"),
                format_args!("add it to one, or {NAME_IT}"),
            ),
            Err(failure) => Problem::clone(&failure.problem)
                .within("they cannot be read")
                .or_fix(format_args!(
                    "for host {host} to do without them, {NAME_IT}"
                )),
        };
        problem.within("features.ha_group takes the zone from HA groups")
    })
}

/// The host's HA groups, where it is they that give the zone.
pub fn groups<'a>(guest: &'a Guest, config: &Config) -> impl Iterator<Item = &'a str> + use<'a> {
    let apply = config.features.ha_group && configured(guest, config).is_none();
    let groups = guest.ha_groups.iter().flatten().flatten();
    groups
        .map(String::as_str)
        .filter(move |group| apply && label::is_value(group))
}

fn configured<'a>(guest: &Guest, config: &'a Config) -> Option<&'a str> {
    config.cluster(&guest.region)?.zone_of(&guest.place.host)
}
