//! Bounded reads of the kernel's small files.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use super::backend::{Gap, Read};

const MAX_BYTES: u64 = 64 << 10;
const MAX_ENTRIES: usize = 65_536;

pub fn read_up_to(path: &Path, most: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    read_up_to(path.as_ref(), MAX_BYTES).ok().filter(|text| !text.is_empty())
}

pub fn whole(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// A file can exist and still fail, so the reason tells the cases apart.
pub fn number(path: impl AsRef<Path>) -> Read {
    let (path, name) = (path.as_ref(), name(path.as_ref()));
    let text = read_up_to(path, MAX_BYTES).map_err(|error| explain(&error, &name))?;
    text.parse::<i128>()
        .map(|number| number as f64)
        .map_err(|_| format!("{name} does not hold a number").into())
}

fn explain(error: &io::Error, name: &str) -> Gap {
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

/// The last part of what a link points to.
pub fn link_name(path: impl AsRef<Path>) -> Option<String> {
    fs::read_link(path).ok().map(|target| name(&target))
}

/// In the order of their names, with `card2` before `card10`.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let found = fs::read_dir(folder).into_iter().flatten().take(MAX_ENTRIES).flatten();
    let mut paths: Vec<PathBuf> = found.map(|entry| entry.path()).collect();
    paths.sort_by(|left, right| (left.as_os_str().len(), left).cmp(&(right.as_os_str().len(), right)));
    paths
}

/// The entries whose name is `prefix` and a number: `card1`, but not the connector `card1-DP-1`.
pub fn numbered(folder: impl AsRef<Path>, prefix: &str) -> Vec<PathBuf> {
    let is_wanted =
        |path: &PathBuf| name(path).strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
    entries(folder).into_iter().filter(is_wanted).collect()
}

/// The value on the first line that reads `key`, `separator`, value.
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
        assert_eq!(reasons, expected.map(Gap::from));
    }
}
