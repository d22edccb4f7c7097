//! Finds the files that configure perfx, among those that belong to other tools alone.

use std::path::Path;
use std::sync::Once;

use perfx_results::error::{Error, Result};

use super::Config;
use crate::input;
use crate::sys::stderr;

const MAX_BYTES: u64 = 4 << 20;

/// Reads each pyproject.toml that has a perfx table, from `folder` up.
pub fn upwards(folder: &Path) -> Result<Vec<Config>> {
    let files = folder.ancestors().map(|folder| folder.join("pyproject.toml")).filter(|path| path.is_file());
    let mut found = Vec::new();
    for (rank, path) in files.enumerate() {
        let bytes = match input::read_bytes(&path, MAX_BYTES) {
            Ok(bytes) => bytes,
            Err(error) if rank == 0 => return Err(error),
            Err(error) => {
                warn_once(&error, "perfx goes on without that file");
                continue;
            }
        };
        let is_ours = may_configure_perfx(&bytes);
        match input::decode(bytes, &path).and_then(|text| Config::parse(&text, &path)) {
            Ok(config) => found.extend(config),
            Err(error) if is_ours => return Err(error),
            Err(error) => warn_once(&error, "The file has no [tool.perfx], so perfx goes on without it"),
        }
    }
    Ok(found)
}

/// A command may ask for its configuration more than once.
fn warn_once(error: &Error, outcome: &str) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| stderr::warn(&format!("{}. {outcome}", error.cause)));
}

/// Whether a file that cannot be parsed may have a table for perfx. A dependency on perfx is no such table.
fn may_configure_perfx(bytes: &[u8]) -> bool {
    // Without the zeros, the ASCII in UTF-16 reads as it does in UTF-8.
    let text =
        String::from_utf8_lossy(bytes).to_lowercase().replace(['\0', ' ', '\t', '"', '\'', '-', '_'], "");
    let mut table = "";
    text.split(['\n', '\r']).any(|line| {
        let line = line.split('#').next().unwrap_or_default();
        if line.starts_with('[') {
            table = line;
            return ["[perfx]", "[perfx.", ".perfx", ".functions."].iter().any(|sign| line.contains(sign));
        }
        let Some((key, value)) = line.split_once('=') else { return false };
        match key {
            "repeatable" => true,
            "tool" => value.contains("perfx"),
            _ => key.starts_with("tool.perfx") || table == "[tool]" && key.starts_with("perfx"),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_file_is_ours_only_if_it_has_something_like_our_table() {
        for ours in ["[tool.perfx", "[ tool . \"PerfX\" ]", "[tool]\nperfx.gpu = true", "repeatable = false"]
        {
            assert!(may_configure_perfx(ours.as_bytes()), "{ours}");
        }
        for other in [
            "[project",
            "dependencies = [\"perfx\"]",
            "perfx = \"^1\"",
            "# [tool.perfx]",
            "[tool.uv.sources]\nperfx = {path = 'x'}",
            "run = 'app.functions.main:run'",
        ] {
            assert!(!may_configure_perfx(other.as_bytes()), "{other}");
        }
    }
}
