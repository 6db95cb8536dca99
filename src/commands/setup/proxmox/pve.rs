//! The command-line tools of a Proxmox host.

use std::fmt;
use std::io::ErrorKind;
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;

use crate::commands::setup::Fallible;
use crate::commands::setup::plan::{Step, StepKind};
use crate::model::Problem;
use crate::model::text::quoted;

const NOISE: [&str; 2] = ["trying to acquire", "user config - ignore"];

/// A command line, none of whose words is a secret.
#[derive(Clone)]
pub struct Tool {
    program: &'static str,
    arguments: Vec<String>,
}

pub fn pveum(arguments: &[&str]) -> Tool {
    Tool::new("pveum", arguments)
}

/// Reads a path of the API.
pub fn get<T: DeserializeOwned>(path: &str) -> Fallible<T> {
    Tool::new("pvesh", &["get", path]).json()
}

pub fn is_installed() -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join("pvesh").is_file())
}

pub fn is_running(unit: &str) -> bool {
    Tool::new("systemctl", &["is-active", unit]).run().is_ok()
}

pub fn reload(unit: &str) -> Tool {
    Tool::new("systemctl", &["reload", unit])
}

impl Tool {
    fn new(program: &'static str, arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(ToString::to_string).collect();
        Self { program, arguments }
    }

    pub fn with(mut self, flags: &[&str]) -> Self {
        self.arguments.extend(flags.iter().map(ToString::to_string));
        self
    }

    /// The step that shows this command, and runs it.
    pub fn step(self, action: StepKind, what: String) -> Step<'static> {
        let detail = self.to_string();
        Step::new(action, what, move || self.run()).detail(detail)
    }

    pub fn run(&self) -> Fallible<()> {
        self.output().map(drop)
    }

    /// An error does not quote the output, which may hold a token.
    pub fn json<T: DeserializeOwned>(&self) -> Fallible<T> {
        let tool = self.clone().with(&["--output-format", "json"]);
        let output = tool.output()?;
        let unexpected = |_| Problem::without_fix(format!("`{tool}` printed something unexpected"));
        serde_json::from_str(&output).map_err(unexpected)
    }

    fn output(&self) -> Fallible<String> {
        let mut command = Command::new(self.program);
        let output = command.args(&self.arguments).stdin(Stdio::null()).output();
        let output = output.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Problem::new(
                format!("{} was not found", self.program),
                "run this as root, with /usr/sbin in the PATH",
            ),
            _ => Problem::without_fix(format!("cannot run {}: {error}", self.program)),
        })?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        // Proxmox prints its reason last, after a line for each second that it waited for a lock.
        let is_noise = |line: &&str| NOISE.iter().any(|start| line.starts_with(start));
        let lines = said.lines().filter(|line| !is_noise(line));
        let said: Vec<_> = lines.flat_map(str::split_whitespace).take(60).collect();
        let fix = match self.program {
            "systemctl" => "the service's log says why. Mend that, reload it, and run this again",
            _ if said.contains(&"quorum!") => {
                "bring hosts back until `pvecm status` shows quorum, and run this again"
            }
            _ => "run this again as root, on a host that has quorum",
        };
        let what = format!("`{self}` failed ({})", said.join(" "));
        Err(Problem::new(what, fix))
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.program)?;
        let mut words = self.arguments.iter();
        words.try_for_each(|word| write!(f, " {}", quoted(word)))
    }
}
