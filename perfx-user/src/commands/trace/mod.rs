//! `perfx trace` checks the request, traces a process, a cgroup or a launched command, and delivers the
//! result.

mod config;
mod launched;
mod outputs;
pub mod preflight;
mod subject;
mod tracer;

use std::process::ExitCode;

use perfx_results::error::Result;

use self::outputs::Outputs;
use self::subject::Subject;
use self::tracer::Request;
use crate::cli::TraceOptions;
use crate::trace::handshake::Handshake;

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
    if options.launches() {
        launched::check(options, &config)?;
        if launched::uses_sudo(options, &config) {
            return launched::run_again_with_sudo(options);
        }
    }
    let mut subject = Subject::find(options)?;
    preflight::check_privileges(&config)?;
    let (destination, outputs) = Outputs::open(options, subject.name(), subject.container())?;
    let scope = subject.scope(config.follows_children)?;
    if config.is_automatic {
        config::choose(&mut config, scope.as_ref())?;
    }
    if let Some(scope) = &scope {
        preflight::check(config.engine, &config.selection, scope, options.export.is_any())?;
    }

    let request = Request { options, config: &config, device_settings };
    let traced = request.trace(subject.target()?, outputs);
    let reported = traced.and_then(|mut traced| {
        let target = subject.describe(&mut traced.summary);
        let matched = preflight::check_all_matched(
            &config.selection,
            &traced.registry.lock().functions,
            subject.group(),
        );
        request.deliver(traced, target, destination).and(matched)
    });
    subject.finish(reported).map(|()| ExitCode::SUCCESS)
}
