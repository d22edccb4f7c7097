//! Puts what the engine and the agent gathered into one result.

use std::collections::BTreeSet;

use perfx_common::process::{Loss, Trap};

use super::aggregate::{NO_CALLS, Row};
use super::{Aggregate, Aggregates, Calendar, tree};
use crate::engine::Engine;
use crate::engine::registry::{Contents, Entry};
use crate::engine::tally::{Exposure, History, Summary};
use crate::model::{
    self, Censoring, CopyPenalty, Ending, Environment, FunctionResult, Lost, Measured, OpenCall, Overhead,
    ProcessRow, Target, Trace,
};
use crate::target::Kind;
use crate::target::selection::Choice;

pub struct Findings<'a> {
    pub engine: Engine,
    pub registry: &'a Contents,
    pub aggregates: &'a Aggregates,
    pub summary: &'a Summary,
    pub budget: Option<f64>,
    pub calendar: Calendar,
}

/// One function, from every side.
pub(super) struct Facts<'a> {
    pub entry: &'a Entry,
    pub aggregate: &'a Aggregate,
    pub history: &'a History,
}

impl Findings<'_> {
    pub fn result(&self, target: Target, ending: Ending) -> Trace {
        let (no_calls, no_history) = (Aggregate::default(), History::default());
        let found = self.registry.entries.iter().enumerate().filter(|(_, entry)| entry.is_found);
        let mut facts: Vec<Facts> = found
            .map(|(number, entry)| Facts {
                entry,
                aggregate: self.aggregates.functions.get(number).unwrap_or(&no_calls),
                history: self.summary.tally.histories.get(&(number as u16)).unwrap_or(&no_history),
            })
            .collect();
        facts.sort_by_key(|facts| (facts.entry.choice, &facts.entry.name));
        let (overhead, lost) = (self.overhead(), self.lost());
        let python = self.summary.tally.python;
        Trace {
            format: model::FORMAT,
            version: model::VERSION,
            kind: "trace",
            run_id: uuid::Uuid::new_v4().to_string(),
            started_at: self.calendar.date(self.summary.started_ns),
            duration_ns: self.summary.duration_ns,
            ended_by: ending,
            environment: Environment::here(
                python.map_or_else(|| "none".to_owned(), |version| version.to_string()),
            ),
            target,
            functions: facts.iter().map(|facts| self.function(facts)).collect(),
            tree: tree::build(&self.aggregates.nodes, &self.summary.paths, &self.registry.entries),
            warnings: self.warnings(&facts, &overhead, &lost),
            overhead,
            lost,
        }
    }

    fn function(&self, facts: &Facts) -> FunctionResult {
        let Facts { entry, aggregate, history } = facts;
        let (kind, engine) = match entry.choice {
            Choice::Function(_) => (entry.kind.map_or("function", Kind::name), self.engine),
            Choice::Block(_) => ("block", self.engine),
            Choice::Native(_) => ("native", Engine::Uprobe),
        };
        let is_resumable =
            matches!(entry.kind, Some(Kind::Generator | Kind::Coroutine | Kind::AsyncGenerator));
        let why_no_split = if is_resumable && engine == Engine::Watch {
            "the watch engine does not see a coroutine's steps; --engine hook does"
        } else {
            "scheduler events were missed during every call"
        };
        let describe = |call: &crate::engine::tally::InFlight| OpenCall {
            pid: call.pid,
            thread: call.thread,
            age_ns: call.age_ns,
            age_is_lower_bound: call.is_lower_bound,
        };
        FunctionResult {
            name: entry.name.clone(),
            file: entry.file.clone(),
            line: entry.line,
            kind,
            notes: entry.notes.clone(),
            engine: engine.name(),
            calls: aggregate.all.calls,
            errors: aggregate.all.errors,
            recursive_calls: aggregate.recursive_calls,
            open_call_count: history.open_call_count,
            open_calls: history.open_calls.iter().map(describe).collect(),
            coverage: history.exposure.coverage(),
            censored: (history.gaps > 0).then_some(Censoring {
                longest_window_ns: history.longest_window_ns,
                cut_calls: history.cut_calls,
                longest_cut_ns: history.longest_cut_ns,
            }),
            metrics: aggregate.metrics(is_resumable, why_no_split),
            slowest_calls: aggregate
                .slowest
                .iter()
                .map(|(call, pid)| self.calendar.describe(call, *pid))
                .collect(),
            processes: rows(aggregate, history),
        }
    }

    fn overhead(&self) -> Overhead {
        let Summary { tally, prices, duration_ns, .. } = self.summary;
        let cost = &tally.cost;
        let usual_trap = if prices.watchpoints.is_some() { Trap::Watchpoint } else { Trap::Emulated };
        let hit_ns = if cost.hits == 0 {
            prices.trap_ns[usual_trap as usize]
        } else {
            cost.hits_ns / cost.hits as f64
        };
        let copy_penalty = prices.watchpoints.map(|measured| {
            let exposure = (cost.samples > 0).then(|| cost.copy_samples as f64 / cost.samples as f64);
            let why_not = if measured.has_copy_penalty() {
                "no sample found the target running"
            } else {
                "this CPU has no copy penalty"
            };
            CopyPenalty {
                factor: measured.copy_factor,
                exposure: Measured::or_because(exposure, why_not),
                samples: cost.samples,
            }
        });
        Overhead {
            hits: cost.hits,
            cost_per_call_ns: (2.0 * hit_ns) as u64,
            percent: 100.0 * cost.total_ns / (*duration_ns).max(1) as f64,
            budget_percent: self.budget.map(|share| 100.0 * share),
            gaps: tally.gaps,
            copy_penalty,
        }
    }

    fn lost(&self) -> Lost {
        let (summary, lost) = (self.summary, |cause: Loss| self.summary.lost[cause as usize]);
        Lost {
            ring_buffer_full: lost(Loss::RingBufferFull),
            table_full: lost(Loss::TableFull),
            start_not_seen: lost(Loss::StartNotSeen),
            end_not_seen: lost(Loss::EndNotSeen) + summary.tally.ended_unseen,
            cut_by_gap: summary.tally.histories.values().map(|history| history.cut_calls).sum(),
            unexpected_state: lost(Loss::UnexpectedState),
            unhandled_hits: summary.unhandled_hits,
        }
    }
}

/// A process that made no call has a row only if it may have made some unseen.
fn rows(aggregate: &Aggregate, history: &History) -> Vec<ProcessRow> {
    const SILENT_ROWS: usize = 64;
    let unseen = history
        .by_process
        .iter()
        .filter(|(_, exposure)| exposure.coverage() < 1.0)
        .map(|(&pid, _)| Some(pid));
    let has_overflowed = aggregate.by_process.contains_key(&None);
    let unseen =
        unseen.filter(|pid| !has_overflowed && !aggregate.by_process.contains_key(pid)).take(SILENT_ROWS);
    let pids: BTreeSet<_> = aggregate.by_process.keys().copied().chain(unseen).collect();
    let no_calls = Row::default();
    let describe = |pid: Option<_>| {
        let row = aggregate.by_process.get(&pid).unwrap_or(&no_calls);
        let coverage = pid.and_then(|pid| history.by_process.get(&pid).copied()).map(Exposure::coverage);
        ProcessRow {
            pid,
            calls: row.calls,
            errors: row.errors,
            coverage,
            wall_ns: Measured::or_because(row.wall.summary(), NO_CALLS),
        }
    };
    pids.into_iter().map(describe).collect()
}
