//! Colour, wrapping and a line of progress for a terminal, and plain lines for everything else.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};

use super::output;
use crate::model::text::escape;

pub const WIDTH: usize = 80;

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

#[derive(Clone, Copy)]
pub struct Style {
    colours: bool,
    wraps: bool,
}

impl Style {
    pub fn of_stdout() -> Self {
        let is_terminal = io::stdout().is_terminal();
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self {
            colours: is_terminal && !declined && !is_dumb(),
            wraps: is_terminal,
        }
    }

    pub fn is_terminal(self) -> bool {
        self.wraps
    }

    pub fn paint(self, colour: Colour, text: &str) -> String {
        if self.colours {
            format!("\x1b[{}m{text}\x1b[0m", colour as u8)
        } else {
            text.into()
        }
    }

    /// Escaped text that starts in column `indent`. A command in backquotes, or after `run:`,
    /// can still be copied: it stays on one line, or goes on after a backslash.
    pub fn paragraph(self, indent: usize, text: &str) -> String {
        let text = escape(text);
        if !self.wraps {
            return text;
        }
        let (mut wrapped, mut column) = (String::new(), indent);
        for word in unbreakable(&text) {
            let length = word.chars().count();
            if column > indent && column + 1 + length > WIDTH {
                wrapped += &format!("\n{:indent$}", "");
                column = indent;
            } else if column > indent {
                wrapped.push(' ');
                column += 1;
            }
            match word.starts_with("run: ") && !word.contains(['\'', '"']) {
                true => wrapped += &continued(indent, word),
                false => wrapped += word,
            }
            column += length;
        }
        wrapped
    }
}

/// One line that says what is being waited for, and leaves no trace.
#[derive(Default)]
pub struct Progress {
    shown: Cell<bool>,
}

impl Progress {
    pub fn show(&self, text: &str) {
        if io::stdout().is_terminal() && io::stderr().is_terminal() {
            self.shown.set(true);
            overwrite(&format!("{}...", escape(text)));
        }
    }

    /// For a wait so long that silence would look like a hang.
    pub fn show_even_in_a_pipe(&self, text: &str) {
        if !(io::stdout().is_terminal() && io::stderr().is_terminal()) {
            output::complain(&escape(text));
        }
    }

    pub fn clear(&self) {
        if self.shown.take() {
            overwrite("");
        }
    }
}

fn continued(indent: usize, command: &str) -> String {
    if indent + command.len() <= WIDTH {
        return command.into();
    }
    let mut lines: Vec<String> = Vec::new();
    for word in command.split(' ') {
        match lines.last_mut() {
            Some(line) if indent + line.len() + word.len() + 3 <= WIDTH => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.into()),
        }
    }
    lines.join(&format!(" \\\n{:indent$}", ""))
}

fn overwrite(line: &str) {
    let _ = write!(io::stderr(), "{line:width$.width$}\r", width = WIDTH - 1);
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

fn unbreakable(text: &str) -> Vec<&str> {
    let (prose, command) = text.split_at(text.find("run: ").unwrap_or(text.len()));
    let mut quoted = false;
    let words = prose.split(|c| {
        quoted ^= c == '`';
        c == ' ' && !quoted
    });
    words
        .chain([command])
        .filter(|word| !word.is_empty())
        .collect()
}

/// `1 Node`, `2 Nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_is_wrapped_and_a_command_can_still_be_copied() {
        let style = Style {
            colours: false,
            wraps: true,
        };
        let wrapped = style.paragraph(70, "one two three `a b c d e f` or run: g h i j k l");
        let lines: Vec<_> = wrapped.lines().map(str::trim_start).collect();
        assert_eq!(
            lines,
            [
                "one two",
                "three",
                "`a b c d e f`",
                "or",
                "run: g h \\",
                "i j k l"
            ]
        );
    }
}
