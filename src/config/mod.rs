//! YAML in, validated settings out.
//!
//! `yaml` makes a tree, `shapes` finds the config in it, and a file for each section reads it
//! through `field`. A message names a place and does not repeat its value, since a secret can be
//! pasted anywhere.

mod certificates;
mod cluster;
mod controllers;
mod drain;
pub mod duration;
mod election;
mod features;
mod field;
mod lifecycle;
mod notes;
mod settings;
mod shapes;
pub mod spelling;
mod strays;
#[cfg(test)]
mod tests;
pub mod text;
mod yaml;

use std::path::{Path, PathBuf};

pub use cluster::{CREDENTIAL_KEYS, HOST_KEYS};
pub use election::Election;
use field::Field;
use notes::Notes;
pub use settings::*;

use crate::instance::Instance;
use crate::model::Problem;

#[derive(Clone, Debug, PartialEq)]
pub struct Loaded {
    pub config: Config,
    /// Each starts with the file's path.
    pub warnings: Vec<Problem>,
    /// The files that hold a secret: the config itself if one is inline.
    pub secret_files: Vec<PathBuf>,
    /// Every file that it names.
    pub named_files: Vec<PathBuf>,
}

/// Reads the config and every file that it names. An error starts with the path.
pub fn load(path: &Path, instance: &Instance) -> Result<Loaded, Problem> {
    let mut notes = Notes::new(path, instance);
    let config = read(&mut notes).map_err(|problem| problem.within(path.display()))?;
    Ok(Loaded {
        config,
        warnings: notes.warnings,
        secret_files: notes.secret_files,
        named_files: notes.named_files,
    })
}

fn read(notes: &mut Notes) -> Result<Config, Problem> {
    let text = text::read(notes.path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => Problem::new(
            "no such file",
            format!(
                "write it with `{}`, or name another with --cloud-config",
                notes.instance.command("setup proxmox")
            ),
        ),
        _ => text::explain(&error),
    })?;
    let found = shapes::find(&text, notes)?;
    let keys = [
        "clusters",
        "features",
        "lifecycle",
        "drain",
        "certificates",
        controllers::KEY,
    ];
    let root = notes.table(&Field::root(&found.config), &keys)?;
    let lifecycle = lifecycle::read(&root.get("lifecycle"))?;
    strays::refuse(&found.documents, &found.config)?;
    Ok(Config {
        clusters: cluster::read_all(&root.get("clusters"), notes)?,
        features: features::read(&root.get("features"), notes)?,
        lifecycle,
        drain: (found.config.find("drain"))
            .map(|_| drain::read(&root.get("drain"), notes))
            .transpose()?,
        certificates: certificates::read(&root.get("certificates"))?,
        controllers: controllers::read(&root.get(controllers::KEY))?,
    })
}
