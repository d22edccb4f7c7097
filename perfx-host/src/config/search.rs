//! Finds the pyproject.toml files that configure perfx. A file that cannot be parsed is skipped with a
//! warning, unless it seems to have a table for perfx.

use std::path::Path;

use perfx_results::error::Result;

use super::parse::PerfxTable;
use crate::input;

const MAX_BYTES: u64 = 4 << 20;

/// Returns the perfx table of each pyproject.toml in `folder` and above it, the nearest first.
pub fn tables_from(folder: &Path, mut warn: impl FnMut(String)) -> Result<Vec<PerfxTable>> {
    let files = folder.ancestors().map(|folder| folder.join("pyproject.toml")).filter(|path| path.is_file());
    let mut found = Vec::new();
    for (index, path) in files.enumerate() {
        let bytes = match input::read_bytes(&path, MAX_BYTES) {
            Ok(bytes) => bytes,
            Err(error) if index == 0 => return Err(error),
            Err(error) => {
                warn(format!("{error}. perfx goes on without that file"));
                continue;
            }
        };
        let is_ours = may_configure_perfx(&bytes);
        match input::decode(bytes, &path).and_then(|text| PerfxTable::parse(&text, &path)) {
            Ok(Some(table)) => {
                tracing::debug!(file = %path.display(), "read [tool.perfx]");
                found.push(table);
            }
            Ok(None) => {}
            Err(error) if is_ours => return Err(error),
            Err(error) => warn(format!("{error}. The file has no [tool.perfx], so perfx goes on without it")),
        }
    }
    Ok(found)
}

/// Returns whether a file that cannot be parsed may have a table for perfx. A dependency on perfx is no such
/// table.
fn may_configure_perfx(bytes: &[u8]) -> bool {
    // Removing the zero bytes makes ASCII text in UTF-16 readable too.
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
