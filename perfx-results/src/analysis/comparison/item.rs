//! Divides a result into the units that are compared.

use std::collections::BTreeMap;

use crate::analysis::trace_comparison::TraceSide;
use crate::analysis::trace_comparison::callers::{self, CallsByCaller};
use crate::model::comparison::ROUND_TRIPS;
use crate::model::function_view::FunctionView;
use crate::model::group::CallGroup;
use crate::model::{Distribution, Report, TestRow};

/// The unit that is compared: a function's calls in one result, its calls during one test, or those of one group.
pub struct Item<'a> {
    report: &'a Report,
    pub function: FunctionView<'a>,
    test_row: Option<&'a TestRow>,
    pub group: Option<&'a CallGroup>,
    /// The function's calls by traced caller. This is empty for a test or a group, since the call tree is not
    /// split by those.
    callers: CallsByCaller<'a>,
}

impl<'a> Item<'a> {
    pub fn test(&self) -> Option<&'a str> {
        self.test_row?.test.as_deref()
    }

    pub fn group_key(&self) -> Option<&'a str> {
        Some(&self.group?.key)
    }

    pub fn key(&self) -> (&'a str, Option<&'a str>, Option<&'a str>) {
        (self.function.name, self.test(), self.group_key())
    }

    pub fn label(&self) -> String {
        match self.test() {
            Some(test) => format!("{} in {test}", self.function.name),
            None => self.group_key().unwrap_or(self.function.name).to_owned(),
        }
    }

    pub fn calls(&self) -> u64 {
        match (self.test_row, self.group) {
            (Some(row), _) => row.calls,
            (None, Some(group)) => group.calls,
            (None, None) => self.function.calls,
        }
    }

    pub fn metric(&self, key: &str) -> Option<Distribution<f64>> {
        match (self.test_row, self.group) {
            (Some(row), _) => row.metrics.value(key).cloned(),
            (None, Some(group)) if key == "wall_ns" => group.wall_ns.value().map(Distribution::to_f64),
            (None, Some(group)) if key == ROUND_TRIPS => group.round_trips.value().map(Distribution::to_f64),
            (None, Some(_)) => None,
            (None, None) => self.function.metric(key),
        }
    }

    /// Returns `None` for a group whose errors are not known.
    pub fn error_share(&self) -> Option<f64> {
        let errors = match (self.test_row, self.group) {
            (Some(row), _) => row.errors,
            (None, Some(group)) => group.errors?,
            (None, None) => self.function.errors,
        };
        Some(errors as f64 / self.calls().max(1) as f64)
    }

    /// The share of the function's calls that never ended. Open calls are not split by test or by group.
    pub fn open_share(&self) -> f64 {
        let open_calls = self.function.as_traced().map_or(0, |function| function.open_call_count) as f64;
        open_calls / (self.function.calls as f64 + open_calls).max(1.0)
    }

    /// Returns `None` unless the item is from a trace.
    pub fn trace_side<'b>(&'b self, wall: &'b Distribution<f64>) -> Option<TraceSide<'b>> {
        let Report::Trace(trace) = self.report else { return None };
        Some(TraceSide {
            trace,
            function: self.function.as_traced()?,
            is_one_test: self.test().is_some(),
            group: self.group,
            calls: self.calls(),
            wall,
            callers: &self.callers,
        })
    }
}

pub fn items(report: &Report) -> Vec<Item<'_>> {
    let mut callers_by_function = match report {
        Report::Trace(trace) => callers::by_function(trace),
        _ => BTreeMap::new(),
    };
    let mut items = Vec::new();
    for function in report.functions() {
        let whole = || Item { report, function, test_row: None, group: None, callers: BTreeMap::new() };
        if function.tests().is_empty() {
            let callers = callers_by_function.remove(function.name).unwrap_or_default();
            items.push(Item { callers, ..whole() });
        }
        for row in function.tests() {
            items.push(Item { test_row: Some(row), ..whole() });
        }
        // If no route is known, the one group would only repeat the function.
        let is_ungrouped = matches!(function.groups(), [only] if only.key == CallGroup::UNKNOWN);
        for group in function.groups().iter().filter(|_| !is_ungrouped) {
            items.push(Item { group: Some(group), ..whole() });
        }
    }
    items
}
