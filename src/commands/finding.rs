//! One thing that `check` has found, and how several of them are told together.

use std::fmt::Display;

use serde::Serialize;

use crate::model::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Failure,
}

/// The words for several findings, given their subjects.
type Wording = Box<dyn Fn(&[&str]) -> Problem>;

/// Its fields are those of `--output json`, which `docs/reference/json.md` promises.
#[derive(Serialize)]
pub struct Finding {
    /// `area.topic`.
    pub check: &'static str,
    pub subject: String,
    pub level: Level,
    pub message: String,
    pub remedy: Option<String>,
    #[serde(skip)]
    pub topic: Option<(String, Wording)>,
}

impl Finding {
    /// The text has one paragraph for all findings of a level that share a topic. Where they are of
    /// several checks, the last check speaks for all.
    pub fn together(
        self,
        topic: impl Display,
        words: impl Fn(&[&str]) -> Problem + 'static,
    ) -> Self {
        let topic = Some((topic.to_string(), Box::new(words) as _));
        Self { topic, ..self }
    }

    pub fn problem(&self) -> Problem {
        Problem {
            what: self.message.clone(),
            fix: self.remedy.clone(),
        }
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
        Finding {
            check: self.0,
            subject: self.1.into(),
            level,
            message: problem.what,
            remedy: problem.fix,
            topic: None,
        }
    }
}
