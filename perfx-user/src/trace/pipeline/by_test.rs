//! Splits the calls by the test during which they ended.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use perfx_common::calls::CallEvent;
use perfx_common::telemetry::marks::Head;
use perfx_results::model::run::TestRow;
use perfx_results::model::{Keyed, Measured};

use super::aggregate::{NO_CALLS, Row};
use crate::process::Pid;

/// Of one function and one test.
const MAX_ROWS: usize = 20_000;
const MAX_PROCESSES: usize = 8_192;
const MAX_ANCESTORS: usize = 8;
const PHASES: [&str; 3] = [" (setup)", " (call)", " (teardown)"];

type Test = Option<Arc<str>>;

#[derive(Default)]
pub struct ByTest {
    current: HashMap<Pid, Test>,
    /// A test's child has the test of its nearest ancestor that has named one.
    runners: HashMap<Pid, Option<Pid>>,
    rows: BTreeMap<(u16, Test), Row>,
    pub has_overflowed: bool,
}

impl ByTest {
    /// Takes a [`perfx_common::telemetry::marks::TestChange`].
    pub fn change(&mut self, pid: Pid, bytes: &[u8]) {
        let id = bytes
            .get(size_of::<Head>()..)
            .and_then(|id| id.split(|&byte| byte == 0).next())
            .unwrap_or_default();
        let id = String::from_utf8_lossy(id);
        let id = PHASES.iter().find_map(|phase| id.strip_suffix(phase)).unwrap_or(&id);
        if self.current.len() >= MAX_PROCESSES {
            self.current.retain(|_, test| test.is_some());
        }
        if self.current.len() < MAX_PROCESSES || self.current.contains_key(&pid) {
            self.current.insert(pid, (!id.is_empty()).then(|| id.into()));
        }
    }

    fn test_in(&mut self, pid: Pid) -> Test {
        if let Some(test) = self.current.get(&pid) {
            return test.clone();
        }
        if self.runners.len() >= MAX_PROCESSES {
            self.runners.clear();
        }
        let parent = |pid: &Pid| pid.status("PPid")?.parse().ok();
        let find = || {
            std::iter::successors(parent(&pid), parent)
                .take(MAX_ANCESTORS)
                .find(|above| self.current.contains_key(above))
        };
        self.current.get(self.runners.entry(pid).or_insert_with(find).as_ref()?)?.clone()
    }

    pub fn add(&mut self, call: &CallEvent, pid: Pid) {
        let key = (call.function, self.test_in(pid));
        if self.rows.len() >= MAX_ROWS && !self.rows.contains_key(&key) {
            self.has_overflowed = true;
            return;
        }
        self.rows.entry(key).or_default().add(call);
    }

    /// Nothing unless some test was seen.
    pub fn rows(&self, function: u16) -> Vec<TestRow> {
        let own = self.rows.range((function, None)..).take_while(|((number, _), _)| *number == function);
        let describe = |((_, test), row): (&(u16, Test), &Row)| TestRow {
            test: test.as_deref().map(str::to_owned),
            calls: row.calls,
            errors: row.errors,
            metrics: Keyed(vec![(
                "wall_ns".into(),
                Measured::or_because(row.wall.summary().map(|wall| wall.map(|value| value as f64)), NO_CALLS),
            )]),
        };
        own.filter(|_| !self.current.is_empty()).map(describe).collect()
    }
}
