//! Lists the files of a working tree or a checkout, and tells the project's files from those of a Python
//! environment that lies among them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use perfx_results::error::{Error, Result};

use crate::benchmark::git::{git_in, records, run, to_path};

/// The files below `root`, those of submodules included. The other paths are relative to it.
#[derive(Default)]
pub struct Tree {
    pub root: PathBuf,
    pub tracked: BTreeSet<PathBuf>,
    /// The files that are neither tracked nor ignored.
    pub untracked: BTreeSet<PathBuf>,
    /// The ignored files and folders. A folder's contents are not listed.
    pub ignored: BTreeSet<PathBuf>,
    /// The Python environments that are not ignored. Their files are not in `untracked`.
    pub environments: BTreeSet<PathBuf>,
}

impl Tree {
    pub fn list(root: &Path) -> Result<Self> {
        let mut tree = Self { root: root.to_owned(), ..Self::default() };
        tree.add_repository(Path::new("")).map_err(|why| {
            Error::failure(
                format!("git cannot list the files in {}: {why}", root.display()),
                "run `git status` there",
            )
        })?;
        Ok(tree)
    }

    fn add_repository(&mut self, prefix: &Path) -> std::result::Result<(), String> {
        let folder = self.root.join(prefix);
        let list = |options: &[&str]| {
            let output = run(git_in(&folder).args(["ls-files", "-z"]).args(options))?;
            Ok::<Vec<PathBuf>, String>(records(&output).map(|path| prefix.join(to_path(path))).collect())
        };
        self.ignored.extend(list(&["--others", "--exclude-standard", "--ignored", "--directory"])?);
        for path in list(&["--others", "--exclude-standard"])? {
            if path.ancestors().any(|above| self.environments.contains(above)) {
                continue;
            }
            match self.environment_around(&path) {
                Some(environment) => self.environments.insert(environment.to_owned()),
                None => self.untracked.insert(path),
            };
        }
        for path in list(&["--cached"])? {
            let file = self.root.join(&path);
            if file.join(".git").exists() && !file.is_symlink() {
                self.add_repository(&path)?;
            } else {
                self.tracked.insert(path);
            }
        }
        Ok(())
    }

    /// Returns the outermost folder around `path` that is a Python environment, or holds installed packages.
    fn environment_around<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_environment = |folder: &&Path| {
            let has = |name: &&str| self.root.join(folder).join(name).exists();
            !folder.as_os_str().is_empty()
                && (is_site_packages(folder) || ["pyvenv.cfg", "conda-meta", "bin/python3"].iter().any(has))
        };
        path.ancestors().filter(is_environment).last()
    }

    /// Returns the relative path of a `file` in the tree, unless it is part of a Python environment.
    pub fn relative<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        let path = file.strip_prefix(&self.root).ok()?;
        (self.tracked.contains(path) || self.environment_around(path).is_none()).then_some(path)
    }

    /// Lists the files that are tracked, or that `git add` would track.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.tracked.iter().chain(&self.untracked).map(PathBuf::as_path)
    }

    pub fn has(&self, path: &Path) -> bool {
        self.tracked.contains(path) || self.untracked.contains(path)
    }

    pub fn is_package(&self, folder: &Path) -> bool {
        !folder.as_os_str().is_empty() && self.root.join(folder).join("__init__.py").exists()
    }

    /// Returns whether `path` is in a package, directly or in one of its data folders.
    pub fn is_in_package(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|folder| self.is_package(folder))
    }

    /// Returns whether the two trees have different contents at `path`, or only one has a file there.
    pub fn differs_from(&self, other: &Self, path: &Path) -> bool {
        !have_same_contents(&self.root.join(path), &other.root.join(path))
    }

    pub fn text(&self, path: &Path) -> String {
        String::from_utf8_lossy(&fs::read(self.root.join(path)).unwrap_or_default()).into_owned()
    }
}

pub fn have_same_contents(one: &Path, other: &Path) -> bool {
    let size = |file: &Path| fs::metadata(file).ok().filter(fs::Metadata::is_file).map(|file| file.len());
    match (size(one), size(other)) {
        (Some(one_size), Some(other_size)) if one_size == other_size => {
            same_bytes(one, other).unwrap_or(false)
        }
        (None, None) => true,
        _ => false,
    }
}

/// Compares two files of the same size, a piece at a time, since a data file may not fit in memory.
fn same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let mut files = [fs::File::open(one)?, fs::File::open(other)?];
    loop {
        let mut pieces = [Vec::new(), Vec::new()];
        for (file, piece) in files.iter_mut().zip(&mut pieces) {
            file.take(1 << 20).read_to_end(piece)?;
        }
        if pieces[0] != pieces[1] || pieces[0].is_empty() {
            return Ok(pieces[0] == pieces[1]);
        }
    }
}

pub fn is_site_packages(folder: &Path) -> bool {
    matches!(file_name(folder), "site-packages" | "dist-packages")
}

/// Returns the last part of `path`, or nothing if that is not UTF-8.
pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

/// Returns a file's name up to its first dot, which for a module is the module's name.
pub fn stem(path: &Path) -> &str {
    file_name(path).split('.').next().unwrap_or_default()
}

pub fn extension(path: &Path) -> &str {
    path.extension().and_then(OsStr::to_str).unwrap_or_default()
}

pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub fn is_python(path: &Path) -> bool {
    extension(path) == "py"
}

/// Returns whether `path` is an extension module or another shared library.
pub fn is_compiled(path: &Path) -> bool {
    file_name(path).split('.').skip(1).any(|part| part == "so")
}
