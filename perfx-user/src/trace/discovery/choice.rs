//! What discovery has chosen, and how that is put to the user.

use perfx_results::error::Result;
use perfx_results::text::count;

use super::entry_points::{ChosenRow, Evidence};
use crate::cpython::Selector;
use crate::cpython::frameworks::{ENTRY_POINTS, HOSTS, Protocol};
use crate::cpython::selection::Selection;
use crate::trace::config::CalleeMode;

/// The lists are never empty, and have the most important item first.
pub enum Choice {
    EntryPoints(Vec<ChosenRow>),
    /// The user's own heaviest functions.
    Functions(Vec<Selector>),
    /// No Python is running yet, so any entry point may turn up.
    EveryEntryPoint,
}

impl Choice {
    pub fn selection(&self) -> Result<Selection> {
        Ok(match self {
            Self::EntryPoints(rows) => Selection::of_entry_points(rows.iter().map(|chosen| chosen.row)),
            Self::EveryEntryPoint => Selection::of_entry_points(ENTRY_POINTS),
            Self::Functions(selectors) => {
                let mut selection = Selection::new(selectors, &[], &[], &[])?;
                selection.is_optional = true;
                selection
            }
        })
    }

    /// Keeps the items at these indices, which are those of the selectors in [`Self::selection`].
    pub(super) fn keep(&mut self, indices: &[usize]) {
        match self {
            Self::EntryPoints(rows) => *rows = indices.iter().map(|&index| rows[index]).collect(),
            Self::Functions(all) => *all = indices.iter().map(|&index| all[index].clone()).collect(),
            Self::EveryEntryPoint => {}
        }
    }

    /// Says what was chosen, and why.
    pub fn reason(&self) -> String {
        match self {
            Self::EntryPoints(rows) => {
                let units = distinct(rows.iter().map(|chosen| chosen.row.protocol.unit_of_work().to_owned()));
                let found = distinct(rows.iter().map(describe_row));
                format!("found {}, so each {} is timed", found.join(" and "), units.join(" and "))
            }
            Self::Functions(selectors) if selectors.len() == 1 => {
                "found no server or task queue, so the heaviest of your own functions is timed".to_owned()
            }
            Self::Functions(selectors) => format!(
                "found no server or task queue, so your {} are timed",
                count(selectors.len() as u64, "heaviest function")
            ),
            Self::EveryEntryPoint => {
                "no Python is running yet, so the requests and tasks of any that starts are timed".to_owned()
            }
        }
    }

    /// Returns the flags that make the same choice, if it is one of particular functions.
    pub fn flags(&self, callees: CalleeMode) -> Option<String> {
        let names: Vec<String> = match self {
            Self::EntryPoints(rows) => rows.iter().map(|chosen| chosen.row.selector()).collect(),
            Self::Functions(selectors) => selectors.iter().map(|selector| selector.name.clone()).collect(),
            Self::EveryEntryPoint => return None,
        };
        let callees = match callees {
            CalleeMode::Auto => " --callees auto",
            CalleeMode::All => " --callees all",
            CalleeMode::None => "",
        };
        Some(format!("--func {}{callees}", names.join(" --func ")))
    }

    /// Says what the `hook` engine would add to a trace of this choice.
    pub fn what_hook_adds(&self) -> String {
        let Self::EntryPoints(rows) = self else {
            return "--engine hook would also time the functions that are called from there, and add a call \
                    tree for each slow call"
                .to_owned();
        };
        let is_forking = |name| HOSTS.iter().any(|host| host.forks_for_each_task && host.name == name);
        if let Some(name) = rows.iter().map(|chosen| chosen.row.name).find(|&name| is_forking(name)) {
            return format!(
                "{name} forks a process for each task, which this engine arms too late to see the task \
                 start; exact results need --engine hook"
            );
        }
        let exact = if rows.iter().all(|chosen| chosen.row.protocol == Protocol::TaskQueue) {
            "exact task names and failures, and "
        } else if rows.iter().all(|chosen| chosen.row.key.is_empty()) {
            ""
        } else {
            "exact routes and failures, and "
        };
        let unit = rows[0].row.protocol.unit_of_work();
        format!("--engine hook would add {exact}a call tree for each slow {unit}")
    }
}

fn describe_row(chosen: &ChosenRow) -> String {
    let name = chosen.row.name;
    match chosen.evidence {
        Evidence::Hosted(host) if host.name != name => format!("{name}'s entry point under {}", host.name),
        Evidence::Hosted(_) | Evidence::Seen(_) => format!("{name}'s entry point"),
    }
}

fn distinct(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut distinct = Vec::new();
    for item in items {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    distinct
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(modules: &[&str]) -> Choice {
        let rows = ENTRY_POINTS.iter().filter(|row| modules.contains(&row.module));
        Choice::EntryPoints(rows.map(|row| ChosenRow { row, evidence: Evidence::Seen(1) }).collect())
    }

    #[test]
    fn the_messages_fit_the_kind_of_work() {
        let both = seen(&["flask.app", "celery.app.trace"]);
        assert_eq!(
            both.reason(),
            "found Flask's entry point and Celery's entry point, so each request and task is timed"
        );
        assert_eq!(
            both.flags(CalleeMode::Auto).unwrap(),
            "--func flask.app.Flask.wsgi_app --func celery.app.trace.build_tracer.trace_task --callees auto"
        );
        assert!(both.what_hook_adds().contains("exact routes"));
        assert!(seen(&["celery.app.trace"]).what_hook_adds().contains("exact task names"));
        assert!(seen(&["rq.job"]).what_hook_adds().starts_with("RQ forks a process for each task"));
    }
}
