//! Takes each record through the stages after reading: correlate, symbolize and aggregate.

use std::time::Duration;

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::marks::{MarkHeader, record};
use perfx_results::model::explanation::Omission;

use super::aggregate::{Aggregates, ByTest, RecentEvents, runs_on_event_loop};
use super::completed_call::CompletedCall;
use super::correlate::{CallDetails, Correlator, GreenletDetector, Interval, UneventfulCalls, is_uneventful};
use super::metrics::MetricSet;
use super::records;
use super::registry_cache::RegistryCache;
use super::symbolize::Symbolizer;
use super::wall_clock::WallClock;
use crate::process::Pid;
use crate::trace::ids::ProcessKey;
use crate::trace::registry::Registry;

/// The state of the whole pipeline. When the trace is over, the result is built from it.
pub struct Collector {
    registry: RegistryCache,
    /// How many more calls to collect before `--count` is reached.
    remaining_calls: u64,
    pub slower_than: Option<Duration>,
    pub wall_clock: WallClock,
    pub metrics: MetricSet,
    pub aggregates: Aggregates,
    pub timeline: RecentEvents,
    /// The calls of each pytest test. This is `None` unless the trace is split by test.
    pub by_test: Option<ByTest>,
    /// When the ring buffer was last so full that the kernel programs may have dropped marks. This is
    /// `u64::MAX` while the reader works through such a backlog.
    pub(super) fell_behind_ns: u64,
    greenlets: GreenletDetector,
    correlator: Correlator,
    uneventful_calls: UneventfulCalls,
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
            registry: RegistryCache::new(registry),
            remaining_calls: count.unwrap_or(u64::MAX),
            slower_than,
            wall_clock: WallClock::new(),
            metrics,
            aggregates: Aggregates::default(),
            timeline: RecentEvents::default(),
            by_test: None,
            fell_behind_ns: 0,
            greenlets: GreenletDetector::default(),
            uneventful_calls: UneventfulCalls::default(),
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
        self.registry.refresh(&mut self.correlator.symbolizer);
        match head.record {
            record::CALL => {
                let Some(event) = records::parse::<CallEvent>(bytes) else { return };
                self.handle_call(event, on_call);
            }
            record::TEST => {
                if let Some(by_test) = &mut self.by_test {
                    by_test.handle_test_change(self.registry.process(ProcessKey(head.process)).pid, bytes);
                }
            }
            _ => {
                self.correlator.handle_mark(bytes, |interval| {
                    add_interval(interval, &self.registry, &mut self.aggregates, &mut self.timeline);
                });
            }
        }
    }

    fn handle_call(&mut self, mut event: CallEvent, on_call: impl FnOnce(&str, &CompletedCall)) {
        // Under the hook engine the target supplies the function's id, so it may be any value.
        let function = usize::from(event.function);
        if function >= self.registry.names.len() {
            return;
        }
        let process = self.registry.process(ProcessKey(event.process));
        let pid = process.pid;
        let on_interval = |interval: Interval| {
            add_interval(interval, &self.registry, &mut self.aggregates, &mut self.timeline);
        };
        let mut correlated;
        let mut omission = None;
        let mut details = if self.metrics.availability.explanations.is_err() {
            None
        } else if is_uneventful(&event) && !event.has(flag::MARKS_LOST | flag::WAIT_UNMARKED) {
            Some(self.uneventful_calls.finish_call(&event, on_interval))
        } else {
            correlated = self.correlator.finish_call(&event, on_interval);
            omission = self.omission(&event, pid, correlated.as_ref());
            if omission.is_some() { None } else { correlated.as_mut() }
        };
        if omission == Some(Omission::Greenlets) {
            // The kernel programs measured the whole thread, so the split includes the other greenlets' time.
            event.flags |= flag::WALL_TIME_ONLY;
        }
        if let Some(details) = &mut details {
            let has_unknown_size = details.telemetry.gpu.as_ref().is_some_and(|gpu| gpu.has_unknown_size);
            details.has_gpu_metrics = process.was_driver_probed_during(&event)
                && !has_unknown_size
                && !event.has(flag::NO_RESOURCES);
        }
        let call = CompletedCall {
            event: &event,
            pid,
            is_slow: self.slower_than.is_some_and(|limit| u128::from(event.wall_ns) > limit.as_nanos()),
            details: details.as_deref(),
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
        self.aggregates.add(&call, self.registry.kinds[function]);
        on_call(&self.registry.names[function], &call);
    }

    /// Returns why the call cannot be explained. Returns `None` if it can be, or if no details were expected
    /// for it.
    fn omission(&mut self, event: &CallEvent, pid: Pid, details: Option<&CallDetails>) -> Option<Omission> {
        if event.has(flag::WALL_TIME_ONLY) {
            return None;
        }
        // An engine that sees greenlet switches gives each greenlet a call stack other than 0.
        let mut can_switch_unseen =
            || event.call_stack == 0 && !event.has(flag::NATIVE) && self.greenlets.is_loaded_in(pid);
        match details {
            _ if event.has(flag::MARKS_LOST) => Some(Omission::FellBehind),
            _ if event.has(flag::WAIT_UNMARKED) => Some(Omission::OverBudget),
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
    registry: &RegistryCache,
    aggregates: &mut Aggregates,
    timeline: &mut RecentEvents,
) {
    match interval {
        Interval::Step(step) => {
            // Under the hook engine the target supplies the function's id, so it may be any value.
            if registry.kinds.get(step.function.index()).copied().is_some_and(runs_on_event_loop) {
                aggregates.function_mut(step.function).explained.add_step(&step);
            }
        }
        Interval::Wait(wait) => timeline.add_wait(&wait),
    }
}
