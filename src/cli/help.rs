//! What `--help` prints, and what is said of words that are no command.

use argh::{FromArgs, Optionality};

use super::PROGRAM;
use super::commands::{Command, CommandSpec};
use super::flags::Flags;
use crate::config::spelling;

/// argh wants one type above the commands.
#[derive(FromArgs)]
#[argh(description = "")]
pub struct Commands {
    #[argh(subcommand)]
    pub command: Command,
}

/// The help of the command that `words` start with, else the program's.
pub fn text(words: &[&str]) -> String {
    let all = CommandSpec::all();
    let Some(entry) = all.iter().find(|entry| words.starts_with(&entry.words)) else {
        let flags = of::<Flags>(&[]);
        return flags.replacen("\nOptions:", &format!("\n{}\nOptions:", list(&all)), 1);
    };
    format!(
        "{}\nEvery command also takes --instance, --cloud-config, --kubeconfig and the other\n\
         flags of `{PROGRAM} --help`.",
        of::<Commands>(&entry.words)
    )
}

fn of<T: FromArgs>(words: &[&str]) -> String {
    let answer = T::from_args(&[PROGRAM], &[words, &["--help"]].concat());
    answer.err().map(|exit| exit.output).unwrap_or_default()
}

fn list(all: &[CommandSpec]) -> String {
    let row = |usage: &str, purpose| format!("  {usage:17} {purpose}\n");
    let mut list = format!("Commands:\n{}", row("(none)", "Run the controller."));
    for entry in all {
        list += &row(&usage(entry), entry.info.description);
    }
    list
}

fn usage(entry: &CommandSpec) -> String {
    let arguments = entry.info.positionals.iter();
    let arguments = arguments.map(|argument| match argument.optionality {
        Optionality::Required => format!(" {}", argument.name),
        _ => format!(" [{}]", argument.name),
    });
    entry.name() + &arguments.collect::<String>()
}

/// The command that `words` name, with no more arguments than it takes.
pub fn find(words: &[&str]) -> Result<CommandSpec, String> {
    let all = CommandSpec::all();
    let first = words.first().copied().unwrap_or_default();
    let meant = all.iter().filter(|entry| entry.words[0] == first);
    let meant: Vec<_> = meant.map(|entry| format!("`{}`", usage(entry))).collect();
    let mut names: Vec<_> = all.iter().map(|entry| entry.words[0]).collect();
    names.dedup();
    let mut all = all.into_iter();
    match all.find(|entry| words.starts_with(&entry.words)) {
        Some(entry) if words.len() <= entry.words.len() + entry.info.positionals.len() => Ok(entry),
        Some(entry) => Err(format!("too many arguments; write `{}`", usage(&entry))),
        None if !meant.is_empty() => Err(format!("write {}", meant.join(" or "))),
        None => Err(match spelling::nearest(first, names.iter().copied()) {
            Some(name) => format!("unknown command {first:?}; did you mean {name}?"),
            None => format!(
                "unknown command {first:?}; write {}, or none to run the controller",
                names.join(", ")
            ),
        }),
    }
}
