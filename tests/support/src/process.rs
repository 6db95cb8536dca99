//! A child process whose output is kept, and which never outlives us.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use crate::janitor::Janitor;
use crate::{Scratch, wait_for, wait_for_ok};

const LINES_SHOWN_ON_FAILURE: usize = 150;

/// Killed on drop. If the test is failing by then, its log is printed.
pub struct Process {
    name: String,
    pid: u32,
    child: Mutex<(Child, Janitor)>,
    output: Scratch,
    quiet: bool,
}

/// What a command that ran to its end left behind.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let output = Scratch::on_disk();
        let file = |name| File::create(output.path(name)).expect("a log file");
        let child = command
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(file("stderr"))
            .process_group(0)
            .spawn()
            .unwrap_or_else(|e| panic!("cannot start {:?}: {e}", command.get_program()));
        let pid = child.id();
        let janitor = Janitor::new(r#"kill -s KILL "$1""#, pid.to_string());
        Self {
            name: name.to_owned(),
            pid,
            child: Mutex::new((child, janitor)),
            output,
            quiet: false,
        }
    }

    /// Keeps its log out of a failing test's output.
    pub(crate) fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn stdout(&self) -> String {
        self.output.read("stdout")
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        self.output.read("stderr")
    }

    pub fn log_lines_with(&self, text: &str) -> Vec<String> {
        let log = self.log();
        let lines = log.lines().filter(|line| line.contains(text));
        lines.map(str::to_owned).collect()
    }

    /// Gives the first line of the log that contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(&format!("{text:?} in the log of {}", self.name), || {
            let exit = self.exit_status();
            let line = self.log_lines_with(text).into_iter().next();
            if let (None, Some(exit)) = (&line, exit) {
                panic!("{} ended ({exit}) without logging {text:?}", self.name);
            }
            line
        })
    }

    /// Sends a signal by its short name: `TERM`, `HUP`, `STOP`, `CONT`, `KILL`.
    #[track_caller]
    pub fn signal(&self, signal: &str) {
        self.assert_running();
        let kill = format!("kill -s {signal} {}", self.pid);
        let sent = Command::new("sh").args(["-c", &kill]).status();
        assert!(sent.is_ok_and(|status| status.success()), "{kill} failed");
    }

    /// SIGTERM, then its exit code.
    #[track_caller]
    pub fn terminate(&self) -> Option<i32> {
        self.signal("TERM");
        self.wait_for_exit()
    }

    /// SIGKILL. It is dead when this returns.
    pub fn kill(&self) {
        let (child, janitor) = &mut *self.child.lock().unwrap();
        let _ = child.kill();
        janitor.dismiss();
        let _ = child.wait();
    }

    /// Its exit code, or `None` if a signal ended it.
    #[track_caller]
    pub fn wait_for_exit(&self) -> Option<i32> {
        wait_for(&format!("{} to exit", self.name), || self.exit_status()).code()
    }

    pub fn has_ended(&self) -> bool {
        self.exit_status().is_some()
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        Outcome {
            code: self.wait_for_exit(),
            stdout: self.stdout(),
            stderr: self.log(),
        }
    }

    /// Like [`wait_for_ok`], but fails at once if the process ends.
    #[track_caller]
    pub fn wait_while_running<T>(
        &self,
        what: &str,
        mut probe: impl FnMut() -> Result<T, String>,
    ) -> T {
        wait_for_ok(what, || {
            self.assert_running();
            probe()
        })
    }

    #[track_caller]
    pub fn assert_running(&self) {
        if let Some(exit) = self.exit_status() {
            panic!("{} ended ({exit}):\n{}", self.name, self.log_tail());
        }
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        let (child, janitor) = &mut *self.child.lock().unwrap();
        let exit = child.try_wait().expect("our own child")?;
        // The PID is free for reuse now.
        janitor.dismiss();
        Some(exit)
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let exit = self.exit_status();
        self.kill();
        if std::thread::panicking() && !self.quiet {
            let state = exit.map_or("still running".to_owned(), |exit| exit.to_string());
            eprintln!("--- log of {} ({state})\n{}", self.name, self.log_tail());
        }
    }
}
