//! `make test-package`: the .deb as a file, and installed under real systemd in QEMU.

mod files;
mod machine;
mod manual;
mod reboot;
mod service;

use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const STATIC_BINARY: &str = "target/x86_64-unknown-linux-musl/release/proxmox-ccm";

/// The package that `make deb` built.
fn deb() -> String {
    let version = proxmox_ccm::VERSION;
    format!("{ROOT}/target/debian/proxmox-ccm_{version}_amd64.deb")
}

/// Its trimmed stdout, or all that it said if it fails.
fn attempt(command: &mut Command) -> Result<String, String> {
    let output = command.current_dir(ROOT).output().expect("a program");
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(stdout.trim().to_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(format!("{command:?}: {}\n{stdout}{stderr}", output.status))
}

/// Runs a shell script on this machine, at the top of the repository.
#[track_caller]
fn host(script: &str) -> String {
    attempt(Command::new("sh").args(["-ec", script])).unwrap_or_else(|error| panic!("{error}"))
}
