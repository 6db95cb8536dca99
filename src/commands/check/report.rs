//! Findings, and how they are shown: line by line as they come, or as one JSON object at the end.

use std::cell::RefCell;
use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use crate::cli::Output;
use crate::commands::output;
use crate::commands::progress::Progress;
use crate::commands::terminal::{Colour, Style};
use crate::instance::Instance;
use crate::model::Problem;
use crate::model::text::count;

/// The width of the level and the area.
const MARGIN: usize = 18;
/// How many findings of one kind about Nodes are printed as text.
const MOST_ALIKE: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Failure,
}

/// Its fields are those of `--output json`, which `docs/reference/json.md` promises.
#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    /// `area.topic`.
    check: &'static str,
    subject: String,
    level: Level,
    message: String,
    remedy: Option<String>,
}

impl Finding {
    fn is_like(&self, other: &Self) -> bool {
        let is_for_each_node =
            self.check.starts_with("nodes.") || self.check == "certificates.pending";
        is_for_each_node && (self.check, self.level) == (other.check, other.level)
    }
}

/// A check of one thing: a file, a URL, the Lease or a Node.
#[derive(Clone, Copy)]
pub struct Check<'a>(pub &'static str, pub &'a str);

impl Check<'_> {
    pub fn ok(self, message: impl Display) -> Finding {
        self.problem(Level::Ok, Problem::without_fix(message))
    }

    pub fn warning(self, problem: Problem) -> Finding {
        self.problem(Level::Warning, problem)
    }

    pub fn failure(self, problem: Problem) -> Finding {
        self.problem(Level::Failure, problem)
    }

    pub fn problem(self, level: Level, problem: Problem) -> Finding {
        let Problem { what, fix } = problem;
        Finding {
            check: self.0,
            subject: self.1.into(),
            level,
            message: what,
            remedy: fix,
        }
    }
}

pub struct Report {
    output: Output,
    style: Style,
    pub instance: Instance,
    pub progress: Progress,
    findings: RefCell<Vec<Finding>>,
}

impl Report {
    pub fn new(instance: &Instance, output: Output) -> Self {
        Self {
            output,
            instance: instance.clone(),
            style: Style::of_stdout(),
            progress: Progress::default(),
            findings: RefCell::default(),
        }
    }

    pub fn add(&self, finding: Finding) {
        let mut findings = self.findings.borrow_mut();
        if self.output == Output::Text {
            self.progress.clear();
            let alike = findings.iter().filter(|other| other.is_like(&finding));
            match alike.count() {
                ..MOST_ALIKE => output::print(&self.lines(&finding)),
                MOST_ALIKE => output::print(&format!(
                    "{:MARGIN$}and more like these; --output json lists them all",
                    ""
                )),
                _ => {}
            }
        }
        findings.push(finding);
    }

    pub fn add_all(&self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }

    fn lines(&self, finding: &Finding) -> String {
        let level = match finding.level {
            Level::Ok => self.style.paint(Colour::Green, "ok  "),
            Level::Warning => self.style.paint(Colour::Yellow, "warn"),
            Level::Failure => self.style.paint(Colour::Red, "FAIL"),
        };
        let area = finding.check.split('.').next().unwrap_or_default();
        let message = self.style.paragraph(MARGIN, &finding.message);
        let mut lines = format!("{level}  {area:10}  {message}");
        if let Some(remedy) = &finding.remedy {
            let remedy = self.style.paragraph(MARGIN, remedy);
            lines += &format!("\n{:>MARGIN$}{remedy}", "fix:  ");
        }
        lines
    }

    /// Prints the summary or the JSON, and gives the worst level found.
    pub fn finish(self) -> Level {
        let mut findings = self.findings.into_inner();
        let levels = || findings.iter().map(|finding| finding.level);
        let worst = levels().max().unwrap_or(Level::Ok);
        let counted = |level, noun| count(levels().filter(|other| *other == level).count(), noun);
        let failures = counted(Level::Failure, "failure");
        let warnings = counted(Level::Warning, "warning");
        output::print(&match (self.output, worst) {
            (Output::Json, _) => {
                findings.sort_by(|a, b| (a.check, &a.subject).cmp(&(b.check, &b.subject)));
                format!("{:#}", json!({"level": worst, "findings": findings}))
            }
            (Output::Text, Level::Ok) => "\nEvery check passed.".into(),
            (Output::Text, Level::Warning) => format!("\nNo failures, {warnings}."),
            (Output::Text, Level::Failure) => format!("\n{failures}, {warnings}."),
        });
        worst
    }
}
