//! Reads the text files that users give, up to a limit on their size.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use perfx_results::error::{Error, Result};
use perfx_results::text;

fn cannot_read(path: &Path, why: &str, fix: &str) -> Error {
    Error::refusal(format!("cannot read {}: {why}", path.display()), fix)
}

pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    decode(read_bytes(path, max_bytes)?, path)
}

pub fn read_bytes(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let too_large = || {
        let why = format!("it is over the limit of {}", text::bytes(max_bytes as f64));
        cannot_read(
            path,
            &why,
            "check that it is the right file, and give the file itself rather than a pipe",
        )
    };
    if path.metadata().is_ok_and(|file| file.len() > max_bytes) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes)).map_err(|error| {
        cannot_read(path, &error.to_string(), "check its name and rights").with_source(error)
    })?;
    // A pipe has no length that could be checked in advance.
    if bytes.len() as u64 > max_bytes {
        return Err(too_large());
    }
    Ok(bytes)
}

/// Decodes UTF-8 or UTF-16, with or without a byte order mark. PowerShell's `>` writes UTF-16.
/// `path` is only used in errors.
pub fn decode(bytes: Vec<u8>, path: &Path) -> Result<String> {
    let encoding = match bytes[..] {
        [1..=255, 0, ..] => encoding_rs::UTF_16LE,
        [0, 1..=255, ..] => encoding_rs::UTF_16BE,
        _ => encoding_rs::UTF_8,
    };
    // UTF-8 without a byte order mark becomes a string without being copied.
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
