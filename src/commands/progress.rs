//! What a command shows while it waits.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};

use super::output::complain;
use super::terminal::WIDTH;
use crate::model::text::escape;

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
            complain(text);
        }
    }

    pub fn clear(&self) {
        if self.shown.take() {
            overwrite("");
        }
    }
}

fn overwrite(line: &str) {
    let _ = write!(io::stderr(), "{line:width$.width$}\r", width = WIDTH - 1);
}
