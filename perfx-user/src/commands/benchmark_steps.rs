//! The steps that `benchmark`, `baseline`, `complexity` and `overhead` share: reading the devices, filling in
//! the result and storing it. Among them is the *pass under the tracer*, in which perfx traces some extra
//! batches of calls after the timing, to get their telemetry.

use perfx_results::analysis::benchmark::SWITCHED_OFF;
use perfx_results::analysis::bottleneck;
use perfx_results::error::Result;

use perfx_results::model::explanation::{Bottleneck, Explanation};
use perfx_results::model::run::{Run, TimedFunction};
use perfx_results::model::{Measured, MetricMap, Report, WarningList};
use serde::Deserialize;

use crate::benchmark::worker::{Batch, Worker};
use crate::benchmark::{BenchmarkConfig, child_trace, temp_dir};
use crate::cli::RecordingOptions;
use crate::devices::Monitor;
use crate::process::{Pid, Process};
use crate::store::Store;
use crate::sys::clock::monotonic_ns;
use crate::sys::signals;
use crate::trace::backend::bpf::telemetry::TIMING_ONLY;

/// These metrics are marked as unavailable if there is no pass under the tracer.
const TELEMETRY_KEYS: [&str; 7] =
    ["runqueue_ns", "blocked_ns", "context_switches", "page_faults", "cycles", "instructions", "ipc"];
/// These metrics are not taken from the pass under the tracer. Either the benchmark measures them itself, or
/// they are not sums over a batch's calls, and so cannot be divided by the number of calls.
const KEYS_NOT_TAKEN: [&str; 6] =
    ["wall_ns", "self_ns", "execution_ns", "cpu_ns", "rss_bytes", "longest_step_ns"];

/// Does what must be done before the first worker starts.
pub fn prepare_for_workers() {
    temp_dir::remove_leftovers();
    signals::catch_interruptions();
}

/// Reads the devices while a function is timed.
pub struct DeviceRecorder {
    monitor: Monitor,
    since_ns: u64,
}

impl DeviceRecorder {
    pub fn start(options: &RecordingOptions, config: &BenchmarkConfig) -> Self {
        let workers = Box::new(|| Process::open(Pid::own()).map(|own| own.children()).unwrap_or_default());
        Self {
            monitor: Monitor::start(&options.devices.plugins, config.device_settings, workers),
            since_ns: monotonic_ns(),
        }
    }

    /// Puts the readings in `run`, and returns the warnings about them.
    pub fn finish(self, run: &mut Run) -> WarningList {
        let readings = self.monitor.finish(self.since_ns..monotonic_ns());
        run.devices = readings.devices;
        readings.warnings.into_iter().collect()
    }
}

/// What a benchmark takes from its pass under the tracer, in which each batch counts as one call.
#[derive(Deserialize)]
pub struct TracedBatches {
    metrics: MetricMap,
    bottleneck: Option<Bottleneck>,
    explanation: Option<Measured<Explanation>>,
}

/// Runs some more batches under the tracer, unless that is switched off or impossible.
pub fn trace_batches(
    worker: &mut Worker,
    batch: &Batch,
    options: &RecordingOptions,
    config: &BenchmarkConfig,
) -> Result<Measured<TracedBatches>> {
    if options.timing_only {
        return Ok(Measured::unavailable(TIMING_ONLY));
    }
    if !config.plan.measures_cpu {
        return Ok(Measured::unavailable(SWITCHED_OFF));
    }
    let function = child_trace::trace_batches(worker, batch, config.plan.measures_gpu)?;
    Ok(function.and_then(|json| TracedBatches::deserialize(&json).map_err(|error| error.to_string())).into())
}

/// Adds what the pass under the tracer found to a timed function, scaled to one call.
pub fn add_telemetry(function: &mut TimedFunction, traced: Measured<TracedBatches>, batch: &Batch) {
    let calls_per_batch = batch.calls_per_loop();
    let mut traced = match traced {
        Measured::Value(traced) => traced,
        Measured::Unavailable { unavailable: reason } => {
            tracing::debug!("there is no pass under the tracer, since {reason}");
            function.metrics.0.extend(TELEMETRY_KEYS.map(|key| (key.into(), Measured::unavailable(&reason))));
            function.bottleneck = Some(bottleneck::unknown(format!("kernel telemetry, since {reason}")));
            function.explanation = Some(Measured::unavailable(&reason));
            return;
        }
    };
    for (key, metric) in traced.metrics.0 {
        if KEYS_NOT_TAKEN.contains(&key.as_ref()) {
            continue;
        }
        // Instructions per cycle is a ratio, which is the same for a batch and for one call.
        let for_one_call =
            if key == "ipc" { metric } else { metric.map(|values| values.divided(calls_per_batch as f64)) };
        function.metrics.0.push((key, for_one_call));
    }
    if let Some(Measured::Value(explanation)) = &mut traced.explanation {
        explanation.calls *= calls_per_batch;
        explanation.slow_vs_typical = Measured::unavailable("the calls were traced in batches");
        explanation.blocking_steps = None;
    }
    function.bottleneck = traced.bottleneck;
    function.explanation = traced.explanation;
}

/// Stores the result, unless `--no-save` was given.
pub fn save(report: &Report, options: &RecordingOptions) {
    if !options.no_save {
        Store::locate(None).save(report);
    }
}
