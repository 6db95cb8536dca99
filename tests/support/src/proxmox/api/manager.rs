//! `/cluster/ha/status/manager_status`. A host is armed while it has a running HA guest.

use serde_json::{Map, Value, json};

use super::{Call, Outcome, ha};
use crate::proxmox::http::Reply;
use crate::proxmox::state::Host;

const EPOCH: u64 = 1_700_000_000;

pub(super) fn status(call: Call) -> Outcome {
    call.require("/", &["Sys.Audit"])?;
    call.allow(&[])?;
    let (state, replica) = (call.state, call.replica());
    let quorate = if state.is_quorate(call.host) { "1" } else { "" };
    let mut data = json!({
        "quorum": {"node": call.host.name, "quorate": quorate},
        "manager_status": {},
    });
    if replica.ha_resources.is_empty() {
        return Ok(Reply::data(data));
    }
    let services = replica.ha_resources.iter().filter_map(|(vmid, resource)| {
        let guest = replica.guests.get(vmid)?;
        let state = ha::guest_state(call, guest)?;
        let service = json!({"node": guest.host, "state": state, "uid": "u"});
        Some((resource.sid.clone(), service))
    });
    let each_host = |of: fn(Call, &Host) -> Value| {
        Map::from_iter(state.hosts.iter().map(|it| (it.name.clone(), of(call, it))))
    };
    data["manager_status"] = json!({
        "timestamp": timestamp(call, call.host),
        "node_status": each_host(host_state),
        "service_status": Map::from_iter(services),
    });
    data["lrm_status"] = each_host(record).into();
    Ok(Reply::data(data))
}

/// When the host last wrote anything.
fn timestamp(call: Call, host: &Host) -> u64 {
    let last = host.last_word.as_ref().map(|word| word.clock);
    EPOCH + last.unwrap_or(call.state.uptime_clock())
}

fn host_state(call: Call, host: &Host) -> Value {
    match host.is_connected() {
        false if call.state.is_fencing(host) => "fence",
        _ if call.replica().maintenance.contains(&host.name) => "maintenance",
        true => "online",
        false => "unknown",
    }
    .into()
}

fn record(call: Call, host: &Host) -> Value {
    let word = host.last_word.clone();
    let word = word.unwrap_or_else(|| call.state.word_of(host));
    let (state, mode) = match (word.started.is_empty(), word.in_maintenance) {
        (true, false) => ("wait_for_agent_lock", "active"),
        (true, true) => ("wait_for_agent_lock", "maintenance"),
        (false, false) => ("active", "active"),
        (false, true) => ("maintenance", "maintenance"),
    };
    let result = |sid| json!({"sid": sid, "state": "started", "exit_code": 0});
    let results = word
        .started
        .iter()
        .map(|sid| (format!("u{sid}"), result(sid)));
    json!({
        "state": state, "mode": mode, "timestamp": timestamp(call, host),
        "results": Map::from_iter(results),
    })
}
