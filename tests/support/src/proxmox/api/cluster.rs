//! `/cluster/resources`, `/cluster/nextid` and `/cluster/status`, from the host's own replica.

use serde_json::{Value, json};

use super::{Call, Outcome, flag, ha};
use crate::proxmox::http::Reply;
use crate::proxmox::state::Host;
use crate::proxmox::{Guest, Profile};

pub(super) fn resources(call: Call) -> Outcome {
    call.allow(&["type"])?;
    let kind = call.parameter("type");
    if let Some(kind) = kind.filter(|kind| !["vm", "storage", "node", "sdn"].contains(kind)) {
        let problem = format!(
            "value '{kind}' does not have a value in the enumeration 'vm, storage, node, sdn'"
        );
        return Err(call.bad_parameter("type", &problem));
    }
    let wanted = |name| kind.is_none_or(|kind| kind == name);
    let mut rows = Vec::new();
    if wanted("vm") && !call.no_guests {
        let guests = call.replica().guests.values();
        rows.extend(guests.filter_map(|guest| guest_row(call, guest)));
    }
    for host in members(call) {
        if wanted("node") {
            rows.push(node_row(call, host).to_string());
        }
        if wanted("sdn") && call.holds("/sdn", "Sys.Audit") {
            let id = format!("sdn/{}/localnetwork", host.name);
            let row = json!({ "id": id, "type": "sdn", "node": host.name, "status": "ok" });
            rows.push(row.to_string());
        }
    }
    fastrand::Rng::with_seed(rows.len() as u64).shuffle(&mut rows);
    Ok(Reply::new(
        200,
        "OK",
        format!(r#"{{"data":[{}]}}"#, rows.join(",")),
    ))
}

/// Written as text: building 5,000 `Value`s would make the simulator the benchmark's slowest part.
fn guest_row(call: Call, guest: &Guest) -> Option<String> {
    let (vmid, kind, node) = (guest.vmid, guest.kind(), &guest.host);
    if !call.holds(&format!("/vms/{vmid}"), "VM.Audit") {
        return None;
    }
    let statistics = call.replica().statistics.get(&vmid);
    let statistics = statistics.filter(|_| !call.host.lacks_statistics);
    let statistics = statistics.map_or(r#""status":"unknown""#, |published| &published.fields);
    let mut row = format!(
        r#"{{"id":"{kind}/{vmid}","type":"{kind}","vmid":{vmid},"node":"{node}",{statistics}"#
    );
    let pool = guest.pool.as_deref();
    let pool = pool.filter(|pool| call.holds(&format!("/pool/{pool}"), "Pool.Audit"));
    for (key, value) in [
        ("lock", guest.get("lock").cloned()),
        ("tags", guest.get("tags").cloned()),
        ("pool", pool.map(Value::from)),
        ("hastate", ha::guest_state(call, guest).map(Value::from)),
    ] {
        if let Some(value) = value {
            row += &format!(r#","{key}":{value}"#);
        }
    }
    Some(row + "}")
}

fn node_row(call: Call, host: &Host) -> Value {
    let online = call.host.sees(host);
    let mut row = json!({
        "id": format!("node/{}", host.name),
        "type": "node",
        "node": host.name,
        "status": match (online, call.host.lacks_statistics) {
            (true, false) => "online",
            (true, true) => "unknown",
            (false, _) => "offline",
        },
        "level": "",
    });
    let in_maintenance = call.replica().maintenance.contains(&host.name);
    if call.host.profile > Profile::Pve7 && call.replica().had_manager {
        row["hastate"] = match (online, call.state.is_fencing(host)) {
            (_, false) if in_maintenance => "maintenance".into(),
            // With no resource no manager runs, so nothing updates the state.
            _ if call.replica().ha_resources.is_empty() => "online".into(),
            (true, _) => "online".into(),
            (false, true) => "fence".into(),
            (false, false) => "unknown".into(),
        };
    }
    row
}

pub(super) fn next_id(call: Call) -> Outcome {
    call.allow(&["vmid"])?;
    let taken = |vmid: &u32| !call.no_guests && call.replica().guests.contains_key(vmid);
    let vmid = match call.parameter("vmid") {
        Some(text) => call.vmid(text)?,
        None => (100..u32::MAX)
            .find(|vmid| !taken(vmid))
            .expect("a free VMID"),
    };
    if taken(&vmid) {
        return Err(call.bad_parameter("vmid", &format!("VM {vmid} already exists")));
    }
    Ok(Reply::data(vmid.to_string()))
}

pub(super) fn status(call: Call) -> Outcome {
    call.require("/", &["Sys.Audit"])?;
    call.allow(&[])?;
    let clustered = call.state.has_member_list(call.host);
    let mut rows = Vec::new();
    if clustered {
        let hosts = call.state.hosts.len();
        rows.push(json!({
            "type": "cluster", "id": "cluster", "name": call.state.name, "nodes": hosts,
            "version": hosts, "quorate": flag(call.state.is_quorate(call.host)),
        }));
    }
    for host in members(call) {
        let mut row = json!({
            "type": "node", "id": format!("node/{}", host.name), "name": host.name, "level": "",
            "nodeid": if clustered { host.id } else { 0 },
            "online": flag(call.host.sees(host)),
            "local": flag(host.id == call.host.id),
        });
        // A host keeps the address of one that it has lost, unless it has restarted since.
        if call.host.sees(host) || !call.host.lacks_statistics {
            row["ip"] = host.address().into();
        }
        rows.push(row);
    }
    Ok(Reply::data(rows))
}

/// Each host has a `stopall` that has ended, and another while it shuts down.
pub(super) fn tasks(call: Call) -> Outcome {
    call.allow(&[])?;
    let mut rows = Vec::new();
    let may_see = |host: &&Host| call.holds(&format!("/nodes/{}", host.name), "Sys.Audit");
    for host in members(call).filter(may_see) {
        let mut task = json!({"type": "stopall", "node": host.name, "id": "", "starttime": 1});
        rows.extend(host.stopping.then(|| task.clone()));
        (task["endtime"], task["status"]) = (2.into(), "OK".into());
        rows.push(task);
    }
    Ok(Reply::data(rows))
}

fn members<'a>(call: Call<'a>) -> impl Iterator<Item = &'a Host> {
    let clustered = call.state.has_member_list(call.host);
    let hosts = call.state.hosts.iter();
    hosts.filter(move |host| clustered || host.id == call.host.id)
}
