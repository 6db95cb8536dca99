//! Files that appear whole or not at all, readable by root and the service alone.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Outcome;
use super::plan::Action;
use crate::config::text;
use crate::service;

pub fn read(path: &Path) -> Outcome<Option<String>> {
    match text::read(path) {
        Ok(content) => Ok(Some(content)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(explain("read", path, &error)),
    }
}

/// What it takes for `path` to hold `wanted`. `will_do` judges a file that holds something else.
pub fn compare(
    path: &Path,
    wanted: &str,
    force: bool,
    will_do: impl Fn(&str) -> bool,
) -> Outcome<Action> {
    Ok(match read(path)? {
        None => Action::Create,
        Some(found) if found == wanted => Action::Unchanged,
        Some(found) if !force && will_do(&found) => Action::Keep,
        Some(_) => Action::overwrite(force),
    })
}

pub fn write(path: &Path, content: &str) -> Outcome<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let draft = path.with_file_name(format!(".{name}.new"));
    let folder = path.parent().unwrap_or(path);
    let write = || {
        make_folder(folder)?;
        // It may be left from a run that was killed.
        let _ = fs::remove_file(&draft);
        let mut options = OpenOptions::new();
        let mut file = options
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        file.write_all(content.as_bytes())?;
        share(&file, 0o640)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| {
        let _ = fs::remove_file(&draft);
        explain("write", path, &error)
    })
}

pub fn remove(path: &Path) -> Outcome<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(explain("remove", path, &error)),
        _ => Ok(()),
    }
}

fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), make_folder)?;
    DirBuilder::new().mode(0o700).create(folder)?;
    share(&File::open(folder)?, 0o2750)
}

/// Gives it to root and the service's group. Without the group, or the right to do so, it stays
/// its maker's alone.
fn share(file: &File, mode: u32) -> io::Result<()> {
    match service::group().map(|group| fchown(file, Some(0), Some(group))) {
        Some(Ok(())) => file.set_permissions(Permissions::from_mode(mode)),
        Some(Err(_)) | None => Ok(()),
    }
}

fn explain(verb: &str, path: &Path, error: &io::Error) -> String {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => ". Run this as root",
        _ => "",
    };
    format!("cannot {verb} {}: {error}{remedy}", path.display())
}

pub fn pem(certificates: &[impl AsRef<[u8]>]) -> String {
    let block = |der: &[u8]| {
        let lines: Vec<_> = der
            .chunks(48)
            .map(|line| BASE64_STANDARD.encode(line))
            .collect();
        let lines = lines.join("\n");
        format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n")
    };
    certificates.iter().map(|der| block(der.as_ref())).collect()
}
