//! YAML in, validated settings out.
//!
//! `yaml` makes a tree, `shapes` finds the config in it, and `cluster`, `features` and `lifecycle`
//! each read one section through `field`. A message names a place and does not repeat its value,
//! since a secret can be pasted anywhere.

mod certificates;
mod cluster;
mod controllers;
mod drain;
pub mod duration;
mod election;
mod features;
mod field;
mod lifecycle;
mod settings;
mod shapes;
pub mod spelling;
#[cfg(test)]
mod tests;
pub mod text;
mod yaml;

use std::path::{Path, PathBuf};

pub use election::Election;
use field::{Field, Problem};
pub use settings::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Loaded {
    pub config: Config,
    /// Each starts with the file's path.
    pub warnings: Vec<String>,
    /// The files that hold a secret: the config itself if one is inline.
    pub secret_files: Vec<PathBuf>,
    /// Every file that it names.
    pub named_files: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", file.display())]
pub struct Error {
    pub file: PathBuf,
    /// The key or line, what is wrong there, and the remedy.
    pub problem: String,
}

/// Reads the config and every file that it names.
pub fn load(path: &Path) -> Result<Loaded, Error> {
    let mut context = Context {
        path,
        warnings: Vec::new(),
        secret_files: Vec::new(),
        named_files: Vec::new(),
    };
    let config = read(&mut context).map_err(|problem| Error {
        file: path.into(),
        problem,
    })?;
    Ok(Loaded {
        config,
        warnings: context.warnings,
        secret_files: context.secret_files,
        named_files: context.named_files,
    })
}

/// The file being read, and what is noted on the way.
struct Context<'a> {
    path: &'a Path,
    warnings: Vec<String>,
    secret_files: Vec<PathBuf>,
    named_files: Vec<PathBuf>,
}

impl Context<'_> {
    fn warn(&mut self, problem: Problem) {
        let warning = format!("{}: {problem}", self.path.display());
        self.warnings.push(warning);
    }

    fn holds_secret(&mut self, file: &Path) {
        if !self.secret_files.iter().any(|known| known == file) {
            self.secret_files.push(file.into());
        }
    }
}

fn read(context: &mut Context) -> Result<Config, Problem> {
    let text = text::read(context.path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => "no such file; write it with `proxmox-ccm setup proxmox`, \
                                         or name another with --cloud-config"
            .to_string(),
        _ => field::unreadable(&error),
    })?;
    let found = shapes::find(&text, context)?;
    let keys = [
        "clusters",
        "features",
        "lifecycle",
        "drain",
        "certificates",
        controllers::KEY,
    ];
    let root = Field::root(&found.config).table(&keys, context)?;
    let lifecycle = lifecycle::read(&root.get("lifecycle"))?;
    lifecycle::refuse_strays(&found.documents, &found.config)?;
    Ok(Config {
        clusters: cluster::read_all(&root.get("clusters"), context)?,
        features: features::read(&root.get("features"), context)?,
        lifecycle,
        drain: (found.config.find("drain"))
            .map(|_| drain::read(&root.get("drain"), context))
            .transpose()?,
        certificates: certificates::read(&root.get("certificates"))?,
        controllers: controllers::read(&root.get(controllers::KEY))?,
    })
}
