//! Installs the interpreters and tools that the tests need, outside the source tree.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use perfx_tests::paths;
use perfx_tests::python::{self, MINORS, Python};

use crate::{conda, shell};

const USDT_PACKAGES: &str = "python3.9-minimal libpython3.9-minimal libpython3.9-stdlib";

pub fn interpreter(minor: u32) -> Result<()> {
    conda::ensure(&python::conda_folder(&format!("3.{minor}")), &format!("python=3.{minor} pip"))
}

fn packages(minor: u32, folder: &Path, names: &str) -> Result<()> {
    shell::once(folder, names, || {
        let mut pip = Command::new(Python::conda(minor).executable);
        pip.args("-m pip install --quiet --root-user-action=ignore".split(' ')).args(names.split(' '));
        shell::run(pip.arg("--target").arg(folder))
    })
}

pub fn interpreters() -> Result<()> {
    for minor in MINORS {
        interpreter(minor)?;
        // Every build of one version shares this folder, through PYTHONPATH.
        let names = if python::SERVING.contains(&minor) {
            "fastapi flask gevent gunicorn uvicorn"
        } else {
            "greenlet"
        };
        packages(minor, &python::site_folder(minor), names)?;
    }
    packages(python::TOOLED, &python::tools_folder(), "numpy pandas pytest pytest-xdist scipy")?;
    packages(python::TOOLED, &python::protocols_folder(), "grpcio opentelemetry-proto pyte pyyaml")?;
    for (name, packages) in python::UNUSUAL {
        conda::ensure(&python::conda_folder(name), packages)?;
    }
    let folder = python::usdt_folder();
    if let Err(error) = shell::once(&folder, USDT_PACKAGES, || unpack_from_debian_11(&folder)) {
        perfx_tests::skip(&format!("there is no interpreter with USDT probes: {error:#}"));
    }
    Ok(())
}

/// All for the CPU. They take 4 GB.
pub fn frameworks() -> Result<()> {
    let folder = python::conda_folder(python::FRAMEWORKS);
    shell::once(&folder, "PyTorch, JAX and TensorFlow", || {
        conda::create(&folder, "python=3.12 pip pytorch-cpu")?;
        let install = "-m pip install --quiet --root-user-action=ignore jax tensorflow-cpu";
        shell::run(Command::new(folder.join("bin/python")).args(install.split(' ')))
    })
}

/// Debian 11's Python is built `--with-dtrace`. It comes from the mirror that apt is set to use,
/// through a list of its own, so nothing on the system changes.
fn unpack_from_debian_11(folder: &Path) -> Result<()> {
    let known = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
    let mirrors = shell::output(Command::new("apt-get").args(known))?;
    let mirror =
        mirrors.lines().find(|mirror| mirror.ends_with("/debian/")).context("apt knows no Debian mirror")?;
    let scratch = tempfile::tempdir()?;
    let at = scratch.path().display();
    fs::create_dir_all(scratch.path().join("lists/partial"))?;
    let source =
        format!("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror} bullseye main\n");
    fs::write(scratch.path().join("sources.list"), source)?;
    let settings = [
        format!("Dir::Etc::SourceList={at}/sources.list"),
        format!("Dir::State::Lists={at}/lists"),
        format!("Dir::Cache={at}/cache"),
        "Dir::Etc::SourceParts=-".to_owned(),
        "Dir::State::Status=/dev/null".to_owned(),
        "APT::Sandbox::User=root".to_owned(),
    ];
    for action in ["update".to_owned(), format!("download {USDT_PACKAGES}")] {
        let mut apt = Command::new("apt-get");
        apt.args(settings.iter().flat_map(|setting| ["-o", setting])).arg("-qq").args(action.split(' '));
        shell::run(apt.current_dir(&scratch))?;
    }
    fs::create_dir_all(folder)?;
    let files = fs::read_dir(&scratch)?.flatten().map(|file| file.path());
    let mut packages = files.filter(|file| file.extension().is_some_and(|extension| extension == "deb"));
    packages.try_for_each(|package| shell::run(Command::new("dpkg").arg("-x").arg(package).arg(folder)))
}

/// The folder that holds the tools which the benchmarks compare perfx with.
pub fn peers() -> Result<PathBuf> {
    let folder = paths::cache().join("peers");
    packages(python::TOOLED, &folder, "py-spy pyperf pytest pytest-benchmark")?;
    Ok(folder)
}

/// The folder that holds Django and, where they can be had, the tools that are set beside perfx on it.
pub fn rivals(minor: u32) -> Result<PathBuf> {
    let folder = paths::cache().join(format!("rivals/3.{minor}"));
    if minor != python::TOOLED || packages(minor, &folder, "django gunicorn flight_profiler py-spy").is_err()
    {
        packages(minor, &folder, "django gunicorn")?;
    }
    Ok(folder)
}

/// The folder that holds ruff and mypy.
pub fn linters() -> Result<PathBuf> {
    let folder = paths::cache().join("linters");
    conda::ensure(&folder, "ruff mypy")?;
    Ok(folder.join("bin"))
}
