//! Reads the small files of `/sys` and `/proc`, with a bound on every read.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use crate::devices::reading::{NoValue, ReadResult};

const MAX_BYTES: u64 = 64 << 10;
const MAX_ENTRIES: usize = 65_536;

/// Reads the start of a file as text, without the white space around it.
pub fn read_up_to(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// Returns the text of a file, or `None` if it is empty or cannot be read.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    read_up_to(path.as_ref(), MAX_BYTES).ok().filter(|text| !text.is_empty())
}

pub fn integer(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// Reads a file that holds one integer. A driver's file can exist and still fail to be read, so the error
/// tells a missing file from a failed read.
pub fn number(path: impl AsRef<Path>) -> ReadResult {
    let path = path.as_ref();
    let name = name(path);
    let text = read_up_to(path, MAX_BYTES).map_err(|error| explain(&error, &name))?;
    text.parse::<i128>()
        .map(|number| number as f64)
        .map_err(|_| format!("{name} does not hold a number").into())
}

fn explain(error: &io::Error, name: &str) -> NoValue {
    match error.raw_os_error() {
        Some(libc::ENOENT) => format!("the driver has no {name}"),
        Some(libc::EACCES) => format!("reading {name} needs root"),
        Some(libc::EBUSY | libc::EPERM) => "the device is suspended or being reset".to_owned(),
        Some(libc::EOPNOTSUPP) => format!("the device does not support {name}"),
        _ => format!("cannot read {name}: {error}"),
    }
    .into()
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Returns the last component of a link's target.
pub fn link_name(path: impl AsRef<Path>) -> Option<String> {
    fs::read_link(path).ok().map(|target| name(&target))
}

/// Lists a folder with the shorter names first, so that `card2` comes before `card10`.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let found = fs::read_dir(folder).into_iter().flatten().take(MAX_ENTRIES).flatten();
    let mut paths: Vec<PathBuf> = found.map(|entry| entry.path()).collect();
    paths.sort_by(|left, right| (left.as_os_str().len(), left).cmp(&(right.as_os_str().len(), right)));
    paths
}

/// Lists the entries whose name is `prefix` and a number. That includes `card1`, but not the connector
/// `card1-DP-1`.
pub fn numbered(folder: impl AsRef<Path>, prefix: &str) -> Vec<PathBuf> {
    let is_wanted =
        |path: &PathBuf| name(path).strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
    entries(folder).into_iter().filter(is_wanted).collect()
}

/// Returns the value of the first line that consists of `key`, `separator` and a value.
pub fn field<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    pairs.find(|(found, _)| found.trim() == key).map(|(_, value)| value.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_exists_and_fails_is_told_from_a_missing_one() {
        let reasons = [libc::EBUSY, libc::EPERM, libc::EOPNOTSUPP, libc::ENOENT, libc::EACCES]
            .map(|code| explain(&io::Error::from_raw_os_error(code), "x"));
        let suspended = "the device is suspended or being reset";
        let expected = [
            suspended,
            suspended,
            "the device does not support x",
            "the driver has no x",
            "reading x needs root",
        ];
        assert_eq!(reasons, expected.map(NoValue::from));
    }
}
