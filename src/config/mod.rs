//! YAML in, validated settings out.
//!
//! `yaml` makes a tree, `shapes` finds the config in it, and the other files read its sections
//! through `field`. A message names a place and does not repeat its value, since a secret can be
//! pasted anywhere.

mod cluster;
mod controllers;
pub mod duration;
mod election;
mod features;
mod field;
mod safeguards;
mod settings;
mod shapes;
pub mod spelling;
#[cfg(test)]
mod tests;
pub mod text;
pub(crate) mod yaml;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use cluster::{CREDENTIAL_KEYS, HOST_KEYS};
pub use election::Election;
use field::Field;
pub use settings::*;

use crate::instance::Instance;
use crate::model::Problem;

/// systemd forces a shutdown's end after 30 minutes, and the guests need their share.
const LONGEST_DRAIN: Duration = Duration::from_secs(15 * 60);
const SECTIONS: [&str; 6] = [
    "clusters",
    "features",
    "lifecycle",
    "drain",
    "certificates",
    controllers::KEY,
];

#[derive(Clone, Debug, Default, PartialEq)]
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
    let loaded = Loaded::default();
    let mut notes = Notes {
        path,
        instance,
        loaded,
    };
    notes.loaded.config = read(&mut notes).map_err(|problem| problem.within(path.display()))?;
    Ok(notes.loaded)
}

fn read(notes: &mut Notes) -> Result<Config, Problem> {
    let setup = notes.instance.command("setup proxmox");
    let fix = format!("write it with `{setup}`, or name another with --cloud-config");
    let text = text::read(notes.path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Problem::new("no such file", fix),
        _ => text::explain(&error),
    })?;
    let (config, documents) = shapes::find(&text, notes)?;
    let root = notes.table(&Field::root(&config), &SECTIONS)?;
    let lifecycle = safeguards::lifecycle(&root.get("lifecycle"))?;
    let certificates = safeguards::certificates(&root.get("certificates"))?;
    safeguards::refuse_strays(&documents, &config)?;
    let drain = config
        .find("drain")
        .map(|_| drain(&root.get("drain"), notes));
    Ok(Config {
        clusters: cluster::read_all(&root.get("clusters"), notes)?,
        features: features::read(&root.get("features"), notes)?,
        lifecycle,
        drain: drain.transpose()?,
        certificates,
        controllers: controllers::read(&root.get(controllers::KEY))?,
    })
}

fn drain(section: &Field, notes: &mut Notes) -> Result<Draining, Problem> {
    let section = notes.table(section, &["on_shutdown", "on_maintenance", "timeout"])?;
    let field = section.get("timeout");
    let timeout = match field.text()? {
        "" => Draining::default().timeout,
        text => duration::parse(text).map_err(|why| field.locate(why))?,
    };
    if timeout.is_zero() || timeout > LONGEST_DRAIN {
        let fix = "write a time above 0 and up to 15m, such as 3m";
        return Err(field.problem("is out of range", fix));
    }
    Ok(Draining {
        on_shutdown: section.get("on_shutdown").boolean(false)?,
        on_maintenance: section.get("on_maintenance").boolean(false)?,
        timeout,
    })
}

/// What is noted while the config at `path` is read.
struct Notes<'a> {
    path: &'a Path,
    instance: &'a Instance,
    loaded: Loaded,
}

impl Notes<'_> {
    fn warn(&mut self, problem: Problem) {
        let problem = problem.within(self.path.display());
        self.loaded.warnings.push(problem);
    }

    fn holds_secret(&mut self, file: &Path) {
        if !self.loaded.secret_files.iter().any(|known| known == file) {
            self.loaded.secret_files.push(file.into());
        }
    }

    /// Checks that `table` is a mapping, and warns of each key that is not `known`.
    fn table<'f>(&mut self, table: &Field<'f>, known: &[&str]) -> Result<Field<'f>, Problem> {
        for (key, field) in table.entries()? {
            let holds_anchors = key.starts_with("x-") || key.starts_with('.');
            if !known.contains(&key) && !holds_anchors {
                safeguards::refuse_lookalike(key, &field)?;
                self.warn(table.unknown_key(key, known, "unknown key, ignored"));
            }
        }
        Ok(table.clone())
    }
}
