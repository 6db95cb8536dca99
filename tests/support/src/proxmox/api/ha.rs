//! `/cluster/ha/...`: the quorum flag, groups, rules and resources.

use serde_json::{Value, json};

use super::{Call, Outcome, flag};
use crate::proxmox::http::Reply;
use crate::proxmox::{Guest, Profile};

const DIGEST: &str = "9c2d47e1b05a83f6d1e4a7c90b3f58e26a71d04c";

/// `None` for a guest that HA does not manage.
pub(super) fn guest_state(call: Call, guest: &Guest) -> Option<&'static str> {
    let resource = call.replica().ha_resources.get(&guest.vmid)?;
    Some(if call.state.is_fencing(call.state.host(&guest.host)) {
        "fence"
    } else if resource.migrating {
        "migrate"
    } else if guest.is_running() {
        "started"
    } else {
        "stopped"
    })
}

pub(super) fn status(call: Call) -> Outcome {
    admit(call, &[])?;
    let (node, quorate) = (&call.host.name, call.state.is_quorate(call.host));
    let status = if quorate {
        "OK".into()
    } else {
        format!("No quorum on node '{node}'!")
    };
    let mut rows = vec![json!({
        "id": "quorum", "type": "quorum", "node": node, "status": status, "quorate": flag(quorate),
    })];
    let replica = call.replica();
    let has_manager = !replica.ha_resources.is_empty();
    if call.host.profile == Profile::Pve9 {
        let state = if has_manager { "armed" } else { "standby" };
        rows.push(json!({"id": "fencing", "type": "fencing", "node": node, "armed-state": state}));
    }
    if has_manager {
        rows.push(json!({"id": "master", "type": "master", "node": node}));
        let lrm = |name| json!({"id": format!("lrm:{name}"), "type": "lrm", "node": name});
        rows.extend(call.state.hosts.iter().map(|host| lrm(&host.name)));
    }
    rows.extend(replica.ha_resources.iter().filter_map(|(vmid, resource)| {
        let guest = replica.guests.get(vmid)?;
        let (sid, node, state) = (&resource.sid, &guest.host, guest_state(call, guest)?);
        Some(json!({
            "id": format!("service:{sid}"), "type": "service", "sid": sid, "node": node,
            "state": state, "crm_state": state, "status": format!("{sid} ({node}, {state})"),
        }))
    }));
    Ok(Reply::data(rows))
}

pub(super) fn groups(call: Call) -> Outcome {
    admit(call, &[])?;
    let groups = &call.replica().ha_groups;
    if call.host.profile == Profile::Pve9 && (groups.is_empty() || is_migrated(call)) {
        return Err(call.error(
            500,
            "cannot index groups: ha groups have been migrated to rules",
        ));
    }
    let rows = groups.iter().map(|(name, nodes)| {
        json!({ "group": name, "type": "group", "nodes": nodes, "nofailback": 0, "digest": DIGEST })
    });
    Ok(Reply::data(Value::from_iter(rows)))
}

pub(super) fn rules(call: Call) -> Outcome {
    if call.host.profile < Profile::Pve9 {
        return Err(call.not_implemented());
    }
    admit(call, &["type"])?;
    let replica = call.replica();
    let from_groups = replica.ha_groups.iter().filter_map(|(name, nodes)| {
        let resources = replica.ha_resources.values();
        let members = resources.filter(|resource| resource.group.as_ref() == Some(name));
        let sids: Vec<_> = members.map(|resource| resource.sid.as_str()).collect();
        let rule = json!({
            "rule": format!("ha-group-{name}"), "type": "node-affinity", "nodes": nodes,
            "resources": sids.join(","), "strict": null, "digest": DIGEST,
        });
        (!sids.is_empty()).then_some(rule)
    });
    let mut rules: Vec<_> = from_groups.chain(replica.ha_rules.clone()).collect();
    for (index, rule) in rules.iter_mut().enumerate() {
        rule["order"] = (index + 1).into();
    }
    rules.retain(|rule| {
        call.parameter("type")
            .is_none_or(|kind| rule["type"] == kind)
    });
    Ok(Reply::data(rules))
}

pub(super) fn resources(call: Call) -> Outcome {
    admit(call, &[])?;
    let rows = call.replica().ha_resources.values().map(|resource| {
        let sid = &resource.sid;
        let mut row = json!({ "sid": sid, "type": sid[..2], "digest": DIGEST });
        if resource.group.is_some() && !is_migrated(call) {
            row["group"] = json!(resource.group);
        }
        row
    });
    Ok(Reply::data(Value::from_iter(rows)))
}

fn admit(call: Call, parameters: &[&str]) -> Result<(), Reply> {
    call.require("/", &["Sys.Audit"])?;
    call.allow(parameters)
}

/// Groups turn into rules for good once every host runs version 9.
fn is_migrated(call: Call) -> bool {
    call.state
        .hosts
        .iter()
        .all(|host| host.profile == Profile::Pve9)
}
