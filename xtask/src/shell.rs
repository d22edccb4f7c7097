//! Runs other programs, as root where that is needed.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use perfx_tests::paths;

pub fn step(what: &str) {
    eprintln!("==> {what}");
}

/// Formats a command line, without the environment that `Debug` would add.
fn line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start `{}`", line(command)))?;
    ensure!(status.success(), "`{}` failed: {status}", line(command));
    Ok(())
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start `{}`", line(command)))?;
    ensure!(output.status.success(), "`{}` failed: {}", line(command), output.status);
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

pub fn cargo(arguments: &str) -> Command {
    let mut command = paths::cargo();
    command.args(arguments.split(' '));
    command
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Makes a command that runs `program` as root. If that takes sudo, it tells the user why.
pub fn as_root(program: impl AsRef<OsStr>, why: &str) -> Command {
    if is_root() {
        return Command::new(program);
    }
    eprintln!("    using sudo, because {why}");
    let mut command = Command::new("sudo");
    command.arg(program);
    command
}

pub fn run_again_as_root(why: &str) -> Result<()> {
    let settings = paths::settings().map(|(name, path)| format!("{name}={}", path.display()));
    run(as_root("env", why).args(settings).arg(std::env::current_exe()?).args(std::env::args_os().skip(1)))
}

pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    let folder = path.parent().context("no folder")?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
    file.persist(path)?;
    Ok(())
}

/// Runs `install` unless it has already filled `folder` from the same `recipe`.
pub fn install_once(folder: &Path, recipe: &str, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let marker = folder.join(".installed");
    if fs::read_to_string(&marker).is_ok_and(|done| done == recipe) {
        return Ok(());
    }
    step(&format!("installing {recipe} in {}", folder.display()));
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    install()?;
    write_atomically(&marker, recipe.as_bytes())
}
