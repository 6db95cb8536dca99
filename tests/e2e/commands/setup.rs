//! `proxmox-ccm setup`, as a process.

mod config;
mod hosts;
mod kubernetes;
mod lab;
mod proxmox;
mod tokens;

use std::os::unix::fs::MetadataExt;

use serde_json::Value;
use support::Outcome;

#[track_caller]
fn report(outcome: &Outcome, code: i32) -> Value {
    assert_eq!(outcome.code, Some(code), "{outcome:#?}");
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// Each step of a JSON report that is not `unchanged`, as `action what`.
fn changes(report: &Value) -> Vec<String> {
    let steps = report["steps"].as_array().unwrap().iter();
    let steps = steps.filter(|step| step["action"] != "unchanged");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    steps
        .map(|step| format!("{} {}", text(&step["action"]), text(&step["what"])))
        .collect()
}

/// Root's and the service group's where that is possible, else its maker's alone.
#[track_caller]
fn assert_private(path: &str) {
    let file = std::fs::metadata(path).unwrap();
    let groups = std::fs::read_to_string("/etc/group").unwrap();
    let is_shared = groups.contains(&format!("proxmox-ccm:x:{}:", file.gid()));
    assert_eq!(
        file.mode() & 0o777,
        if is_shared { 0o640 } else { 0o600 },
        "{path}"
    );
}
