//! Tells benchmark code, which both sides take from the working tree, from the code under test.
//!
//! docs/internals/revisions.md states the rules. All paths are relative to the root of the working tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use perfx_results::error::{Error, Result};

use super::overlay::is_data;
use super::project::Project;
use super::tree::{Tree, file_name, is_compiled, is_python, parent, stem};

const WORDS: [&str; 8] = ["bench", "benches", "benchmark", "benchmarks", "conftest", "perf", "test", "tests"];
/// A folder with one of these names holds no library code, whichever benchmarks are run.
const SUITE_FOLDERS: [&str; 3] = ["benches", "benchmarks", "tests"];
/// These files apply to the tests in their folder and below it.
const PYTEST_FILES: [&str; 2] = ["conftest.py", "pytest.ini"];

/// Returns whether the name begins or ends with a word for a benchmark or a test.
fn has_benchmark_name(path: &Path) -> bool {
    let name = stem(path).to_lowercase();
    let mut words = name.split(['_', '-']);
    [words.next(), words.next_back()].into_iter().flatten().any(|word| WORDS.contains(&word))
}

/// Lists the top-level names in the import statements of Python source.
fn imported_names(source: &str) -> impl Iterator<Item = &str> {
    let statements = source.lines().map(str::trim_start);
    let lists = statements.filter_map(|line| match line.strip_prefix("from ") {
        Some(rest) => rest.split(' ').next(),
        None => line.strip_prefix("import "),
    });
    lists.flat_map(|list| list.split(',')).filter_map(|name| name.trim().split(['.', ' ', ';']).next())
}

/// What the module of a function is.
pub enum Role {
    Benchmark,
    UnderTest,
    /// The module is taken for code under test, but has changed and may also choose the input.
    ProbablyUnderTest,
}

pub struct BenchmarkCode<'a> {
    pub project: &'a Project,
    pub revision: &'a Tree,
}

impl BenchmarkCode<'_> {
    fn modules_in(&self, folder: &Path) -> Vec<&Path> {
        let files = self.project.tree.files().filter(|path| path.starts_with(folder) && is_python(path));
        files.filter(|path| stem(path) != "__init__").collect()
    }

    fn may_be_suite(&self, folder: &Path) -> bool {
        !self.project.import_roots.contains(folder) && !self.project.is_named(file_name(folder))
    }

    /// Returns the folder around `file` that is named for benchmarks or tests.
    fn named_folder<'f>(&self, file: &'f Path) -> Option<&'f Path> {
        let folders = || file.ancestors().skip(1).take_while(|folder| self.may_be_suite(folder));
        let certain = folders().filter(|folder| SUITE_FOLDERS.contains(&file_name(folder))).last();
        certain.or_else(|| folders().find(|folder| has_benchmark_name(folder) && !self.is_library(folder)))
    }

    /// A package with a name such as `test` or `perf_tools` is library code, unless its modules' names say
    /// otherwise.
    fn is_library(&self, folder: &Path) -> bool {
        if !self.project.tree.is_package(folder) && !self.project.tree.is_in_package(folder) {
            return false;
        }
        let modules = self.modules_in(folder);
        let benchmarks = modules.iter().filter(|module| has_benchmark_name(module)).count();
        if WORDS.contains(&file_name(folder)) { benchmarks == 0 } else { 2 * benchmarks <= modules.len() }
    }

    /// Returns whether a `folder` with any other name holds a suite and its helpers, and no code under test.
    fn is_unnamed_suite(&self, folder: &Path, files: &[&Path], is_given: bool) -> bool {
        let tree = &self.project.tree;
        if !self.may_be_suite(folder) || tree.is_in_package(folder) {
            return false;
        }
        let modules = self.modules_in(folder);
        let (benchmarks, others): (Vec<&Path>, Vec<&Path>) =
            modules.iter().partition(|path| files.contains(path) || has_benchmark_name(path));
        let has_own_benchmark =
            |module: &&Path| benchmarks.iter().any(|it| stem(it).split('_').any(|word| word == stem(module)));
        let is_mostly_benchmarks = if tree.is_package(folder) {
            benchmarks.len() > others.len()
        } else {
            is_given || benchmarks.len() >= others.len()
        };
        let library = self.project.top_level_names(Some(folder));
        let uses_library = |path: &&Path| imported_names(&tree.text(path)).any(|name| library.contains(name));
        is_mostly_benchmarks && !others.iter().any(has_own_benchmark) && modules.iter().any(uses_library)
    }

    /// Returns whether a `file` with benchmarks, outside any folder of a suite, also holds the code under test.
    fn is_library_module(&self, file: &Path) -> bool {
        if has_benchmark_name(file) || !self.revision.tracked.contains(file) {
            return false;
        }
        let library = self.project.top_level_names(None);
        let source = self.project.tree.text(file);
        let uses_library = imported_names(&source).any(|name| name != stem(file) && library.contains(name));
        self.project.tree.is_in_package(file) || self.importers(file).next().is_some() || !uses_library
    }

    /// Returns the files and folders that make up the suite of `files`, which were found in `paths`.
    pub fn suite(&self, paths: &[&Path], files: &[&Path]) -> BTreeSet<PathBuf> {
        let mut suite = BTreeSet::new();
        let mut folders = BTreeMap::new();
        for &file in files {
            let folder = *folders.entry(parent(file)).or_insert_with(|| {
                let is_unnamed =
                    |folder: &&Path| self.is_unnamed_suite(folder, files, paths.contains(folder));
                let given = paths.iter().copied().filter(|path| parent(file).starts_with(path));
                self.named_folder(file).or_else(|| given.chain([parent(file)]).find(is_unnamed))
            });
            for above in file.ancestors().skip(1) {
                suite.extend(PYTEST_FILES.map(|name| above.join(name)));
            }
            suite.extend(folder.map(Path::to_owned));
            if folder.is_some() || !self.is_library_module(file) {
                suite.insert(file.to_owned());
            }
        }
        let sources: String = files.iter().map(|file| self.project.tree.text(file)).collect();
        let inputs = self.project.tree.tracked.iter().filter(|path| {
            is_data(path) && sources.contains(file_name(path)) && !self.project.tree.is_in_package(path)
        });
        suite.extend(inputs.cloned());
        suite
    }

    /// Returns the folders and modules that are benchmark or test code by their names alone. A suite may take
    /// helpers from any of them.
    pub fn named_code(project: &Project) -> BTreeSet<PathBuf> {
        let mut named = BTreeSet::new();
        for path in project.tree.files().filter(|path| is_python(path)) {
            let is_suite = |folder: &&Path| {
                SUITE_FOLDERS.contains(&file_name(folder)) && !project.is_named(file_name(folder))
            };
            if let Some(folder) = path.ancestors().skip(1).filter(is_suite).last() {
                named.insert(folder.to_owned());
            } else if stem(path) == "conftest" || stem(path).starts_with("bench_") {
                named.insert(path.to_owned());
            }
        }
        named
    }

    /// Decides on the `module` of a function. `imported` are the project's files that a call has loaded.
    pub fn role(&self, module: &Path, imported: &BTreeSet<PathBuf>) -> Result<Role> {
        let tree = &self.project.tree;
        let folder = self.named_folder(module);
        let mut not_library = Self::named_code(self.project);
        not_library.insert(folder.unwrap_or(module).to_owned());
        let is_other_code = |path: &&PathBuf| !path.ancestors().any(|above| not_library.contains(above));
        let others: Vec<&PathBuf> = imported.iter().filter(is_other_code).collect();
        let has_changed = tree.differs_from(self.revision, module);
        let is_named = folder.is_some() || has_benchmark_name(module) && !self.project.is_named(stem(module));
        if others.is_empty() {
            return Ok(if is_named && has_changed { Role::ProbablyUnderTest } else { Role::UnderTest });
        }
        if is_named && (folder.is_some() || !self.is_imported_by_library(module)) {
            return Ok(Role::Benchmark);
        }
        if tree.is_in_package(module) {
            return Ok(Role::UnderTest);
        }
        if !self.revision.tracked.contains(module) {
            return Ok(Role::Benchmark);
        }
        let other_change =
            others.iter().find(|path| is_compiled(path) || tree.differs_from(self.revision, path));
        let Some(other_change) = other_change.filter(|_| has_changed) else { return Ok(Role::UnderTest) };
        if self.importers(module).next().is_some() {
            return Ok(Role::ProbablyUnderTest);
        }
        Err(Error::refusal(
            format!(
                "both {} and {} have changed, and perfx cannot tell whether the first is a benchmark or code under test",
                module.display(),
                other_change.display()
            ),
            "if it is a benchmark, name it bench_*.py or move it to benchmarks/. Otherwise call it from such a file",
        ))
    }

    /// Lists the project's files that have an import statement with the name of `module`.
    fn importers<'s>(&'s self, module: &'s Path) -> impl Iterator<Item = &'s Path> {
        let tree = &self.project.tree;
        let is_import = move |line: &str| {
            (line.starts_with("import ") || line.starts_with("from "))
                && line.split([' ', '.', ',', '(', ')', ';']).any(|word| word == stem(module))
        };
        let others = tree.files().filter(move |path| is_python(path) && *path != module);
        others.filter(move |path| tree.text(path).lines().map(str::trim_start).any(is_import))
    }

    /// A library can have a module with a name such as `perf_counters` or `test_client`.
    fn is_imported_by_library(&self, module: &Path) -> bool {
        self.project.tree.is_in_package(module)
            && self
                .importers(module)
                .any(|path| !has_benchmark_name(path) && self.named_folder(path).is_none())
    }
}
