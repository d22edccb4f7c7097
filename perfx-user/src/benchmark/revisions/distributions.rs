//! Reads what installers record about the packages in a folder such as `site-packages`.

use std::fs;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::tree::{extension, parent};
use crate::benchmark::git::to_path;

/// An installed package.
pub struct Distribution {
    /// The name, in the form of [`normalize`].
    pub name: String,
    pub version: String,
    metadata: PathBuf,
}

/// The local folder from which a package was installed.
pub struct Source {
    pub folder: PathBuf,
    pub is_editable: bool,
}

/// Gives all spellings of a package's name the same form.
pub fn normalize(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

/// Lists the packages that are installed in `folder`.
pub fn list(folder: &Path) -> Vec<Distribution> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter_map(Distribution::at).collect()
}

impl Distribution {
    fn at(metadata: PathBuf) -> Option<Self> {
        if !matches!(extension(&metadata), "dist-info" | "egg-info") {
            return None;
        }
        let mut parts = metadata.file_stem()?.to_str()?.split('-');
        Some(Self { name: normalize(parts.next()?), version: parts.next()?.to_owned(), metadata })
    }

    pub fn source(&self) -> Option<Source> {
        let record: Value =
            serde_json::from_slice(&fs::read(self.metadata.join("direct_url.json")).ok()?).ok()?;
        let is_editable = record.get("dir_info")?["editable"] == true;
        let folder: Vec<u8> = percent_decode_str(record["url"].as_str()?.strip_prefix("file://")?).collect();
        Some(Source { folder: to_path(&folder).canonicalize().ok()?, is_editable })
    }

    /// Lists the absolute paths of the installed files.
    pub fn files(&self) -> Vec<PathBuf> {
        let record = fs::read_to_string(self.metadata.join("RECORD")).unwrap_or_default();
        let paths = record.lines().filter_map(|line| line.rsplitn(3, ',').nth(2));
        paths.map(|path| parent(&self.metadata).join(path.trim_matches('"'))).collect()
    }
}
