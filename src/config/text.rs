//! Reads a small text file as any editor may have saved it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::model::Problem;

pub const MAX_BYTES: usize = 1 << 20;

/// Takes UTF-8, or what a byte order mark names. An error never quotes the content.
pub fn read(path: &Path) -> io::Result<String> {
    // Asked before opening: to open a FIFO is to wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(invalid(
            "not a regular file",
            "name a file, not a directory, pipe or device",
        ));
    }
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_BYTES as u64 + 1);
    if file.read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(invalid(
            "larger than the limit of 1 MiB",
            "check that it is the right file",
        ));
    }
    decode(&bytes)
}

pub(super) fn decode(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into()),
        _ => Err(invalid("not UTF-8 text", "save the file as UTF-8")),
    }
}

fn invalid(what: &str, fix: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, Problem::new(what, fix))
}

/// Why [`read`] failed.
pub fn explain(error: &io::Error) -> Problem {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(problem) => Problem::clone(problem),
        None if error.kind() == io::ErrorKind::PermissionDenied => {
            let fix = "run this as root. For the service, keep the file under /etc/proxmox-ccm, \
                       with the owner root:proxmox-ccm and mode 640";
            Problem::new("permission denied", fix)
        }
        None => Problem::new(error, "check the path"),
    }
}
