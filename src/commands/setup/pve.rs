//! Proxmox's own command-line tools.

use std::fmt;
use std::io::ErrorKind;
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;

use super::Outcome;
use crate::model::text::quoted;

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
pub fn get<T: DeserializeOwned>(path: &str) -> Outcome<T> {
    Tool::new("pvesh", &["get", path]).json()
}

pub fn is_installed() -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join("pvesh").is_file())
}

impl Tool {
    fn new(program: &'static str, arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(ToString::to_string).collect();
        Self { program, arguments }
    }

    pub fn run(&self) -> Outcome<()> {
        self.output().map(drop)
    }

    /// An error does not quote the output, which may hold a token.
    pub fn json<T: DeserializeOwned>(&self) -> Outcome<T> {
        let mut tool = self.clone();
        tool.arguments
            .extend(["--output-format".into(), "json".into()]);
        let output = tool.output()?;
        serde_json::from_str(&output).map_err(|_| format!("`{tool}` printed something unexpected"))
    }

    fn output(&self) -> Outcome<String> {
        const AS_ROOT: &str = "Run this as root, with /usr/sbin in the PATH";
        let mut command = Command::new(self.program);
        let output = command.args(&self.arguments).stdin(Stdio::null()).output();
        let output = output.map_err(|error| match error.kind() {
            ErrorKind::NotFound => format!("{} was not found. {AS_ROOT}", self.program),
            _ => format!("cannot run {}: {error}", self.program),
        })?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let said: Vec<_> = said.split_whitespace().take(60).collect();
        let said = said.join(" ").replace(char::is_control, "");
        Err(format!(
            "`{self}` failed ({said}). It needs root, and a host that has quorum"
        ))
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.program)?;
        let mut words = self.arguments.iter();
        words.try_for_each(|word| write!(f, " {}", quoted(word)))
    }
}
