//! Takes each record through the stages after reading: correlate, symbolize and aggregate.

use std::time::Duration;

use perfx_common::calls::{CallEvent, flag};
use perfx_common::hook::FIRST_CALLEE;
use perfx_common::telemetry::marks::{MarkHeader, record};
use perfx_results::model::explanation::Omission;

use super::aggregate::{Aggregates, ByTest, RecentEvents, runs_on_event_loop};
use super::attribution::{add_to_flame_graph, times_of};
use super::call_logs::CallLogs;
use super::completed_call::CompletedCall;
use super::correlate::{CallDetails, Correlator, GreenletDetector, Interval, UneventfulCalls, is_uneventful};
use super::group_keys::{GroupLabel, PendingValues, Values};
use super::inspect::{FinalCall, Inspector, SampledCall};
use super::metrics::MetricSet;
use super::records;
use super::registry_cache::RegistryCache;
use super::symbolize::{Symbolizer, ViewId};
use super::wall_clock::WallClock;
use crate::cpython::selection::SelectorId;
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
    /// Whether a helper reads the route of each request.
    pub has_values: bool,
    /// Whether the target's stacks may be read from outside.
    pub inspects: bool,
}

/// The kinds of function that can be a program's unit of work. Once one has been called, the earlier kinds are
/// only the code that runs it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    #[default]
    Script,
    Server,
    Framework,
}

impl Rank {
    pub fn of(entry: &FunctionEntry) -> Option<Self> {
        match entry.entry_point {
            Some(row) => Some(if row.is_server { Self::Server } else { Self::Framework }),
            None => (entry.selector_id == SelectorId::Script).then_some(Self::Script),
        }
    }
}

/// The state of the whole pipeline. When the trace is over, the result is built from it.
pub struct Collector {
    pub(super) registry: RegistryCache,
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
    /// The highest rank of a function that has been called, if perfx has chosen the functions.
    highest_rank: Rank,
    greenlets: GreenletDetector,
    correlator: Correlator,
    uneventful_calls: UneventfulCalls,
    values: PendingValues,
    logs: CallLogs,
}

impl Collector {
    pub fn new(registry: Registry, metrics: MetricSet, options: CollectorOptions) -> Self {
        Self {
            correlator: Correlator::new(Symbolizer::new(registry.clone())),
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
            highest_rank: Rank::default(),
            greenlets: GreenletDetector::default(),
            uneventful_calls: UneventfulCalls::default(),
            values: PendingValues::default(),
            logs: CallLogs::default(),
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
        Rank::of(entry).is_some_and(|rank| rank < self.highest_rank)
    }

    /// Returns whether findings are drawn from the user's own callees.
    pub(super) fn is_plain_script(&self) -> bool {
        self.options.covers_script && self.highest_rank == Rank::Script
    }

    /// Samples the calls in progress and the event loops, as far as that is due.
    pub(super) fn inspect(&mut self, records: &dyn RecordStream) {
        if !self.options.inspects {
            return;
        }
        self.registry.refresh(&mut self.correlator.symbolizer);
        let is_plain_script = self.is_plain_script();
        let is_wanted = |call: &CallInProgress| match self.registry.functions.get(call.function.index()) {
            Some(entry) => Rank::of(entry).is_none_or(|rank| rank >= self.highest_rank),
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
        for call in open_calls {
            self.raise_rank(call.function);
        }
        if self.options.inspects {
            self.inspector.finish(open_calls, &self.registry, &mut self.correlator);
        }
    }

    fn raise_rank(&mut self, function: FunctionId) {
        if self.options.is_automatic
            && let Some(rank) = self.registry.functions.get(function.index()).and_then(Rank::of)
        {
            self.highest_rank = self.highest_rank.max(rank);
        }
    }

    /// Handles one record of any kind. If it completes a call, `on_call` gets the function's name
    /// and the call.
    pub(super) fn handle_record(&mut self, bytes: &[u8], on_call: impl FnOnce(&str, &CompletedCall)) {
        let Some(head) = records::parse::<MarkHeader>(bytes) else { return };
        self.registry.refresh(&mut self.correlator.symbolizer);
        match head.record {
            record::CALL => match records::parse::<CallEvent>(bytes) {
                Some(event) if event.function >= FIRST_CALLEE => self.handle_callee(&event),
                Some(event) => self.handle_call(event, on_call),
                None => {}
            },
            record::TEST => {
                if let Some(by_test) = &mut self.by_test {
                    by_test.handle_test_change(self.registry.process(ProcessKey(head.process)).pid, bytes);
                }
            }
            record::VALUE => _ = self.values.add(bytes),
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

    fn handle_callee(&mut self, event: &CallEvent) {
        self.logs.add(event, None);
        let callee = self.aggregates.callees.get(FunctionId(event.function));
        if !self.is_plain_script() || callee.is_none_or(|callee| callee.own_calls.is_none()) {
            self.correlator.finish_callee(event);
            return self.aggregates.add_callee(event, None);
        }
        // The correlator keeps no earlier steps of a callee, so only its samples can explain one that had some.
        let is_explained = self.metrics.availability.explanations.is_ok() && event.since_ns == event.start_ns;
        let details = if is_explained {
            self.correlator.finish_call(event, |_| ())
        } else {
            self.correlator.finish_callee(event);
            None
        };
        let sampled = self.inspector.take(event);
        let samples = sampled.as_ref().map(|sampled| &sampled.samples);
        let times = times_of(event, details.as_ref(), samples, false, &self.correlator.symbolizer);
        self.aggregates.add_callee(event, times.as_deref());
    }

    /// Returns the group of a call, if its function is an entry point.
    fn label(
        &mut self,
        event: &CallEvent,
        view_in_marks: Option<ViewId>,
        sampled: Option<&SampledCall>,
    ) -> Option<GroupLabel> {
        let row = self.registry.functions[usize::from(event.function)].entry_point?;
        let values = self.options.has_values.then(|| self.values.take(event));
        if values.as_ref().is_some_and(Values::is_connection)
            || sampled.is_some_and(|sampled| sampled.is_connection)
        {
            return Some(GroupLabel::of_connection());
        }
        let view = view_in_marks.or_else(|| sampled?.samples.view());
        let mut label = GroupLabel::of(
            row,
            event,
            values.as_ref(),
            view.map(|view| self.correlator.symbolizer.view(view)),
        );
        self.aggregates.function_mut(FunctionId(event.function)).groups.bound(&mut label);
        Some(label)
    }

    fn handle_call(&mut self, mut event: CallEvent, on_call: impl FnOnce(&str, &CompletedCall)) {
        // Under the hook engine the target supplies the function's id, so it may be any value.
        let function = FunctionId(event.function);
        if function.index() >= self.registry.functions.len() {
            return;
        }
        let process = self.registry.process(ProcessKey(event.process));
        let pid = process.pid;
        let on_interval = |interval: Interval| {
            add_interval(interval, &self.registry, &mut self.aggregates, &mut self.timeline);
        };
        let has_explanations = self.metrics.availability.explanations.is_ok();
        let is_uneventful =
            has_explanations && is_uneventful(&event) && !event.has(flag::MARKS_LOST | flag::WAIT_UNMARKED);
        let mut correlated = None;
        let mut omission = None;
        if is_uneventful {
            self.uneventful_calls.finish_call(&event, on_interval);
        } else if has_explanations {
            correlated = self.correlator.finish_call(&event, on_interval);
            omission = self.omission(&event, pid, correlated.as_ref());
        }
        if omission == Some(Omission::Greenlets) {
            // The kernel programs measured the whole thread, so the split includes the other greenlets' time.
            event.flags |= flag::WALL_TIME_ONLY;
        }
        let sampled = self.inspector.take(&event);
        let view =
            correlated.as_ref().filter(|_| omission.is_none()).and_then(|details| details.telemetry.view);
        let label = self.label(&event, view, sampled.as_ref());
        let log = if self.options.has_callees { self.logs.take(&event) } else { None };
        if self.options.has_callees {
            self.logs.add(&event, log.as_ref());
        }
        self.raise_rank(function);
        if self.options.is_automatic && self.is_no_unit_of_work(&event, label.as_ref()) {
            return;
        }

        let mut details = if is_uneventful {
            Some(self.uneventful_calls.details_mut())
        } else {
            correlated.as_mut().filter(|_| omission.is_none())
        };
        if let Some(details) = &mut details {
            let has_unknown_size = details.telemetry.gpu.as_ref().is_some_and(|gpu| gpu.has_unknown_size);
            details.has_gpu_metrics = process.was_driver_probed_during(&event)
                && !has_unknown_size
                && !event.has(flag::NO_RESOURCES);
        }
        let details = details.as_deref();
        let samples = sampled.as_ref().map(|sampled| &sampled.samples);
        let is_slow =
            self.options.slower_than.is_some_and(|limit| u128::from(event.wall_ns) > limit.as_nanos());
        if details.is_some_and(|details| details.telemetry.marks > 0) || samples.is_some() {
            let is_outlier = || self.aggregates.function_mut(function).is_outlier(event.wall_ns);
            let is_slow = self.options.slower_than.map_or_else(is_outlier, |_| is_slow);
            add_to_flame_graph(
                &mut self.correlator.symbolizer,
                details,
                samples.filter(|_| label.is_some()),
                is_slow && event.owner_start_ns == 0,
            );
        }
        let symbolizer = &self.correlator.symbolizer;
        let times = times_of(&event, details, samples, label.is_some(), symbolizer);
        let call = CompletedCall {
            event: &event,
            pid,
            is_slow,
            group: label.as_ref().filter(|_| !event.has(flag::RECURSIVE)),
            is_first_of_new_process: self.options.covers_script
                && self.aggregates.function_mut(function).is_new_process(pid),
            times: times.as_deref(),
            samples,
            log: log.as_ref(),
            details,
            omission,
            metrics: &self.metrics,
            symbolizer,
            wall_clock: self.wall_clock,
        };
        self.remaining_calls -= 1;
        self.timeline.add_call(&event);
        if let Some(by_test) = &mut self.by_test {
            by_test.add(&event, pid);
        }
        let entry = &self.registry.functions[function.index()];
        self.aggregates.add(&call, entry.kind);
        on_call(&entry.name, &call);
    }

    /// Returns whether a call of a function that perfx has chosen is something other than one request or task: a
    /// websocket, the call of a mounted application, or that of the server around a framework.
    fn is_no_unit_of_work(&self, event: &CallEvent, label: Option<&GroupLabel>) -> bool {
        self.is_superseded(&self.registry.functions[usize::from(event.function)])
            || label.is_some_and(|label| GroupLabel::is_connection(&label.key) || event.has(flag::RECURSIVE))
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
