//! Go's flag syntax, which argh lacks: `--flag=value`, `-v2`, `--switch=false`, and repeats.

use std::collections::BTreeMap;

use argh::{ArgsInfo, FlagInfoKind};

use super::commands::CommandSpec;
use super::flags::Flags;
use super::framework;
use crate::config::spelling;

/// As in Go, an empty value of these is the same as none.
const OFF_IF_EMPTY: [&str; 4] = ["instance", "cloud-config", "kubeconfig", "metrics-address"];

/// A command line with each flag's last value. That of a boolean is `true` or `false`.
#[derive(Default)]
pub struct CommandLine<'a> {
    /// By name, with the dashes.
    own: BTreeMap<&'static str, (FlagKind, &'a str)>,
    /// The framework's flags by name, without the dashes.
    pub inherited: BTreeMap<&'static str, &'a str>,
    pub words: Vec<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
enum FlagKind {
    Switch,
    /// A switch to the user and an option to argh, whose switches cannot be on by default.
    Boolean,
    Value,
}

#[derive(Clone, Copy)]
struct KnownFlag {
    /// With dashes for our own flags, without for the framework's.
    name: &'static str,
    short: Option<char>,
    kind: FlagKind,
}

impl KnownFlag {
    fn bare(&self) -> &'static str {
        self.name.trim_start_matches('-')
    }
}

impl<'a> CommandLine<'a> {
    pub fn read(args: &'a [String]) -> Result<Self, String> {
        let known = known_flags();
        let mut line = Self::default();
        let mut args = args.iter().map(String::as_str).peekable();
        while let Some(arg) = args.next() {
            if arg == "--" {
                line.words.extend(&mut args);
            } else if !arg.starts_with('-') {
                line.words.push(arg);
            } else {
                let (flag, attached) = identify(arg, &known)?;
                let name = flag.bare();
                let value = if flag.kind == FlagKind::Value {
                    // A forgotten value must not swallow the next flag, such as --dry-run.
                    let value = attached.or_else(|| args.next_if(|next| !next.starts_with("--")));
                    value.ok_or_else(|| format!("--{name} needs a value; write --{name}=VALUE"))?
                } else {
                    let is_boolean = |next: &&str| matches!(*next, "true" | "false");
                    let value = attached.or_else(|| args.next_if(is_boolean));
                    boolean(name, value.unwrap_or("true"))?
                };
                // It may be a file's content, secrets and all, so it is not quoted.
                if flag.name != name && (value.len() > 4096 || value.contains(char::is_control)) {
                    return Err(format!(
                        "--{name}: write one short line, such as a file's name"
                    ));
                } else if value.is_empty() && OFF_IF_EMPTY.contains(&name) {
                    line.own.remove(flag.name);
                } else if flag.name == name {
                    line.inherited.insert(name, value);
                } else {
                    line.own.insert(flag.name, (flag.kind, value));
                }
            }
        }
        Ok(line)
    }

    /// The value of one of our own flags.
    pub fn get(&self, flag: &str) -> Option<&'a str> {
        self.own.get(flag).map(|(_, value)| *value)
    }

    pub fn is_on(&self, switch: &str) -> bool {
        self.get(switch) == Some("true")
    }

    /// Our own flags that are given, but for switches that are turned off.
    pub fn flags(&self) -> impl Iterator<Item = &'static str> {
        let given = self.own.iter();
        let given = given.filter(|(_, value)| **value != (FlagKind::Switch, "false"));
        given.map(|(name, _)| *name)
    }

    /// Those that are `wanted`, as argh takes them.
    pub fn for_argh(&self, wanted: impl Fn(&str) -> bool) -> Vec<&'a str> {
        let mut args = Vec::new();
        for name in self.flags().filter(|name| wanted(name)) {
            match self.own[name] {
                (FlagKind::Switch, _) => args.push(name),
                (_, value) => args.extend([name, value]),
            }
        }
        args
    }
}

fn known_flags() -> Vec<KnownFlag> {
    let of_commands = CommandSpec::all()
        .into_iter()
        .flat_map(|entry| entry.info.flags);
    let own = Flags::get_args_info().flags.iter().chain(of_commands);
    let own = own.map(|flag| KnownFlag {
        name: flag.long,
        short: flag.short.or((flag.long == "--help").then_some('h')),
        kind: match flag.kind {
            FlagInfoKind::Switch => FlagKind::Switch,
            FlagInfoKind::Option { .. } if flag.long == "--leader-elect" => FlagKind::Boolean,
            FlagInfoKind::Option { .. } => FlagKind::Value,
        },
    });
    let inherited = |names: &'static str, kind| {
        let short = None;
        names
            .split(' ')
            .map(move |name| KnownFlag { name, short, kind })
    };
    own.chain(inherited(framework::SWITCHES, FlagKind::Switch))
        .chain(inherited(framework::OPTIONS, FlagKind::Value))
        .collect()
}

/// The flag that `arg` names, and the value that is part of it.
fn identify<'a>(arg: &'a str, known: &[KnownFlag]) -> Result<(KnownFlag, Option<&'a str>), String> {
    let (typed, value) = match arg.split_once('=') {
        Some((typed, value)) => (typed, Some(value)),
        None => (arg, None),
    };
    // Kubernetes takes '_' for '-', and Go's own flag package takes a single dash.
    let name = typed.trim_start_matches('-').replace('_', "-");
    if let Some(flag) = known.iter().find(|flag| flag.bare() == name) {
        return Ok((*flag, value));
    }
    for flag in known {
        let rest = flag.short.and_then(|c| typed.get(1..)?.strip_prefix(c));
        match rest {
            Some("") => return Ok((*flag, value)),
            Some(rest)
                if flag.kind == FlagKind::Value && value.is_none() && is_short_value(rest) =>
            {
                return Ok((*flag, Some(rest)));
            }
            _ => {}
        }
    }
    let names = || known.iter().map(KnownFlag::bare);
    let containing = || names().find(|known| name.len() > 3 && known.contains(&name));
    let typed = typed.escape_debug();
    Err(
        match spelling::nearest(&name, names()).or_else(containing) {
            Some(nearest) => format!("unknown flag {typed}; did you mean --{nearest}?"),
            None => format!("unknown flag {typed}; remove it"),
        },
    )
}

/// Tells `-v2` and `-ojson` from a mistyped flag such as `-verbose`.
fn is_short_value(text: &str) -> bool {
    matches!(text, "json" | "text") || text.parse::<u32>().is_ok()
}

fn boolean(name: &str, value: &str) -> Result<&'static str, String> {
    match (name, value) {
        (_, "1" | "t" | "T" | "true" | "True" | "TRUE") | ("version", "raw") => Ok("true"),
        (_, "0" | "f" | "F" | "false" | "False" | "FALSE") => Ok("false"),
        _ => Err(format!("--{name}: write --{name}=true or --{name}=false")),
    }
}
