//! The test VM, driven through the script `vm`.

use std::process::Command;

use support::{Scratch, wait_for_eq};

use crate::{ROOT, attempt};

/// Switched off on drop. If the test is failing by then, the journal is printed.
pub struct Machine {
    state: Scratch,
}

impl Machine {
    pub fn boot() -> Self {
        let machine = Self {
            state: Scratch::on_disk(),
        };
        machine.must(&["start"]);
        machine
    }

    /// Copies a file to `/root`.
    #[track_caller]
    pub fn put(&self, file: &str) {
        self.must(&["put", file]);
    }

    /// Lets the guest reach the loopback port that `url` names.
    #[track_caller]
    pub fn forward(&self, url: &str) {
        self.must(&["forward", url.split('/').nth(2).unwrap()]);
    }

    /// The same, at another loopback `address` and port of the guest's.
    #[track_caller]
    pub fn forward_as(&self, address: &str, url: &str) {
        let ours = url.split('/').nth(2).unwrap();
        self.must(&["forward", &format!("{address}={ours}")]);
    }

    #[track_caller]
    pub fn reboot(&self) {
        self.must(&["reboot"]);
    }

    /// Runs a shell script as root, and gives its trimmed output.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.must(&["run", &format!("set -e; {script}")])
    }

    pub fn succeeds(&self, script: &str) -> bool {
        self.vm(&["run", script]).is_ok()
    }

    /// One value of `systemctl show`.
    #[track_caller]
    pub fn show(&self, unit: &str, property: &str) -> String {
        self.run(&format!("systemctl show --value -p {property} {unit}"))
    }

    #[track_caller]
    pub fn wait_for(&self, unit: &str, property: &str, value: &str) {
        wait_for_eq(|| self.show(unit, property), value);
    }

    #[track_caller]
    fn must(&self, arguments: &[&str]) -> String {
        self.vm(arguments).unwrap_or_else(|error| panic!("{error}"))
    }

    fn vm(&self, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new(format!("{ROOT}/tests/package/vm"));
        attempt(command.args(arguments).env("VM_DIR", self.state.root()))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (Ok(journal) | Err(journal)) = self.vm(&["run", "journalctl -n 100 -u 'proxmox*'"]);
            eprintln!("--- the guest's journal\n{journal}");
        }
        let _ = self.vm(&["stop"]);
    }
}
