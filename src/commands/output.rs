//! Printing that, unlike `println!`, does not panic when the reader has gone.

use std::io::{self, ErrorKind, Write};

use super::terminal::complain;

/// Writes a line to standard output. A closed pipe is no error: `| head` is a normal thing to do.
pub fn print(line: &str) {
    match writeln!(io::stdout().lock(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            complain(&format!("cannot write the output: {error}"));
        }
        _ => {}
    }
}
