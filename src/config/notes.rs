//! What is noted while a config is read.

use std::path::{Path, PathBuf};

use super::field::Field;
use super::strays;
use crate::instance::Instance;
use crate::model::Problem;

pub struct Notes<'a> {
    /// The config's own.
    pub path: &'a Path,
    pub instance: &'a Instance,
    pub warnings: Vec<Problem>,
    pub secret_files: Vec<PathBuf>,
    pub named_files: Vec<PathBuf>,
}

impl<'a> Notes<'a> {
    pub fn new(path: &'a Path, instance: &'a Instance) -> Self {
        Self {
            path,
            instance,
            warnings: Vec::new(),
            secret_files: Vec::new(),
            named_files: Vec::new(),
        }
    }

    pub fn warn(&mut self, problem: Problem) {
        self.warnings.push(problem.within(self.path.display()));
    }

    pub fn holds_secret(&mut self, file: &Path) {
        if !self.secret_files.iter().any(|known| known == file) {
            self.secret_files.push(file.into());
        }
    }

    /// Checks that `table` is a mapping, and warns of each key that is not `known`.
    pub fn table<'f>(&mut self, table: &Field<'f>, known: &[&str]) -> Result<Field<'f>, Problem> {
        for (key, field) in table.entries()? {
            let holds_anchors = key.starts_with("x-") || key.starts_with('.');
            if !known.contains(&key) && !holds_anchors {
                strays::refuse_lookalike(key, &field)?;
                self.warn(table.unknown_key(key, known, "unknown key, ignored"));
            }
        }
        Ok(table.clone())
    }
}
