//! The command line in, an `Invocation` out.
//!
//! `syntax` rewrites Go's flag syntax for argh. `flags` declares the controller's flags, `commands`
//! each command with its own, and `framework` knows those that only the Go controller acts on.

mod commands;
mod flags;
mod framework;
mod help;
mod options;
mod syntax;
#[cfg(test)]
mod tests;
mod unit;

use std::ffi::OsString;
use std::path::Path;

use argh::{ArgsInfo, FromArgs};

pub use commands::*;
use flags::Flags;
pub use options::{Instances, Options};
use syntax::CommandLine;

const PROGRAM: &str = "proxmox-ccm";

#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub options: Options,
    /// `None` runs the controller.
    pub command: Option<Command>,
    /// To be logged once.
    pub notices: Vec<String>,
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
    read(&args, Path::new(unit::DEFAULTS))
}

fn read(args: &[String], defaults: &Path) -> Result<Invocation, Exit> {
    let typed = CommandLine::read(args).map_err(Exit::mistake)?;
    if let ["help", words @ ..] = typed.words.as_slice() {
        return Err(Exit::answer(&help::text(words)));
    } else if typed.is_on("--help") {
        return Err(Exit::answer(&help::text(&typed.words)));
    } else if typed.is_on("--version") {
        let version = crate::VERSION;
        return Err(Exit::answer(&format!("{PROGRAM} {version}")));
    }
    let command = command(&typed).map_err(Exit::mistake)?;
    let (options, notices) = invocation(args, defaults).map_err(Exit::mistake)?;
    Ok(Invocation {
        options,
        command,
        notices,
    })
}

/// The options and the notices, with the flags of any `--instance` taken in.
fn invocation(args: &[String], defaults: &Path) -> Result<(Options, Vec<String>), String> {
    let read = |args: &[String]| -> Result<_, String> {
        let line = CommandLine::read(args)?;
        Ok((options(&line)?, framework::notices(&line.inherited)?))
    };
    let name = CommandLine::read(args)?.get("--instance");
    let (options, notices) = match name {
        None => read(args)?,
        // The last value wins, so what is typed overrules the instance.
        Some(name) => read(&[&unit::flags(defaults, name)?, args].concat()).map_err(|why| {
            match read(args) {
                Ok(_) => format!("ARGS in {}: {why}", unit::file(defaults, name).display()),
                Err(_) => why,
            }
        })?,
    };
    let service = |name: &str| Some(read(&unit::flags(defaults, name).ok()?).ok()?.0);
    Ok((options.resolved(name, service), notices))
}

fn is_global(flag: &str) -> bool {
    let mut flags = Flags::get_args_info().flags.iter();
    flags.any(|global| global.long == flag)
}

fn options(line: &CommandLine) -> Result<Options, String> {
    let flags = Flags::from_args(&[PROGRAM], &line.for_argh(is_global));
    flags.map_err(|exit| exit.output)?.options()
}

fn command(line: &CommandLine) -> Result<Option<Command>, String> {
    let entry = (!line.words.is_empty()).then(|| help::find(&line.words));
    let entry = entry.transpose()?;
    let is_own = |flag: &str| entry.as_ref().is_some_and(|entry| entry.takes(flag));
    if let Some(stray) = line.flags().find(|flag| !is_global(flag) && !is_own(flag)) {
        let owners = CommandSpec::all()
            .into_iter()
            .filter(|entry| entry.takes(stray));
        let owners: Vec<_> = owners.map(|entry| format!("`{}`", entry.name())).collect();
        let owners = owners.join(", ");
        return Err(format!("{stray} belongs to {owners}; use it there"));
    }
    for (one, other) in [("--apply", "--dry-run"), ("--new-token", "--remove")] {
        if line.is_on(one) && line.is_on(other) {
            return Err(format!("{one} and {other} contradict each other; keep one"));
        }
    }
    let Some(entry) = &entry else {
        return Ok(None);
    };
    let (words, arguments) = line.words.split_at(entry.words.len());
    let args = [words, &line.for_argh(is_own), &["--"], arguments].concat();
    let parsed = help::Commands::from_args(&[PROGRAM], &args).map_err(|exit| exit.output)?;
    Ok(Some(parsed.command))
}
