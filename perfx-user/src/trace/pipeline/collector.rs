//! Takes each record through the stages after reading: correlate, symbolize and aggregate.

use std::time::Duration;

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::marks::{MarkHeader, record};
use perfx_results::model::explanation::Omission;

use super::aggregate::{Aggregates, ByTest, RecentEvents, runs_on_event_loop};
use super::completed_call::CompletedCall;
use super::correlate::{CallDetails, Correlator, GreenletDetector, Interval};
use super::metrics::MetricSet;
use super::records;
use super::symbolize::Symbolizer;
use super::wall_clock::WallClock;
use crate::cpython::CodeKind;
use crate::process::Pid;
use crate::trace::ids::ProcessKey;
use crate::trace::registry::{Registry, RegistryState};

/// The state of the whole pipeline. When the trace is over, the result is built from it.
pub struct Collector {
    registry: Registry,
    functions: FunctionCache,
    /// How many more calls to collect before `--count` is reached.
    remaining_calls: u64,
    pub slower_than: Option<Duration>,
    pub wall_clock: WallClock,
    pub metrics: MetricSet,
    pub aggregates: Aggregates,
    pub timeline: RecentEvents,
    /// The calls of each pytest test. This is `None` unless the trace is split by test.
    pub by_test: Option<ByTest>,
    /// When the ring buffer was last so full that the kernel programs may have dropped marks.
    pub(super) fell_behind_ns: u64,
    greenlets: GreenletDetector,
    correlator: Correlator,
}

/// A copy of what the collector needs from the registry, indexed by function number. The copy lets the
/// collector release the registry's lock before it calls the observer, which may block.
#[derive(Default)]
struct FunctionCache {
    names: Vec<String>,
    kinds: Vec<Option<CodeKind>>,
    /// How many selectors had matched when the copy was made.
    matched_selectors: usize,
}

impl FunctionCache {
    /// Copies the registry again if it has changed, and tells the symbolizer of the traced files.
    fn refresh(&mut self, registry: &RegistryState, symbolizer: &mut Symbolizer) {
        // A block has its entry before it is found, so the number of entries alone would not show that it has
        // been found. The number of matched selectors does.
        if registry.functions.entries.len() == self.names.len()
            && registry.functions.matched.len() == self.matched_selectors
        {
            return;
        }
        let new_entries = &registry.functions.entries[self.names.len()..];
        self.names.extend(new_entries.iter().map(|entry| entry.name.clone()));
        self.kinds = registry.functions.entries.iter().map(|entry| entry.kind).collect();
        self.matched_selectors = registry.functions.matched.len();
        for entry in &registry.functions.entries {
            symbolizer.add_traced_file(&entry.file);
        }
    }
}

impl Collector {
    /// Creates a collector that stops after `count` calls, if that is given.
    pub fn new(
        registry: Registry,
        metrics: MetricSet,
        count: Option<u64>,
        slower_than: Option<Duration>,
    ) -> Self {
        Self {
            correlator: Correlator::new(Symbolizer::new(registry.clone())),
            registry,
            functions: FunctionCache::default(),
            remaining_calls: count.unwrap_or(u64::MAX),
            slower_than,
            wall_clock: WallClock::new(),
            metrics,
            aggregates: Aggregates::default(),
            timeline: RecentEvents::default(),
            by_test: None,
            fell_behind_ns: 0,
            greenlets: GreenletDetector::default(),
        }
    }

    pub fn split_by_test(self, is_wanted: bool) -> Self {
        Self { by_test: is_wanted.then(ByTest::default), ..self }
    }

    /// Keeps the latest `capacity` calls and waits for the timeline.
    pub fn with_timeline(self, capacity: usize) -> Self {
        Self { timeline: RecentEvents::new(capacity), ..self }
    }

    pub fn symbolizer(&self) -> &Symbolizer {
        &self.correlator.symbolizer
    }

    pub(super) fn has_reached_count(&self) -> bool {
        self.remaining_calls == 0
    }

    /// Handles one record of any kind. If it completes a call, `on_call` gets the function's name
    /// and the call.
    pub(super) fn handle_record(&mut self, bytes: &[u8], on_call: impl FnOnce(&str, &CompletedCall)) {
        let Some(head) = records::parse::<MarkHeader>(bytes) else { return };
        let registry = self.registry.lock();
        self.functions.refresh(&registry, &mut self.correlator.symbolizer);
        match head.record {
            record::CALL => {
                let Some(event) = records::parse::<CallEvent>(bytes) else { return };
                let pid = registry.pids.get(ProcessKey(event.process));
                let end_ns = event.start_ns + event.wall_ns;
                let was_driver_probed =
                    registry.drivers.covers(ProcessKey(event.process), event.start_ns, end_ns);
                drop(registry);
                self.handle_call(event, pid, was_driver_probed, on_call);
            }
            record::TEST => {
                if let Some(by_test) = &mut self.by_test {
                    by_test.handle_test_change(registry.pids.get(ProcessKey(head.process)), bytes);
                }
            }
            _ => {
                drop(registry);
                self.correlator.handle_mark(bytes, |interval| {
                    add_interval(interval, &self.functions, &mut self.aggregates, &mut self.timeline);
                });
            }
        }
    }

    fn handle_call(
        &mut self,
        mut event: CallEvent,
        pid: Pid,
        was_driver_probed: bool,
        on_call: impl FnOnce(&str, &CompletedCall),
    ) {
        // Under the hook engine the target supplies the function's id, so it may be any value.
        let function = usize::from(event.function);
        if function >= self.functions.names.len() {
            return;
        }
        let mut details = None;
        if self.metrics.availability.explanations.is_ok() {
            details = self.correlator.finish_call(&event, |interval| {
                add_interval(interval, &self.functions, &mut self.aggregates, &mut self.timeline);
            });
        }
        let omission = self.omission(&event, pid, details.as_ref());
        if omission.is_some() {
            details = None;
        }
        if omission == Some(Omission::Greenlets) {
            // The kernel programs measured the whole thread, so the split includes the other greenlets' time.
            event.flags |= flag::WALL_TIME_ONLY;
        }
        if let Some(details) = &mut details {
            let has_unknown_size = details.telemetry.gpu.as_ref().is_some_and(|gpu| gpu.has_unknown_size);
            details.has_gpu_metrics = was_driver_probed && !has_unknown_size;
        }
        let call = CompletedCall {
            event: &event,
            pid,
            is_slow: self.slower_than.is_some_and(|limit| Duration::from_nanos(event.wall_ns) > limit),
            details: details.as_ref(),
            omission,
            metrics: &self.metrics,
            symbolizer: &self.correlator.symbolizer,
            wall_clock: self.wall_clock,
        };
        self.remaining_calls -= 1;
        self.timeline.add_call(&event);
        if let Some(by_test) = &mut self.by_test {
            by_test.add(&event, pid);
        }
        self.aggregates.add(&call, self.functions.kinds[function]);
        on_call(&self.functions.names[function], &call);
    }

    /// Returns why the call cannot be explained. Returns `None` if it can be, or if no details were expected
    /// for it.
    fn omission(&mut self, event: &CallEvent, pid: Pid, details: Option<&CallDetails>) -> Option<Omission> {
        if event.has(flag::WALL_TIME_ONLY) || self.metrics.availability.explanations.is_err() {
            return None;
        }
        // An engine that sees greenlet switches gives each greenlet a call stack other than 0.
        let mut can_switch_unseen =
            || event.call_stack == 0 && !event.has(flag::NATIVE) && self.greenlets.is_loaded_in(pid);
        match details {
            Some(details) if details.telemetry.may_have_switched_greenlets && can_switch_unseen() => {
                Some(Omission::Greenlets)
            }
            Some(_) => None,
            None if event.start_ns <= self.fell_behind_ns => Some(Omission::FellBehind),
            None if event.start_ns <= self.correlator.last_eviction_ns => Some(Omission::NoRoom),
            None if can_switch_unseen() => Some(Omission::Greenlets),
            None => Some(Omission::Unknown),
        }
    }
}

/// Adds a step or a wait that the correlator has found to the aggregate that keeps it.
fn add_interval(
    interval: Interval,
    functions: &FunctionCache,
    aggregates: &mut Aggregates,
    timeline: &mut RecentEvents,
) {
    match interval {
        Interval::Step(step) => {
            // Under the hook engine the target supplies the function's id, so it may be any value.
            if functions.kinds.get(step.function.index()).copied().is_some_and(runs_on_event_loop) {
                aggregates.function_mut(step.function).explained.add_step(&step);
            }
        }
        Interval::Wait(wait) => timeline.add_wait(&wait),
    }
}
