//! Where one instance keeps its files, and how to name it in a command.

use std::path::{Path, PathBuf};

use crate::cli::{self, Options};
use crate::config::Election;
use crate::model::text::quoted;
use crate::service::{DEFAULT_CONFIG, DEFAULT_KUBECONFIG, FOLDER, SERVICE};

pub struct Layout {
    pub config: PathBuf,
    /// Never `$KUBECONFIG`, which in an admin's shell is the admin's own.
    pub kubeconfig: PathBuf,
    /// The name after `--instance`, if no other flag replaces one of that unit's files.
    given_instance: Option<String>,
    lease_flags: String,
}

impl Layout {
    pub fn new(options: &Options) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
        let config = absolute(&options.cloud_config);
        let kubeconfig = options.kubeconfig.as_deref().map(absolute);
        let has_these_files = |name: &String| {
            cli::options_of_service(Some(name)).is_some_and(|unit| {
                unit.cloud_config == options.cloud_config && unit.kubeconfig == options.kubeconfig
            })
        };
        Self {
            given_instance: options.instance.clone().filter(has_these_files),
            lease_flags: lease_flags(&options.election),
            kubeconfig: kubeconfig.unwrap_or_else(|| config.with_file_name("kubeconfig")),
            config,
        }
    }

    pub fn beside_config(&self, name: &str) -> PathBuf {
        self.config.with_file_name(name)
    }

    /// The name of the config's folder, unless that is the default one.
    pub fn instance(&self) -> Option<String> {
        let folder = self.config.parent();
        let folder = folder.filter(|_| folder != Some(Path::new(FOLDER)))?;
        Some(folder.file_name()?.to_string_lossy().into())
    }

    /// The config's name, unless that is `config.yaml`. Its folder may then hold a second config.
    pub fn unusual_name(&self) -> Option<String> {
        let name = self
            .config
            .file_name()
            .filter(|name| *name != "config.yaml");
        Some(name?.to_string_lossy().into())
    }

    /// The command line for `words`, with the flags that these paths and this Lease need.
    pub fn command(&self, words: &str) -> String {
        let mut line = format!("proxmox-ccm {words}").trim_end().to_owned();
        line += &self.lease_flags;
        if let Some(name) = self.unit_instance() {
            return format!("{line} --instance {}", quoted(&name));
        }
        for (flag, path, default) in [
            ("cloud-config", &self.config, DEFAULT_CONFIG),
            ("kubeconfig", &self.kubeconfig, DEFAULT_KUBECONFIG),
        ] {
            if path != Path::new(default) {
                line += &format!(" --{flag} {}", quoted(&path.to_string_lossy()));
            }
        }
        line
    }

    /// What is left to do once both files exist.
    pub fn check_and_start(&self) -> String {
        format!("{} && {}", self.command("check"), self.start())
    }

    /// The command that starts a controller with these files.
    pub fn start(&self) -> String {
        match self.unit() {
            Some(unit) => format!("systemctl enable --now {}", quoted(&unit)),
            None => self.command(""),
        }
    }

    pub fn stop(&self) -> Option<String> {
        let unit = self.unit()?;
        Some(format!("systemctl disable --now {}", quoted(&unit)))
    }

    /// The systemd unit that reads these files.
    pub fn unit(&self) -> Option<String> {
        match self.unit_instance() {
            Some(name) => Some(cli::unit_of(&name)),
            None => self.is_in(Path::new(FOLDER)).then(|| SERVICE.into()),
        }
    }

    /// The NAME of the `proxmox-ccm@NAME` that reads these files.
    pub fn unit_instance(&self) -> Option<String> {
        let is_its_folder = |name: &String| self.is_in(&Path::new(FOLDER).join(name));
        (self.given_instance.clone()).or_else(|| self.instance().filter(is_its_folder))
    }

    fn is_in(&self, folder: &Path) -> bool {
        self.config == folder.join("config.yaml") && self.kubeconfig == folder.join("kubeconfig")
    }
}

/// The flags that name this Lease, each after a space. None for the default one.
pub fn lease_flags(election: &Election) -> String {
    let default = Election::default();
    let flags = [
        ("name", &election.name, &default.name),
        ("namespace", &election.namespace, &default.namespace),
    ];
    let given = flags
        .into_iter()
        .filter(|(_, value, default)| value != default);
    given
        .map(|(flag, value, _)| format!(" --leader-elect-resource-{flag}={value}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(config: &str) -> String {
        let arguments = [format!("--cloud-config={config}").into()];
        Layout::new(&crate::cli::parse(arguments).unwrap().options).check_and_start()
    }

    #[test]
    fn the_next_step_names_the_unit_that_reads_these_files() {
        assert_eq!(
            next(DEFAULT_CONFIG),
            "proxmox-ccm check && systemctl enable --now proxmox-ccm"
        );
        assert_eq!(
            next("/etc/proxmox-ccm/prod/config.yaml"),
            "proxmox-ccm check --instance prod && systemctl enable --now proxmox-ccm@prod"
        );
        let flags = "--cloud-config '/a b/c.yaml' --kubeconfig '/a b/kubeconfig'";
        assert_eq!(
            next("/a b/c.yaml"),
            format!("proxmox-ccm check {flags} && proxmox-ccm {flags}")
        );
    }
}
