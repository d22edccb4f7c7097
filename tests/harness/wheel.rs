//! Builds the wheel, and installs it outside the checkout.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::paths;
use crate::python::{self, Python};

fn succeed(command: &mut Command) {
    let output = command.output().expect("Python starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

fn pip(python: &Python) -> Command {
    let mut pip = Command::new(&python.executable);
    paths::clear_cargo_variables(pip.args(["-m", "pip", "--quiet"]));
    pip
}

/// Returns the wheel, which pip builds from the checkout on first use.
pub fn file() -> &'static Path {
    static WHEEL: LazyLock<PathBuf> = LazyLock::new(|| {
        let built = TempDir::new().unwrap();
        let mut pip = pip(&Python::conda(python::TOOLS_MINOR));
        succeed(pip.arg("wheel").arg(paths::root()).arg("--wheel-dir").arg(built.path()));
        let wheel = fs::read_dir(&built).unwrap().next().expect("pip has built a wheel").unwrap();
        let kept = paths::root().join("target").join(wheel.file_name());
        fs::copy(wheel.path(), &kept).unwrap();
        kept
    });
    &WHEEL
}

/// A virtual environment that has nothing but perfx. Dropping it deletes it.
pub struct Installation(TempDir);

impl Installation {
    pub fn of_the_wheel(python: &Python) -> Self {
        Self::from_source(python, file())
    }

    /// Installs anything that `pip install` takes.
    pub fn from_source(python: &Python, source: impl AsRef<OsStr>) -> Self {
        let installation = Self(TempDir::new().unwrap());
        succeed(python.command().args(["-m", "venv", "--without-pip"]).arg(installation.0.path()));
        succeed(pip(python).arg("--python").arg(installation.python()).arg("install").arg(source));
        installation
    }

    pub fn python(&self) -> PathBuf {
        self.0.path().join("bin/python")
    }

    pub fn command(&self) -> PathBuf {
        self.0.path().join("bin/perfx")
    }
}
