//! Each remedy that the program prints is followed to the letter, and cures what it is about.

mod addresses;
mod kubernetes;
mod nodes;
mod proxmox;

use support::{Controller, World, wait_for};

/// The words of the command in `message` that begins with `start`: up to its closing backtick,
/// or else to the end of the message.
#[track_caller]
fn command<'a>(message: &'a str, start: &str) -> Vec<&'a str> {
    let from = message.find(start);
    let rest = &message[from.unwrap_or_else(|| panic!("no {start:?} in {message:?}"))..];
    let words = rest.split('`').next().unwrap().split_whitespace();
    words.map(|word| word.trim_matches('\'')).collect()
}

/// Runs the command in `message` that begins with `kubectl VERB`, as the administrator.
#[track_caller]
fn kubectl(world: &World, message: &str, verb: &str) {
    let words = command(message, &format!("kubectl {verb}"));
    let outcome = world.k8s.kubectl(&words[1..]);
    assert_eq!(outcome.code, Some(0), "{message}\n{outcome:#?}");
}

/// The message of the Node's first Event that has these words.
#[track_caller]
fn told(world: &World, node: &str, words: &str) -> String {
    wait_for(&format!("{words:?} in an Event of {node}"), || {
        let mut messages = world.k8s.events(node).into_iter().map(|it| it.message);
        messages.find(|message| message.contains(words))
    })
}

/// Replaces the service's config, and has it reloaded.
#[track_caller]
fn reload_with(controller: &Controller, config: String) {
    controller.files().write("config.yaml", config);
    controller.signal("HUP");
}
