//! Checks, from the files that each side has loaded, that the two sides have run different code.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use perfx_results::error::{Error, Result};

use super::origins::{Origin, Origins};
use super::project::Project;
use super::redirect::LoadedFile;
use super::tree::{Tree, extension, file_name, is_compiled, is_python, stem};

const USE_BUILD: &str = "build each side with --build, as in `--build 'pip install .'`";
const FIX_BUILD: &str = "give --build a command that builds and installs it, such as `pip install .`";

/// What the checks need to know about the two sides.
pub struct Sides<'a> {
    pub project: &'a Project,
    pub revision: &'a Tree,
    pub revision_name: &'a str,
    /// The folders of the two builds. There are none without `--build`.
    pub builds: &'a [PathBuf],
    /// The files and folders of benchmark code.
    pub shared: &'a BTreeSet<PathBuf>,
}

impl Sides<'_> {
    fn is_shared(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.shared.contains(above))
    }

    fn differs(&self, path: &Path) -> bool {
        self.project.tree.differs_from(self.revision, path)
    }

    fn tracked(&self) -> impl Iterator<Item = &PathBuf> {
        self.project.tree.tracked.union(&self.revision.tracked)
    }

    /// Returns whether anything has changed in the top-level package that holds the file `source`.
    fn package_differs(&self, source: &Path) -> bool {
        let inside_root = |path: &&Path| !self.project.import_roots.contains(*path);
        let package = source.ancestors().take_while(inside_root).last().unwrap_or(source);
        self.tracked().any(|path| path.starts_with(package) && !self.is_shared(path) && self.differs(path))
    }

    /// Finds a changed file that may have gone into the compiled `library`.
    fn changed_source_of(&self, library: &Path) -> Option<&PathBuf> {
        let may_be_source = |path: &Path| {
            if is_python(path) {
                // Cython and mypyc compile a Python module to an extension of the same name.
                return matches!(stem(path), "setup" | "build") || stem(path) == stem(library);
            }
            let is_hidden = file_name(path).starts_with(".git") || path.starts_with(".github");
            !(is_hidden || path.starts_with("docs") || matches!(extension(path), "md" | "rst" | "pyi"))
        };
        self.tracked().find(|path| may_be_source(path) && self.differs(path))
    }
}

#[derive(Default)]
pub struct Checks {
    pub origins: Origins,
    /// The files that have passed, on the working tree's side and on the revision's.
    passed: [HashSet<LoadedFile>; 2],
    /// The files of the project that either side has loaded as its own, relative to its root.
    pub loaded: BTreeSet<PathBuf>,
    /// Whether a side has loaded a file that `--build` has installed.
    has_run_a_build: bool,
    /// The compiled files that both sides use, and whose sources are the same.
    pub shared_libraries: BTreeSet<PathBuf>,
    /// An installed copy of code that is the same in both revisions.
    unchanged_copy: Option<PathBuf>,
}

impl Checks {
    pub fn run(&mut self, sides: &Sides, current: Vec<LoadedFile>, revision: Vec<LoadedFile>) -> Result<()> {
        for (is_revision, files) in [(false, current), (true, revision)] {
            for loaded in files {
                if !self.passed[usize::from(is_revision)].contains(&loaded) {
                    self.check(sides, &loaded, is_revision)?;
                    self.passed[usize::from(is_revision)].insert(loaded);
                }
            }
        }
        match &self.unchanged_copy {
            Some(file) if !self.has_run_code_under_test(sides) => Err(installed_copy(sides, file)),
            _ => Ok(()),
        }
    }

    pub fn has_run_code_under_test(&self, sides: &Sides) -> bool {
        self.has_run_a_build
            || !self.shared_libraries.is_empty()
            || self.loaded.iter().any(|path| !sides.is_shared(path))
    }

    fn check(&mut self, sides: &Sides, loaded: &LoadedFile, is_revision: bool) -> Result<()> {
        let file = &loaded.file;
        if let Ok(path) = file.strip_prefix(&sides.revision.root) {
            self.loaded.insert(path.to_owned());
            return Ok(());
        }
        if sides.builds.iter().any(|build| file.starts_with(build)) {
            self.has_run_a_build = true;
            return Ok(());
        }
        match self.origins.find(sides.project, &loaded.module, file) {
            Origin::WorkingTree(path) if !is_revision => {
                if sides.project.tree.has(&path) {
                    self.loaded.insert(path);
                }
            }
            Origin::WorkingTree(_) | Origin::Copy { .. } if is_compiled(file) => {
                if let Some(source) = sides.changed_source_of(file) {
                    return Err(shared_library(sides, file, source));
                }
                self.shared_libraries.insert(file.clone());
            }
            Origin::WorkingTree(path) if sides.differs(&path) => {
                return Err(Error::refusal(
                    format!(
                        "the side for {} ran {}, which is not that revision's code",
                        sides.revision_name,
                        file.display()
                    ),
                    "have the benchmark import it by its name, or find it from the current folder or from `__file__`",
                ));
            }
            Origin::WorkingTree(_) | Origin::Other => {}
            Origin::Copy { source: Some(source) } if !sides.package_differs(&source) => {
                self.unchanged_copy.get_or_insert_with(|| file.clone());
            }
            Origin::Copy { .. } => return Err(installed_copy(sides, file)),
        }
        Ok(())
    }
}

fn installed_copy(sides: &Sides, file: &Path) -> Error {
    let cause = format!(
        "the benchmark runs {}, an installed copy of the project's code, so both sides would be the same",
        file.display()
    );
    if sides.builds.is_empty() {
        return Error::refusal(cause, format!("install the project with `pip install -e .`, or {USE_BUILD}"));
    }
    Error::refusal(cause, FIX_BUILD)
}

fn shared_library(sides: &Sides, library: &Path, source: &Path) -> Error {
    Error::refusal(
        format!(
            "both sides would run the same compiled file, {}, although {} differs from {}",
            library.display(),
            source.display(),
            sides.revision_name
        ),
        if sides.builds.is_empty() { USE_BUILD } else { FIX_BUILD },
    )
}

pub fn isolated_child() -> Error {
    Error::refusal(
        "the benchmark starts Python with -I or -E, and perfx cannot make such a process run the revision's code",
        format!("leave that option out, or {USE_BUILD}"),
    )
}

pub fn no_code_under_test(module: &Path) -> Error {
    Error::refusal(
        format!("{} runs none of the repository's code, so both sides would be the same", module.display()),
        "run perfx in the repository of the code under test, and install that with `pip install -e .`",
    )
}
