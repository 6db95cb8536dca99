//! Which files a command reads, and whether the service reads the same. If it does not, what the
//! command finds says nothing about the service.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::layout::{Layout, lease_flags};
use super::output::complain;
use crate::cli::{self, Options};
use crate::kubernetes::kubeconfig::Source;
use crate::model::Problem;
use crate::model::text::quoted;
use crate::service::{DEFAULT_KUBECONFIG, FOLDER};

pub struct InUse {
    pub config: String,
    pub kubeconfig: String,
    /// One, if the service works with other files or flags.
    pub mismatch: Option<Problem>,
}

impl InUse {
    pub fn new(options: &Options) -> Self {
        let layout = Layout::new(options);
        let source = options.find_kubeconfig();
        let is_instances = layout.config.parent().and_then(Path::parent) == Some(Path::new(FOLDER));
        let instance = options.instance.clone();
        let instance = instance.or_else(|| layout.instance().filter(|_| is_instances));
        let service = cli::options_of_service(instance.as_deref());
        let mismatch = match service.filter(|service| service.cloud_config.exists()) {
            Some(service) => compare(options, &source, &service),
            None => strays_from(options, &source, &layout.kubeconfig),
        };
        Self {
            config: options.cloud_config.display().to_string(),
            kubeconfig: source.name(),
            mismatch,
        }
    }

    /// On stderr, which leaves the output to pipes. An error names its own file.
    pub fn announce(&self, were_read: bool) {
        if were_read {
            complain(format!("read {} and {}", self.config, self.kubeconfig));
        }
        if let Some(problem) = &self.mismatch {
            complain(format!("warning: {problem}"));
        }
    }

    pub fn added_to(&self, mut report: Value) -> Value {
        report["files"] = json!({"config": self.config, "kubeconfig": self.kubeconfig});
        report["warnings"] = self.mismatch.iter().map(Problem::to_string).collect();
        report
    }
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn is_just(source: &Source, path: &Path) -> bool {
    matches!(source.paths(), [only] if real(only) == real(path))
}

fn compare(options: &Options, source: &Source, service: &Options) -> Option<Problem> {
    let (config, kubeconfig) = (&service.cloud_config, service.kubeconfig.as_deref());
    let kubeconfig = kubeconfig.unwrap_or(Path::new(DEFAULT_KUBECONFIG));
    let (ours, its) = (&options.election, &service.election);
    let what = if real(&options.cloud_config) != real(config) {
        format!(
            "reads {}, not {}",
            config.display(),
            options.cloud_config.display()
        )
    } else if !is_just(source, kubeconfig) {
        format!("reads {}, not {}", kubeconfig.display(), source.name())
    } else if options.controllers != service.controllers {
        "has other --controllers".into()
    } else if (ours.enabled, lease_flags(ours)) != (its.enabled, lease_flags(its)) {
        "has other --leader-elect flags".into()
    } else {
        return None;
    };
    let instance = service.instance.as_deref().unwrap_or_default();
    let unit = cli::unit_of(instance);
    Some(Problem::new(
        format!("the service {unit} {what}"),
        format!("to see what it sees, give --instance {instance} and no other files or flags"),
    ))
}

/// Without a service, the config and the kubeconfig beside it belong together.
fn strays_from(options: &Options, source: &Source, beside: &Path) -> Option<Problem> {
    let is_stray = options.kubeconfig.is_none() && beside.exists() && !is_just(source, beside);
    let beside = quoted(&beside.to_string_lossy());
    is_stray.then(|| {
        Problem::new(
            format!(
                "this uses {}, not the kubeconfig beside the config",
                source.name()
            ),
            format!("add --kubeconfig {beside}"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_and_flag_that_changes_the_findings_is_compared_with_the_services() {
        let options = |line: &str| cli::parse(line.split(' ').map(Into::into)).unwrap().options;
        let service = options("--instance=unit-test -v4");
        for (line, what) in [
            ("--instance=unit-test", None),
            ("-v0", Some("unit-test/config.yaml, not")),
            (
                "--instance=unit-test --kubeconfig=a",
                Some("kubeconfig, not a"),
            ),
            (
                "--instance=unit-test --controllers=cloud-node",
                Some("--controllers"),
            ),
            (
                "--instance=unit-test --leader-elect-resource-name=a",
                Some("--leader-elect"),
            ),
        ] {
            let options = options(line);
            let source = options.find_kubeconfig();
            match (compare(&options, &source, &service), what) {
                (Some(problem), Some(what)) => assert!(problem.what.contains(what), "{problem}"),
                (problem, what) => assert_eq!((problem, what), (None, None)),
            }
        }
    }
}
