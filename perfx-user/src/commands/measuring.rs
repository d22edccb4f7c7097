//! What the commands that call a function have in common.

use perfx_results::analysis::benchmark::{self, SWITCHED_OFF};
use perfx_results::error::Result;
use perfx_results::model::Measured;
use perfx_results::model::run::{Figures, Input, Measurement, Run, TIMER};
use serde::Deserialize;
use serde_json::Value;

use crate::benchmark::rounds::{Plan, Side};
use crate::benchmark::subject::{Subject, find_python};
use crate::benchmark::worker::{Batch, Loaded, Worker};
use crate::benchmark::{scratch, tracing};
use crate::cli::measuring::{KeepingOptions, SubjectOptions, TimingOptions};
use crate::config::{Config, Settings, Switch};
use crate::devices::{Monitor, Readings};
use crate::process::{Pid, Process};
use crate::store::runs::Store;
use crate::sys::clock::monotonic_ns;
use crate::sys::signals;

/// What the pass under the tracer gives, if it cannot be made.
const TELEMETRY_KEYS: [&str; 7] =
    ["runqueue_ns", "blocked_ns", "context_switches", "page_faults", "cycles", "instructions", "ipc"];
/// The benchmark has its own, or they are not sums over the calls.
const NOT_TAKEN: [&str; 6] = ["wall_ns", "self_ns", "execution_ns", "cpu_ns", "rss_bytes", "longest_step_ns"];

/// `flags` come before the configuration.
pub fn prepare(options: &SubjectOptions, flags: Settings) -> Result<(Subject, Settings)> {
    let config = Config::nearest()?;
    let subject = Subject {
        name: options.function.clone(),
        python: find_python(options.python.as_deref()),
        setup: options.setup.join("\n"),
        has_fresh_arguments: options.fresh_args,
        timeout: options.timeout,
        unrepeatable: config.unrepeatable(),
        ..Subject::default()
    };
    let settings = flags.or(config.of(&subject.dotted()));
    scratch::remove_leftovers();
    signals::catch_interruptions();
    Ok((subject, settings))
}

pub fn prepare_timing(options: &TimingOptions, more_flags: Settings) -> Result<(Subject, Settings, Plan)> {
    let (subject, settings) = prepare(&options.subject, options.settings().or(more_flags))?;
    let plan = Plan {
        warmup: settings.warmup.unwrap_or(5) as usize,
        iterations: settings.iterations.unwrap_or(30) as usize,
        processes: options.processes.map(|processes| processes as usize),
        measures_memory: settings.memory != Some(Switch::Off),
        measures_gpu: settings.gpu != Some(Switch::Off),
    };
    Ok((Subject { arguments: options.args.clone(), ..subject }, settings, plan))
}

/// Reads the devices while a function is timed.
pub struct Watched {
    monitor: Monitor,
    since_ns: u64,
}

impl Watched {
    pub fn start(options: &KeepingOptions, settings: Settings) -> Self {
        let workers = Box::new(|| Process::open(Pid::own()).map(|own| own.children()).unwrap_or_default());
        Self {
            monitor: Monitor::start(&options.devices.plugins, settings, workers),
            since_ns: monotonic_ns(),
        }
    }

    /// The warnings, having put the readings in `run`.
    pub fn finish(self, run: &mut Run) -> Vec<String> {
        let Readings { devices, warnings } = self.monitor.finish(self.since_ns..monotonic_ns());
        run.devices = devices;
        warnings
    }
}

pub fn measurement(
    subject: &Subject,
    loaded: &Loaded,
    kind: &str,
    calls: u64,
    metrics: Figures,
) -> Measurement {
    let (name, file, kind) = (subject.dotted(), loaded.file.clone(), kind.to_owned());
    Measurement {
        name,
        file,
        line: loaded.line,
        code_digest: loaded.digest.clone(),
        kind,
        engine: TIMER.to_owned(),
        calls,
        coverage: 1.0,
        metrics,
        ..Measurement::default()
    }
}

/// Adds the side's function to the result, with what may have spoilt it.
pub fn add_side(run: &mut Run, mut side: Side, (settings, plan): (Settings, Plan), took_turns: bool) {
    let Subject { setup, arguments, has_fresh_arguments, .. } = side.subject.clone();
    let input = Input {
        setup,
        args: arguments,
        fresh_args: has_fresh_arguments,
        warmup: plan.warmup as u64,
        loop_ns: side.loop_ns,
    };
    side.samples
        .iter_mut()
        .filter(|_| settings.cpu == Some(Switch::Off))
        .for_each(|process| process.cpu_ns.clear());
    let (metrics, summary) = (benchmark::metrics(&side.samples), benchmark::summary(input, side.samples));
    let mut function = measurement(
        &side.subject,
        &side.loaded,
        &side.first.kind,
        summary.iterations * side.batch.calls,
        metrics,
    );
    let changes_input = (side.first.changes_input && !has_fresh_arguments)
        .then(|| format!("{} changes or uses up its arguments, so later calls get other input than the first. Give --fresh-args", function.name));
    for warning in changes_input.into_iter().chain(benchmark::spoilers(&function.name, &summary, took_turns))
    {
        run.warnings.extend((!run.warnings.contains(&warning)).then_some(warning));
    }
    function.benchmark = Some(summary);
    run.functions.push(function);
}

/// The traced batches, or why there are none.
pub fn trace(
    worker: &mut Worker,
    batch: &Batch,
    options: &KeepingOptions,
    settings: Settings,
) -> Result<std::result::Result<Value, String>> {
    match () {
        () if options.timing_only => Ok(Err(crate::trace::backend::bpf::telemetry::TIMING_ONLY.to_owned())),
        () if settings.cpu == Some(Switch::Off) => Ok(Err(SWITCHED_OFF.to_owned())),
        () => Ok(tracing::telemetry(worker, batch, settings.gpu != Some(Switch::Off))?),
    }
}

/// Each traced call was a batch of `calls`.
pub fn add_telemetry(function: &mut Measurement, traced: std::result::Result<Value, String>, calls: u64) {
    match traced.and_then(|traced| Measurement::deserialize(&traced).map_err(|error| error.to_string())) {
        Ok(Measurement { metrics, bottleneck, explanation, .. }) => {
            let taken = metrics.0.into_iter().filter(|(key, _)| !NOT_TAKEN.contains(&&**key));
            function.metrics.0.extend(taken.map(|(key, figure)| match figure {
                Measured::Value(values) if key != "ipc" => {
                    (key, Measured::Value(values.divided(calls as f64)))
                }
                other => (key, other),
            }));
            (function.bottleneck, function.explanation) = (bottleneck, explanation);
            if let Some(Measured::Value(explanation)) = &mut function.explanation {
                explanation.calls *= calls;
                explanation.slow_vs_typical = Measured::unavailable("the calls were traced in batches");
                explanation.blocking_steps = None;
            }
        }
        Err(reason) => {
            function.metrics.0.extend(TELEMETRY_KEYS.map(|key| (key.into(), Measured::unavailable(&reason))));
            function.bottleneck = Some(perfx_results::analysis::bottleneck::unknown(format!(
                "kernel telemetry, since {reason}"
            )));
            function.explanation = Some(Measured::unavailable(&reason));
        }
    }
}

pub fn keep(run: &Run, options: &KeepingOptions) {
    if !options.no_save {
        Store::locate(None).keep(run);
    }
}
