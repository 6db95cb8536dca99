//! Cleaning up after a test process, even one that got SIGKILL.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A shell that waits on a pipe from us, and does its chore when the pipe closes:
/// on drop, or on our death.
pub(crate) struct Janitor(Child);

impl Janitor {
    /// `chore` is a shell command that finds `subject` in `$1`.
    pub(crate) fn new(chore: &str, subject: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _ || {{ {chore}; }}"), "janitor"])
            .arg(subject)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of the reach of Ctrl-C.
            .process_group(0)
            .spawn()
            .expect("sh starts");
        Self(shell)
    }

    /// Sends it away with the chore undone.
    pub(crate) fn dismiss(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
