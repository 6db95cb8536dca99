//! Why a command does not go on, and how it says so.

use std::process::ExitCode;

use serde_json::Value;

use super::output;
use crate::cli::Output;
use crate::model::Problem;

pub enum Refusal {
    /// What was typed or configured is wrong.
    Mistake(Problem),
    Failure(Problem),
}

impl<E: Into<Problem>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failure(error.into())
    }
}

impl Refusal {
    /// In JSON it is the `error` beside what `report` has so far.
    pub fn exit(self, format: Output, mut report: Value) -> ExitCode {
        let (status, problem) = match self {
            Self::Mistake(problem) => (2, problem),
            Self::Failure(problem) => (1, problem),
        };
        report["error"] = problem.to_string().into();
        match format {
            Output::Json => output::json(report),
            Output::Text => output::complain(problem),
        }
        ExitCode::from(status)
    }
}
