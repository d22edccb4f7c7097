//! Connects the backend, the engine, the session and the pipeline for one trace, and delivers its result.

use std::sync::Arc;

use perfx_host::config::Settings;
use perfx_results::error::{Context, ErrorKind, Result};
use perfx_results::model::{self, Report};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

use super::outputs::{Observers, Outputs};
use crate::cli::TraceOptions;
use crate::devices::{Monitor, Readings};
use crate::output::{Destination, stderr};
use crate::store::Store;
use crate::trace::backend::bpf::adapter::BpfBackend;
use crate::trace::backend::unprivileged::UnprivilegedBackend;
use crate::trace::backend::{Backend, CounterName};
use crate::trace::config::{CalleeMode, TraceConfig};
use crate::trace::diagnostics::Diagnostics;
use crate::trace::engines::EngineContext;
use crate::trace::function_set::FunctionSet;
use crate::trace::pipeline::inspect::FinalCall;
use crate::trace::pipeline::metrics::MetricSet;
use crate::trace::pipeline::read::RingReader;
use crate::trace::pipeline::{Collector, CollectorOptions};
use crate::trace::probes::gpu_drivers;
use crate::trace::recorder::{Recorder, ReplayOptions, TickSource};
use crate::trace::registry::Registry;
use crate::trace::result::TraceInputs;
use crate::trace::session::{self, Controls, OpenCall, SessionContext, SessionSummary, SharedStatus, Target};
use crate::tui::SuspendHandle;

pub struct Request<'a> {
    pub options: &'a TraceOptions,
    pub config: &'a TraceConfig,
    pub device_settings: Settings,
}

/// All that a trace has gathered.
pub struct FinishedTrace {
    pub summary: SessionSummary,
    pub registry: Registry,
    reader: RingReader<Observers>,
    devices: Readings,
    has_bpf: bool,
}

impl Request<'_> {
    /// Runs the session on this thread and the pipeline on another, so that slow output cannot stall the
    /// session.
    pub fn trace(&self, target: Target, outputs: Outputs) -> Result<FinishedTrace> {
        let Self { options, config, device_settings } = *self;
        let session_runtime = new_runtime()?;
        let reader_runtime = new_runtime()?;
        let started = StartedBackend::start(config)?;
        let (backend, bpf): (&dyn Backend, _) = match &started {
            StartedBackend::Bpf(bpf) => (&**bpf, Some(&**bpf)),
            StartedBackend::Unprivileged(unprivileged) => (unprivileged, None),
        };
        let recorder = config.engine.capabilities().has_helper.then(|| Recorder::new(TickSource::detect()));
        let (diagnostics, messages) = Diagnostics::new();
        if let StartedBackend::Unprivileged(unprivileged) = &started {
            diagnostics.say(format!("perfx: running without eBPF; {}", unprivileged.what_root_adds()));
        }
        let functions = FunctionSet::new(&config.selection, &diagnostics);
        let registry = functions.registry.clone();
        let drivers = gpu_drivers::availability(backend, &config.selection, config.probes_gpu);
        registry.lock().drivers.obstacle = drivers.err().map(str::to_owned);
        let engines = config.engine.start(EngineContext {
            backend,
            bpf,
            recorder: recorder.as_ref(),
            splits_by_test: config.splits_by_test,
            callees: config.callees,
            functions: &functions,
            diagnostics: &diagnostics,
            follows_children: config.follows_children,
            probes_gpu_drivers: drivers.is_ok(),
        })?;
        let context = SessionContext {
            config,
            backend,
            recorder: recorder.as_ref(),
            engines: &*engines,
            functions: &functions,
            diagnostics: &diagnostics,
            probes_gpu_drivers: drivers.is_ok(),
        };

        let for_devices = registry.clone();
        let working_pids = Box::new(move || for_devices.lock().pids_with_functions.iter().copied().collect());
        let device_monitor = Monitor::start(&options.devices.plugins, device_settings, working_pids);

        let status = SharedStatus::default();
        let terminal = SuspendHandle::default();
        let observer = outputs.start(options, context, &status, &terminal)?;
        let enough_calls = Arc::new(Notify::new());
        let controls = Controls {
            enough_calls: &enough_calls,
            status: observer.reads_status().then_some(&status),
            suspend: &|| terminal.suspend(),
        };
        let metrics = MetricSet::new(backend.availability().clone());
        let collector = Collector::new(registry.clone(), metrics, self.collector_options());
        let mut records = backend.take_records()?;
        if let Some(recorder) = &recorder {
            let explains = backend.availability().explanations.is_ok();
            records = Box::new(recorder.replay(
                records,
                ReplayOptions {
                    explains,
                    keeps_order: config.splits_by_test,
                    chosen_functions: config.is_automatic.then(|| registry.clone()),
                },
            ));
        }
        let reading = RingReader { records, collector, observer }.run(messages, Arc::clone(&enough_calls));
        let reader_thread = std::thread::Builder::new()
            .spawn(move || reader_runtime.block_on(reading))
            .or_fail("start reading the calls")?;

        let summary = session_runtime.block_on(session::run(context, target, controls));
        diagnostics.close();
        let mut reader = reader_thread
            .join()
            .map_err(|_| "the thread that reads them crashed")
            .or_fail("collect the calls")?;
        reader.observer.live.close();
        let mut summary = summary?;
        if let Some(recorder) = &recorder {
            summary.add_replayed(&recorder.totals(), &registry.lock().pids);
        }
        reader.collector.finish(&final_calls(&summary));
        Ok(FinishedTrace {
            devices: device_monitor.finish(summary.span()),
            summary,
            registry,
            reader,
            has_bpf: bpf.is_some(),
        })
    }

    fn collector_options(&self) -> CollectorOptions {
        let Self { options, config, .. } = *self;
        CollectorOptions {
            count: config.count,
            slower_than: config.slower_than,
            timeline_capacity: options.output.timeline_capacity(),
            splits_by_test: config.splits_by_test,
            is_automatic: config.is_automatic,
            covers_script: config.selection.covers_script,
            has_callees: config.callees != CalleeMode::None,
            has_helper: config.engine.capabilities().has_helper,
            inspects: config.counters.is_some(),
        }
    }

    /// Builds the result, keeps it in the store, and writes it out.
    pub fn deliver(
        &self,
        traced: FinishedTrace,
        target: model::Target,
        destination: Destination,
    ) -> Result<()> {
        let Self { options, config, .. } = *self;
        let FinishedTrace { summary, registry, reader, devices, has_bpf } = traced;
        let (logged, export_warnings) = reader.observer.finish();
        let inputs = TraceInputs {
            engine: config.engine,
            has_bpf,
            registry: &registry.lock(),
            collector: &reader.collector,
            summary: &summary,
            budget: config.max_overhead,
            devices: &devices.devices,
        };
        let mut trace = inputs.result(target, summary.ending);
        trace.devices = devices.devices;
        trace.warnings.extend(devices.warnings);
        trace.warnings.extend(export_warnings);
        // A result with no function is not written, since it could pass for a good one. The caller reports
        // which selector never matched.
        if trace.functions.is_empty() {
            return logged;
        }
        let report = Report::Trace(trace);
        if !options.no_save {
            Store::locate(options.store.as_deref()).save(&report);
        }
        // A report on the console shows its warnings itself.
        if options.output.path.is_some() || !options.output.is_console() {
            report.warnings().iter().for_each(|warning| stderr::warn(warning));
        }
        let delivered = options.output.render(&report).and_then(|bytes| destination.deliver(bytes));
        // A full disk can fail both the result and the `--calls` file, and only the result's error is
        // returned. The other is printed here, so that the user does not take an old `--calls` file for this
        // trace's.
        if let (Err(_), Err(error)) = (&delivered, &logged) {
            stderr::report(error);
        }
        delivered.and(logged)
    }
}

/// Lists the open calls that the result will show.
fn final_calls(summary: &SessionSummary) -> Vec<FinalCall> {
    let open = summary.stats.functions.values().flat_map(|function| &function.open_calls);
    open.map(|&OpenCall { function, pid, frame, age_ns, is_lower_bound, .. }| FinalCall {
        function,
        pid,
        frame,
        age_ns,
        is_lower_bound,
    })
    .collect()
}

enum StartedBackend {
    Bpf(Box<BpfBackend>),
    Unprivileged(UnprivilegedBackend),
}

impl StartedBackend {
    /// Starts the backend with eBPF. If the kernel refuses that, the trace does without where it can.
    fn start(config: &TraceConfig) -> Result<Self> {
        let TraceConfig { engine, selection, counters, .. } = config;
        match BpfBackend::start(&engine.requirements(selection, counters.as_deref())) {
            Err(refusal) if refusal.kind == ErrorKind::MissingPrivilege && !engine.needs_bpf(selection) => {
                tracing::debug!("going on without eBPF: {refusal}");
                let counters = counters.clone().unwrap_or_else(CounterName::defaults);
                UnprivilegedBackend::start(&counters).map(Self::Unprivileged)
            }
            started => Ok(Self::Bpf(Box::new(started?))),
        }
    }
}

fn new_runtime() -> Result<Runtime> {
    Builder::new_current_thread().enable_all().build().or_fail("start the trace")
}
