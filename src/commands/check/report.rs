//! Gathers the findings, and shows them: each thing once, with what needs action last.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde_json::json;

use crate::cli::Output;
pub use crate::commands::finding::{Check, Finding, Level};
use crate::commands::output;
use crate::commands::progress::Progress;
use crate::commands::terminal::{Colour, Style};
use crate::instance::Instance;
use crate::model::Problem;
use crate::model::text::count;

/// The order of the text within a level. Any other area follows.
const AREAS: [&str; 5] = ["config", "kubeconfig", "proxmox", "kubernetes", "nodes"];
/// The width of the level and the area.
const MARGIN: usize = 18;
/// How many paragraphs of one check and level are printed.
const MOST_ALIKE: usize = 5;

#[derive(Default)]
pub struct Report {
    pub instance: Instance,
    pub progress: Progress,
    findings: RefCell<Vec<Finding>>,
}

/// What the text says of one finding, or of several together.
struct Paragraph {
    level: Level,
    check: &'static str,
    problem: Problem,
}

impl Report {
    pub fn new(instance: &Instance) -> Self {
        let instance = instance.clone();
        Self {
            instance,
            ..Self::default()
        }
    }

    pub fn add(&self, finding: Finding) {
        self.findings.borrow_mut().push(finding);
    }

    pub fn add_all(&self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }

    /// Prints it, and gives the worst level found.
    pub fn finish(self, format: Output) -> Level {
        self.progress.clear();
        let mut findings = self.findings.into_inner();
        findings.sort_by(|a, b| (a.check, &a.subject).cmp(&(b.check, &b.subject)));
        let worst = findings
            .iter()
            .map(|it| it.level)
            .max()
            .unwrap_or(Level::Ok);
        match format {
            Output::Json => output::json(json!({"level": worst, "findings": findings})),
            Output::Text => output::print(&text(&paragraphs(findings), Style::of_stdout())),
        }
        worst
    }
}

fn area(check: &str) -> &str {
    check.split('.').next().unwrap_or_default()
}

fn paragraphs(mut findings: Vec<Finding>) -> Vec<Paragraph> {
    let rank = |check| AREAS.iter().take_while(|it| **it != area(check)).count();
    findings.sort_by_key(|it| (it.level, rank(it.check)));
    let mut topics = BTreeMap::<_, Vec<&Finding>>::new();
    let mut paragraphs = Vec::new();
    // Backwards, so that a topic is told where its last finding stands.
    for (place, finding) in findings.iter().enumerate().rev() {
        let topic = finding.topic.as_ref().map(|(topic, _)| topic).ok_or(place);
        let group = topics.entry((finding.level, topic)).or_default();
        paragraphs.extend(group.is_empty().then_some((finding, topic)));
        group.push(finding);
    }
    let paragraph = |(last, topic): (&Finding, _)| {
        let group = &topics[&(last.level, topic)];
        let alike = group.iter().rev().filter(|it| it.check == last.check);
        let subjects = Vec::from_iter(alike.map(|it| it.subject.as_str()));
        let problem = match &last.topic {
            Some((_, words)) if group.len() > 1 => words(&subjects),
            _ => last.problem(),
        };
        Paragraph {
            level: last.level,
            check: last.check,
            problem,
        }
    };
    paragraphs.into_iter().rev().map(paragraph).collect()
}

fn text(paragraphs: &[Paragraph], style: Style) -> String {
    let mut text = String::new();
    // Where a failure has the same remedy, the warning goes without.
    let is_for_a_failure = |fix: &&String| {
        let mut failures = paragraphs.iter().filter(|it| it.level == Level::Failure);
        failures.any(|it| it.problem.fix.as_ref() == Some(fix))
    };
    for alike in paragraphs.chunk_by(|a, b| (a.level, a.check) == (b.level, b.check)) {
        let level = match alike[0].level {
            Level::Ok => style.paint(Colour::Green, "ok  "),
            Level::Warning => style.paint(Colour::Yellow, "warn"),
            Level::Failure => style.paint(Colour::Red, "FAIL"),
        };
        let (shown, more) = alike.split_at(alike.len().min(MOST_ALIKE));
        for same_fix in shown.chunk_by(|a, b| a.problem.fix == b.problem.fix) {
            for Paragraph { check, problem, .. } in same_fix {
                let what = style.paragraph(MARGIN, &problem.what);
                text += &format!("{level}  {:10}  {what}\n", area(check));
            }
            let Paragraph { level, problem, .. } = &same_fix[0];
            let is_due = |fix: &&String| *level == Level::Failure || !is_for_a_failure(fix);
            if let Some(fix) = problem.fix.as_ref().filter(is_due) {
                text += &format!("{:>MARGIN$}{}\n", "fix:  ", style.paragraph(MARGIN, fix));
            }
        }
        if let more @ 1.. = more.len() {
            text += &format!(
                "{:MARGIN$}and {more} more like these; --output json has all\n",
                ""
            );
        }
    }
    let number = |level| paragraphs.iter().filter(|it| it.level == level).count();
    match (number(Level::Failure), number(Level::Warning)) {
        (0, 0) => text + "\nEvery check passed.",
        (0, warnings) => format!("{text}\nNo failures, {}.", count(warnings, "warning")),
        (failures, warnings) => {
            let (failures, warnings) = (count(failures, "failure"), count(warnings, "warning"));
            format!("{text}\n{failures}, {warnings}.")
        }
    }
}
