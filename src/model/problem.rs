//! What is wrong, and what to do about it.

use std::fmt;

/// Written for an admin who has not read the code. The same fault gives the same words, so that
/// it is said once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub what: String,
    /// `None` where there is nothing to do but wait, or the caller knows better.
    pub fix: Option<String>,
}

impl Problem {
    pub fn new(what: impl fmt::Display, fix: impl fmt::Display) -> Self {
        Self {
            what: what.to_string(),
            fix: Some(fix.to_string()),
        }
    }

    pub fn without_fix(what: impl fmt::Display) -> Self {
        Self {
            what: what.to_string(),
            fix: None,
        }
    }

    /// Says where it was met, or what it keeps from working.
    pub fn within(self, context: impl fmt::Display) -> Self {
        Self {
            what: format!("{context}: {}", self.what),
            ..self
        }
    }

    pub fn or_fix(self, fix: impl fmt::Display) -> Self {
        Self {
            fix: self.fix.or_else(|| Some(fix.to_string())),
            ..self
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        self.fix.iter().try_for_each(|fix| write!(f, "; {fix}"))
    }
}

impl std::error::Error for Problem {}
