//! What `--help` prints, and what is said of words that are no command.

use argh::{ArgsInfo, FromArgs, Optionality};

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

const EXAMPLES: &str = "\
On a Proxmox host, set it up; and whenever something is wrong, check:
  proxmox-ccm setup proxmox --apply
  proxmox-ccm setup kubernetes --admin-kubeconfig admin.conf --apply
  proxmox-ccm check
`proxmox-ccm COMMAND --help` has each command's own flags.
";
const NOTES: &str = "\
Write --flag=value or --flag value, before or after the command.
The Go controller's other flags are accepted, and most are ignored.
The exit status is 1 if a check or the run failed, 2 for bad flags or config.";
/// From this one on, the flags are those that few need.
const FIRST_RARE_FLAG: &str = "--controllers";
/// Where the descriptions start.
const MARGIN: usize = 20;

/// The help of the command that `words` start with, else the program's.
pub fn text(words: &[&str]) -> String {
    let all = CommandSpec::all();
    let Some(entry) = all.iter().find(|entry| words.starts_with(&entry.words)) else {
        return overview(&all);
    };
    let own = Commands::from_args(&[PROGRAM], &[&entry.words[..], &["--help"]].concat());
    let own = own.err().map(|exit| exit.output).unwrap_or_default();
    // argh wraps all but the first line.
    let (synopsis, rest) = own.split_once('\n').unwrap_or_default();
    format!(
        "{}\n{rest}\n\
         Every command also takes --instance, --cloud-config, --kubeconfig and the other\n\
         flags of `{PROGRAM} --help`.",
        textwrap::fill(synopsis, screen().subsequent_indent("       "))
    )
}

fn overview(all: &[CommandSpec]) -> String {
    let info = Flags::get_args_info();
    let mut text = format!(
        "Usage: {PROGRAM} [COMMAND] [flags]\n\n{}\n\n",
        info.description
    );
    text += &format!("Commands:\n{}", row("(none)", "Run the controller."));
    text.extend(all.iter().map(|it| row(&usage(it), it.info.description)));
    text += &format!("\n{EXAMPLES}\nOptions:\n");
    for flag in info.flags {
        if flag.long == FIRST_RARE_FLAG {
            text += "\nOptions that few need:\n";
        }
        let short = flag.short.map(|letter| format!("-{letter}, "));
        text += &row(&(short.unwrap_or_default() + flag.long), flag.description);
    }
    format!("{text}\n{NOTES}")
}

fn screen() -> textwrap::Options<'static> {
    textwrap::Options::new(80).word_splitter(textwrap::WordSplitter::NoHyphenation)
}

fn row(name: &str, description: &str) -> String {
    let margin = " ".repeat(MARGIN);
    let options = screen().initial_indent(&margin);
    let text = textwrap::fill(description, options.subsequent_indent(&margin));
    match text
        .get(name.len() + 2..)
        .filter(|rest| rest.starts_with(' '))
    {
        Some(rest) if name.len() + 2 < MARGIN => format!("  {name}{rest}\n"),
        _ => format!("  {name}\n{text}\n"),
    }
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
