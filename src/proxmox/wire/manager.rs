//! The reply to `/cluster/ha/status/manager_status`.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::json::{Entries, Fold, Folded, Scalar, amount, data};
use super::{NOT_THE_API, Parsed, printable};
use crate::model::{HaHost, HaResource, LrmStatus, ManagerStatus, VmId};

#[derive(Deserialize)]
struct ManagerReply {
    quorum: ManagerQuorum,
    manager_status: Manager,
    #[serde(default)]
    lrm_status: Folded<Entries<Lrm>>,
}

#[derive(Deserialize)]
struct ManagerQuorum {
    node: Scalar,
    quorate: Scalar,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    timestamp: Scalar,
    disarm: Scalar,
    node_status: Folded<Entries<Scalar>>,
    service_status: Folded<Entries<Service>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Service {
    node: Scalar,
    state: Scalar,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Lrm {
    state: Scalar,
    mode: Scalar,
    timestamp: Scalar,
    results: Folded<Started>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LrmResult {
    sid: Scalar,
    state: Scalar,
    exit_code: Scalar,
}

/// The resources whose last command was a start that succeeded.
#[derive(Default)]
struct Started(BTreeSet<VmId>);

impl Fold for Started {
    type Row = LrmResult;
    const IS_OBJECT: bool = true;

    fn add(&mut self, _: String, command: LrmResult) -> Parsed<()> {
        if command.state.text() == Some("started") && command.exit_code.text() == Some("0") {
            self.0.extend(command.sid.text().and_then(vmid));
        }
        Ok(())
    }
}

pub fn manager_status(body: &[u8]) -> Parsed<ManagerStatus> {
    let ManagerReply {
        quorum,
        manager_status: manager,
        lrm_status,
    } = data(body)?;
    let mut lrm_status = lrm_status.0?;
    let answered = quorum.node.word()?.ok_or(NOT_THE_API)?;
    let mut status = ManagerStatus {
        quorate_host: quorum.quorate.flag()?.then(|| answered.into()),
        timestamp: manager.timestamp.strictly(amount)?,
        disarmed: manager.disarm != Scalar::Absent,
        ..ManagerStatus::default()
    };
    for (host, state) in &manager.node_status.0? {
        let state = state.word()?.unwrap_or_default();
        let lrm = lrm(lrm_status.remove(host).unwrap_or_default())?;
        let host = printable(host).into();
        status.hosts.insert(host, HaHost { state, lrm });
    }
    for (sid, service) in &manager.service_status.0? {
        let resource = HaResource {
            host: service.node.word()?.ok_or(NOT_THE_API)?.into(),
            state: service.state.word()?.unwrap_or_default(),
        };
        status.resources.extend(vmid(sid).zip(Some(resource)));
    }
    Ok(status)
}

fn lrm(lrm: Lrm) -> Parsed<LrmStatus> {
    Ok(LrmStatus {
        state: lrm.state.word()?.unwrap_or_default(),
        mode: lrm.mode.word()?.unwrap_or_default(),
        timestamp: lrm.timestamp.strictly(amount)?,
        started: lrm.results.0?.0,
    })
}

/// Of `vm:101` or `ct:200`.
fn vmid(sid: &str) -> Option<VmId> {
    sid.split_once(':')?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(manager: Value, lrm: Value, quorate: &str) -> Parsed<ManagerStatus> {
        let data = json!({
            "quorum": {"node": "pve1", "quorate": quorate},
            "manager_status": manager,
            "lrm_status": {"pve2": lrm},
        });
        manager_status(json!({ "data": data }).to_string().as_bytes())
    }

    #[test]
    fn only_a_start_that_succeeded_arms_a_host() {
        let is_armed = |state, mode, command, exit_code: Value| {
            let result = json!({"sid": "ct:200", "state": command, "exit_code": exit_code});
            let lrm =
                json!({"state": state, "mode": mode, "timestamp": 7, "results": {"u": result}});
            let status = read(json!({"node_status": {"pve2": "unknown"}}), lrm, "1");
            status.unwrap().hosts["pve2"].lrm.is_armed()
        };
        assert!(is_armed("active", "active", "started", 0.into()));
        assert!(!is_armed("active", "active", "started", 1.into()));
        assert!(!is_armed("active", "active", "started", Value::Null));
        assert!(!is_armed("active", "active", "migrate", 0.into()));
        assert!(!is_armed("active", "restart", "started", 0.into()));
        assert!(!is_armed("maintenance", "active", "started", 0.into()));
    }

    #[test]
    fn a_cluster_that_never_used_ha_has_only_its_quorum_to_tell() {
        let body = br#"{"data":{"manager_status":{},"quorum":{"node":"pve1","quorate":"1"}}}"#;
        let expected = ManagerStatus {
            quorate_host: Some("pve1".into()),
            ..ManagerStatus::default()
        };
        assert_eq!(manager_status(body), Ok(expected));
    }

    #[test]
    fn perls_false_is_no_quorum_and_any_disarm_counts() {
        let status = read(json!({"disarm": {"mode": "freeze"}}), json!({}), "").unwrap();
        assert_eq!((status.quorate_host, status.disarmed), (None, true));
    }

    #[test]
    fn a_resource_on_no_host_does_not_pass_for_one_that_has_moved() {
        let manager = json!({"service_status": {"vm:101": {"state": "started"}}});
        assert!(read(manager, json!({}), "1").is_err());
    }
}
