//! Installs packages from conda-forge.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

fn client(action: &str) -> Result<Command> {
    let program = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(shell::find_program)
        .context("the interpreters come from conda-forge, for which Debian has no client: put micromamba, mamba or conda on PATH")?;
    let mut command = Command::new(program);
    command.args([action, "--override-channels", "--channel", "conda-forge"]);
    Ok(command)
}

/// Installs `packages`, a list of specifications and flags, in a new environment.
pub fn create(folder: &Path, packages: &str) -> Result<()> {
    shell::run(client("create")?.args(["--yes", "--quiet", "--prefix"]).arg(folder).args(packages.split(' ')))
}

pub fn ensure(folder: &Path, packages: &str) -> Result<()> {
    shell::install_once(folder, packages, || create(folder, packages))
}

/// Lists the version and the build string of each package that matches the specification.
pub fn builds(specification: &str) -> Result<Vec<(String, String)>> {
    let found: serde_json::Value =
        serde_json::from_str(&shell::output(client("search")?.args(["--json", specification]))?)?;
    let packages = found["result"]["pkgs"].as_array().context("searching needs micromamba or mamba 2")?;
    let describe = |package: &serde_json::Value| {
        Some((package["version"].as_str()?.to_owned(), package["build"].as_str()?.to_owned()))
    };
    Ok(packages.iter().filter_map(describe).collect())
}
