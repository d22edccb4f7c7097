//! Chooses the rows of the table, and works out their figures.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::history::History;
use super::snapshot::{Row, RowId};
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::{Aggregates, CallStats, FunctionStats};
use crate::trace::pipeline::{CalledEntryPoints, CompletedCall, FastMap};
use crate::trace::registry::Registry;
use crate::tui::errors::errors;

/// The rate of calls is the mean of this many of the latest whole seconds.
const RATE_SECONDS: usize = 5;
const MAX_FUNCTIONS: usize = 200;

#[derive(Default)]
struct FunctionHistory {
    all: History,
    /// The pipeline bounds the number of keys.
    groups: HashMap<String, History>,
}

pub struct RowSource {
    registry: Registry,
    /// Whether perfx has chosen the functions.
    is_automatic: bool,
    histories: FastMap<FunctionId, FunctionHistory>,
}

impl RowSource {
    pub fn new(registry: Registry, is_automatic: bool) -> Self {
        Self { registry, is_automatic, histories: FastMap::default() }
    }

    /// Adds a call that ended in the given `second`.
    pub fn add(&mut self, second: u64, call: &CompletedCall) {
        let history = self.histories.entry(FunctionId(call.event.function)).or_default();
        history.all.add(second, call);
        let Some(label) = call.shown_group() else { return };
        match history.groups.get_mut(&label.key) {
            Some(group) => group.add(second, call),
            None => history.groups.entry(label.key.clone()).or_default().add(second, call),
        }
    }

    /// Returns the rows as they are in the second `now`, and the number of functions that are left out.
    pub fn rows(&self, aggregates: &Aggregates, now: u64) -> (Vec<Row>, usize) {
        let mut functions = self.shown_functions();
        functions.sort_by_key(|id| Reverse(self.histories.get(id).map(|history| history.all.wall_ns)));
        let no_history = FunctionHistory::default();
        let no_stats = FunctionStats::default();
        let mut rows = Vec::new();
        for &function in functions.iter().take(MAX_FUNCTIONS) {
            let history = self.histories.get(&function).unwrap_or(&no_history);
            let stats = aggregates.functions.get(function.index()).unwrap_or(&no_stats);
            let name = self.registry.lock().functions.get(function).name.clone();
            let id = RowId { function, group: None };
            rows.push(Row { errors: errors(stats), ..row(id, name, &stats.all, &history.all, now) });
            rows.extend(group_rows(function, stats, history, now));
        }
        (rows, functions.len().saturating_sub(MAX_FUNCTIONS))
    }

    /// Returns the functions that have been found in some process. Once an entry point that perfx chose has been
    /// called, those without a call are left out, and so is a server around a framework.
    fn shown_functions(&self) -> Vec<FunctionId> {
        let registry = self.registry.lock();
        let functions = &registry.functions;
        let mut called = CalledEntryPoints::default();
        self.histories.keys().for_each(|&id| called.add(functions.get(id)));
        let is_hidden = |id: FunctionId| {
            let entry = functions.get(id);
            let is_unused = entry.entry_point.is_some()
                && !self.histories.is_empty()
                && !self.histories.contains_key(&id);
            self.is_automatic && (called.supersede(entry) || is_unused)
        };
        let ids = (0..functions.entries.len()).map(FunctionId::from_index);
        ids.filter(|&id| functions.get(id).is_found && !is_hidden(id)).collect()
    }
}

/// Returns the rows of a function's groups, starting with the one that has taken the most time.
fn group_rows(function: FunctionId, stats: &FunctionStats, history: &FunctionHistory, now: u64) -> Vec<Row> {
    let no_history = History::default();
    let mut rows = Vec::new();
    for (index, (key, group)) in stats.shown_groups().0.iter().enumerate() {
        let history = history.groups.get(key).unwrap_or(&no_history);
        let figures = row(RowId { function, group: Some(index) }, key.clone(), &group.all, history, now);
        rows.push((
            history.wall_ns,
            Row { is_estimate: stats.shown_groups().is_estimate(key), errors: group.errors(), ..figures },
        ));
    }
    rows.sort_by_key(|&(wall_ns, _)| Reverse(wall_ns));
    rows.into_iter().map(|(_, row)| row).collect()
}

fn row(id: RowId, name: String, stats: &CallStats, history: &History, now: u64) -> Row {
    let seconds = history.seconds_before(now);
    let recent = &seconds[seconds.len().saturating_sub(RATE_SECONDS)..];
    let recent_calls: u64 = recent.iter().map(|second| second.calls).sum();
    Row {
        id,
        name,
        is_estimate: false,
        calls: stats.calls,
        errors: None,
        rate: (!recent.is_empty()).then(|| recent_calls as f64 / recent.len() as f64),
        percentiles: [0.5, 0.9, 0.99].map(|quantile| stats.wall.percentile(quantile)),
        split: history.split.clone(),
        seconds,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::registry::FunctionEntry;

    /// Returns the indices of the rows among gunicorn, Flask, Celery and a plain function.
    fn shown(is_automatic: bool, called: &[u16]) -> Vec<u16> {
        let registry = Registry::default();
        for (file, name) in [
            ("/gunicorn/workers/sync.py", "handle_request"),
            ("/flask/app.py", "wsgi_app"),
            ("/celery/app/trace.py", "trace_task"),
            ("/shop.py", "checkout"),
        ] {
            registry.lock().functions.add(FunctionEntry::example_at(file, name), None);
        }
        let mut source = RowSource::new(registry, is_automatic);
        source.histories.extend(called.iter().map(|&id| (FunctionId(id), FunctionHistory::default())));
        source.shown_functions().iter().map(|id| id.0).collect()
    }

    #[test]
    fn a_chosen_entry_point_without_calls_is_hidden_once_another_has_been_called() {
        assert_eq!(shown(true, &[]), [0, 1, 2, 3]);
        assert_eq!(shown(true, &[2]), [2, 3]);
        assert_eq!(shown(true, &[0, 1, 2]), [1, 2, 3]);
        assert_eq!(shown(true, &[0, 2]), [0, 2, 3], "a task queue does not hide a server");
        assert_eq!(shown(false, &[2]), [0, 1, 2, 3]);
    }
}
