//! Printing that, unlike `println!`, does not panic when the reader has gone.

use std::io::{self, ErrorKind, Write};

/// Writes a line to standard output. A closed pipe is no error: `| head` is a normal thing to do.
pub fn print(line: &str) {
    match writeln!(io::stdout().lock(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            complain(&format!("cannot write the output: {error}"));
        }
        _ => {}
    }
}

/// Writes a line to standard error, under the program's name.
pub fn complain(problem: &str) {
    let _ = writeln!(io::stderr().lock(), "proxmox-ccm: {problem}");
}
