//! Decides whether a launched command's tracer runs under sudo, and starts it there.

use std::process::ExitCode;

use perfx_results::error::Result;

use super::outputs;
use crate::cli::TraceOptions;
use crate::export::otlp;
use crate::launch::sudo;
use crate::store::Store;
use crate::trace::config::TraceConfig;
use crate::trace::privileges;

/// Returns whether the tracer is to run under sudo. The user is asked for a password only if the trace is
/// impossible without root.
pub fn is_used(options: &TraceOptions, config: &TraceConfig) -> bool {
    let lacks_root = options.raised_by.is_none()
        && !privileges::is_administrator()
        && !rustix::process::geteuid().is_root();
    lacks_root && (config.engine.needs_bpf(&config.selection) || sudo::needs_no_password())
}

/// Has a second perfx do the tracing as root, while this one launches the command as the user.
pub fn run_again(options: &TraceOptions) -> Result<ExitCode> {
    // The output files are opened as the user first, so that the perfx that runs as root writes nowhere that
    // the user could not.
    outputs::open_files(options)?;
    let variables = options.export.otlp.is_some().then(otlp::variables);
    sudo::raise(Store::locate(None).path(), &options.target.command, variables.as_ref())
}
