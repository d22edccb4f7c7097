//! Splits the calls by the pytest test during which they ended.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use perfx_common::calls::CallEvent;
use perfx_common::telemetry::marks::MarkHeader;
use perfx_results::model::{Keyed, Measured, TestRow};

use super::function_stats::{CallStats, NO_CALLS};
use crate::process::Pid;
use crate::trace::ids::FunctionId;

/// The most rows in all. A row has the calls of one function during one test.
const MAX_ROWS: usize = 20_000;
const MAX_PROCESSES: usize = 8_192;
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
    rows: BTreeMap<(FunctionId, TestId), CallStats>,
    /// Whether calls were left out because there were too many rows.
    pub has_overflowed: bool,
}

impl ByTest {
    /// Handles the bytes of a [`perfx_common::telemetry::marks::TestChange`] record.
    pub fn handle_test_change(&mut self, pid: Pid, bytes: &[u8]) {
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
        let key = (FunctionId(call.function), self.current_test(pid));
        if self.rows.len() >= MAX_ROWS && !self.rows.contains_key(&key) {
            self.has_overflowed = true;
            return;
        }
        self.rows.entry(key).or_default().add(call);
    }

    /// Returns the rows of one function. There are none if no process announced a test.
    pub fn rows(&self, function: FunctionId) -> Vec<TestRow> {
        if self.current_tests.is_empty() {
            return Vec::new();
        }
        let rows = self.rows.range((function, None)..).take_while(|((number, _), _)| *number == function);
        rows.map(|((_, test), stats)| describe(test.as_deref(), stats)).collect()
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
