//! The steps of a setup: shown, or carried out and reported.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::{Fallible, files};
use crate::cli::Output;
use crate::commands::output;
use crate::commands::terminal::Style;
use crate::model::Problem;
use crate::model::text::escape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    Create,
    Update,
    Remove,
    Unchanged,
    /// It differs from what we would make, and will do.
    Keep,
    /// It is in the way, so no step is carried out.
    Conflict,
}

impl StepKind {
    /// For something that exists and will not do.
    pub fn overwrite(force: bool) -> Self {
        if force { Self::Update } else { Self::Conflict }
    }

    pub fn create_unless(exists: bool) -> Self {
        if exists {
            Self::Unchanged
        } else {
            Self::Create
        }
    }

    fn is_change(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Remove)
    }
}

#[derive(Serialize)]
pub struct Step<'a> {
    action: StepKind,
    what: String,
    /// The commands that it runs, or the content that it writes. Never a secret.
    #[serde(skip_serializing_if = "String::is_empty")]
    detail: String,
    /// Where a copy of the file that it replaces goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    saved: Option<String>,
    done: bool,
    /// What a conflict is, where `--force` is not all there is to say.
    #[serde(skip)]
    conflict: Option<Problem>,
    #[serde(skip)]
    work: Box<dyn Fn() -> Fallible<()> + 'a>,
}

impl<'a> Step<'a> {
    pub fn new(
        action: StepKind,
        what: impl ToString,
        work: impl Fn() -> Fallible<()> + 'a,
    ) -> Self {
        Self {
            action,
            what: what.to_string(),
            detail: String::new(),
            saved: None,
            done: false,
            conflict: None,
            work: Box::new(work),
        }
    }

    /// Writes a file, and saves the one that is there.
    pub fn write(
        action: StepKind,
        path: &Path,
        content: impl Fn() -> Fallible<String> + 'a,
    ) -> Self {
        let to = path.to_owned();
        Self::new(action, path.display(), move || {
            files::write(&to, content()?)
        })
        .saving(path)
    }

    pub fn remove_file(path: &Path) -> Self {
        let file = path.to_owned();
        Self::new(StepKind::Remove, path.display(), move || {
            files::remove(&file)
        })
    }

    pub fn saving(self, path: &Path) -> Self {
        let Some(copy) = files::name_for_copy(path).filter(|_| self.action.is_change()) else {
            return self;
        };
        let (path, work): (PathBuf, _) = (path.into(), self.work);
        Self {
            saved: Some(copy.display().to_string()),
            work: Box::new(move || files::copy(&path, &copy).and_then(|()| work())),
            ..self
        }
    }

    pub fn detail(self, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self { detail, ..self }
    }

    pub fn if_conflict(self, problem: Problem) -> Self {
        let conflict = Some(problem);
        Self { conflict, ..self }
    }

    fn lines(&self, applying: bool) -> Vec<String> {
        let (label, remark) = match (self.action, self.done) {
            (StepKind::Create, true) => ("created", ""),
            (StepKind::Update, true) => ("updated", ""),
            (StepKind::Remove, true) => ("removed", ""),
            (StepKind::Create, false) => ("to create", ""),
            (StepKind::Update, false) => ("to update", ""),
            (StepKind::Remove, false) => ("to remove", ""),
            (StepKind::Unchanged, _) => ("unchanged", ""),
            (StepKind::Keep, _) => ("kept", " (edited or outdated; --force updates it)"),
            (StepKind::Conflict, _) => ("conflict", ""),
        };
        let indented = |line: &str| format!("{:13}{line}", "");
        let mut lines = vec![format!("{label:<10} {}{remark}", self.what)];
        let saved = self.saved.iter();
        lines.extend(saved.map(|copy| indented(&format!("the old file: {copy}"))));
        if !applying && self.action != StepKind::Unchanged {
            lines.extend(self.detail.lines().map(indented));
        }
        lines
    }
}

#[derive(Default)]
pub struct Procedure<'a> {
    pub steps: Vec<Step<'a>>,
    pub warnings: Vec<String>,
    /// What to do once it has been applied.
    pub next: String,
    /// For the JSON of a preview.
    pub manifest: Option<String>,
    pub apply: bool,
    pub error: Option<Problem>,
}

impl Procedure<'_> {
    fn conflict(&self) -> Option<Problem> {
        let conflicts = || self.steps.iter().filter(|s| s.action == StepKind::Conflict);
        let own = conflicts().find_map(|step| step.conflict.clone());
        own.or_else(|| {
            let names: Vec<_> = conflicts().map(|step| step.what.as_str()).collect();
            let what = format!("not as setup would make it: {}", names.join(", "));
            (!names.is_empty()).then(|| Problem::new(what, "add --force to replace it"))
        })
    }

    pub fn is_pending(&self) -> bool {
        self.steps
            .iter()
            .any(|it| it.action.is_change() && !it.done)
    }

    /// Carries out the plan if it is to be applied, and nothing is in the way.
    pub fn run(plan: Fallible<Self>, apply: bool) -> Self {
        let error = plan
            .as_ref()
            .map_or_else(|error| Some(error.clone()), Self::conflict);
        let mut plan = Self {
            error,
            apply,
            ..plan.unwrap_or_default()
        };
        for step in plan.steps.iter_mut().filter(|it| it.action.is_change()) {
            if apply && plan.error.is_none() {
                let failure = (step.work)().err().map(|it| it.within(&step.what));
                plan.error = failure.map(|it| it.or_fix("run this again to carry on from here"));
                step.done = plan.error.is_none();
            }
        }
        plan
    }

    pub fn report(self, format: Output) -> ExitCode {
        let changed = self.steps.iter().any(|step| step.done);
        let next = match (&self.error, self.is_pending()) {
            (Some(_), _) => None,
            (None, true) => Some("run this again with --apply"),
            (None, false) => Some(self.next.as_str()).filter(|next| !next.is_empty()),
        };
        if format == Output::Json {
            let mut report = json!({
                "changed": changed, "steps": self.steps, "warnings": self.warnings, "next": next,
                "error": self.error.as_ref().map(Problem::to_string),
            });
            if let Some(manifest) = self.manifest.as_deref().filter(|_| !self.apply) {
                report["manifest"] = manifest.into();
            }
            output::json(report);
        } else if !self.steps.is_empty() || self.error.is_none() {
            let lines = self.steps.iter().flat_map(|step| step.lines(self.apply));
            lines.for_each(|line| output::print(&escape(&line)));
            let say = |text: &str| output::print(&Style::of_stdout().paragraph(0, text));
            if !self.steps.is_empty() {
                say("");
            }
            self.warnings
                .iter()
                .for_each(|it| say(&format!("Warning: {it}")));
            say(if changed {
                "Changes were made."
            } else {
                "Nothing was changed."
            });
            next.inspect(|next| output::print(&escape(&format!("Next: {next}"))));
        }
        self.error.map_or(ExitCode::SUCCESS, |problem| {
            output::complain(problem);
            ExitCode::FAILURE
        })
    }
}
