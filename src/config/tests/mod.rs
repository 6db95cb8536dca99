//! Every test goes through `load`, with real files.

mod examples;
mod files;
mod mistakes;
mod properties;
mod shapes;
mod values;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

const SECRET: &str = "0b5e7c1a-93d4-4f6e-8a21-5c7d9e0f1a2b";
const CA: &str = include_str!("ca.pem");
/// Ends inside its one cluster, so that a test can add keys to that or start another section.
const CLEAN: &str = "\
clusters:
  - region: lab
    url: https://pve.example:8006/api2/json
    token_id: k8s@pve!ccm
    token_secret: 0b5e7c1a-93d4-4f6e-8a21-5c7d9e0f1a2b
";

fn load(path: &Path) -> Result<Loaded, Problem> {
    super::load(path, &Instance::default())
}

/// A directory with the files `token` and `ca.pem`.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        home.write("token", format!("{SECRET}\n"));
        home.write("ca.pem", CA);
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// An error is without the file's path.
    fn load(&self, content: impl AsRef<[u8]>) -> Result<Loaded, Problem> {
        load(&self.write("config.yaml", content)).map_err(|problem| self.unprefixed(problem))
    }

    fn unprefixed(&self, problem: Problem) -> Problem {
        let prefix = format!("{}: ", self.path("config.yaml").display());
        let what = problem.what.strip_prefix(&prefix).unwrap().into();
        Problem { what, ..problem }
    }
}

/// The config, and its warnings without the file's path.
#[track_caller]
fn warned(content: impl AsRef<[u8]>) -> (Config, Vec<String>) {
    let home = Home::new();
    let loaded = home.load(content).unwrap();
    let strip = |warning| home.unprefixed(warning).to_string();
    (
        loaded.config,
        loaded.warnings.into_iter().map(strip).collect(),
    )
}

#[track_caller]
fn config(content: impl AsRef<[u8]>) -> Config {
    let (config, warnings) = warned(content);
    assert_eq!(warnings, [""; 0]);
    config
}

#[track_caller]
fn assert_refused(content: &str, start: &str) {
    let problem = Home::new().load(content).expect_err(content);
    assert!(
        problem.to_string().starts_with(start),
        "{content}\ngave: {problem}"
    );
    assert!(problem.fix.is_some(), "no remedy in: {problem}");
}

fn with(more: &str) -> String {
    format!("{CLEAN}{more}\n")
}

fn indented(text: &str, spaces: usize) -> String {
    let lines = text.lines().map(|line| format!("{:spaces$}{line}\n", ""));
    lines.collect()
}
