//! The latest records of each name, which `get_results` reads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;

use crate::record::Record;
use crate::sys::lock;

const MAX_RECORDS_PER_NAME: usize = 10_000;
const MAX_RECORDS: usize = 100_000;
const MAX_NAMES: usize = 10_000;

static HISTORIES: Mutex<BTreeMap<String, Arc<History>>> = Mutex::new(BTreeMap::new());
/// The number of records in all histories, and how many each may have now.
static RECORDS: AtomicUsize = AtomicUsize::new(0);
static RECORDS_PER_NAME: AtomicUsize = AtomicUsize::new(MAX_RECORDS_PER_NAME);

/// The sums over all calls of a name, with those whose records were dropped.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub calls: u64,
    pub wall_ns: u64,
    pub self_ns: u64,
}

#[derive(Default)]
struct Calls {
    records: VecDeque<Arc<Record>>,
    totals: Totals,
}

/// The calls of one name.
#[derive(Default)]
pub struct History(Mutex<Calls>);

fn all_histories() -> Vec<Arc<History>> {
    lock(&HISTORIES).values().cloned().collect()
}

/// Takes out the half of the unused names whose last calls are the oldest. A name is unused if no site has it,
/// as after a block has ended.
fn take_oldest_unused(histories: &mut BTreeMap<String, Arc<History>>) -> Vec<Arc<History>> {
    let unused = histories.iter().filter(|(_, history)| Arc::strong_count(history) == 1);
    let mut unused: Vec<_> = unused.map(|(name, history)| (history.last_end_ns(), name.clone())).collect();
    unused.sort_unstable();
    unused.truncate(unused.len().div_ceil(2));
    unused.iter().filter_map(|(_, name)| histories.remove(name)).collect()
}

impl History {
    pub fn of(name: &str) -> Arc<Self> {
        let mut histories = lock(&HISTORIES);
        if let Some(history) = histories.get(name) {
            return Arc::clone(history);
        }
        // Names that are in use cannot be dropped, so the search is repeated only after each `MAX_NAMES` more.
        let is_full = histories.len().is_multiple_of(MAX_NAMES);
        let dropped = if is_full { take_oldest_unused(&mut histories) } else { Vec::new() };
        let history = Arc::clone(histories.entry(name.to_owned()).or_default());
        drop(histories);
        for unused in dropped {
            unused.keep_latest(0);
        }
        history
    }

    pub fn add(&self, record: Arc<Record>) {
        let mut calls = lock(&self.0);
        calls.totals.calls += 1;
        calls.totals.self_ns += record.self_ns;
        if !record.is_recursive {
            calls.totals.wall_ns += record.wall_ns;
        }
        let is_full = calls.records.len() >= RECORDS_PER_NAME.load(Relaxed);
        let dropped = if is_full { calls.records.pop_front() } else { None };
        calls.records.push_back(record);
        drop(calls);
        if dropped.is_none() && RECORDS.fetch_add(1, Relaxed) >= MAX_RECORDS {
            halve_histories();
        }
    }

    pub fn totals(&self) -> Totals {
        lock(&self.0).totals
    }

    fn last_end_ns(&self) -> Option<u64> {
        lock(&self.0).records.back().map(|record| record.ended_ns)
    }

    fn keep_latest(&self, count: usize) {
        let mut calls = lock(&self.0);
        let excess = calls.records.len().saturating_sub(count);
        let dropped: Vec<_> = calls.records.drain(..excess).collect();
        calls.records.shrink_to_fit();
        drop(calls);
        RECORDS.fetch_sub(dropped.len(), Relaxed);
    }
}

fn halve_histories() {
    let limit = (RECORDS_PER_NAME.load(Relaxed) / 2).max(1);
    if RECORDS_PER_NAME.swap(limit, Relaxed) == limit {
        return;
    }
    for history in all_histories() {
        history.keep_latest(limit);
    }
}

/// Returns the results of `name`, or else of all names that end in it, in the order in which the calls ended.
#[pyfunction]
pub fn results<'py>(name: &str, make: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let records_of = |history: &Arc<History>| lock(&history.0).records.iter().cloned().collect::<Vec<_>>();
    let histories = lock(&HISTORIES);
    let mut records = histories.get(name).map(records_of).unwrap_or_default();
    if records.is_empty() {
        let ending = format!(".{name}");
        let matching = histories.iter().filter(|(known, _)| known.ends_with(&ending));
        records = matching.flat_map(|(_, history)| records_of(history)).collect();
        records.sort_by_key(|record| record.ended_ns);
    }
    drop(histories);
    records.iter().map(|record| record.object(make)).collect()
}

#[pyfunction]
pub fn clear_results() {
    for history in all_histories() {
        history.keep_latest(0);
        lock(&history.0).totals = Totals::default();
    }
    RECORDS_PER_NAME.store(MAX_RECORDS_PER_NAME, Relaxed);
}
