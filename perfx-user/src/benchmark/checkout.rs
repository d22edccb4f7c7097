//! Copies another revision of the user's code to a temporary folder, for `--against`.
//!
//! A comparison is worthless if the revision and the working tree run the same files, so this module also
//! checks which files each side's worker has imported.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use perfx_results::error::{Context, Error, Result};

use super::git::{git, git_with_index};
use super::subject::Subject;
use super::temp_dir::LockedTempDir;
use super::worker::{ModuleFiles, Worker};

pub struct Checkout {
    pub commit: String,
    /// The revision as the user has named it.
    revision: String,
    /// The root of the user's working tree.
    working_tree: PathBuf,
    /// The root of the copy.
    copy: PathBuf,
    _temp_dir: LockedTempDir,
}

fn is_installed(file: &Path) -> bool {
    file.iter().any(|part| part == "site-packages" || part == "dist-packages")
}

/// Returns the path of an installed file within its `site-packages` folder.
fn path_in_site_packages(file: &Path) -> Option<&Path> {
    let is_site_packages =
        |folder: &&Path| folder.file_name().is_some_and(|name| is_installed(Path::new(name)));
    file.strip_prefix(file.ancestors().find(is_site_packages)?).ok()
}

/// Returns the folder on `sys.path` from which the module with this `name` and `file` was imported.
fn import_root<'a>(name: &str, file: &'a Path) -> Option<&'a Path> {
    let is_package = file.file_stem()? == "__init__";
    file.ancestors().nth(name.split('.').count() + usize::from(is_package))
}

impl Checkout {
    pub fn new(revision: &str) -> Result<Self> {
        let working_tree = git(&["rev-parse", "--show-toplevel"]).map(PathBuf::from).map_err(|why| {
            Error::refusal(
                format!("--against needs a git repository: {why}"),
                "run perfx inside the project's",
            )
        })?;
        let as_commit = format!("{revision}^{{commit}}");
        let commit =
            git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &as_commit]).map_err(|_| {
                Error::refusal(
                    format!("git knows no revision {revision}"),
                    "check the name; in a shallow clone, fetch it first",
                )
            })?;
        let temp_dir = LockedTempDir::new().or_fail("make a temporary folder")?;
        let folder = temp_dir.path().canonicalize().or_fail("make a temporary folder")?;
        let copy = folder.join("tree");
        let prefix = format!("--prefix={}/", copy.display());
        for arguments in [&["read-tree", &commit][..], &["checkout-index", "--all", &prefix]] {
            git_with_index(&working_tree, &folder.join("index"), arguments).map_err(|why| {
                Error::failure(format!("cannot copy {revision}: {why}"), "make room in the temporary folder")
            })?;
        }
        tracing::debug!(commit, folder = %copy.display(), "copied the revision");
        Ok(Self { commit, revision: revision.to_owned(), working_tree, copy, _temp_dir: temp_dir })
    }

    /// Returns where a file or folder of the working tree is in the copy. Installed packages are not copied.
    fn path_in_copy(&self, path: &Path) -> Option<PathBuf> {
        if is_installed(path) {
            return None;
        }
        Some(self.copy.join(path.strip_prefix(&self.working_tree).ok()?))
    }

    /// Returns the path that a file of the copy has in the working tree. Any other path is returned
    /// unchanged.
    pub fn original(&self, file: &str) -> String {
        match Path::new(file).strip_prefix(&self.copy) {
            Ok(relative) => self.working_tree.join(relative).display().to_string(),
            Err(_) => file.to_owned(),
        }
    }

    /// Finds a module that was imported from an installed copy of one of the project's files.
    fn find_installed_copy<'a>(&self, modules: &'a ModuleFiles) -> Option<&'a PathBuf> {
        let tracked = git(&["ls-files", "-z", "--full-name", ":/*.py"]).unwrap_or_default();
        let mut importable: HashSet<&Path> = HashSet::new();
        for file in tracked.split('\0').map(Path::new).filter(|file| !is_installed(file)) {
            // Any folder above the file may be on `sys.path`, unless it is a package itself.
            for root in file.ancestors().skip(1) {
                if !self.working_tree.join(root).join("__init__.py").exists() {
                    importable.extend(file.strip_prefix(root).ok());
                }
            }
        }
        modules
            .values()
            .find(|file| path_in_site_packages(file).is_some_and(|path| importable.contains(path)))
    }

    /// Returns the subject for the same function at the revision. `current` is the working tree's subject,
    /// and `worker` must have called it already, so that every module that the function needs has been
    /// imported.
    pub fn subject(&self, current: &Subject, worker: &mut Worker) -> Result<Subject> {
        let modules = worker.module_files()?;
        let module_file =
            worker.loaded.module_file.as_ref().and_then(|file| file.canonicalize().ok()).unwrap_or_default();
        let mut foreign_file = self.find_installed_copy(&modules);
        if foreign_file.is_none() && self.path_in_copy(&module_file).is_none() {
            foreign_file = Some(&module_file);
        }
        if let Some(file) = foreign_file {
            return Err(Error::refusal(
                format!(
                    "{} runs {}, and not the working tree's code, so both sides would be the same",
                    current.dotted(),
                    file.display()
                ),
                "install the project with `pip install -e .`, or run perfx where it can be imported",
            ));
        }
        // The copy's folders go first on `sys.path`, ahead of whatever has made the working tree importable.
        let folder_in_copy = |folder: &Path| self.path_in_copy(folder).filter(|folder| folder.is_dir());
        let import_paths: BTreeSet<PathBuf> =
            modules.iter().filter_map(|(name, file)| folder_in_copy(import_root(name, file)?)).collect();
        let folder = std::env::current_dir().ok().and_then(|here| folder_in_copy(&here));
        Ok(Subject {
            folder: Some(folder.unwrap_or(self.copy.clone())),
            import_paths: import_paths.into_iter().collect(),
            ..current.clone()
        })
    }

    /// Checks the `worker` that runs the revision. Returns an error if it has imported any module from the
    /// working tree, or if the function's module does not come from the copy.
    pub fn check(&self, worker: &mut Worker) -> Result<()> {
        let modules = worker.module_files()?;
        let module_file = worker.loaded.module_file.clone().unwrap_or_default();
        // Python's standard library and the temporary copy can both lie inside the working tree. Their files
        // do not count as the working tree's code.
        let python_prefix = Path::new(&worker.loaded.executable).ancestors().nth(2);
        let python_prefix = python_prefix.filter(|prefix| !self.working_tree.starts_with(prefix));
        let is_of_working_tree = |file: &&PathBuf| {
            self.path_in_copy(file).is_some()
                && !file.starts_with(&self.copy)
                && !python_prefix.is_some_and(|prefix| file.starts_with(prefix))
        };
        let foreign_file = match modules.values().find(is_of_working_tree) {
            Some(file) => file,
            None if module_file.starts_with(&self.copy) => return Ok(()),
            None => &module_file,
        };
        Err(Error::refusal(
            format!(
                "the side for {} imported {}, which is not that revision's code",
                self.revision,
                foreign_file.display()
            ),
            "check that the revision has that file. Otherwise install it in an environment of its own, and use `perfx compare`",
        ))
    }
}
