//! Another revision of the user's code, in a folder of its own.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use perfx_results::error::{Context, Error, Result};
use rustix::process::Signal;

use super::orphans;
use super::scratch::Scratch;
use super::subject::Subject;
use super::worker::Worker;
use crate::launch::as_the_user;

/// What git printed, or else its complaint. With an `index` of its own it changes nothing of the user's.
pub fn git(arguments: &[&str], index: Option<(&Path, &Path)>) -> std::result::Result<String, String> {
    let mut git = as_the_user(Path::new("git"));
    orphans::signal_when_perfx_ends(&mut git, Signal::KILL);
    if let Some((top, index)) = index {
        git.current_dir(top).env("GIT_INDEX_FILE", index);
    }
    let output = git.arg("--no-optional-locks").args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run git: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub struct Checkout {
    pub commit: String,
    revision: String,
    /// The tops of the user's working tree and of the copy.
    top: PathBuf,
    copy: PathBuf,
    _folder: Scratch,
}

/// By name.
type Modules = BTreeMap<String, PathBuf>;

fn is_installed(file: &Path) -> bool {
    file.iter().any(|part| part == "site-packages" || part == "dist-packages")
}

impl Checkout {
    pub fn new(revision: &str) -> Result<Self> {
        let top = git(&["rev-parse", "--show-toplevel"], None).map_err(|why| {
            Error::refusal(
                format!("--against needs a git repository: {why}"),
                "run perfx inside the project's",
            )
        })?;
        let commit = git(
            &["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")],
            None,
        )
        .map_err(|_| {
            Error::refusal(
                format!("git knows no revision {revision}"),
                "check the name; in a shallow clone, fetch it first",
            )
        })?;
        let folder = Scratch::new().or_fail("make a temporary folder")?;
        let real = folder.path().canonicalize().or_fail("make a temporary folder")?;
        let (top, copy, index) = (PathBuf::from(top), real.join("tree"), real.join("index"));
        let prefix = format!("--prefix={}/", copy.display());
        let plain =
            ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false"];
        for action in [&["read-tree", &commit][..], &["checkout-index", "--all", &prefix]] {
            git(&[&plain, action].concat(), Some((&top, &index))).map_err(|why| {
                Error::failure(format!("cannot copy {revision}: {why}"), "make room in the temporary folder")
            })?;
        }
        Ok(Self { commit, revision: revision.to_owned(), top, copy, _folder: folder })
    }

    /// Where a file or folder of the working tree is in the copy.
    fn twin(&self, path: &Path) -> Option<PathBuf> {
        Some(self.copy.join(path.strip_prefix(&self.top).ok().filter(|_| !is_installed(path))?))
    }

    /// What a file of the copy is called in the working tree.
    pub fn original(&self, file: &str) -> String {
        Path::new(file)
            .strip_prefix(&self.copy)
            .map_or_else(|_| file.to_owned(), |rest| self.top.join(rest).display().to_string())
    }

    /// A module that was imported from an installed copy of one of the project's files.
    fn installed_copy<'a>(&self, modules: &'a Modules) -> Option<&'a PathBuf> {
        let listed = git(&["ls-files", "-z", "--full-name", ":/*.py"], None).unwrap_or_default();
        let mut names: HashSet<&Path> = HashSet::new();
        for file in listed.split('\0').map(Path::new).filter(|file| !is_installed(file)) {
            // What lies inside a package is imported only through that.
            let roots =
                file.ancestors().skip(1).filter(|root| !self.top.join(root).join("__init__.py").exists());
            names.extend(roots.filter_map(|root| file.strip_prefix(root).ok()));
        }
        let is_a_copy = |file: &&PathBuf| {
            let site = file
                .ancestors()
                .find(|folder| folder.file_name().is_some_and(|name| is_installed(Path::new(name))));
            site.and_then(|site| file.strip_prefix(site).ok()).is_some_and(|name| names.contains(name))
        };
        modules.values().find(is_a_copy)
    }

    /// The same function at the revision. `worker` has called the `current` one.
    pub fn subject(&self, current: &Subject, worker: &mut Worker) -> Result<Subject> {
        let (name, modules): (_, Modules) = (current.dotted(), worker.read("modules")?);
        let file =
            worker.loaded.module_file.as_ref().and_then(|file| file.canonicalize().ok()).unwrap_or_default();
        let installed = self.installed_copy(&modules);
        if let Some(elsewhere) = installed.or(self.twin(&file).is_none().then_some(&file)) {
            return Err(Error::refusal(
                format!(
                    "{name} runs {}, and not the working tree's code, so both sides would be the same",
                    elsewhere.display()
                ),
                "install the project with `pip install -e .`, or run perfx where it can be imported",
            ));
        }
        // Whatever made the working tree importable, these come before it.
        let root_of = |(name, file): (&String, &PathBuf)| {
            let depth = name.split('.').count() + usize::from(file.file_stem()? == "__init__");
            self.twin(file.ancestors().nth(depth)?).filter(|root| root.is_dir())
        };
        let first_folders: std::collections::BTreeSet<PathBuf> = modules.iter().filter_map(root_of).collect();
        let here =
            std::env::current_dir().ok().and_then(|here| self.twin(&here)).filter(|here| here.is_dir());
        Ok(Subject {
            folder: Some(here.unwrap_or(self.copy.clone())),
            first_folders: first_folders.into_iter().collect(),
            ..current.clone()
        })
    }

    /// Refuses a `worker` for the revision that has imported any of the working tree's modules.
    pub fn check(&self, worker: &mut Worker) -> Result<()> {
        let modules: Modules = worker.read("modules")?;
        let file = worker.loaded.module_file.clone().unwrap_or_default();
        let prefix = Path::new(&worker.loaded.executable)
            .ancestors()
            .nth(2)
            .filter(|prefix| !self.top.starts_with(prefix));
        // An interpreter can lie inside the working tree, and so can the temporary folder.
        let is_stray = |file: &&PathBuf| {
            self.twin(file).is_some()
                && !file.starts_with(&self.copy)
                && !prefix.is_some_and(|prefix| file.starts_with(prefix))
        };
        let Some(stray) =
            modules.values().find(is_stray).or((!file.starts_with(&self.copy)).then_some(&file))
        else {
            return Ok(());
        };
        Err(Error::refusal(
            format!(
                "the side for {} imported {}, which is not that revision's code",
                self.revision,
                stray.display()
            ),
            "check that the revision has that file. Otherwise install it in an environment of its own, and use `perfx compare`",
        ))
    }
}
