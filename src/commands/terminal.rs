//! Colour and wrapping for a terminal, and plain lines for everything else.

use std::io::{self, IsTerminal};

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

    pub fn of_stderr() -> Self {
        Self {
            colours: false,
            wraps: io::stderr().is_terminal(),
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
        let (prose, command) = text.split_at(text.find("run: ").unwrap_or(text.len()));
        let mut lines = Lines {
            text: String::new(),
            indent,
            column: indent,
        };
        unbreakable(prose).for_each(|word| lines.add(word, ""));
        // A backslash inside quotes would become part of the word.
        let words = command.split(' ');
        let can_go_on = shlex::split(command).is_some_and(|all| all.len() == words.clone().count());
        if can_go_on && indent + command.len() > WIDTH {
            if !prose.is_empty() {
                lines.start_line(indent);
            }
            words.for_each(|word| lines.add(word, " \\"));
        } else if !command.is_empty() {
            lines.add(command, "");
        }
        lines.text
    }
}

/// A paragraph in the making.
struct Lines {
    text: String,
    indent: usize,
    column: usize,
}

impl Lines {
    /// A word that is too long to start at the indent starts further left. `ending` ends a full line.
    fn add(&mut self, word: &str, ending: &str) {
        let length = word.chars().count();
        let gap = if self.text.is_empty() || self.text.ends_with([' ', '\n']) {
            ""
        } else {
            " "
        };
        if self.column + gap.len() + length + ending.len() <= WIDTH || self.column == 0 {
            self.text += gap;
            self.column += gap.len();
        } else {
            self.text += ending;
            self.start_line(self.indent.min(WIDTH.saturating_sub(length + ending.len())));
        }
        self.text += word;
        self.column += length;
    }

    fn start_line(&mut self, column: usize) {
        self.text += &format!("\n{:column$}", "");
        self.column = column;
    }
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

fn unbreakable(prose: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let words = prose.split(move |c| {
        quoted ^= c == '`';
        c == ' ' && !quoted
    });
    words.filter(|word| !word.is_empty())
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
