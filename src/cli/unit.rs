//! The flags that systemd gives the service, or one instance of it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Options;
use crate::config::text;
use crate::instance::Instance;
use crate::model::Problem;
use crate::service::{DEFAULT_KUBECONFIG, FOLDER, SERVICE};

/// Where each unit has its `ARGS`.
pub const DEFAULTS: &str = "/etc/default";

/// What systemd starts `proxmox-ccm@NAME` with.
pub fn options(name: &str) -> Result<Options, Problem> {
    let invocation = super::invocation(&[format!("--instance={name}")], Path::new(DEFAULTS));
    let fix = format!("mend that, or name another instance than {name} with --instance");
    let (options, _) = invocation.map_err(|why| Problem::new(why, fix))?;
    Ok(options)
}

/// Each one on this machine that has a config, by name. The main one comes first.
pub fn all() -> Vec<(String, Result<Options, Problem>)> {
    let folders = std::fs::read_dir(FOLDER).into_iter().flatten().flatten();
    let folders = folders.filter(|folder| folder.path().join("config.yaml").exists());
    let mut names = Vec::from_iter(folders.filter_map(|it| it.file_name().into_string().ok()));
    names.retain(|name| is_valid(name));
    names.sort();
    names.insert(0, Instance::MAIN.into());
    let has_config = |options: &Options| options.cloud_config.exists();
    let all = names.into_iter().map(|name| (name.clone(), options(&name)));
    all.filter(|(_, options)| options.as_ref().map_or(true, has_config))
        .collect()
}

/// The instance in whose folder this config lies, else the main one.
pub fn of_folder(config: &Path) -> &str {
    let folder = (config.parent()).filter(|folder| folder.parent() == Some(Path::new(FOLDER)));
    let name = folder.and_then(|folder| folder.file_name()?.to_str());
    name.unwrap_or(Instance::MAIN)
}

/// Where that unit has its `ARGS`.
pub fn file(defaults: &Path, name: &str) -> PathBuf {
    defaults.join(Instance::unit_of(name))
}

/// Those of `proxmox-ccm@NAME.service`.
pub fn flags(defaults: &Path, name: &str) -> Result<Vec<String>, String> {
    let mut flags = match name {
        Instance::MAIN => vec![format!("--kubeconfig={DEFAULT_KUBECONFIG}")],
        name if is_valid(name) => vec![
            format!("--cloud-config={FOLDER}/{name}/config.yaml"),
            format!("--kubeconfig={FOLDER}/{name}/kubeconfig"),
        ],
        name => {
            return Err(format!(
                "--instance {name:?}: write the NAME of {SERVICE}@NAME, in letters, digits, '-', \
                 '_' and '.'"
            ));
        }
    };
    let path = file(defaults, name);
    let within = |problem: &str| format!("{}: {problem}", path.display());
    match text::read(&path) {
        Ok(text) => flags.extend(args(&text).ok_or_else(|| within("close the quotes of ARGS"))?),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(within(&error.to_string())),
    }
    Ok(flags)
}

fn is_valid(name: &str) -> bool {
    !name.starts_with('.')
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

/// systemd takes the quotes off the last assignment, and then splits it into words.
fn args(file: &str) -> Option<Vec<String>> {
    let file = format!("\n{file}").replace('\r', "").replace("\\\n", "");
    let mut lines = file
        .rmatch_indices('\n')
        .map(|(at, _)| file[at..].trim_start());
    let Some(rest) = lines.find_map(|rest| rest.strip_prefix("ARGS=")) else {
        return Some(Vec::new());
    };
    if rest.starts_with(['"', '\'']) {
        shlex::split(&shlex::Shlex::new(rest).next()?)
    } else {
        shlex::split(rest.lines().next().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn args_are_read_as_systemd_reads_them() {
        for file in [
            "ARGS=\"--v=4 --kubeconfig '/a b'\"",
            "# it's off\r\n#ARGS=\"--dry-run\"\r\nARGS=--v=4 --kubeconfig '/a b'\r\nB=1\r\n",
            "ARGS=--dry-run\n  ARGS=\"--v=4 \\\n  --kubeconfig\n  '/a b'\"\n# it's on\n",
        ] {
            assert_eq!(args(file).unwrap(), ["--v=4", "--kubeconfig", "/a b"]);
        }
        let shipped = include_str!("../../systemd/proxmox-ccm.default");
        assert_eq!(args(shipped), Some(Vec::new()));
        assert_eq!(args("ARGS=\"--v=4"), None);
    }
}
