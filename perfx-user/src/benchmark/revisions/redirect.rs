//! Sets up sitecustomize.py for one side, and reads what it has recorded.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use perfx_results::error::{Context, Result};

use super::tree::is_compiled;
use crate::benchmark::git::to_path;
use crate::process::{Pid, Process};
use crate::sys::users::with_the_users_rights;

const SITECUSTOMIZE: &str = include_str!("sitecustomize.py");

/// A file that one of a side's processes has loaded.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LoadedFile {
    /// This is empty for a library that is not a module.
    pub module: String,
    pub file: PathBuf,
}

/// The folder that goes first on a side's `PYTHONPATH`.
#[derive(Clone)]
pub struct Redirect {
    pub folder: PathBuf,
}

impl Redirect {
    /// `root` holds the side's own files.
    pub fn create(folder: PathBuf, root: &Path) -> Result<Self> {
        let create = || {
            fs::create_dir_all(folder.join("loaded"))?;
            fs::create_dir_all(folder.join("bytecode"))?;
            fs::write(folder.join("sitecustomize.py"), SITECUSTOMIZE)
        };
        with_the_users_rights(create).or_fail("write to the temporary folder")?;
        let redirect = Self { folder };
        redirect.set("root", [root])?;
        Ok(redirect)
    }

    /// Adds values to one of the settings that sitecustomize.py reads. They apply to later processes.
    pub fn set(&self, key: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
        let entry = |value: &OsStr| [key.as_bytes(), b"=", value.as_bytes(), b"\0"].concat();
        let entries: Vec<u8> = values.into_iter().flat_map(|value| entry(value.as_ref())).collect();
        let append = || -> io::Result<()> {
            fs::File::options()
                .create(true)
                .append(true)
                .open(self.folder.join("settings"))?
                .write_all(&entries)
        };
        with_the_users_rights(append).or_fail("write to the temporary folder")
    }

    /// Has the module `name` imported from the source at `path`, even if a build has installed it.
    pub fn prefer_source(&self, name: &str, path: &Path) -> Result<()> {
        let mut entry = OsString::from(format!("{name}="));
        entry.push(path.with_extension(""));
        self.set("benchmark", [entry])
    }

    /// Lists the project's modules and the extension modules that the side's processes have imported.
    pub fn imports(&self) -> Vec<LoadedFile> {
        let links = fs::read_dir(self.folder.join("loaded")).into_iter().flatten().flatten();
        let parse = |link: fs::DirEntry| {
            let target = fs::read_link(link.path()).ok()?;
            let mut parts = target.as_os_str().as_bytes().splitn(2, |byte| *byte == b'=');
            let module = String::from_utf8_lossy(parts.next()?).into_owned();
            Some(LoadedFile { module, file: to_path(parts.next()?) })
        };
        links.filter_map(parse).collect()
    }

    /// Lists the shared libraries in the side's running workers. These include what `ctypes` has loaded.
    pub fn libraries(&self) -> Vec<LoadedFile> {
        let mut libraries = Vec::new();
        let prefix = [b"PYTHONPATH=", self.folder.as_os_str().as_bytes()].concat();
        for child in Process::open(Pid::own()).map(|own| own.children()).unwrap_or_default() {
            let read = |name: &str| fs::read(format!("/proc/{child}/{name}")).unwrap_or_default();
            if !read("environ").split(|byte| *byte == 0).any(|variable| variable.starts_with(&prefix)) {
                continue;
            }
            for line in read("maps").split(|byte| *byte == b'\n') {
                let file = to_path(&line[line.iter().position(|byte| *byte == b'/').unwrap_or(line.len())..]);
                if is_compiled(&file) {
                    libraries.push(LoadedFile { module: String::new(), file });
                }
            }
        }
        libraries
    }

    /// Returns whether one of the side's processes has started a Python that ignores `PYTHONPATH`.
    pub fn has_isolated_child(&self) -> bool {
        self.folder.join("isolated").exists()
    }
}
