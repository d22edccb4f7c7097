//! Reads the text files that users give, up to a limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use perfx_results::error::{Error, Result};
use perfx_results::text;

fn cannot_read(path: &Path, why: &str, fix: &str) -> Error {
    Error::refusal(format!("cannot read {}: {why}", path.display()), fix)
}

pub fn read_text(path: &Path, most_bytes: u64) -> Result<String> {
    decode(read_bytes(path, most_bytes)?, path)
}

pub fn read_bytes(path: &Path, most_bytes: u64) -> Result<Vec<u8>> {
    let too_large = || {
        let why = format!("it is over the limit of {}", text::bytes(most_bytes as f64));
        cannot_read(
            path,
            &why,
            "check that it is the right file, and give the file itself rather than a pipe",
        )
    };
    if path.metadata().is_ok_and(|file| file.len() > most_bytes) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes));
    if read.map_err(|error| cannot_read(path, &error.to_string(), "check its name and rights"))? as u64
        > most_bytes
    {
        return Err(too_large());
    }
    Ok(bytes)
}

/// Reads UTF-8, or UTF-16 with or without a mark, as PowerShell's `>` writes it. `path` is for errors.
pub fn decode(bytes: Vec<u8>, path: &Path) -> Result<String> {
    let encoding = match bytes[..] {
        [1..=255, 0, ..] => encoding_rs::UTF_16LE,
        [0, 1..=255, ..] => encoding_rs::UTF_16BE,
        _ => encoding_rs::UTF_8,
    };
    // Plain UTF-8 needs no second copy.
    let text = if encoding == encoding_rs::UTF_8 && encoding_rs::Encoding::for_bom(&bytes).is_none() {
        String::from_utf8(bytes).ok()
    } else {
        let (text, _, has_errors) = encoding.decode(&bytes);
        (!has_errors).then(|| text.into_owned())
    };
    text.ok_or_else(|| {
        cannot_read(
            path,
            "it is not whole text in UTF-8 or UTF-16",
            "check that it is the right file, and save it as UTF-8",
        )
    })
}
