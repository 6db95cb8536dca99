//! What is wrong, and what to do about it.

use std::fmt;
use std::sync::OnceLock;

/// Set in a process that works with one instance's files.
static INSTANCE: OnceLock<String> = OnceLock::new();

/// Written for an admin who has not read the code. The same fault gives the same words, so that
/// it is said once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub what: String,
    /// `None` where there is nothing to do but wait, or the caller knows better.
    pub fix: Option<String>,
}

impl Problem {
    /// The name by which a command means `proxmox-ccm.service` itself.
    pub const MAIN_INSTANCE: &str = ".";

    /// From here on, our commands in a remedy name this instance. Without that they would act on
    /// the main service.
    pub fn advise_for_instance(name: &str) {
        INSTANCE.get_or_init(|| name.into());
    }

    /// The text, with our commands as they must be typed.
    pub fn advice(text: impl fmt::Display) -> String {
        Self::advice_for(INSTANCE.get().map(String::as_str), text)
    }

    /// The same, in a process that serves several instances.
    pub fn advice_for(instance: Option<&str>, text: impl fmt::Display) -> String {
        let mut text = text.to_string();
        let Some(name) = instance else {
            return text;
        };
        if !text.contains(&format!("--instance {name}")) {
            for command in [
                "check",
                "confirm-down",
                "drain",
                "setup",
                "status",
                "undrain",
            ] {
                let named = format!("proxmox-ccm --instance {name} {command}");
                text = text.replace(&format!("proxmox-ccm {command}"), &named);
            }
        }
        if name != Self::MAIN_INSTANCE && !text.contains("proxmox-ccm@") {
            for unit in ["systemctl reload proxmox-ccm", "/etc/default/proxmox-ccm"] {
                text = text.replace(unit, &format!("{unit}@{name}"));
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
