//! Builds the working tree and the revision for `--build`, each in a virtual environment of its own.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;
use perfx_results::model::build::Build;

use super::build_cache::Entry;
use super::build_command::{BuildCommand, CARGO_FOLDER};
use super::checkout::{self, Commit};
use super::distributions::{self, Distribution};
use super::project::Project;
use super::tree::{file_name, have_same_contents};
use super::virtual_env::{self, UsersEnv, package_versions};
use crate::launch::as_the_user;
use crate::output::stderr;

/// A kept build is not used if one of these variables has changed, since the working tree's would differ.
const COMPILER_VARIABLES: [&str; 10] = [
    "CARGO_ENCODED_RUSTFLAGS",
    "CC",
    "CFLAGS",
    "CMAKE_ARGS",
    "CPPFLAGS",
    "CXX",
    "CXXFLAGS",
    "LDFLAGS",
    "RUSTFLAGS",
    "RUSTUP_TOOLCHAIN",
];

/// One side's environment, after its build.
#[derive(Clone)]
pub struct BuiltEnv {
    /// The build's folder in the cache.
    pub folder: PathBuf,
    /// The root of the sources in which the command has run.
    pub root: PathBuf,
    pub site_packages: PathBuf,
    /// The folders of the working tree that are on the user's `sys.path`.
    pub source_paths: Vec<PathBuf>,
    /// The .pth files of the user's editable install, if the build has installed nothing in its place.
    pub editable_hooks: Vec<PathBuf>,
    users_programs: PathBuf,
}

fn prefix_in(folder: &Path) -> PathBuf {
    folder.join("env")
}

impl BuiltEnv {
    pub fn prefix(&self) -> PathBuf {
        prefix_in(&self.folder)
    }

    pub fn python(&self) -> PathBuf {
        self.prefix().join("bin/python")
    }

    pub fn program_folders(&self) -> [PathBuf; 2] {
        [self.prefix().join("bin"), self.users_programs.clone()]
    }
}

pub struct Builder {
    command: String,
    users_env: UsersEnv,
    /// The builds stay locked for as long as they are in use.
    entries: Vec<Entry>,
    /// What the result records, for the working tree and then for the revision.
    pub records: Vec<Build>,
    /// The names of the project's own packages, whose versions may well differ.
    own_packages: BTreeSet<String>,
}

impl Builder {
    pub fn new(command: &str, python: &Path, project: &Project) -> Result<Self> {
        Ok(Self {
            command: command.to_owned(),
            users_env: UsersEnv::inspect(python, project)?,
            entries: Vec::new(),
            records: Vec::new(),
            own_packages: BTreeSet::new(),
        })
    }

    /// The working tree is built each time in a new environment, since perfx cannot know all that goes in.
    pub fn build_working_tree(&mut self, project: &Project) -> Result<BuiltEnv> {
        let root = &project.tree.root;
        let entry = Entry::open("working-tree", root.display().to_string())?;
        entry.clear(&[CARGO_FOLDER])?;
        self.run(&entry, root, "the working tree", true)?;
        let built = self.finish(project, entry, root, None)?;
        refuse_leftovers(project, &built)?;
        Ok(built)
    }

    pub fn build_revision(&mut self, project: &Project, commit: &Commit) -> Result<BuiltEnv> {
        let entry = Entry::open(&commit.id[..12], self.key(commit))?;
        if entry.is_complete() {
            stderr::say(&format!("perfx: using the earlier build of {}", commit.name));
        } else {
            entry.clear(&[])?;
            let built =
                commit.check_out(&entry.folder).and_then(|root| self.run(&entry, &root, &commit.name, false));
            if let Err(error) = built {
                let _ = entry.clear(&[]);
                return Err(error);
            }
            entry.mark_complete()?;
        }
        let root = checkout::root_in(&entry.folder);
        self.finish(project, entry, &root, Some(commit.id.clone()))
    }

    /// Returns all that decides what a build of `commit` makes, as far as perfx can tell.
    fn key(&self, commit: &Commit) -> String {
        let UsersEnv { interpreter, paths, .. } = &self.users_env;
        let packages = package_versions(paths);
        let repository = commit.repository.display();
        let mut key = format!(
            "{repository}\n{}\n{}\n{interpreter}\n{paths:?}\n{packages:?}\n",
            commit.id, self.command
        );
        for name in COMPILER_VARIABLES {
            let _ = writeln!(key, "{name}={:?}", std::env::var_os(name));
        }
        for compiler in ["cc", "rustc"] {
            let mut command = as_the_user(Path::new(compiler));
            let version = command.arg("--version").current_dir("/").stdin(Stdio::null()).output();
            key += &String::from_utf8_lossy(&version.map(|it| it.stdout).unwrap_or_default());
        }
        key
    }

    fn run(&self, entry: &Entry, root: &Path, subject: &str, is_working_tree: bool) -> Result<()> {
        let prefix = prefix_in(&entry.folder);
        self.users_env.create_in_front(&prefix)?;
        let programs = [prefix.join("bin"), self.users_env.programs.clone()];
        let folder = &entry.folder;
        BuildCommand {
            command: &self.command,
            subject,
            root,
            folder,
            prefix: &prefix,
            programs,
            is_working_tree,
        }
        .run()
    }

    fn finish(
        &mut self,
        project: &Project,
        entry: Entry,
        root: &Path,
        revision: Option<String>,
    ) -> Result<BuiltEnv> {
        let site_packages = virtual_env::site_packages(&prefix_in(&entry.folder))?;
        let is_own =
            |it: &Distribution| project.owns(it) || it.source().is_some_and(|it| it.folder.starts_with(root));
        let own: Vec<String> =
            distributions::list(&site_packages).into_iter().filter(is_own).map(|it| it.name).collect();
        let packages = package_versions(std::iter::once(&site_packages).chain(&self.users_env.paths));
        let built = BuiltEnv {
            folder: entry.folder.clone(),
            root: root.to_owned(),
            site_packages,
            source_paths: self.users_env.source_paths.clone(),
            editable_hooks: if own.is_empty() { self.users_env.editable_hooks.clone() } else { Vec::new() },
            users_programs: self.users_env.programs.clone(),
        };
        self.own_packages.extend(own);
        self.records.push(Build { command: self.command.clone(), revision, packages });
        self.entries.push(entry);
        Ok(built)
    }

    pub fn warning(&self) -> Option<Warning> {
        let [current, baseline] = &self.records[..] else { return None };
        let mut changes = Vec::new();
        for (name, version) in current.packages.iter().filter(|(name, _)| !self.own_packages.contains(*name))
        {
            if let Some(old) = baseline.packages.get(name).filter(|old| *old != version) {
                changes.push(format!("{name} from {old} to {version}"));
            }
        }
        (!changes.is_empty()).then_some(Warning::PackagesDiffer { changes })
    }
}

/// setuptools installs all that lies in build/lib, even a module whose source has since been deleted.
fn refuse_leftovers(project: &Project, built: &BuiltEnv) -> Result<()> {
    let changed_at = |file: &Path| fs::metadata(file).map(|it| (it.ctime(), it.ctime_nsec())).ok();
    let started_at = changed_at(&built.folder.join("setuptools.cfg"));
    let roots: Vec<PathBuf> = project.import_roots.iter().map(|folder| built.root.join(folder)).collect();
    let folders =
        roots.iter().flat_map(|root| fs::read_dir(root.join("build")).into_iter().flatten().flatten());
    let folders = folders.map(|entry| entry.path()).filter(|folder| file_name(folder).starts_with("lib"));
    let installed = distributions::list(&built.site_packages).into_iter().filter(|it| project.owns(it));
    let installed: Vec<PathBuf> = installed.flat_map(|it| it.files()).collect();
    for folder in folders {
        for file in &installed {
            let Ok(path) = file.strip_prefix(&built.site_packages) else { continue };
            let leftover = folder.join(path);
            if leftover.is_file()
                && changed_at(&leftover) < started_at
                && have_same_contents(&leftover, file)
                && !roots.iter().any(|root| have_same_contents(&root.join(path), file))
            {
                return Err(Error::refusal(
                    format!(
                        "the build has installed {}, which an earlier build has left",
                        leftover.display()
                    ),
                    format!("remove {}", folder.display()),
                ));
            }
        }
    }
    Ok(())
}
