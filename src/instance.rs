//! One controller on this machine, and how a remedy names it.

use std::path::{Path, PathBuf};

use crate::model::text::quoted;
use crate::service::{DEFAULT_CONFIG, DEFAULT_KUBECONFIG, SERVICE};

/// Its files, its unit, and the flags that make a command act on it. `cli` works these out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The NAME of the `proxmox-ccm@NAME` that reads these files, [`Self::MAIN`], or `None` if no
    /// unit does.
    pub service: Option<String>,
    /// Absolute.
    pub config: PathBuf,
    /// Absolute, and never `$KUBECONFIG`, which in an admin's shell is the admin's own.
    pub kubeconfig: PathBuf,
    /// Quoted for a shell, each after a space.
    pub flags: String,
    /// Like `flags`, but with `kubeconfig` even where it was not named.
    pub all_flags: String,
    /// Those for its Lease that the unit lacks.
    pub lease_flags: String,
}

impl Default for Instance {
    fn default() -> Self {
        Self {
            service: Some(Self::MAIN.into()),
            config: DEFAULT_CONFIG.into(),
            kubeconfig: DEFAULT_KUBECONFIG.into(),
            flags: String::new(),
            all_flags: String::new(),
            lease_flags: String::new(),
        }
    }
}

impl Instance {
    /// Stands for `proxmox-ccm.service` itself. No other can be called so: its folder is the main one.
    pub const MAIN: &str = ".";

    /// The unit that `--instance NAME` means.
    pub fn unit_of(name: &str) -> String {
        match name {
            Self::MAIN => SERVICE.into(),
            name => format!("{SERVICE}@{name}"),
        }
    }

    /// `None` for the main service, and for files that no unit reads.
    pub fn name(&self) -> Option<&str> {
        self.service.as_deref().filter(|name| *name != Self::MAIN)
    }

    pub fn unit(&self) -> Option<String> {
        self.service.as_deref().map(Self::unit_of)
    }

    /// Where the service gets its flags.
    pub fn flags_file(&self) -> PathBuf {
        Path::new("/etc/default").join(self.unit().unwrap_or(SERVICE.into()))
    }

    /// The command line for `words`, such as `check`.
    pub fn command(&self, words: &str) -> String {
        format!("proxmox-ccm {words}{}", self.flags)
    }

    /// The command that grants the rights, and writes the kubeconfig.
    pub fn grant(&self) -> String {
        self.command("setup kubernetes --admin-kubeconfig FILE --apply")
    }

    /// The command that starts a controller with these files.
    pub fn start(&self) -> String {
        match self.unit() {
            Some(unit) => format!("systemctl enable --now {}", quoted(&unit)),
            None => format!("proxmox-ccm{}", self.all_flags),
        }
    }

    /// The command that makes a running controller read its config again.
    pub fn reload(&self) -> String {
        match self.unit() {
            Some(unit) => format!("systemctl reload {}", quoted(&unit)),
            None => "kill -HUP PID".into(),
        }
    }

    pub fn stop(&self) -> Option<String> {
        Some(format!("systemctl disable --now {}", quoted(&self.unit()?)))
    }

    /// What is left to do once both files exist.
    pub fn check_and_start(&self) -> String {
        format!("proxmox-ccm check{} && {}", self.all_flags, self.start())
    }
}
