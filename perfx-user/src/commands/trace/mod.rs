//! `perfx trace` checks the request, traces a process, a cgroup or a launched command, and delivers the
//! result.

mod config;
mod outputs;
pub mod preflight;
mod sudo;
mod tracer;

use std::process::ExitCode;

use perfx_results::error::Result;
use perfx_results::model::{Ending, Warning};

use self::outputs::Outputs;
use self::tracer::Request;
use super::subject::{Subject, check_launch_output};
use crate::cli::TraceOptions;
use crate::trace::handshake::Handshake;

const STILL_RUNNING: &str = "perfx: the trace is over; waiting for the command, which goes on untraced";

pub fn run(options: &TraceOptions) -> Result<ExitCode> {
    let outcome = trace(options);
    if options.handshake
        && let Err(error) = &outcome
    {
        Handshake::Failed(error.cause.clone()).send();
    }
    outcome
}

/// Every kind of target takes these same steps. All that can be refused is refused before anything is armed.
fn trace(options: &TraceOptions) -> Result<ExitCode> {
    let (mut config, device_settings) = config::read(options)?;
    if options.target.launches() {
        // These checks come before sudo, so that the user is not asked for a password in vain.
        config.engine.check_blocks(&config.selection, None)?;
        check_launch_output(options.output.is_console(), options.output.path.as_deref())?;
        if sudo::is_used(options, &config) {
            return sudo::run_again(options);
        }
    }
    let mut subject = Subject::find(&options.target, options.raised_by)?;
    preflight::check_privileges(&config)?;
    let (destination, mut outputs) = Outputs::open(options, subject.name(), subject.container())?;
    let scope = subject.scope(config.follows_children)?;
    if config.is_automatic {
        outputs.choice = config::choose(&mut config, scope.as_ref())?;
    }
    if let Some(scope) = &scope {
        preflight::check(config.engine, &config.selection, scope, options.export.is_any())?;
    }
    config::announce_redactions(&config);

    let request = Request { options, config: &config, device_settings };
    let traced = request.trace(subject.target()?, outputs);
    let reported = traced.and_then(|mut traced| {
        let summary = &mut traced.summary;
        let target = subject.describe(&mut summary.ending, summary.root_exit, summary.first_process.take());
        if options.target.pid.is_some() && summary.ending == Ending::TargetExit {
            summary.warnings.insert(0, Warning::ProcessEnded { pid: target.pid, exit: summary.root_exit });
        }
        let matched = preflight::check_all_matched(
            &config.selection,
            &traced.registry.lock().functions,
            subject.group(),
        );
        request.deliver(traced, target, destination).and(matched)
    });
    subject.finish(reported, STILL_RUNNING).map(|()| ExitCode::SUCCESS)
}
