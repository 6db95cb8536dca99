//! The shells' completions and the man page know every command and flag.

use std::collections::BTreeSet;
use std::process::Command;

use argh::{ArgsInfo, CommandInfoWithArgs};
use support::{Launch, Process};

use crate::BINARY;

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");

/// Each takes the script, and the words of the line, of which the last is being typed.
const SHELLS: [(&str, &str); 2] = [
    (
        "bash",
        r#". "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _proxmox_ccm "$1"; echo "${COMPREPLY[@]}""#,
    ),
    (
        "zsh",
        r#"compadd() { shift; echo "$@"; }; words=("$@") CURRENT=$#; () { . "$1"; } "$0""#,
    ),
];

#[track_caller]
fn assert_offers<'a>(words: &[&str], typing: &str, expected: impl IntoIterator<Item = &'a str>) {
    let expected = BTreeSet::from_iter(expected);
    for (shell, driver) in SHELLS {
        let mut command = Command::new(shell);
        command.args([
            "-c",
            driver,
            &format!("{PACKAGING}/completion.{shell}"),
            BINARY,
        ]);
        let outcome = Process::spawn(shell, command.args(words).arg(typing)).finish();
        let offered: BTreeSet<_> = outcome.stdout.split_whitespace().collect();
        assert_eq!(offered, expected, "{shell} {words:?}: {}", outcome.stderr);
    }
}

/// Every command and group of commands, with the words that lead to it.
fn commands() -> Vec<(Vec<&'static str>, CommandInfoWithArgs)> {
    let mut all = vec![(Vec::new(), proxmox_ccm::cli::Command::get_args_info())];
    let mut next = 0;
    while let Some((words, info)) = all.get(next).cloned() {
        let inner = info.commands.into_iter();
        all.extend(inner.map(|inner| ([&words[..], &[inner.name]].concat(), inner.command)));
        next += 1;
    }
    all
}

fn flags_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '-');
    words.filter(|word| word.starts_with("--")).collect()
}

fn main_options() -> String {
    let help = Launch::new(BINARY).run(&["--help"]).stdout;
    let options = help.split("\n\n").filter(|it| it.starts_with("Options"));
    Vec::from_iter(options).join("\n")
}

#[test]
fn bash_and_zsh_offer_each_command_and_just_its_flags() {
    let options = main_options();
    for (words, info) in commands() {
        assert_offers(&words, "", info.commands.iter().map(|next| next.name));
        let own = info.flags.iter().map(|flag| flag.long);
        assert_offers(&words, "--", own.chain(flags_in(&options)));
    }
    assert_offers(
        &["--v", "2", "setup", "--apply"],
        "",
        ["proxmox", "kubernetes"],
    );
    assert_offers(&["check", "--output"], "", ["text", "json"]);
}

#[test]
fn the_man_page_has_every_command_and_flag_and_no_other_flag() {
    let page = include_str!("../../../packaging/proxmox-ccm.8").replace("\\-", "-");
    let options = main_options();
    let mut flags = flags_in(&options);
    for (words, info) in commands() {
        let line = format!("proxmox-ccm {}", words.join(" "));
        assert!(page.contains(&line), "{line}");
        flags.extend(info.flags.iter().map(|flag| flag.long));
    }
    assert_eq!(flags_in(&page), flags);
}
