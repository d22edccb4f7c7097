//! Prepares the code that each side runs, for `--against` and `--build`. docs/internals/revisions.md
//! describes the method.
//!
//! [`Revisions::prepare`] checks the revision out, builds both sides, and makes each side's processes import
//! its own code. The [`Baseline`] then takes the benchmark code from the working tree, and checks what each
//! side has run.

mod baseline;
mod benchmark_code;
mod build;
mod build_cache;
mod build_command;
mod checkout;
mod checks;
mod distributions;
mod origins;
mod overlay;
mod project;
mod redirect;
mod side_env;
mod tree;
mod virtual_env;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use perfx_results::error::{Context, Error, Result};
use perfx_results::model::run::Run;

pub use self::baseline::Baseline;
use self::build::Builder;
use self::checkout::Commit;
use self::project::Project;
use self::side_env::SideEnv;
use self::tree::Tree;
use super::git::git;
use super::python_env::PythonEnv;
use super::temp_dir::LockedTempDir;
use crate::sys::users::with_the_users_rights;

pub struct Revisions {
    /// How to run the working tree's code.
    pub current: PythonEnv,
    /// The revision of `--against`.
    pub baseline: Option<Baseline>,
    builder: Option<Builder>,
    _temp_dir: Option<LockedTempDir>,
}

/// Lists the working tree. `--build` alone needs no repository, and then takes the current folder.
fn working_tree(needs_repository: bool) -> Result<Tree> {
    match git(&["rev-parse", "--show-toplevel"]) {
        Ok(root) => Tree::list(&PathBuf::from(root)),
        Err(why) if needs_repository => Err(Error::refusal(
            "--against needs a git repository, and git does not accept this folder as one",
            "run perfx inside the project's repository, or do what git says",
        )
        .with_output(why)),
        Err(_) => {
            Ok(Tree { root: std::env::current_dir().or_fail("find the current folder")?, ..Tree::default() })
        }
    }
}

impl Revisions {
    /// Checks out the revision `against`, and runs the `build` command for each side.
    pub fn prepare(python: &Path, against: Option<&str>, build: Option<&str>) -> Result<Self> {
        if against.is_none() && build.is_none() {
            let current = PythonEnv { python: python.to_owned(), ..PythonEnv::default() };
            return Ok(Self { current, baseline: None, builder: None, _temp_dir: None });
        }
        let project = Arc::new(Project::new(working_tree(against.is_some())?));
        let commit = against.map(|name| Commit::find(&project.tree.root, name)).transpose()?;
        let temp_dir = LockedTempDir::new().or_fail("make a temporary folder")?;
        let folder = temp_dir.path().canonicalize().or_fail("make a temporary folder")?;

        let mut builder = build.map(|command| Builder::new(command, python, &project)).transpose()?;
        let built = builder.as_mut().map(|builder| builder.build_working_tree(&project)).transpose()?;
        let current_side = SideEnv::new(&project, &project.tree.root, folder.join("current"), python, built)?;
        let current = current_side.env.clone();
        let Some(commit) = commit else {
            return Ok(Self { current, baseline: None, builder, _temp_dir: Some(temp_dir) });
        };

        // A build has a checkout of its own, which must stay as it is for later runs.
        let built = builder.as_mut().map(|builder| builder.build_revision(&project, &commit)).transpose()?;
        let built_tree = built.as_ref().map(|built| Tree::list(&built.root)).transpose()?;
        let checkout = Tree::list(&commit.check_out(&folder)?)?;
        with_the_users_rights(|| {
            if let Some(built_tree) = &built_tree {
                overlay::link_build_outputs(built_tree, &checkout.root)?;
            }
            overlay::link_data(&project.tree, &checkout.root, built_tree.is_some())
        })
        .or_fail("give the revision the files that git does not track")?;
        let side = SideEnv::new(&project, &checkout.root, folder.join("against"), python, built)?;
        let baseline = Baseline::new(commit, project, checkout, [current_side, side]);
        Ok(Self { current, baseline: Some(baseline), builder, _temp_dir: Some(temp_dir) })
    }

    /// Adds the builds and the warnings to the result.
    pub fn describe(self, run: &mut Run) {
        if let Some(baseline) = &self.baseline {
            run.warnings.extend(baseline.warnings());
        }
        if let Some(builder) = self.builder {
            run.warnings.extend(builder.warning());
            run.builds = builder.records;
        }
    }
}
