//! The side of a comparison that runs the revision of `--against`.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use perfx_results::error::{Context, Result};
use perfx_results::model::Warning;

use super::benchmark_code::{BenchmarkCode, Role};
use super::checkout::Commit;
use super::checks::{self, Checks, Sides};
use super::origins::Origin;
use super::overlay;
use super::project::Project;
use super::redirect::LoadedFile;
use super::side_env::SideEnv;
use super::tree::{Tree, is_compiled, is_python, parent, stem};
use crate::benchmark::python_env::PythonEnv;
use crate::benchmark::worker::ModuleFiles;
use crate::sys::users::with_the_users_rights;

pub struct Baseline {
    /// The revision as the user has named it.
    pub name: String,
    pub commit: String,
    /// How to run the revision's code.
    pub env: PythonEnv,
    project: Arc<Project>,
    checkout: Tree,
    current_side: SideEnv,
    side: SideEnv,
    /// The files and folders that the checkout has taken from the working tree.
    shared: BTreeSet<PathBuf>,
    /// The shared files that were different in the revision. Each is certain to be used, or else a module
    /// that counts only if it is imported.
    changed_inputs: BTreeSet<PathBuf>,
    changed_modules: BTreeSet<PathBuf>,
    /// Changed modules that count as code under test, although they may be benchmark code.
    doubtful: BTreeSet<PathBuf>,
    /// The module of each function that is compared, or `None` for a suite.
    targets: Vec<Option<PathBuf>>,
    checks: Checks,
}

fn loaded_files(modules: &ModuleFiles, side: &SideEnv) -> Vec<LoadedFile> {
    let of_worker =
        modules.iter().map(|(name, file)| LoadedFile { module: name.clone(), file: file.clone() });
    of_worker.chain(side.redirect.imports()).collect()
}

/// Resolves links and `..` in a path, whose last parts need not exist.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_default();
    let resolved = |above: &Path| {
        Some(
            above
                .canonicalize()
                .ok()?
                .components()
                .chain(path.strip_prefix(above).ok()?.components())
                .collect(),
        )
    };
    path.ancestors().find_map(resolved).unwrap_or_default()
}

impl Baseline {
    pub(super) fn new(
        commit: Commit,
        project: Arc<Project>,
        checkout: Tree,
        [current_side, side]: [SideEnv; 2],
    ) -> Self {
        Self {
            name: commit.name,
            commit: commit.id,
            env: side.env.clone(),
            project,
            checkout,
            current_side,
            side,
            shared: BTreeSet::new(),
            changed_inputs: BTreeSet::new(),
            changed_modules: BTreeSet::new(),
            doubtful: BTreeSet::new(),
            targets: Vec::new(),
            checks: Checks::default(),
        }
    }

    /// Returns what to give the revision's worker for a `path` that the user has typed.
    pub fn path_of(&self, path: &Path) -> PathBuf {
        let resolved = resolve(path);
        let Some(relative) = self.project.tree.relative(&resolved) else { return resolved };
        let depth =
            resolve(Path::new(".")).strip_prefix(&self.project.tree.root).map_or(0, |it| it.iter().count());
        let steps_up = path.components().filter(|part| *part == Component::ParentDir).count();
        if path.is_relative() && steps_up <= depth {
            path.to_owned()
        } else {
            self.checkout.root.join(relative)
        }
    }

    /// Returns the name that a `file` of the revision's worker has in the working tree's worker.
    pub fn original(&self, file: &str) -> String {
        for (own, current) in self.side.folders().into_iter().zip(self.current_side.folders()) {
            if let Ok(relative) = Path::new(file).strip_prefix(own) {
                return current.join(relative).display().to_string();
            }
        }
        file.to_owned()
    }

    /// Gives the revision the working tree's suite. `files` hold the benchmarks that were found in `paths`.
    pub fn share_suite(&mut self, paths: &[PathBuf], files: &[PathBuf]) -> Result<()> {
        let in_tree = |paths: &[PathBuf]| -> Vec<PathBuf> {
            paths
                .iter()
                .filter_map(|path| Some(self.project.tree.relative(&resolve(path))?.to_owned()))
                .collect()
        };
        let paths = in_tree(paths);
        let files = in_tree(files);
        self.targets.push(None);
        self.share(&paths, &files)
    }

    /// Gives the revision the working tree's `module_file`, if that is benchmark code. `imported` are the
    /// modules of a worker in the working tree that has called the function.
    pub fn share_module(&mut self, module_file: &Path, imported: &ModuleFiles) -> Result<()> {
        let module_file = resolve(module_file);
        let mut module = None;
        let mut sources = BTreeSet::new();
        for loaded in loaded_files(imported, &self.current_side) {
            let source = match self.checks.origins.find(&self.project, &loaded.module, &loaded.file) {
                Origin::WorkingTree(path) | Origin::Copy { source: Some(path) } => path,
                Origin::Copy { source: None } if is_compiled(&loaded.file) => loaded.file.clone(),
                Origin::Copy { source: None } | Origin::Other => continue,
            };
            if loaded.file == module_file {
                module = Some(source.clone());
            }
            sources.insert(source);
        }
        let module = module.or_else(|| Some(self.project.tree.relative(&module_file)?.to_owned()));
        self.targets.push(Some(module_file));
        if let Some(module) = module.filter(|module| is_python(module)) {
            let code = BenchmarkCode { project: &self.project, revision: &self.checkout };
            match code.role(&module, &sources)? {
                Role::Benchmark => return self.share(&[], &[module]),
                Role::ProbablyUnderTest => _ = self.doubtful.insert(module.clone()),
                Role::UnderTest => {}
            }
            if BenchmarkCode::named_code(&self.project).iter().any(|path| module.starts_with(path)) {
                return Ok(());
            }
        }
        // `--setup` may take helpers from the project's tests.
        self.share(&[], &[])
    }

    fn share(&mut self, paths: &[PathBuf], files: &[PathBuf]) -> Result<()> {
        let tree = &self.project.tree;
        let paths: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
        let files: Vec<&Path> = files.iter().map(PathBuf::as_path).collect();
        let suite = BenchmarkCode { project: &self.project, revision: &self.checkout }.suite(&paths, &files);
        self.shared.extend(BenchmarkCode::named_code(&self.project));
        self.shared.extend(suite.iter().cloned());

        let candidates: BTreeSet<&Path> =
            tree.files().chain(self.checkout.files()).chain(files.iter().copied()).collect();
        let folders: BTreeSet<&Path> = files.iter().map(|file| parent(file)).collect();
        let mut changed = Vec::new();
        for path in candidates {
            if !path.ancestors().any(|above| self.shared.contains(above)) {
                let is_beside_benchmarks = is_python(path) && folders.contains(parent(path));
                if (files.contains(&path) || is_beside_benchmarks && !tree.is_in_package(path))
                    && tree.differs_from(&self.checkout, path)
                {
                    self.doubtful.insert(path.to_owned());
                }
            } else if tree.differs_from(&self.checkout, path) {
                changed.push(path);
                if is_python(path) && !files.contains(&path) {
                    self.changed_modules.insert(path.to_owned());
                } else if path.ancestors().any(|above| suite.contains(above)) {
                    self.changed_inputs.insert(path.to_owned());
                }
            }
        }
        // The checkout has no ignored files for a package of benchmarks that is new.
        let ignored = tree.ignored.iter().filter(|path| path.ancestors().any(|above| suite.contains(above)));
        let ignored: Vec<&PathBuf> = ignored.collect();
        let root = &self.checkout.root;
        with_the_users_rights(|| {
            changed.iter().try_for_each(|path| overlay::replace(&tree.root, root, path))?;
            ignored.iter().try_for_each(|path| overlay::link(&tree.root, root, path, &|it| !is_compiled(it)))
        })
        .or_fail("copy the benchmarks to the revision")?;
        self.side
            .redirect
            .set("newer", changed.iter().filter(|path| is_python(path)).map(|path| root.join(path)))?;

        if self.side.build.is_some() {
            for file in files.iter().filter(|file| stem(file) != "__init__" && suite.contains(**file)) {
                self.side.redirect.prefer_source(&self.project.module_name(file), &root.join(file))?;
            }
        }
        Ok(())
    }

    /// Returns whether a `file` of benchmarks, or a module that the suite may use, is newer than the revision.
    pub fn has_changed(&self, file: &Path) -> bool {
        let file = resolve(file);
        let is_changed =
            self.project.tree.relative(&file).is_none_or(|file| self.changed_inputs.contains(file));
        is_changed || !self.changed_modules.is_empty()
    }

    /// Refuses a comparison in which the two workers have run the same files. Each has just run a benchmark.
    pub fn check(&mut self, current: &ModuleFiles, baseline: &ModuleFiles) -> Result<()> {
        let builds = [&self.current_side, &self.side].into_iter().filter_map(|side| side.build.as_ref());
        let builds: Vec<PathBuf> = builds.map(|build| build.folder.clone()).collect();
        if builds.is_empty() && self.side.redirect.has_isolated_child() {
            return Err(checks::isolated_child());
        }
        let sides = Sides {
            project: &self.project,
            revision: &self.checkout,
            revision_name: &self.name,
            builds: &builds,
            shared: &self.shared,
        };
        let mut of_revision = loaded_files(baseline, &self.side);
        of_revision.extend(self.side.redirect.libraries());
        self.checks.run(&sides, loaded_files(current, &self.current_side), of_revision)?;
        match &self.targets[..] {
            [Some(module)] if !self.checks.has_run_code_under_test(&sides) => {
                Err(checks::no_code_under_test(module))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn warnings(&self) -> Vec<Warning> {
        let names = |paths: &mut dyn Iterator<Item = &PathBuf>| -> Vec<String> {
            paths.map(|path| path.display().to_string()).collect()
        };
        let loaded = &self.checks.loaded;
        let mut warnings = Vec::new();
        let files = names(&mut self.changed_inputs.iter().chain(self.changed_modules.intersection(loaded)));
        if !files.is_empty() {
            warnings.push(Warning::BenchmarkChanged { revision: self.name.clone(), files });
        }
        let files = names(&mut self.doubtful.intersection(loaded));
        // A module that is the only code under test cannot be a benchmark's helper.
        let under_test =
            loaded.iter().filter(|path| !path.ancestors().any(|above| self.shared.contains(above)));
        if !files.is_empty()
            && (self.targets.iter().any(Option::is_some)
                || self.side.build.is_some()
                || under_test.count() > 1)
        {
            warnings.push(Warning::BenchmarkNotShared { revision: self.name.clone(), files });
        }
        let files = names(&mut self.checks.shared_libraries.iter());
        if !files.is_empty() {
            warnings.push(Warning::ExtensionShared { files });
        }
        warnings
    }
}
