//! Runs only the tracer under sudo, so that the command keeps its user's environment.
//!
//! The perfx that the user started is the *launcher*. It runs a second perfx, the *tracer*, through
//! sudo, and the two exchange lines over the tracer's stdin and stdout:
//!
//! 1. The launcher sends the environment variables that the tracer needs, if there are any, as JSON.
//! 2. The tracer sends `ready FOLDER`, with the folder for `PYTHONPATH` or with nothing.
//! 3. The launcher starts the command, and sends its pid, or `none` if it could not be started.
//! 4. When the command has ended, the launcher sends the two fields of its [`Exit`].
//! 5. The tracer writes the report, which the launcher copies to its own stdout.
//!
//! The pipe has a second use: because sudo's stdin is not the terminal, sudo does not read the terminal, and
//! the command gets the user's input.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};

use perfx_results::error::{Context, Error, Result};

use super::command::{Launcher, RunningCommand};
use super::forwarding::Exit;
use crate::output::stderr;
use crate::process::Pid;

const READY: &str = "ready ";

/// Plays the launcher's part for the command in `words`, and returns the tracer's exit code.
///
/// The `variables` go through the pipe, because sudo drops them from the environment, and every user could
/// read them if they were on sudo's command line.
pub fn raise(
    store: &Path,
    words: &[OsString],
    variables: Option<&BTreeMap<String, String>>,
) -> Result<ExitCode> {
    stderr::say("perfx: using sudo for the tracer, which loads eBPF programs; the command runs as you");
    let mut tracer = spawn_tracer(store)?;
    let (Some(mut to_tracer), Some(from_tracer)) = (tracer.stdin.take(), tracer.stdout.take()) else {
        unreachable!("both are pipes")
    };
    let mut from_tracer = BufReader::new(from_tracer);

    // A failed write to the tracer is ignored here and below. If the tracer has ended, its exit code
    // says why, and the command goes on without it.
    if let Some(variables) = variables {
        let _ = writeln!(to_tracer, "{}", serde_json::to_string(variables).or_fail("tell the tracer")?);
    }
    let mut line = String::new();
    from_tracer.read_line(&mut line).or_fail("read from the tracer")?;
    let Some(folder) = line.trim_end_matches('\n').strip_prefix(READY) else {
        return match tracer.wait().or_fail("wait for sudo")?.code() {
            // 2 and 3 are perfx's own exit codes, so sudo did start the tracer, which has printed its error.
            Some(code @ (2 | 3)) => Ok(ExitCode::from(code as u8)),
            _ => Err(needs_root("sudo refused")),
        };
    };
    let launcher = Launcher::new();
    let report_copier = std::thread::spawn(move || io::copy(&mut from_tracer, &mut io::stdout()));
    let python_path = if folder.is_empty() { None } else { Some(Path::new(folder)) };
    let launched = match launcher.start(words, python_path) {
        Ok(running) => {
            let _ = writeln!(to_tracer, "{}", running.pid);
            if let Ok(Some(Exit { status, was_stopped })) = running.waiter.join() {
                let _ = writeln!(to_tracer, "{status} {was_stopped}");
            }
            Ok(())
        }
        Err(error) => {
            let _ = writeln!(to_tracer, "none");
            Err(error)
        }
    };
    drop(to_tracer);
    drop(report_copier.join());
    let code = match tracer.wait().or_fail("wait for sudo")?.code() {
        Some(code @ (0 | 2)) => code as u8,
        _ => 3,
    };
    launched.map(|()| ExitCode::from(code))
}

/// Returns whether sudo would run perfx as root without asking anything.
pub fn needs_no_password() -> bool {
    let Ok(perfx) = std::env::current_exe() else { return false };
    let mut sudo = Command::new("sudo");
    sudo.args(["--non-interactive", "--"]).arg(perfx).arg("--version");
    sudo.stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

fn spawn_tracer(store: &Path) -> Result<Child> {
    let mut sudo = Command::new("sudo");
    sudo.arg("--").arg(std::env::current_exe().or_fail("find perfx's own file")?);
    sudo.args(["trace", "--raised-by", &Pid::own().to_string()]);
    sudo.arg("--store").arg(store).args(without_subcommand(std::env::args_os().skip(1).collect()));
    sudo.stdin(Stdio::piped()).stdout(Stdio::piped());
    sudo.spawn().map_err(|error| needs_root(&format!("cannot run sudo: {error}")).with_source(error))
}

/// Removes the word `trace` from perfx's arguments. A global flag such as `-v` may come before it.
fn without_subcommand(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if let Some(index) = arguments.iter().position(|argument| argument == "trace") {
        arguments.remove(index);
    }
    arguments
}

fn needs_root(why: &str) -> Error {
    Error::refusal(
        format!("missing privilege: perfx needs root to trace, and {why}"),
        "run perfx as root, or as a user who may use sudo",
    )
}

/// In the tracer, receives the variables that the launcher gave to [`raise`].
pub fn variables_of_launcher() -> Result<BTreeMap<String, String>> {
    let line = io::stdin().lines().next().transpose().or_fail("read from the launcher")?;
    serde_json::from_str(&line.unwrap_or_default()).or_fail("read from the launcher")
}

/// In the tracer, has the launcher start the command.
pub fn start_through_launcher(python_path: Option<&Path>) -> Result<RunningCommand> {
    let next_line = || io::stdin().lines().next()?.ok();
    writeln!(io::stdout(), "{READY}{}", python_path.unwrap_or(Path::new("")).display())
        .or_fail("tell the launcher")?;
    let pid = next_line().and_then(|line| line.parse().ok()).ok_or_else(Error::already_reported)?;
    let wait = move || {
        let line = next_line()?;
        let (status, was_stopped) = line.split_once(' ')?;
        Some(Exit { status: status.parse().ok()?, was_stopped: was_stopped.parse().ok()? })
    };
    let waiter = std::thread::Builder::new().spawn(wait).or_fail("wait for the command")?;
    Ok(RunningCommand { pid, waiter })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_subcommand_is_removed_even_after_a_global_flag() {
        let arguments = ["-v", "trace", "--", "python", "-m", "trace"].map(OsString::from);
        assert_eq!(without_subcommand(arguments.to_vec()), ["-v", "--", "python", "-m", "trace"]);
    }
}
