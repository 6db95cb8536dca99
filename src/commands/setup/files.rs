//! Files that appear whole or not at all, readable by root and the service alone.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use x509_cert::der::pem::{LineEnding, encode_string};

use super::Fallible;
use crate::config::text;
use crate::model::Problem;
use crate::service;

pub fn read(path: &Path) -> Fallible<Option<String>> {
    match text::read(path) {
        Ok(content) => Ok(Some(content)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(explain("read", path, &error)),
    }
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Fallible<()> {
    let folder = path.parent().unwrap_or(path);
    let write = || {
        make_folder(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(content.as_ref())?;
        share(draft.as_file(), 0o640)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| explain("write", path, &error))
}

/// `FILE.1.bak`, `FILE.2.bak` and so on.
fn copy_names(path: &Path) -> impl Iterator<Item = PathBuf> {
    (1..).map(|number| path.with_added_extension(format!("{number}.bak")))
}

/// What the file held each time that it was replaced.
pub fn earlier_texts(path: &Path) -> impl Iterator<Item = String> {
    copy_names(path).map_while(|copy| text::read(&copy).ok())
}

/// The first name that is free, if there is a file to save.
pub fn name_for_copy(path: &Path) -> Option<PathBuf> {
    copy_names(path)
        .find(|name| !name.exists())
        .filter(|_| path.exists())
}

pub fn copy(from: &Path, to: &Path) -> Fallible<()> {
    write(to, fs::read(from).map_err(|e| explain("read", from, &e))?)
}

pub fn remove(path: &Path) -> Fallible<()> {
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

fn explain(verb: &str, path: &Path, error: &io::Error) -> Problem {
    let problem = match error.kind() {
        ErrorKind::PermissionDenied => Problem::new(error, "run this as root"),
        ErrorKind::InvalidData => text::explain(error),
        _ => Problem::without_fix(error),
    };
    problem.within(format!("cannot {verb} {}", path.display()))
}

pub fn pem(certificates: &[impl AsRef<[u8]>]) -> String {
    let block = |der| encode_string("CERTIFICATE", LineEnding::LF, der);
    certificates
        .iter()
        .map(AsRef::as_ref)
        .flat_map(block)
        .collect()
}
