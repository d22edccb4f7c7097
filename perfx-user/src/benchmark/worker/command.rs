//! Builds the command line that runs the worker's Python code. The code is embedded in perfx and passed
//! as arguments, so nothing is written to disk.

use std::os::fd::RawFd;
use std::process::Command;

use super::suite_modules::SUITE_MODULES;
use super::work_modules::WORK_MODULES;
use crate::benchmark::python_env::PythonEnv;
use crate::launch::as_the_user;

/// The code for `python -c`. It executes its first argument, which is [`BOOTSTRAP`], under the file name
/// `<perfx>`. That name identifies the worker's own frames in a traceback.
const LOADER: &str = "import sys; exec(compile(sys.argv.pop(1), '<perfx>', 'exec'))";
const BOOTSTRAP: &str = include_str!("../perfx_worker/bootstrap.py");
/// The name and the source of each module. A module comes after those that it imports.
const MODULES: &[[&str; 2]] = &[
    ["snapshot", include_str!("../perfx_worker/snapshot.py")],
    ["arguments", include_str!("../perfx_worker/arguments.py")],
    ["case", include_str!("../perfx_worker/case.py")],
    ["children", include_str!("../perfx_worker/children.py")],
    ["describe", include_str!("../perfx_worker/describe.py")],
    ["frameworks", include_str!("../perfx_worker/frameworks.py")],
    ["lookup", include_str!("../perfx_worker/lookup.py")],
    ["memory", include_str!("../perfx_worker/memory.py")],
    ["reference", include_str!("../perfx_worker/reference.py")],
    ["repeatable", include_str!("../perfx_worker/repeatable.py")],
    ["inputs", include_str!("../perfx_worker/inputs.py")],
    ["caches", include_str!("../perfx_worker/caches.py")],
    ["batch", include_str!("../perfx_worker/batch.py")],
    ["first_call", include_str!("../perfx_worker/first_call.py")],
    ["lazy", include_str!("../perfx_worker/lazy.py")],
    ["caller", include_str!("../perfx_worker/caller.py")],
];
/// These import all the others, apart from the suites' modules.
const SERVER_MODULES: &[[&str; 2]] = &[
    ["worker", include_str!("../perfx_worker/worker.py")],
    ["server", include_str!("../perfx_worker/server.py")],
];

/// Returns the command for a worker that serves on `socket`, and dumps its stacks on `dump_signal`.
pub fn worker_command(env: &PythonEnv, runs_suites: bool, socket: RawFd, dump_signal: i32) -> Command {
    let mut command = as_the_user(&env.python);
    // `-B` keeps the user's folders free of bytecode files.
    command.args(["-B", "-c", LOADER, BOOTSTRAP]);
    command.args([socket.to_string(), dump_signal.to_string()]);
    command.args([MODULES, WORK_MODULES, SERVER_MODULES].concat().as_flattened());
    if runs_suites {
        command.args(SUITE_MODULES.as_flattened());
    }
    command.envs(env.variables.iter().cloned());
    if let Some(folder) = &env.folder {
        command.current_dir(folder);
    }
    command
}

/// Returns whether a line of one of Python's stack dumps is a frame of the worker's own code.
pub fn is_own_frame(line: &str) -> bool {
    line.starts_with("  File \"<perfx>") || line.starts_with("  File \"<string>\", line 1 in <module>")
}
