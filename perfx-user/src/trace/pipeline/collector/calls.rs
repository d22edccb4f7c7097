//! Handles the end of a traced call: gathers all that is known of it, and hands it to the aggregates and the observers.

use perfx_common::calls::{CallEvent, flag};
use perfx_results::model::explanation::Omission;

use super::{Collector, add_interval};
use crate::process::Pid;
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::pipeline::attribution::{add_to_flame_graph, times_of};
use crate::trace::pipeline::call_logs::CallLog;
use crate::trace::pipeline::completed_call::CompletedCall;
use crate::trace::pipeline::correlate::{CallDetails, Interval, is_uneventful};
use crate::trace::pipeline::group_keys::GroupLabel;
use crate::trace::pipeline::inspect::SampledCall;
use crate::trace::pipeline::symbolize::ViewId;
use crate::trace::pipeline::values::CallValues;

/// What the marks have made of a call.
#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each call")]
enum Correlated {
    /// The call has the details that all uneventful calls share.
    Uneventful,
    Explained(CallDetails),
    /// The reason is `None` if no details were expected.
    Unexplained(Option<Omission>),
}

impl Collector {
    pub(super) fn handle_call(&mut self, mut event: CallEvent, on_call: impl FnOnce(&str, &CompletedCall)) {
        // Under the hook engine the target supplies the function's id, so it may be any value.
        let function = FunctionId(event.function);
        if function.index() >= self.registry.functions.len() {
            return;
        }
        let process = self.registry.process(ProcessKey(event.process));
        let pid = process.pid;
        let mut correlated = self.correlate(&mut event, pid);
        let details = if let Correlated::Explained(details) = &mut correlated { Some(details) } else { None };
        let sampled = self.inspector.take(&event, details, &mut self.correlator);
        let samples = sampled.as_ref().map(|sampled| &sampled.samples);
        let view =
            if let Correlated::Explained(details) = &correlated { details.telemetry.view } else { None };
        let values = self.values.take(&event);
        let label = self.label(&event, &values, view, sampled.as_ref());
        let log = self.take_log(&event);
        self.note_called(function);
        if self.options.is_automatic && self.is_no_unit_of_work(&event, label.as_ref()) {
            return;
        }
        let value_label = self.value_label(&event, &values, label.as_ref());

        let (mut details, omission) = match &mut correlated {
            Correlated::Uneventful => (Some(self.uneventful_calls.details_mut()), None),
            Correlated::Explained(details) => (Some(details), None),
            Correlated::Unexplained(omission) => (None, *omission),
        };
        if let Some(details) = &mut details {
            let has_unknown_size = details.telemetry.gpu.as_ref().is_some_and(|gpu| gpu.has_unknown_size);
            details.has_gpu_metrics = process.was_driver_probed_during(&event)
                && !has_unknown_size
                && !event.has(flag::NO_RESOURCES);
        }
        let details = details.as_deref();
        let is_over_limit =
            self.options.slower_than.map(|limit| u128::from(event.wall_ns) > limit.as_nanos());
        let stats = self.aggregates.function_mut(function);
        if details.is_some_and(|details| details.telemetry.marks > 0) || samples.is_some() {
            // The marks of a call inside another are marked with those of the outer call.
            let is_slow =
                event.owner_start_ns == 0 && is_over_limit.unwrap_or_else(|| stats.is_outlier(event.wall_ns));
            add_to_flame_graph(
                &mut self.correlator.symbolizer,
                details,
                samples.filter(|_| label.is_some()),
                is_slow,
            );
        }
        let symbolizer = &self.correlator.symbolizer;
        let times = times_of(&event, details, samples, label.is_some(), symbolizer);
        let call = CompletedCall {
            event: &event,
            pid,
            is_slow: is_over_limit == Some(true),
            group: label.as_ref().filter(|label| !label.is_nested),
            value_group: value_label.as_ref(),
            requested: &self.registry.functions[function.index()].values,
            values: &values,
            is_warm_up: (self.options.covers_script
                || details.is_some_and(|details| details.telemetry.compiler.is_some()))
                && stats.is_new_process(pid),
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
        self.memory_peaks.add_call(&call);
        on_call(&entry.name, &call);
    }

    #[inline]
    fn correlate(&mut self, event: &mut CallEvent, pid: Pid) -> Correlated {
        let on_interval = |interval: Interval| {
            add_interval(interval, &self.registry, &mut self.aggregates, &mut self.timeline);
        };
        if self.metrics.availability.explanations.is_err() {
            return Correlated::Unexplained(None);
        }
        if is_uneventful(event) && !event.has(flag::MARKS_LOST | flag::WAIT_UNMARKED) {
            self.uneventful_calls.finish_call(event, on_interval);
            return Correlated::Uneventful;
        }
        let details = self.correlator.finish_call(event, on_interval);
        let omission = self.omission(event, pid, details.as_ref());
        if omission == Some(Omission::Greenlets) {
            // The kernel programs measured the whole thread, so the split includes the other greenlets' time.
            event.flags |= flag::WALL_TIME_ONLY;
        }
        match (details, omission) {
            (Some(details), None) => Correlated::Explained(details),
            _ => Correlated::Unexplained(omission),
        }
    }

    /// Returns the log of the calls inside this one, and adds all of them to the log of the traced call around it.
    #[inline]
    fn take_log(&mut self, event: &CallEvent) -> Option<CallLog> {
        if !self.options.has_callees {
            return None;
        }
        let log = self.logs.take(event);
        self.logs.add(event, log.as_ref());
        log
    }

    /// Returns the group of a call, if its function is an entry point.
    #[inline]
    fn label(
        &mut self,
        event: &CallEvent,
        values: &CallValues,
        view_in_marks: Option<ViewId>,
        sampled: Option<&SampledCall>,
    ) -> Option<GroupLabel> {
        let row = self.registry.functions[usize::from(event.function)].entry_point?;
        let values = self.options.has_helper.then_some(values);
        if values.is_some_and(CallValues::is_connection)
            || sampled.is_some_and(|sampled| sampled.is_connection)
        {
            return Some(GroupLabel::of_connection());
        }
        let view = view_in_marks.or_else(|| sampled?.samples.view());
        let mut label =
            GroupLabel::of(row, event, values, view.map(|view| self.correlator.symbolizer.view(view)));
        self.aggregates.function_mut(FunctionId(event.function)).groups.bound(&mut label);
        Some(label)
    }

    /// Returns whether a call of a function that perfx has chosen is something other than one request or task: a
    /// websocket, the call of a mounted application, or that of the server around a framework.
    fn is_no_unit_of_work(&self, event: &CallEvent, label: Option<&GroupLabel>) -> bool {
        self.is_superseded(&self.registry.functions[usize::from(event.function)])
            || label.is_some_and(|label| GroupLabel::is_connection(&label.key) || label.is_nested)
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
