//! Gives the binary the version that `packaging/version` prints.

use std::path::Path;
use std::process::{Command, Stdio};

fn main() {
    let version = run("sh", &["packaging/version"]);
    println!("cargo::rustc-env=PROXMOX_CCM_VERSION={version}");
    println!("cargo::rerun-if-changed=packaging/version");
    if Path::new(".git").exists() {
        for moved_by_a_commit in ["HEAD", "refs/heads"] {
            let path = run("git", &["rev-parse", "--git-path", moved_by_a_commit]);
            println!("cargo::rerun-if-changed={path}");
        }
    }
}

fn run(program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    let output = command.args(arguments).stderr(Stdio::inherit()).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
