//! Checks out a commit as `git worktree add` would, without adding to the repository's list of worktrees.
//!
//! A linked worktree is a folder, and a small git directory whose `commondir` file names the repository. git
//! keeps that directory inside the repository, and perfx keeps it beside the checkout. So the checkout has
//! the repository's objects, tags, remotes and filters, and the repository does not know of the checkout.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use perfx_results::error::{Error, Result};

use crate::benchmark::git::{git_in, records, run, to_path};
use crate::sys::users::with_the_users_rights;

/// A commit of the user's repository.
pub struct Commit {
    /// The revision as the user has named it.
    pub name: String,
    pub id: String,
    /// The git directory that all worktrees of the repository share.
    pub repository: PathBuf,
    working_tree: PathBuf,
}

impl Commit {
    pub fn find(working_tree: &Path, name: &str) -> Result<Self> {
        let unknown = |_| {
            Error::refusal(
                format!("git knows no revision {name}"),
                "check the name; in a shallow clone, fetch it first",
            )
        };
        let verify = ["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")];
        let id = run(git_in(working_tree).args(verify)).map_err(unknown)?;
        Ok(Self {
            name: name.to_owned(),
            id: String::from_utf8_lossy(&id).into_owned(),
            repository: git_directory(working_tree, "--git-common-dir").map_err(unknown)?,
            working_tree: working_tree.to_owned(),
        })
    }

    /// Checks the commit out below `folder`, with its submodules, and returns the root of its files.
    pub fn check_out(&self, folder: &Path) -> Result<PathBuf> {
        let worktree = Worktree { root: root_in(folder), git_directory: folder.join("git") };
        worktree.check_out(&self.repository, &self.id, &self.working_tree).map_err(|why| {
            Error::failure(
                format!("git cannot check out {}", self.name),
                "see what git says above. A partial clone, Git LFS or a submodule may need to reach its remote",
            )
            .with_output(why)
        })?;
        tracing::debug!(commit = self.id, folder = %worktree.root.display(), "checked out the revision");
        Ok(worktree.root)
    }
}

/// Returns where [`Commit::check_out`] puts the files.
pub fn root_in(folder: &Path) -> PathBuf {
    folder.join("tree")
}

fn git_directory(folder: &Path, option: &str) -> std::result::Result<PathBuf, String> {
    let path = folder.join(to_path(&run(git_in(folder).args(["rev-parse", option]))?));
    path.canonicalize().map_err(|error| error.to_string())
}

struct Worktree {
    root: PathBuf,
    git_directory: PathBuf,
}

impl Worktree {
    /// Both folders are named outright, so that no `core.worktree` can lead git to the user's files.
    fn git(&self) -> Command {
        let mut git = git_in(&self.root);
        git.arg("--git-dir").arg(&self.git_directory).arg("--work-tree").arg(&self.root);
        git
    }

    /// `users_folder` is where the user's own working tree has the files of `repository`.
    fn check_out(
        &self,
        repository: &Path,
        commit: &str,
        users_folder: &Path,
    ) -> std::result::Result<(), String> {
        let create = || {
            fs::create_dir_all(&self.root)?;
            // Only a repository that keeps its references in the reftable format uses this folder.
            fs::create_dir_all(self.git_directory.join("reftable"))?;
            fs::write(self.git_directory.join("commondir"), repository.as_os_str().as_bytes())?;
            fs::write(self.git_directory.join("HEAD"), commit)?;
            fs::write(
                self.root.join(".git"),
                [b"gitdir: ", self.git_directory.as_os_str().as_bytes()].concat(),
            )
        };
        with_the_users_rights(create).map_err(|error| format!("{}: {error}", self.root.display()))?;
        run(self.git().args(["update-ref", "--no-deref", "HEAD", commit]))?;
        run(self.git().args(["read-tree", "--reset", "-u", commit]))?;

        let index = run(self.git().args(["ls-files", "--stage", "-z"]))?;
        for (number, record) in records(&index).enumerate() {
            let Some(submodule) = Submodule::parse(record) else { continue };
            let users_copy = users_folder.join(&submodule.path);
            let worktree = Self {
                root: self.root.join(&submodule.path),
                git_directory: self.git_directory.join(format!("submodule-{number}")),
            };
            if let Some(local) = self.local_repository(&submodule, repository, &users_copy) {
                worktree.check_out(&local, &submodule.commit, &users_copy)?;
            } else if !is_empty_folder(&users_copy) {
                // `--init` would write to the repository's configuration. A submodule that the user has not
                // checked out stays empty, as theirs is.
                let update = ["-c", "submodule.active=.", "submodule", "update", "--checkout", "--recursive"];
                run(self.git().args(update).arg("--").arg(&submodule.path))?;
            }
        }
        Ok(())
    }

    /// Finds a git directory on this machine that has the submodule's commit.
    fn local_repository(&self, submodule: &Submodule, parent: &Path, users_copy: &Path) -> Option<PathBuf> {
        let mut candidates = Vec::new();
        if users_copy.join(".git").exists() {
            candidates.extend(git_directory(users_copy, "--git-common-dir"));
        }
        if let Some(name) = self.name_of(submodule) {
            candidates.push(parent.join("modules").join(name));
        }
        candidates.into_iter().find(|candidate| {
            let mut git = git_in(&self.root);
            git.arg("--git-dir").arg(candidate).arg("--work-tree").arg(&self.root);
            run(git.args(["cat-file", "-e", &submodule.commit])).is_ok()
        })
    }

    fn name_of(&self, submodule: &Submodule) -> Option<String> {
        let list = ["config", "--file", ".gitmodules", "-z", "--get-regexp", r"^submodule\..*\.path$"];
        let settings = run(self.git().args(list)).ok()?;
        records(&settings).find_map(|record| {
            let (key, path) = str::from_utf8(record).ok()?.split_once('\n')?;
            let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
            (submodule.path == Path::new(path)).then(|| name.to_owned())
        })
    }
}

fn is_empty_folder(path: &Path) -> bool {
    fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

struct Submodule {
    commit: String,
    path: PathBuf,
}

impl Submodule {
    /// Parses a record of `git ls-files --stage`, which is `MODE OBJECT STAGE`, a tab, and the path.
    fn parse(record: &[u8]) -> Option<Self> {
        let rest = record.strip_prefix(b"160000 ")?;
        let space = rest.iter().position(|byte| *byte == b' ')?;
        let tab = rest.iter().position(|byte| *byte == b'\t')?;
        Some(Self {
            commit: String::from_utf8_lossy(&rest[..space]).into_owned(),
            path: to_path(&rest[tab + 1..]),
        })
    }
}
