//! What the flags say, for the controller and every command.

use std::path::PathBuf;

use crate::config::{self, Controllers, Election, Loaded};
use crate::kubernetes::kubeconfig::Source;
use crate::model::Problem;

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// Its files and flags are already in the other fields.
    pub instance: Option<String>,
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

impl Options {
    /// Loads the config, with `--controllers` in place of the file's choice.
    pub fn load_config(&self) -> Result<Loaded, Problem> {
        let mut loaded = config::load(&self.cloud_config)?;
        if let Some(controllers) = self.controllers {
            loaded.config.controllers = controllers;
        }
        Ok(loaded)
    }

    /// The flag's, else the first that the environment offers.
    pub fn find_kubeconfig(&self) -> Source {
        Source::find(self.kubeconfig.as_deref())
    }
}
