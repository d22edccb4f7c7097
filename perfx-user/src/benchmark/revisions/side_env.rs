//! Puts together how one side's workers run: the interpreter, the folder and the environment variables.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use perfx_results::error::{Context, Result};

use super::benchmark_code::BenchmarkCode;
use super::build::BuiltEnv;
use super::project::Project;
use super::redirect::Redirect;
use crate::benchmark::python_env::PythonEnv;
use crate::sys::users::with_the_users_rights;

#[derive(Clone)]
pub struct SideEnv {
    /// The root of the working tree or of the checkout.
    root: PathBuf,
    pub env: PythonEnv,
    pub redirect: Redirect,
    pub build: Option<BuiltEnv>,
}

fn search_path(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).filter(|value| !value.is_empty());
    value.map(|value| env::split_paths(&value).collect()).unwrap_or_default()
}

fn join(folders: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    env::join_paths(folders).or_fail("put a folder on a search path")
}

impl SideEnv {
    /// `root` holds the side's files, and `folder` is for its [`Redirect`].
    pub fn new(
        project: &Project,
        root: &Path,
        folder: PathBuf,
        python: &Path,
        build: Option<BuiltEnv>,
    ) -> Result<Self> {
        let redirect = Redirect::create(folder, root)?;
        redirect.set("replaces", [&project.tree.root])?;
        redirect.set("name", project.import_names())?;

        let here = env::current_dir().or_fail("find the current folder")?;
        let own = |folder: &PathBuf| {
            let real = here.join(folder).canonicalize().ok()?;
            Some(root.components().chain(project.tree.relative(&real)?.components()).collect::<PathBuf>())
        };
        let mut env = PythonEnv { python: python.to_owned(), ..PythonEnv::default() };
        let mut programs = Vec::new();
        let mut modules = vec![redirect.folder.clone()];
        if let Some(build) = &build {
            env.python = build.python();
            env.variables.push(("VIRTUAL_ENV".into(), build.prefix().into()));
            programs.extend(build.program_folders());
            // The build's environment has the other folders of PYTHONPATH, behind its own packages.
            modules.extend(search_path("PYTHONPATH").iter().filter_map(own));
            redirect.set("replaces", [&build.root])?;
            redirect.set("built", [&build.site_packages])?;
            redirect.set("path", &build.source_paths)?;
            redirect.set("editable", &build.editable_hooks)?;
            for path in BenchmarkCode::named_code(project) {
                redirect.prefer_source(&project.module_name(&path), &root.join(path))?;
            }
        } else {
            modules
                .extend(search_path("PYTHONPATH").iter().map(|it| own(it).unwrap_or_else(|| here.join(it))));
        }
        programs.extend(search_path("PATH").iter().map(|it| own(it).unwrap_or_else(|| here.join(it))));
        env.variables.push(("PATH".into(), join(programs)?));
        env.variables.push(("PYTHONPATH".into(), join(modules)?));

        if root != project.tree.root {
            let folder = own(&here).unwrap_or_else(|| root.to_owned());
            with_the_users_rights(|| std::fs::create_dir_all(&folder))
                .or_fail("make the revision's folder")?;
            env.variables.push(("PWD".into(), folder.clone().into()));
            env.folder = Some(folder);
        }
        Ok(Self { root: root.to_owned(), env, redirect, build })
    }

    /// Lists the folders that hold the side's code, in the same order for both sides.
    pub fn folders(&self) -> Vec<&Path> {
        let mut folders = vec![&*self.root, &*self.redirect.folder];
        if let Some(build) = &self.build {
            folders.extend([&*build.root, &*build.folder]);
        }
        folders
    }
}
