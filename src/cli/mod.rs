//! The command line in, an `Invocation` out.
//!
//! `syntax` rewrites Go's flag syntax for argh, `flags` declares the flags, and `framework` knows
//! those that only the Go controller acts on.

mod flags;
mod framework;
mod syntax;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;

use argh::FromArgs;

use crate::config::{self, Controllers, Election, Loaded};
use flags::Flags;

const PROGRAM: &str = "proxmox-ccm";

#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub options: Options,
    pub command: Command,
    /// To be logged once.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub cloud_config: PathBuf,
    /// The flag alone: neither `$KUBECONFIG` nor the default file.
    pub kubeconfig: Option<PathBuf>,
    pub controllers: Option<Controllers>,
    pub election: Election,
    pub verbosity: u8,
    pub dry_run: bool,
    /// `HOST:PORT`, ready to bind: an empty host has become the unspecified address.
    pub metrics_address: Option<String>,
}

impl Options {
    /// Loads the config, with `--controllers` in place of the file's choice.
    pub fn load_config(&self) -> Result<Loaded, config::Error> {
        let mut loaded = config::load(&self.cloud_config)?;
        if let Some(controllers) = self.controllers {
            loaded.config.controllers = controllers;
        }
        Ok(loaded)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    Run,
    Check {
        offline: bool,
        output: Output,
    },
    Status {
        node: Option<String>,
        output: Output,
    },
    SetupProxmox {
        mode: Mode,
        guest_addresses: bool,
    },
    SetupKubernetes {
        mode: Mode,
        admin_kubeconfig: Option<PathBuf>,
    },
}

/// The flags that both setups take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub apply: bool,
    pub force: bool,
    pub output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Text,
    Json,
}

/// The end of the run: `text`, which has no final newline, goes to stdout on status 0, else to stderr.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub text: String,
    pub status: u8,
}

impl Exit {
    fn answer(text: &str) -> Self {
        let text = text.trim_end().into();
        Self { text, status: 0 }
    }

    fn mistake(problem: String) -> Self {
        let problem = problem.trim_end();
        let text = format!("{PROGRAM}: {problem}\nSee `{PROGRAM} --help`.");
        Self { text, status: 2 }
    }
}

/// Reads the arguments that follow the program's name.
pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Invocation, Exit> {
    let args: Result<Vec<_>, _> = args.into_iter().map(OsString::into_string).collect();
    let args = args.map_err(|_| Exit::mistake("an argument is not UTF-8; retype it".into()))?;
    let line = syntax::Line::read(&args).map_err(Exit::mistake)?;
    let flags =
        Flags::from_args(&[PROGRAM], &line.for_argh()).map_err(|exit| match exit.status {
            Ok(()) => Exit::answer(&exit.output),
            Err(()) => Exit::mistake(exit.output),
        })?;
    if flags.version {
        let version = env!("CARGO_PKG_VERSION");
        return Err(Exit::answer(&format!("{PROGRAM} {version}")));
    }
    Ok(Invocation {
        command: flags.command().map_err(Exit::mistake)?,
        options: flags.options().map_err(Exit::mistake)?,
        notices: framework::notices(&line.inherited).map_err(Exit::mistake)?,
    })
}
