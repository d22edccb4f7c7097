//! Installs the interpreters and tools that the tests need, outside the source tree.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use perfx_tests::paths;
use perfx_tests::python::{self, MINORS, Python};

use crate::{conda, shell};

pub fn interpreter(minor: u32) -> Result<()> {
    conda::ensure(&python::conda_folder(&format!("3.{minor}")), &format!("python=3.{minor} pip"))
}

pub fn interpreters() -> Result<()> {
    for minor in MINORS {
        interpreter(minor)?;
        // Every build of one version shares this folder, through PYTHONPATH.
        let site = python::site_folder(minor);
        shell::once(&site, "greenlet", || {
            shell::run(
                Command::new(Python::conda(minor).executable)
                    .args([
                        "-m",
                        "pip",
                        "install",
                        "--quiet",
                        "--root-user-action=ignore",
                        "greenlet",
                        "--target",
                    ])
                    .arg(&site),
            )
        })?;
    }
    for (name, packages) in python::UNSUPPORTED {
        conda::ensure(&python::conda_folder(name), packages)?;
    }
    Ok(())
}

/// The folder that holds ruff and mypy.
pub fn linters() -> Result<PathBuf> {
    let folder = paths::cache().join("linters");
    conda::ensure(&folder, "ruff mypy")?;
    Ok(folder.join("bin"))
}
