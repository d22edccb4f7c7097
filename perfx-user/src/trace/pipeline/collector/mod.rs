//! Takes each record through the stages after reading: correlate, symbolize and aggregate.
//!
//! This file defines the state of the [`Collector`]. Each submodule adds the methods for one job.

mod called_entry_points;
mod callees;
mod calls;
mod evidence;
mod inputs;

use std::time::Duration;

use perfx_common::calls::CallEvent;
use perfx_common::telemetry::marks::{MarkHeader, record};

pub use self::called_entry_points::CalledEntryPoints;
use super::aggregate::{Aggregates, ByTest, RecentEvents, runs_on_event_loop};
use super::call_logs::CallLogs;
use super::completed_call::CompletedCall;
use super::correlate::{Correlator, GreenletDetector, Interval, UneventfulCalls};
use super::fast_map::FastMap;
use super::inspect::{FinalCall, Inspector};
use super::memory_peaks::MemoryPeaks;
use super::metrics::MetricSet;
use super::records;
use super::registry_cache::RegistryCache;
use super::symbolize::Symbolizer;
use super::values::{CallValues, PendingValues};
use super::wall_clock::WallClock;
use crate::process::Pid;
use crate::trace::backend::{CallInProgress, RecordStream};
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::registry::{FunctionEntry, Registry};

/// What the pipeline is to do beside summing the calls.
#[derive(Clone, Copy, Default)]
// Each bool is an independent choice.
#[allow(clippy::struct_excessive_bools)]
pub struct CollectorOptions {
    /// The collector stops after this many calls.
    pub count: Option<u64>,
    pub slower_than: Option<Duration>,
    /// The timeline keeps this many of the latest calls and waits.
    pub timeline_capacity: usize,
    pub splits_by_test: bool,
    /// Whether perfx has chosen the functions.
    pub is_automatic: bool,
    /// Whether a launched script is traced, together with its own functions.
    pub covers_script: bool,
    pub has_callees: bool,
    /// Whether the engine has a helper. Only then are the routes read, and the sleeps of event loops reported.
    pub has_helper: bool,
    /// Whether the target's stacks may be read from outside.
    pub inspects: bool,
}

/// The state of the whole pipeline. When the trace is over, the result is built from it.
pub struct Collector {
    registry: RegistryCache,
    pub options: CollectorOptions,
    /// How many more calls to collect before `--count` is reached.
    remaining_calls: u64,
    pub wall_clock: WallClock,
    pub metrics: MetricSet,
    pub aggregates: Aggregates,
    pub timeline: RecentEvents,
    /// The calls of each pytest test. This is `None` unless the trace is split by test.
    pub by_test: Option<ByTest>,
    pub inspector: Inspector,
    /// When the ring buffer was last so full that the kernel programs may have dropped marks. This is
    /// `u64::MAX` while the reader works through such a backlog.
    pub(super) fell_behind_ns: u64,
    /// This stays empty unless perfx has chosen the functions.
    called: CalledEntryPoints,
    greenlets: GreenletDetector,
    correlator: Correlator,
    uneventful_calls: UneventfulCalls,
    values: PendingValues,
    /// The values of the calls that were in progress when the trace ended, by process and token.
    open_values: FastMap<(Pid, u64), CallValues>,
    logs: CallLogs,
    memory_peaks: MemoryPeaks,
}

impl Collector {
    pub fn new(registry: Registry, metrics: MetricSet, options: CollectorOptions) -> Self {
        let mut correlator = Correlator::new(Symbolizer::new(registry.clone()));
        correlator.sees_polls = options.has_helper;
        Self {
            correlator,
            registry: RegistryCache::new(registry),
            options,
            remaining_calls: options.count.unwrap_or(u64::MAX),
            wall_clock: WallClock::new(),
            metrics,
            aggregates: Aggregates::default(),
            timeline: RecentEvents::new(options.timeline_capacity),
            by_test: options.splits_by_test.then(ByTest::default),
            inspector: Inspector::default(),
            fell_behind_ns: 0,
            called: CalledEntryPoints::default(),
            greenlets: GreenletDetector::default(),
            uneventful_calls: UneventfulCalls::default(),
            values: PendingValues::default(),
            open_values: FastMap::default(),
            logs: CallLogs::default(),
            memory_peaks: MemoryPeaks::default(),
        }
    }

    pub fn symbolizer(&self) -> &Symbolizer {
        &self.correlator.symbolizer
    }

    pub(super) fn has_reached_count(&self) -> bool {
        self.remaining_calls == 0
    }

    /// Returns whether perfx has chosen the function, and it has turned out only to run the real units of work.
    pub fn is_superseded(&self, entry: &FunctionEntry) -> bool {
        self.called.supersede(entry)
    }

    /// Returns whether findings are drawn from the user's own callees.
    fn is_plain_script(&self) -> bool {
        self.options.covers_script && !self.called.has_any()
    }

    /// Samples the calls in progress and the event loops, as far as that is due.
    pub(super) fn inspect(&mut self, records: &dyn RecordStream) {
        if !self.options.inspects {
            return;
        }
        self.registry.refresh(&mut self.correlator.symbolizer);
        let is_plain_script = self.is_plain_script();
        let is_wanted = |call: &CallInProgress| match self.registry.functions.get(call.function.index()) {
            Some(entry) => !self.called.supersede(entry),
            None => {
                is_plain_script
                    && self
                        .aggregates
                        .callees
                        .get(call.function)
                        .is_some_and(|callee| callee.own_calls.is_some())
            }
        };
        let wanted_calls = || records.open_calls().into_iter().filter(is_wanted).collect();
        self.inspector.run(&self.registry, &mut self.correlator, wanted_calls);
    }

    /// Ends the trace, in which these calls are still open.
    pub fn finish(&mut self, open_calls: &[FinalCall]) {
        self.registry.refresh(&mut self.correlator.symbolizer);
        self.keep_open_values();
        for call in open_calls {
            self.note_called(call.function);
        }
        if self.options.inspects {
            self.inspector.finish(open_calls, &self.registry, &mut self.correlator);
        }
    }

    fn note_called(&mut self, function: FunctionId) {
        if self.options.is_automatic
            && let Some(entry) = self.registry.functions.get(function.index())
        {
            self.called.add(entry);
        }
    }

    /// Handles one record of any kind. If it completes a call, `on_call` gets the function's name
    /// and the call.
    pub(super) fn handle_record(&mut self, bytes: &[u8], on_call: impl FnOnce(&str, &CompletedCall)) {
        let Some(head) = records::parse::<MarkHeader>(bytes) else { return };
        self.registry.refresh(&mut self.correlator.symbolizer);
        match head.record {
            record::CALL => match records::parse::<CallEvent>(bytes) {
                Some(event) if event.is_callee() => self.handle_callee(&event),
                Some(event) => self.handle_call(event, on_call),
                None => {}
            },
            record::TEST => {
                if let Some(by_test) = &mut self.by_test {
                    by_test.handle_test_change(self.registry.process(ProcessKey(head.process)).pid, bytes);
                }
            }
            record::PAGE_FAULT => self.memory_peaks.add_fault(bytes, &mut self.correlator.symbolizer),
            record::VALUE => _ = self.values.add(bytes),
            record::EXCEPTION => _ = self.values.add_exception(bytes, &mut self.correlator.symbolizer),
            record::CALLEE => {
                let needs_stats = self.is_plain_script();
                self.aggregates.callees.introduce(bytes, needs_stats);
            }
            record::CALLEE_OFF => _ = self.aggregates.callees.switch_off(bytes),
            _ => {
                self.correlator.handle_mark(bytes, |interval| {
                    add_interval(interval, &self.registry, &mut self.aggregates, &mut self.timeline);
                });
            }
        }
    }
}

/// Adds a step or a wait that the correlator has found to the aggregate that keeps it.
fn add_interval(
    interval: Interval,
    registry: &RegistryCache,
    aggregates: &mut Aggregates,
    timeline: &mut RecentEvents,
) {
    match interval {
        Interval::Step(step) => {
            // Under the hook engine the target supplies the function's id, so it may be any value.
            if registry
                .functions
                .get(step.function.index())
                .is_some_and(|entry| runs_on_event_loop(entry.kind))
            {
                aggregates.function_mut(step.function).explained.add_step(&step);
            }
        }
        Interval::Wait(wait) => timeline.add_wait(&wait),
    }
}
