//! Decides whether a privileged perfx may run a plugin. A plugin is trusted only if nobody but root can
//! modify it, its interpreter, or any folder on the path to either.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use rustix::process::{getegid, geteuid, getgid, getuid};

use crate::devices::kernel::sysfs;

const SEARCH_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const MAX_LINKS: usize = 40;
const MAX_INTERPRETERS: usize = 4;
/// The kernel reads no more than this of a script's `#!` line.
const FIRST_LINE_BYTES: u64 = 256;

/// Returns whether perfx runs as root, with a set user or group id, or with any capability.
pub fn is_privileged() -> bool {
    let has_no_capabilities = rustix::thread::capabilities(None).is_ok_and(|held| held.permitted.is_empty());
    geteuid().is_root() || geteuid() != getuid() || getegid() != getgid() || !has_no_capabilities
}

/// Returns a command for `program` that inherits neither the environment nor the working folder of
/// whoever started perfx. The error says why the program cannot be trusted.
pub fn command(program: &Path) -> Result<Command, String> {
    let search_path: Vec<&str> =
        SEARCH_PATH.into_iter().filter(|folder| resolve(Path::new(folder)).is_ok()).collect();
    let mut command = Command::new(check_program(program, &search_path, MAX_INTERPRETERS)?);
    command.env_clear().current_dir("/");
    command.envs([("PATH", &*search_path.join(":")), ("LANG", "C.UTF-8"), ("PYTHONNOUSERSITE", "1")]);
    Ok(command)
}

/// Checks a program and returns its real path. A script is no safer than its interpreter, so that is
/// checked too, through at most `depth` levels.
fn check_program(program: &Path, search_path: &[&str], depth: usize) -> Result<PathBuf, String> {
    let real = resolve(program)?;
    let start = sysfs::read_up_to(&real, FIRST_LINE_BYTES)
        .map_err(|error| format!("{} cannot be read: {error}", real.display()))?;
    let Some(line) = start.strip_prefix("#!").and_then(|rest| rest.lines().next()) else { return Ok(real) };
    let depth = depth.checked_sub(1).ok_or("its interpreters are nested too deeply")?;
    let mut words = line.split_whitespace();
    let interpreter = Path::new("/").join(words.next().unwrap_or_default());
    check_program(&interpreter, search_path, depth)?;
    if interpreter.ends_with("env") {
        // `env` may get only `-S` before the program's name. Any other option, or a variable assignment,
        // could change which program it finds.
        let name =
            words.find(|word| *word != "-S").filter(|word| !word.starts_with('-') && !word.contains('='));
        let name = name.ok_or("its first line gives env more than a program's name")?;
        let folders = if name.contains('/') { &["/"] } else { search_path };
        let mut candidates: Vec<PathBuf> =
            folders.iter().map(|folder| Path::new(folder).join(name)).collect();
        candidates.retain(|path| path.symlink_metadata().is_ok());
        if candidates.is_empty() {
            return Err(format!("{name} is in none of {}", folders.join(", ")));
        }
        for path in candidates {
            check_program(&path, search_path, depth)?;
        }
    }
    Ok(real)
}

/// Resolves an absolute path one component at a time, following links. Each component must lie in a
/// folder that only root can change, so the file that is checked here is the one that runs later.
fn resolve(path: &Path) -> Result<PathBuf, String> {
    let mut real = PathBuf::new();
    let mut rest = path.to_owned();
    let mut links = 0;
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok(real) };
        let mut later = parts.as_path().to_owned();
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            _ => {
                real.push(part);
                let unreadable = |error| format!("{} cannot be examined: {error}", real.display());
                let found = real.symlink_metadata().map_err(unreadable)?;
                if found.uid() != 0 {
                    return Err(format!("{} does not belong to root", real.display()));
                } else if found.is_symlink() {
                    later = fs::read_link(&real).map_err(unreadable)?.join(later);
                    links += 1;
                    real.pop();
                } else if found.mode() & 0o022 != 0 {
                    return Err(format!("others than root can write to {}", real.display()));
                }
            }
        }
        if links > MAX_LINKS {
            return Err(format!("{} has too many links", path.display()));
        }
        rest = later;
    }
}
