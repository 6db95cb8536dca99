//! Reads a small text file as any editor may have saved it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::RangeBounds;
use std::path::Path;

pub const MAX_BYTES: usize = 1 << 20;

/// Takes UTF-8 or UTF-16, and drops a byte order mark. An error never quotes the content.
pub fn read(path: &Path) -> io::Result<String> {
    // Asked before opening: to open a FIFO is to wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(invalid(
            "not a regular file; name a file, not a directory, pipe or device",
        ));
    }
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_BYTES as u64 + 1);
    if file.read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(invalid(
            "larger than the limit of 1 MiB; check that it is the right file",
        ));
    }
    decode(&bytes)
}

pub(super) fn decode(bytes: &[u8]) -> io::Result<String> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn utf8(bytes: &[u8]) -> io::Result<String> {
    str::from_utf8(bytes).map(String::from).map_err(|error| {
        let before = bytes.iter().take(error.valid_up_to());
        let line = before.filter(|byte| **byte == b'\n').count() + 1;
        invalid(&format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> io::Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    match char::decode_utf16(pairs.iter().copied().map(unit)).collect() {
        Ok(text) if rest.is_empty() => Ok(text),
        _ => Err(invalid("broken UTF-16; save the file as UTF-8")),
    }
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// What copying from a web page has left in one of these lines of YAML, with the remedy.
pub fn pasting_slip(text: &str, lines: impl RangeBounds<usize>) -> Option<String> {
    let mut near = text
        .lines()
        .zip(1..)
        .filter(|(_, number)| lines.contains(number));
    near.find_map(|(line, number)| {
        let code = line.split('#').next()?.trim_start_matches(' ');
        let slip = if code.starts_with("```") {
            "a Markdown fence; remove the lines with ```"
        } else if code.starts_with('\t') {
            "indented with a tab; use spaces"
        } else if code.contains('\u{a0}') {
            "holds a no-break space; replace it with a plain one"
        } else {
            return None;
        };
        Some(format!("line {number}: {slip}"))
    })
}
