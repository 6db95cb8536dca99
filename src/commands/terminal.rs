//! Colour and wrapping for a terminal, and plain lines for everything else.

use std::io::{self, IsTerminal, Write};

use tabwriter::TabWriter;
use textwrap::WordSeparator::{self, AsciiSpace, Custom};
use textwrap::WordSplitter::NoHyphenation;
use textwrap::core::{Word, display_width};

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
        let room = WIDTH.saturating_sub(indent);
        let (prose, command) = text.split_at(text.find("run: ").unwrap_or(text.len()));
        let mut lines = wrap(prose.trim_end(), room, Custom(words_and_commands));
        // A backslash inside quotes would become part of the word.
        let words = shlex::split(command).map(|words| words.len());
        let has_quoted_space = words != Some(command.split(' ').count());
        let parts = match has_quoted_space || command.len() <= room {
            true => vec![command.into()],
            false => wrap(command, room.saturating_sub(2), AsciiSpace),
        };
        match (lines.last_mut(), &parts[..]) {
            _ if command.is_empty() => {}
            (Some(last), [whole]) if !prose.is_empty() && last.len() + whole.len() < room => {
                *last += &format!(" {whole}");
            }
            _ => lines.extend(parts.join(" \\\n").lines().map(String::from)),
        }
        lines.retain(|line| !line.is_empty());
        // What cannot be broken starts further left, rather than run past the edge.
        let margin = |line: &str| indent.min(WIDTH.saturating_sub(display_width(line)));
        let mut text = String::new();
        for (number, line) in lines.iter().enumerate() {
            if number > 0 || margin(line) < indent {
                text += &format!("\n{:1$}", "", margin(line));
            }
            text += line;
        }
        text
    }
}

/// Aligned columns, two spaces apart. The cells are escaped.
pub fn table(rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> String {
    let mut writer = TabWriter::new(Vec::new()).minwidth(0);
    for row in rows {
        let cells = Vec::from_iter(row.as_ref().iter().map(|cell| escape(cell)));
        // Writing to memory cannot fail.
        let _ = writeln!(writer, "{}", cells.join("\t"));
    }
    let bytes = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&bytes)
        .trim_end_matches('\n')
        .into()
}

fn wrap(text: &str, width: usize, words: WordSeparator) -> Vec<String> {
    let options = textwrap::Options::new(width).word_separator(words);
    let options = options.word_splitter(NoHyphenation).break_words(false);
    textwrap::wrap(text, options)
        .into_iter()
        .map(String::from)
        .collect()
}

/// What is in backquotes counts as one word.
pub fn words_and_commands(prose: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let mut is_quoted = false;
    let words = prose.split_inclusive(move |c| {
        is_quoted ^= c == '`';
        c == ' ' && !is_quoted
    });
    Box::new(words.map(Word::from))
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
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
