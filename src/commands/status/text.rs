//! The table of all Nodes, and the story of one.

use std::fmt::Display;

use super::entry::Entry;
use super::rules::{RuleEntry, RuleResult};
use crate::commands::terminal::{Colour, Style};
use crate::model::text::escape;
use crate::plan::State;

const HEADINGS: [&str; 6] = ["NODE", "READY", "REGION", "VMID", "HOST", "VM"];
/// Where the values of a story start.
const MARGIN: usize = 13;
/// Where what is said under a rule starts.
const DETAIL: usize = 20;

fn or_dash(value: &Option<impl Display>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

fn summary(entry: &Entry, style: Style) -> String {
    let summary = escape(&entry.summary);
    match entry.state {
        State::Ok | State::Unmanaged => summary,
        State::Gone | State::Stale => style.paint(Colour::Red, &summary),
        _ => style.paint(Colour::Yellow, &summary),
    }
}

pub fn table(entries: &[Entry], style: Style) -> String {
    let row = |entry: &Entry| {
        let cells = [
            &entry.name,
            entry.ready,
            &or_dash(&entry.region),
            &or_dash(&entry.vmid),
            &or_dash(&entry.host),
            entry.guest_state,
        ];
        (cells.map(escape), summary(entry, style))
    };
    let mut rows = vec![(HEADINGS.map(String::from), "CONTROLLER".to_owned())];
    rows.extend(entries.iter().map(row));
    let mut widths = [0; HEADINGS.len()];
    for (cells, _) in &rows {
        for (width, cell) in widths.iter_mut().zip(cells) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |(cells, last): &([String; 6], String)| {
        let padded = cells.iter().zip(widths);
        // Not `{:width$}`, which panics on a width above 65,535.
        let pad = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width - cell.chars().count() + 2)
        };
        padded.map(pad).collect::<String>() + last
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    let is_odd = |entry: &&Entry| !matches!(entry.state, State::Ok | State::Unmanaged);
    if let Some(odd) = entries.iter().find(is_odd).filter(|_| style.is_terminal()) {
        let name = escape(&odd.name);
        lines.push(format!(
            "\nFor the whole reasoning: proxmox-ccm status {name}"
        ));
    }
    lines.join("\n")
}

pub fn story(entry: &Entry, style: Style) -> String {
    let field =
        |name: &str, value: &str| format!("{name:MARGIN$}{}", style.paragraph(MARGIN, value));
    let mut lines = vec![
        field("Node:", &entry.name),
        field("Ready:", entry.ready),
        field("ProviderID:", &or_dash(&entry.provider_id)),
        field("UUID:", &or_dash(&entry.system_uuid)),
        field("Region:", &or_dash(&entry.region)),
        field("VMID:", &or_dash(&entry.vmid)),
        field("Host:", &or_dash(&entry.host)),
        field("VM:", entry.guest_state),
        field("Evidence:", &entry.evidence),
        format!("{:MARGIN$}{}", "Controller:", summary(entry, style)),
    ];
    lines.extend(entry.notices.iter().map(|notice| field("Notice:", notice)));
    if !entry.changes.is_empty() {
        lines.push("\nChanges that a running controller makes:".into());
        let changes = entry.changes.iter().map(|change| &change.description);
        let steps = changes.flat_map(|change| match change.starts_with("set addresses") {
            true => vec![change.as_str()],
            false => change.split(", ").collect(),
        });
        lines.extend(steps.map(|step| format!("  {}", escape(step))));
    }
    if let Some(rules) = &entry.deletion_rules {
        lines.push("\nA Node is deleted only when all six rules are met:".into());
        lines.extend(rules.iter().map(|rule| rule_line(rule, style)));
    }
    if entry.state == State::HeldBack {
        let name = escape(&entry.name);
        lines.push(format!(
            "\nIf its machine is gone for good: kubectl delete node {name}"
        ));
    }
    lines.join("\n")
}

fn rule_line(rule: &RuleEntry, style: Style) -> String {
    let result = match rule.result {
        RuleResult::Met => style.paint(Colour::Green, "met        "),
        RuleResult::NotMet => style.paint(Colour::Yellow, "not met    "),
        RuleResult::NotReached => "not reached".into(),
    };
    let mut lines = format!("  {}  {result}  {}", rule.rule, rule.title);
    if let Some(detail) = &rule.detail {
        lines += &format!("\n{:DETAIL$}{}", "", style.paragraph(DETAIL, detail));
    }
    lines
}
