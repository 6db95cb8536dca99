//! A machine with an `/etc` of its own, on which a printed command runs as it stands.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;
use support::{Launch, Outcome, Process, Scratch, wait_for_ok};

use crate::BINARY;

pub struct Machine {
    /// The working folder, which has `etc`.
    pub files: Scratch,
}

impl Machine {
    /// Its `systemctl` is a shell, which runs the file that has the name of the verb.
    pub fn new() -> Self {
        let files = Scratch::on_disk();
        for folder in ["bin", "etc/default", "etc/proxmox-ccm/prod"] {
            fs::create_dir_all(files.path(folder)).unwrap();
        }
        let binary = Launch::new(BINARY).command(&[]).get_program().to_owned();
        symlink(binary, files.path("bin/proxmox-ccm")).unwrap();
        symlink("/bin/sh", files.path("bin/systemctl")).unwrap();
        files.write("enable", r#"touch "enabled-$2""#);
        files.write("reload", r#"touch "reloaded-$1""#);
        files.write(
            "is-active",
            r#"test -e "enabled-$1" && echo active || echo inactive"#,
        );
        files.write("is-system-running", "echo stopping");
        Self { files }
    }

    pub fn spawn(&self, line: &str) -> Process {
        let mut shell = Command::new("unshare");
        shell.current_dir(self.files.root()).env_clear();
        shell.env("PATH", format!("{}:/usr/bin:/bin", self.files.path("bin")));
        let script = format!("mount --bind etc /etc || exit; {line}");
        Process::spawn(line, shell.args(["-rm", "sh", "-c", &script]))
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.spawn(line).finish()
    }

    /// Runs each command in `remedy`: those in backquotes that start with one of our programs, and
    /// the one after `run:`.
    #[track_caller]
    pub fn follow(&self, remedy: &str) {
        let quoted = remedy.split('`').skip(1).step_by(2);
        let quoted =
            quoted.filter(|it| it.starts_with("proxmox-ccm ") || it.starts_with("systemctl "));
        let lines = Vec::from_iter(quoted.chain(remedy.split("run: ").skip(1)));
        assert!(!lines.is_empty(), "no command in {remedy:?}");
        for line in lines {
            let outcome = self.run(line);
            assert_eq!(outcome.code, Some(0), "{line}\n{outcome:#?}");
        }
    }

    /// What the instance `prod` is told to do about the first finding of this check that is not ok.
    pub fn remedy(&self, check: &str) -> Option<String> {
        let outcome = self.run("proxmox-ccm check --instance prod -o json");
        let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
        let findings = report["findings"].as_array().unwrap().iter();
        let mut findings = findings.filter(|it| it["check"].as_str().unwrap().starts_with(check));
        findings.find_map(|it| it["remedy"].as_str().map(String::from))
    }

    #[track_caller]
    pub fn assert_cured(&self, check: &str) {
        wait_for_ok(check, || self.remedy(check).map_or(Ok(()), Err));
    }

    #[track_caller]
    pub fn cure(&self, check: &str) {
        self.follow(&self.remedy(check).expect(check));
        self.assert_cured(check);
    }
}
