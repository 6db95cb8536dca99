//! The steps of a setup: shown, or carried out and reported.

use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::{Mode, Outcome};
use crate::cli::Output;
use crate::commands::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Unchanged,
    /// It differs from what we would make, and will do.
    Keep,
    /// It is in the way, and only `--force` replaces it.
    Conflict,
}

impl Action {
    /// For something that exists and will not do.
    pub fn overwrite(force: bool) -> Self {
        if force { Self::Update } else { Self::Conflict }
    }

    fn is_change(self) -> bool {
        matches!(self, Self::Create | Self::Update)
    }
}

#[derive(Serialize)]
pub struct Step<'a> {
    action: Action,
    what: String,
    /// The commands that it runs, or the content that it writes. Never a secret.
    #[serde(skip_serializing_if = "String::is_empty")]
    detail: String,
    done: bool,
    #[serde(skip)]
    work: Box<dyn Fn() -> Outcome<()> + 'a>,
}

impl<'a> Step<'a> {
    pub fn new(action: Action, what: String, work: impl Fn() -> Outcome<()> + 'a) -> Self {
        Self {
            action,
            what,
            detail: String::new(),
            done: false,
            work: Box::new(work),
        }
    }

    pub fn detail(self, detail: String) -> Self {
        Self { detail, ..self }
    }

    fn lines(&self, applying: bool) -> Vec<String> {
        let (label, remark) = match (self.action, self.done) {
            (Action::Create, true) => ("created", ""),
            (Action::Update, true) => ("updated", ""),
            (Action::Create, false) => ("to create", ""),
            (Action::Update, false) => ("to update", ""),
            (Action::Unchanged, _) => ("unchanged", ""),
            (Action::Keep, _) => ("kept", " (edited or outdated; --force replaces it)"),
            (Action::Conflict, _) => ("conflict", " (it exists and does not fit)"),
        };
        let mut lines = vec![format!("{label:<10} {}{remark}", self.what)];
        if !applying && self.action != Action::Unchanged {
            lines.extend(self.detail.lines().map(|line| format!("{:13}{line}", "")));
        }
        lines
    }
}

#[derive(Default)]
pub struct Plan<'a> {
    pub steps: Vec<Step<'a>>,
    pub warnings: Vec<String>,
    /// What to do once it has been applied.
    pub next: String,
}

impl Plan<'_> {
    fn carry_out(&mut self, apply: bool) -> Outcome<()> {
        let conflicts = self.steps.iter().filter(|s| s.action == Action::Conflict);
        let conflicts: Vec<_> = conflicts.map(|step| step.what.as_str()).collect();
        if !conflicts.is_empty() {
            let conflicts = conflicts.join("; ");
            return Err(format!(
                "add --force to replace what is in the way: {conflicts}"
            ));
        }
        for step in &mut self.steps {
            if apply && step.action.is_change() {
                (step.work)().map_err(|problem| {
                    format!(
                        "{}: {problem}\nA second run carries on from here.",
                        step.what
                    )
                })?;
                step.done = true;
            }
        }
        Ok(())
    }
}

/// Applies the plan if asked to, and prints the report.
pub fn finish(plan: Outcome<Plan<'_>>, mode: Mode) -> ExitCode {
    let (mut plan, planned) = match plan {
        Ok(plan) => (plan, Ok(())),
        Err(problem) => (Plan::default(), Err(problem)),
    };
    let error = planned.and_then(|()| plan.carry_out(mode.apply)).err();
    let changed = plan.steps.iter().any(|step| step.done);
    let is_pending = plan.steps.iter().any(|s| s.action.is_change() && !s.done);
    let next = match (&error, is_pending) {
        (Some(_), _) => None,
        (None, true) => Some("run this again with --apply"),
        (None, false) => Some(plan.next.as_str()),
    };

    if mode.output == Output::Json {
        let Plan {
            steps, warnings, ..
        } = &plan;
        let report = json!({
            "changed": changed, "steps": steps, "warnings": warnings, "next": next, "error": error,
        });
        output::print(&format!("{report:#}"));
    } else if !plan.steps.is_empty() {
        let mut lines: Vec<_> = plan
            .steps
            .iter()
            .flat_map(|s| s.lines(mode.apply))
            .collect();
        lines.push(String::new());
        lines.extend(plan.warnings.iter().map(|text| format!("Warning: {text}")));
        let summary = if changed {
            "Changes were made."
        } else {
            "Nothing was changed."
        };
        lines.push(summary.into());
        lines.extend(next.map(|next| format!("Next: {next}")));
        output::print(&lines.join("\n"));
    }
    error.map_or(ExitCode::SUCCESS, |problem| {
        output::complain(&problem);
        ExitCode::FAILURE
    })
}
