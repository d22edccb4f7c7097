//! Splits the calls by the pytest test during which they ended.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use perfx_common::calls::CallEvent;
use perfx_common::telemetry::marks::MarkHeader;
use perfx_results::analysis::histogram::BucketedValue;
use perfx_results::model::{Keyed, Measured, TestRow};

use super::call_stats::CallStats;
use super::function_stats::NO_CALLS;
use crate::process::Pid;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::fast_map::FastMap;

/// The most rows in all. A row has the calls of one function during one test.
const MAX_ROWS: usize = 20_000;
const MAX_PROCESSES: usize = 8_192;
/// The cache of the current rows is emptied when it has this many entries.
const MAX_CACHED_ROWS: usize = 4_096;
/// How far up the process tree a test runner is looked for.
const MAX_ANCESTORS: usize = 8;
/// pytest appends one of these to the id of the current test.
const PHASE_SUFFIXES: [&str; 3] = [" (setup)", " (call)", " (teardown)"];

/// The id of a test, or `None` outside any test.
type TestId = Option<Arc<str>>;

#[derive(Default)]
pub struct ByTest {
    /// The current test of each runner, which is a process that has announced a test.
    current_tests: HashMap<Pid, TestId>,
    /// For each process that is not a runner, the nearest runner among its ancestors. The process's calls
    /// count towards that runner's current test.
    runner_of: HashMap<Pid, Option<Pid>>,
    rows: Vec<CallStats>,
    /// The index in `rows` of each function's calls during each test.
    row_indices: BTreeMap<(FunctionId, TestId), usize>,
    /// Caches the results of [`Self::find_row`] until any test changes.
    current_rows: FastMap<(FunctionId, Pid), Option<usize>>,
    /// Whether calls were left out because there were too many rows.
    pub has_overflowed: bool,
}

impl ByTest {
    /// Handles the bytes of a [`perfx_common::telemetry::marks::TestChange`] record.
    pub fn handle_test_change(&mut self, pid: Pid, bytes: &[u8]) {
        self.current_rows.clear();
        let padded_id = bytes.get(size_of::<MarkHeader>()..).unwrap_or_default();
        let id = String::from_utf8_lossy(padded_id.split(|&byte| byte == 0).next().unwrap_or_default());
        let id = PHASE_SUFFIXES.iter().find_map(|phase| id.strip_suffix(phase)).unwrap_or(&id);
        if !self.current_tests.contains_key(&pid) {
            // A process that had no runner so far may be a descendant of this new one.
            self.runner_of.retain(|_, runner| runner.is_some());
        }
        if self.current_tests.len() >= MAX_PROCESSES {
            self.current_tests.retain(|_, test| test.is_some());
        }
        if self.current_tests.len() < MAX_PROCESSES || self.current_tests.contains_key(&pid) {
            self.current_tests.insert(pid, (!id.is_empty()).then(|| id.into()));
        }
    }

    fn current_test(&mut self, pid: Pid) -> TestId {
        if let Some(test) = self.current_tests.get(&pid) {
            return test.clone();
        }
        if self.runner_of.len() >= MAX_PROCESSES {
            self.runner_of.clear();
        }
        let runner = self.runner_of.entry(pid).or_insert_with(|| {
            let parent = |pid: &Pid| pid.status("PPid")?.parse().ok();
            let mut ancestors = std::iter::successors(parent(&pid), parent).take(MAX_ANCESTORS);
            ancestors.find(|ancestor| self.current_tests.contains_key(ancestor))
        });
        self.current_tests.get(runner.as_ref()?)?.clone()
    }

    pub fn add(&mut self, call: &CallEvent, pid: Pid) {
        let function = FunctionId(call.function);
        let row = match self.current_rows.get(&(function, pid)) {
            Some(&row) => row,
            None => self.find_and_cache_row(function, pid),
        };
        match row {
            Some(row) => self.rows[row].add(call, BucketedValue::new(call.wall_ns)),
            None => self.has_overflowed = true,
        }
    }

    #[cold]
    fn find_and_cache_row(&mut self, function: FunctionId, pid: Pid) -> Option<usize> {
        if self.current_rows.len() >= MAX_CACHED_ROWS {
            self.current_rows.clear();
        }
        let row = self.find_row(function, pid);
        self.current_rows.insert((function, pid), row);
        row
    }

    /// Returns the index of the row in which the process's calls of the function count now, and adds the row
    /// if it is new. Returns `None` if there is no room for it.
    fn find_row(&mut self, function: FunctionId, pid: Pid) -> Option<usize> {
        let key = (function, self.current_test(pid));
        if !self.row_indices.contains_key(&key) && self.rows.len() < MAX_ROWS {
            self.row_indices.insert(key.clone(), self.rows.len());
            self.rows.push(CallStats::default());
        }
        self.row_indices.get(&key).copied()
    }

    /// Returns the rows of one function. There are none if no process announced a test.
    pub fn rows(&self, function: FunctionId) -> Vec<TestRow> {
        if self.current_tests.is_empty() {
            return Vec::new();
        }
        let rows =
            self.row_indices.range((function, None)..).take_while(|((number, _), _)| *number == function);
        rows.map(|((_, test), &row)| describe(test.as_deref(), &self.rows[row])).collect()
    }
}

fn describe(test: Option<&str>, stats: &CallStats) -> TestRow {
    let wall = stats.wall.summary().map(|wall| wall.map(|value| value as f64));
    TestRow {
        test: test.map(str::to_owned),
        calls: stats.calls,
        errors: stats.errors,
        metrics: Keyed(vec![("wall_ns".into(), Measured::or_because(wall, NO_CALLS))]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_was_called_before_the_first_test_still_joins_the_later_ones() {
        let server = Pid::own();
        let runner = Pid::from_raw(std::os::unix::process::parent_id());
        let mut by_test = ByTest::default();
        by_test.add(&CallEvent::default(), server);
        let change = [bytemuck::bytes_of(&MarkHeader::default()), b"test_cart (call)\0"].concat();
        by_test.handle_test_change(runner, &change);
        by_test.add(&CallEvent::default(), server);

        let rows = by_test.rows(FunctionId(0));
        let calls: Vec<_> = rows.iter().map(|row| (row.test.as_deref(), row.calls)).collect();
        assert_eq!(calls, [(None, 1), (Some("test_cart"), 1)]);
    }
}
