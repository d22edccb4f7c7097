//! Groups the calls by a value, and gathers the evidence for the findings about values and sizes.

use perfx_common::calls::{self, CallEvent, flag};
use perfx_results::analysis::findings::{CallsOfValue, SizedCalls, Subject};
use perfx_results::model::group::CallGroup;
use perfx_results::model::value::Captured;

use super::Collector;
use crate::process::Pid;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::FunctionStats;
use crate::trace::pipeline::group_keys::GroupLabel;
use crate::trace::pipeline::values::CallValues;
use crate::trace::registry::FunctionEntry;

/// This many values of each expression are examined.
const SUSPECTS: usize = 4;

impl Collector {
    /// Returns a call's group by `--group-by`, if its function has that value. `route` is its group as a request or
    /// a task.
    #[inline]
    pub(super) fn value_label(
        &mut self,
        event: &CallEvent,
        values: &CallValues,
        route: Option<&GroupLabel>,
    ) -> Option<GroupLabel> {
        let requested = self.registry.functions[usize::from(event.function)].group_key()?;
        let key = match values.describe(requested) {
            Ok(value) => value.to_group_key(),
            Err(_) if requested.is_redacted => CallGroup::REDACTED.to_owned(),
            Err(_) => CallGroup::UNAVAILABLE.to_owned(),
        };
        let has_failed = route.map_or(Some(event.has(flag::RAISED)), |route| route.has_failed);
        let mut label = GroupLabel { key, is_estimate: false, has_failed, is_nested: false };
        self.aggregates.bound_value_group(FunctionId(event.function), &mut label);
        Some(label)
    }

    /// Keeps the values of the calls that are in progress as the trace ends.
    pub(super) fn keep_open_values(&mut self) {
        for ((process, token), values) in self.values.take_open() {
            let pid = self.registry.process(process).pid;
            self.open_values.insert((pid, token), values);
        }
    }

    /// Returns the values that an open call had at its start, which must have been seen.
    pub fn captured_in_open_call(&self, function: FunctionId, pid: Pid, frame: u64) -> Captured {
        let Some(entry) = self.registry.functions.get(function.index()) else { return Captured::default() };
        let of_arguments =
            entry.values.iter().filter(|value| !value.expression.is_of_result(&entry.arguments));
        let no_values = CallValues::default();
        self.open_values
            .get(&(pid, calls::token(frame, function.0)))
            .unwrap_or(&no_values)
            .captured(of_arguments)
    }

    /// Returns the calls of the values that have most time. A size is left out, since larger ones are bound to.
    pub(super) fn calls_of_values<'a>(
        &'a self,
        subject: Subject<'a>,
        entry: &'a FunctionEntry,
        stats: &FunctionStats,
    ) -> Vec<CallsOfValue<'a>> {
        let mut all = Vec::new();
        for requested in entry.values.iter().filter(|requested| !requested.is_size) {
            let Some(table) = stats.inputs.tables.get(&requested.index) else { continue };
            for (value, of_value) in table.slowest(SUSPECTS) {
                let Ok(value) = value.describe(&requested.expression) else { continue };
                let key = value.to_group_key();
                let has_group = requested.is_group_key && stats.value_groups.0.contains_key(&key);
                let long = of_value.long_calls;
                all.push(CallsOfValue {
                    subject: Subject { is_estimate: of_value.is_partial, ..subject },
                    expression: &requested.expression.text,
                    value: value.to_string(),
                    group: has_group.then_some(key),
                    value_count: table.value_count(),
                    bands: table.split_bands(of_value),
                    long_calls: of_value.long_times.breakdown(self.symbolizer(), long.calls, long.wall_ns),
                });
            }
        }
        all
    }

    pub(super) fn sized_calls<'a>(
        &'a self,
        subject: Subject<'a>,
        entry: &'a FunctionEntry,
        stats: &FunctionStats,
    ) -> Option<SizedCalls<'a>> {
        Some(SizedCalls {
            subject,
            expression: &entry.size()?.expression.text,
            points: stats.inputs.sizes.points(),
            cpu_ns: stats.inputs.sizes.cpu_ns,
            time: stats.explained.cohorts.whole(self.symbolizer()),
        })
    }
}
