//! The table of all Nodes, and the story of one.

use std::fmt::Display;

use super::Status;
use crate::commands::leader::Leader;
use crate::commands::node_report::{NodeReport, RuleEntry, RuleResult};
use crate::commands::terminal::{self, Colour, Style, WIDTH};
use crate::instance::Instance;
use crate::model::text::escape;
use crate::plan::State;

const HEADINGS: [&str; 7] = ["NODE", "READY", "REGION", "VMID", "HOST", "VM", ""];
/// With less room than this, the last column goes on a line of its own.
const NARROWEST: usize = 20;
/// Where the values of a story start.
const MARGIN: usize = 13;
/// Where what is said under a rule starts.
const DETAIL: usize = 20;

fn or_dash(value: &Option<impl Display>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

fn summary(entry: &NodeReport, indent: usize, style: Style) -> String {
    let summary = style.paragraph(indent, &entry.summary);
    match entry.state {
        State::Ok | State::Unmanaged => summary,
        State::Gone | State::Stale => style.paint(Colour::Red, &summary),
        _ => style.paint(Colour::Yellow, &summary),
    }
}

pub fn table(entries: &[NodeReport], style: Style) -> String {
    let cells = |entry: &NodeReport| {
        [
            entry.name.clone(),
            entry.ready.into(),
            or_dash(&entry.region),
            or_dash(&entry.vmid),
            or_dash(&entry.host),
            entry.guest_state.into(),
            String::new(),
        ]
    };
    let rows = [HEADINGS.map(String::from)]
        .into_iter()
        .chain(entries.iter().map(cells));
    // The last column is left empty, and added below: it has colour, and it is wrapped.
    let columns = terminal::table(rows);
    let indent = columns.find('\n').unwrap_or(columns.len());
    let line = |start: &str, last: &dyn Fn(usize) -> String| match style.is_terminal()
        && indent + NARROWEST > WIDTH
    {
        true => format!("{}\n  {}", start.trim_end(), last(2)),
        false => format!("{start}{}", last(indent)),
    };
    if style.is_terminal() && indent > WIDTH {
        return Vec::from_iter(entries.iter().map(|entry| block(entry, style))).join("\n");
    }
    let mut starts = columns.lines();
    let mut lines = vec![line(starts.next().unwrap_or_default(), &|_| {
        "CONTROLLER".into()
    })];
    let row = |(start, entry)| line(start, &|indent| summary(entry, indent, style));
    lines.extend(starts.zip(entries).map(row));
    lines.join("\n")
}

/// In place of a row, where the names are too long for columns.
fn block(entry: &NodeReport, style: Style) -> String {
    let facts = format!(
        "Ready {}, region {}, VMID {}, host {}, VM {}",
        entry.ready,
        or_dash(&entry.region),
        or_dash(&entry.vmid),
        or_dash(&entry.host),
        entry.guest_state
    );
    let (facts, summary) = (style.paragraph(2, &facts), summary(entry, 2, style));
    format!("{}\n  {facts}\n  {summary}", escape(&entry.name))
}

pub fn footer(
    entries: &[NodeReport],
    leader: &Leader,
    instance: &Instance,
    style: Style,
) -> String {
    let leader = format!("Leader: {}", leader.problem());
    let mut lines = vec![format!("\n{}", style.paragraph(0, &leader))];
    let is_odd = |entry: &&NodeReport| !matches!(entry.state, State::Ok | State::Unmanaged);
    if let Some(odd) = entries.iter().find(is_odd).filter(|_| style.is_terminal()) {
        let command = instance.command(&format!("status {}", odd.name));
        lines.push(style.paragraph(0, &format!("For the whole reasoning, run: {command}")));
    }
    lines.join("\n")
}

pub fn story(entry: &NodeReport, status: &Status, style: Style) -> String {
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
        format!("{:MARGIN$}{}", "Controller:", summary(entry, MARGIN, style)),
        field("Leader:", &status.leader.problem().to_string()),
    ];
    if let Some(drain) = &entry.drain {
        lines.push(field("Drain:", &drain.description));
        lines.extend(drain.left.iter().flatten().map(|it| field("Left:", it)));
    }
    let request = status.requests.get(&entry.name);
    lines.extend(request.map(|request| field("Certificate:", &request.to_string())));
    lines.extend(entry.notices.iter().map(|notice| field("Notice:", notice)));
    if !entry.changes.is_empty() {
        lines.push("\nChanges that a running controller makes:".into());
        let steps = entry.changes.iter().flat_map(|change| &change.steps);
        lines.extend(steps.map(|step| format!("  {}", style.paragraph(2, step))));
    }
    if let Some(rules) = &entry.deletion_rules {
        lines.push("\nA Node is deleted only when all six rules are met:".into());
        lines.extend(rules.iter().map(|rule| rule_line(rule, style)));
    }
    if entry.state == State::HeldBack && entry.drain.is_none() {
        let way_out = entry.way_out.replacen("if", "If", 1);
        lines.push(format!("\n{}", style.paragraph(0, &way_out)));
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
