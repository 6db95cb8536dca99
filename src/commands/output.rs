//! Printing that, unlike `println!`, does not panic when the reader has gone.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use serde_json::Value;

use super::terminal::Style;
use crate::cli::Options;

/// Writes a line to standard output. A closed pipe is no error: `| head` is a normal thing to do.
pub fn print(line: &str) {
    match writeln!(io::stdout().lock(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            complain(format!("cannot write the output: {error}"));
        }
        _ => {}
    }
}

pub fn json(report: Value) {
    print(&format!("{report:#}"));
}

/// Writes text from anywhere to standard error, under the program's name.
pub fn complain(text: impl Display) {
    let text = Style::of_stderr().paragraph(0, &format!("proxmox-ccm: {text}"));
    let _ = writeln!(io::stderr().lock(), "{text}");
}

impl Options {
    /// Says so if the service works with other files or flags than this command.
    pub fn warn_of_other_files(&self) {
        if let Some(problem) = self.difference_from_service() {
            complain(format!("warning: {problem}"));
        }
    }
}
