//! Raises only the tracer through sudo, so that the command keeps its user's environment.
//!
//! The two talk in lines. The tracer writes the folder for `PYTHONPATH`, and later the report.
//! The launcher writes any variables that the tracer needs, the command's pid, and later how it
//! ended. With a pipe for its input, sudo also leaves the terminal to the command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use perfx_results::error::{Context, Error, Result};

use super::{Exit, Launcher, Running};
use crate::process::Pid;
use crate::sys::stderr;

const READY: &str = "ready ";

/// The launcher's side. It ends with the tracer's exit code. sudo would drop the `variables`, and
/// on its command line every user could read them.
pub fn raise(
    store: &Path,
    words: &[OsString],
    variables: Option<&BTreeMap<String, String>>,
) -> Result<ExitCode> {
    stderr::say("perfx: using sudo for the tracer, which loads eBPF programs; the command runs as you");
    let mut sudo = Command::new("sudo");
    sudo.arg("--").arg(std::env::current_exe().or_fail("find perfx's own file")?);
    sudo.args(["trace", "--raised-by", &Pid::own().to_string()]);
    sudo.arg("--store").arg(store).args(std::env::args_os().skip(2));
    let cannot = |why: String| {
        Error::refusal(
            format!("missing privilege: perfx needs root to trace, and {why}"),
            "run perfx as root, or as a user who may use sudo",
        )
    };
    let mut tracer = sudo
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| cannot(format!("cannot run sudo: {error}")))?;
    let (Some(mut orders), Some(output)) = (tracer.stdin.take(), tracer.stdout.take()) else {
        unreachable!("both are pipes")
    };

    if let Some(variables) = variables {
        // If the tracer has ended, its exit code says why.
        let _ = writeln!(orders, "{}", serde_json::to_string(variables).or_fail("tell the tracer")?);
    }
    let (mut output, mut line) = (BufReader::new(output), String::new());
    output.read_line(&mut line).or_fail("hear from the tracer")?;
    let Some(folder) = line.trim_end_matches('\n').strip_prefix(READY) else {
        // The tracer has said why.
        let code = tracer.wait().or_fail("wait for sudo")?.code().filter(|code| [2, 3].contains(code));
        return code.map(|code| ExitCode::from(code as u8)).ok_or_else(|| cannot("sudo refused".to_owned()));
    };
    let launcher = Launcher::new();
    let report = std::thread::spawn(move || io::copy(&mut output, &mut io::stdout()));
    let running = launcher.start(words, Some(Path::new(folder)).filter(|_| !folder.is_empty()));
    // If the tracer has died, the command goes on without it.
    let ran = running.map(|running| {
        let _ = writeln!(orders, "{}", running.pid);
        if let Ok(Some(Exit { status, was_stopped })) = running.waiter.join() {
            let _ = writeln!(orders, "{status} {was_stopped}");
        }
    });
    if ran.is_err() {
        let _ = writeln!(orders, "none");
    }
    drop(orders);
    drop(report.join());
    let code = tracer.wait().or_fail("wait for sudo")?.code().filter(|code| [0, 2].contains(code));
    ran.map(|()| ExitCode::from(code.unwrap_or(3) as u8))
}

/// The tracer's side: the variables that were given to [`raise`].
pub fn variables_of_launcher() -> Result<BTreeMap<String, String>> {
    let line = io::stdin().lines().next().transpose().or_fail("hear from the launcher")?;
    serde_json::from_str(&line.unwrap_or_default()).or_fail("hear from the launcher")
}

/// The tracer's side: has the launcher start the command.
pub fn start_through_launcher(python_path: Option<&Path>) -> Result<Running> {
    let next_line = || io::stdin().lines().next()?.ok();
    writeln!(io::stdout(), "{READY}{}", python_path.unwrap_or(Path::new("")).display())
        .or_fail("tell the launcher")?;
    let pid = next_line().and_then(|line| line.parse().ok()).ok_or_else(Error::already_reported)?;
    let wait = move || {
        let line = next_line()?;
        let (status, was_stopped) = line.split_once(' ')?;
        Some(Exit { status: status.parse().ok()?, was_stopped: was_stopped.parse().ok()? })
    };
    Ok(Running { pid, waiter: std::thread::Builder::new().spawn(wait).or_fail("wait for the command")? })
}
