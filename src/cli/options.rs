//! What the flags say, for the controller and every command, and which instance they mean.

use std::path::{Path, PathBuf};

use super::unit;
use crate::config::{self, Controllers, Election, Loaded};
use crate::instance::Instance;
use crate::kubernetes::kubeconfig::Source;
use crate::model::Problem;
use crate::model::text::quoted;
use crate::service::{DEFAULT_CONFIG, DEFAULT_KUBECONFIG};

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub instance: Instance,
    /// Whether `--instance`, `--cloud-config` or `--kubeconfig` was given.
    pub names_files: bool,
    pub cloud_config: PathBuf,
    /// The flag alone: neither `$KUBECONFIG` nor the default file.
    pub kubeconfig: Option<PathBuf>,
    pub controllers: Option<Controllers>,
    pub election: Election,
    pub verbosity: u8,
    pub dry_run: bool,
    /// `HOST:PORT`, ready to bind: an empty host has become the unspecified address.
    pub metrics_address: Option<String>,
}

/// The instances that a command about a whole host acts on.
pub struct Instances {
    /// Never empty. An error is an instance whose flags are bad.
    pub covered: Vec<Result<Options, Problem>>,
    /// The names of those that the flags leave out.
    pub others: Vec<String>,
}

impl Instances {
    pub fn left_out(&self) -> Option<String> {
        let units = Vec::from_iter(self.others.iter().map(|name| Instance::unit_of(name)));
        (!units.is_empty()).then(|| format!("this leaves out {}", units.join(", ")))
    }
}

impl Options {
    /// Loads the config, with `--controllers` in place of the file's choice.
    pub fn load_config(&self) -> Result<Loaded, Problem> {
        let mut loaded = config::load(&self.cloud_config, &self.instance)?;
        if let Some(controllers) = self.controllers {
            loaded.config.controllers = controllers;
        }
        Ok(loaded)
    }

    /// The flag's, else the first that the environment offers.
    pub fn find_kubeconfig(&self) -> Source {
        Source::find(self.kubeconfig.as_deref(), &self.instance)
    }

    /// Every instance that has a config, unless the flags or the environment name files.
    pub fn on_this_machine(&self) -> Instances {
        let mut all = unit::all();
        if all.is_empty() || self.names_files || !self.reads(Path::new(DEFAULT_KUBECONFIG)) {
            all.retain(|(name, _)| Some(name) != self.instance.service.as_ref());
            return Instances {
                covered: vec![Ok(self.clone())],
                others: all.into_iter().map(|(name, _)| name).collect(),
            };
        }
        let as_typed = |service| Self {
            dry_run: self.dry_run,
            verbosity: self.verbosity,
            ..service
        };
        Instances {
            covered: all.into_iter().map(|(_, it)| it.map(as_typed)).collect(),
            others: Vec::new(),
        }
    }

    /// A problem if the service works with other files or flags, so that what a command finds says
    /// nothing about it.
    pub fn difference_from_service(&self) -> Option<Problem> {
        let name = self.instance.service.as_deref();
        let name = name.unwrap_or(unit::of_folder(&self.instance.config));
        let service = unit::options(name).ok();
        if let Some(service) = service.filter(|service| service.cloud_config.exists()) {
            let (unit, what) = (Instance::unit_of(name), self.difference_from(&service)?);
            return Some(Problem::new(
                format!("the service {unit} {what}"),
                format!("to see what it sees, give --instance {name} and no other files or flags"),
            ));
        }
        // Without a service, the config and the kubeconfig beside it belong together.
        let (own, used) = (&self.instance.kubeconfig, self.find_kubeconfig().name());
        (own.exists() && !self.reads(own)).then(|| {
            Problem::new(
                format!("this uses {used}, not the kubeconfig beside the config"),
                format!("add --kubeconfig {}", quoted(&own.to_string_lossy())),
            )
        })
    }

    pub(super) fn difference_from(&self, service: &Self) -> Option<String> {
        let (config, kubeconfig) = (&service.cloud_config, &service.instance.kubeconfig);
        let (ours, its) = (&self.election, &service.election);
        if real(&self.cloud_config) != real(config) {
            let used = self.cloud_config.display();
            Some(format!("reads {}, not {used}", config.display()))
        } else if !self.reads(kubeconfig) {
            let used = self.find_kubeconfig().name();
            Some(format!("reads {}, not {used}", kubeconfig.display()))
        } else if self.controllers != service.controllers {
            Some("has other --controllers".into())
        } else if ours.enabled != its.enabled || !lease_flags(ours, its).is_empty() {
            Some("has other --leader-elect flags".into())
        } else {
            None
        }
    }

    fn reads(&self, kubeconfig: &Path) -> bool {
        matches!(self.find_kubeconfig().paths(), [only] if real(only) == real(kubeconfig))
    }

    /// Works out `instance`. `typed` is the value of `--instance`, and `service` gives the options
    /// of a unit.
    pub(super) fn resolved(
        self,
        typed: Option<&str>,
        service: impl FnOnce(&str) -> Option<Self>,
    ) -> Self {
        let (config, kubeconfig) = self.files();
        let name = typed.unwrap_or(unit::of_folder(&config));
        let service = service(name);
        let is_service = service.as_ref().map(Self::files).is_some_and(|its| {
            its.0 == config && (self.kubeconfig.is_none() || its.1 == kubeconfig)
        });
        // What a command gets by itself needs no flag.
        let is_named = typed.is_some() || is_service && name != Instance::MAIN;
        let (mut flags, mut election) = (String::new(), Election::default());
        let mut implied = (DEFAULT_CONFIG.into(), DEFAULT_KUBECONFIG.into());
        if let Some(service) = service.as_ref().filter(|_| is_named) {
            flags = format!(" --instance {}", quoted(name));
            (implied, election) = (service.files(), service.election.clone());
        }
        flags += &lease_flags(&self.election, &election);
        flags += &path_flag("cloud-config", &config, &implied.0);
        let all_flags = flags.clone() + &path_flag("kubeconfig", &kubeconfig, &implied.1);
        let of_service = service.map(|it| it.election).unwrap_or_default();
        let instance = Instance {
            service: is_service.then(|| name.into()),
            flags: match self.kubeconfig {
                Some(_) => all_flags.clone(),
                None => flags,
            },
            all_flags,
            lease_flags: lease_flags(&self.election, &of_service),
            config,
            kubeconfig,
        };
        Self { instance, ..self }
    }

    /// The config, and the kubeconfig that is named or else lies beside it.
    fn files(&self) -> (PathBuf, PathBuf) {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
        let config = absolute(&self.cloud_config);
        let kubeconfig = self.kubeconfig.as_deref().map(absolute);
        let kubeconfig = kubeconfig.unwrap_or_else(|| config.with_file_name("kubeconfig"));
        (config, kubeconfig)
    }
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn path_flag(flag: &str, path: &Path, implied: &Path) -> String {
    match path == implied {
        true => String::new(),
        false => format!(" --{flag} {}", quoted(&path.to_string_lossy())),
    }
}

/// The flags that name the Lease of `election` in place of that of `implied`.
fn lease_flags(election: &Election, implied: &Election) -> String {
    let flags = [
        ("name", &election.name, &implied.name),
        ("namespace", &election.namespace, &implied.namespace),
    ];
    let needed = flags.iter().filter(|(_, value, implied)| value != implied);
    needed
        .map(|(flag, value, _)| format!(" --leader-elect-resource-{flag}={value}"))
        .collect()
}
