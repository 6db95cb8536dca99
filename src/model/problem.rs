//! What is wrong, and what to do about it.

use std::fmt;
use std::sync::OnceLock;

/// `--instance NAME`, in a process that works with an instance's files.
static INSTANCE_FLAG: OnceLock<String> = OnceLock::new();

/// Written for an admin who has not read the code. The same fault gives the same words, so that
/// it is said once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub what: String,
    /// `None` where there is nothing to do but wait, or the caller knows better.
    pub fix: Option<String>,
}

impl Problem {
    /// From here on, our commands in a remedy name this instance. Without that they would act on
    /// the main service.
    pub fn advise_for_instance(name: &str) {
        INSTANCE_FLAG.get_or_init(|| format!("--instance {name}"));
    }

    /// The text, with our commands as they must be typed.
    pub fn advice(text: impl fmt::Display) -> String {
        let mut text = text.to_string();
        if let Some(flag) = INSTANCE_FLAG.get().filter(|_| !text.contains("--instance")) {
            for command in [
                "setup",
                "check",
                "status",
                "confirm-down",
                "drain",
                "undrain",
            ] {
                let named = format!("proxmox-ccm {flag} {command}");
                text = text.replace(&format!("proxmox-ccm {command}"), &named);
            }
        }
        text
    }

    pub fn new(what: impl fmt::Display, fix: impl fmt::Display) -> Self {
        Self {
            what: what.to_string(),
            fix: Some(Self::advice(fix)),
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
            fix: self.fix.or_else(|| Some(Self::advice(fix))),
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
