//! Puts what the engine and the agent gathered, and what the analyses make of it, into one result.

mod explanation;
mod tree;
mod warnings;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use perfx_common::process::{Loss, Trap};
use perfx_results::analysis::bottleneck;
use perfx_results::model::device::Device;
use perfx_results::model::explanation::{CpuQuota, Omission, ProcessFigures};
use perfx_results::model::timeline::Period;
use perfx_results::model::{
    Censoring, CopyPenalty, Ending, FunctionResult, Lost, Measured, OpenCall, Overhead, ProcessRow, Target,
    Trace,
};

use crate::cpython::Kind;
use crate::cpython::selection::Choice;
use crate::process::usage::Vitals;
use crate::trace::engines::Engine;
use crate::trace::pipeline::aggregate::{FUNCTIONS_OVER_TIME, NO_CALLS, Row};
use crate::trace::pipeline::explained::runs_on_a_loop;
use crate::trace::pipeline::{Aggregate, Collector};
use crate::trace::registry::{Contents, Entry};
use crate::trace::session::stats::{Exposure, History, InFlight, Span, Summary};

pub struct Findings<'a> {
    pub engine: Engine,
    pub registry: &'a Contents,
    pub collector: &'a Collector,
    pub summary: &'a Summary,
    pub budget: Option<f64>,
    pub devices: &'a [Device],
}

/// One function, from every side.
struct Facts<'a> {
    number: u16,
    entry: &'a Entry,
    aggregate: &'a Aggregate,
    history: &'a History,
}

impl Findings<'_> {
    pub fn result(&self, target: Target, ending: Ending) -> Trace {
        let (no_calls, no_history) = (Aggregate::default(), History::default());
        let found = self.registry.entries.iter().enumerate().filter(|(_, entry)| entry.is_found);
        let mut facts: Vec<Facts> = found
            .map(|(number, entry)| Facts {
                number: number as u16,
                entry,
                aggregate: self.collector.aggregates.functions.get(number).unwrap_or(&no_calls),
                history: self.summary.tally.histories.get(&(number as u16)).unwrap_or(&no_history),
            })
            .collect();
        facts.sort_by_key(|facts| (facts.entry.choice, &facts.entry.name));
        let (overhead, lost) = (self.overhead(), self.lost());
        let mut processes: Vec<ProcessFigures> =
            self.summary.tally.spans.iter().map(|span| self.process(span)).collect();
        processes.sort_by_key(|process| (!process.read_at_end, process.pid));
        let python = self.summary.tally.python;
        let places: HashMap<u16, usize> = facts.iter().map(|facts| facts.number).zip(0..).collect();
        let (sites, explanations) = (self.collector.sites(), self.collector.meter.reach.explanations);
        let timeline =
            self.collector.recent().summary((self.registry, sites), self.summary.started_ns, |number| {
                places.get(&number).copied()
            });
        Trace {
            devices: Vec::new(),
            stacks: explanations.map(|()| sites.stacks.summary()).into(),
            timeline: Measured::Value(timeline),
            run_id: uuid::Uuid::new_v4().to_string(),
            merged_from: Vec::new(),
            started_at: self.collector.calendar.date(self.summary.started_ns),
            duration_ns: self.summary.duration_ns,
            ended_by: ending,
            environment: crate::machine::environment(
                python.map_or_else(|| "none".to_owned(), |version| version.to_string()),
            ),
            target,
            functions: facts.iter().map(|facts| self.function(facts, &processes)).collect(),
            tree: tree::build(&self.collector.aggregates.nodes, &self.summary.paths, &self.registry.entries),
            processes,
            warnings: self.warnings(&facts, &overhead, &lost).into_iter().collect(),
            overhead,
            lost,
        }
    }

    fn function(&self, facts: &Facts, processes: &[ProcessFigures]) -> FunctionResult {
        let Facts { number, entry, aggregate, history } = facts;
        let (kind, engine) = match entry.choice {
            Choice::Function(_) => (entry.kind.map_or("function", Kind::name), self.engine),
            Choice::Block(_) => ("block", self.engine),
            Choice::Native(_) => ("native", Engine::Uprobe),
        };
        let is_resumable =
            matches!(entry.kind, Some(Kind::Generator | Kind::Coroutine | Kind::AsyncGenerator));
        let omission = aggregate.explained.main_omission();
        let why_no_split = if is_resumable && engine == Engine::Watch {
            "the watch engine does not see a coroutine's steps; --engine hook does"
        } else if omission == Some(Omission::Greenlets) {
            Omission::Greenlets.reason()
        } else {
            "scheduler events were missed during every call"
        };
        let meter = &self.collector.meter;
        let why_not = match meter.reach.explanations {
            Err(reason) => reason,
            Ok(()) if aggregate.all.calls == 0 => NO_CALLS,
            Ok(()) if aggregate.recursive_calls == aggregate.all.calls => "the outermost call has not ended",
            Ok(()) => omission.map_or(why_no_split, Omission::reason),
        };
        let drivers = &self.registry.drivers;
        let why_no_driver = drivers.obstacle.as_deref().unwrap_or(if drivers.is_empty() {
            "no CUDA or HIP library was loaded"
        } else {
            "no call was made while a GPU's driver was loaded and probed"
        });
        let usage = aggregate.explained.distributions.summary(
            meter,
            runs_on_a_loop(entry.kind),
            [why_not, why_no_driver],
        );
        let callers: Vec<_> = processes
            .iter()
            .filter(|process| aggregate.by_process.contains_key(&Some(process.pid.into())))
            .collect();
        let (verdict, explanation) = self.explain(facts, &callers).unzip();
        let describe = |call: &InFlight| OpenCall {
            pid: call.pid.into(),
            thread: call.thread,
            age_ns: call.age_ns,
            age_is_lower_bound: call.is_lower_bound,
        };
        let was_called = aggregate.all.calls + history.open_call_count > 0;
        let exposure = self.summary.tally.unseen.added_to(history.exposure, was_called);
        FunctionResult {
            name: entry.name.clone(),
            file: entry.file.clone(),
            line: entry.line,
            code_digest: entry.digest.map(|digest| format!("{digest:08x}")),
            kind: kind.into(),
            notes: entry.notes.clone(),
            engine: engine.name().into(),
            calls: aggregate.all.calls,
            errors: aggregate.all.errors,
            recursive_calls: aggregate.recursive_calls,
            open_call_count: history.open_call_count,
            open_calls: history.open_calls.iter().map(describe).collect(),
            coverage: exposure.coverage(),
            cpu_coverage: Measured::Value(exposure.cpu_coverage()),
            censored: (history.gaps > 0).then_some(Censoring {
                longest_window_ns: history.longest_window_ns,
                cut_calls: history.cut_calls,
                longest_cut_ns: history.longest_cut_ns,
            }),
            metrics: aggregate.metrics(is_resumable, why_no_split, usage),
            bottleneck: verdict
                .unwrap_or_else(|| bottleneck::unknown(format!("where a call's time goes, since {why_not}"))),
            explanation: Measured::or_because(explanation, why_not),
            slowest_calls: aggregate.slowest.clone(),
            over_time: self.over_time(aggregate),
            tests: self.collector.by_test.as_ref().map(|by_test| by_test.rows(*number)).unwrap_or_default(),
            processes: rows(aggregate, history),
        }
    }

    fn over_time(&self, aggregate: &Aggregate) -> Measured<Vec<Period>> {
        let too_many =
            format!("only the first {FUNCTIONS_OVER_TIME} functions to be called are followed over time");
        let periods = aggregate.periods.as_ref().map(|periods| periods.summary(&self.summary.span()));
        Measured::or_because(periods, if aggregate.all.calls == 0 { NO_CALLS } else { &too_many })
    }

    fn process(&self, Span { pid, first, last, is_to_the_end }: &Span) -> ProcessFigures {
        const TOO_BRIEF: &str = "it was seen for too short a time";
        let (span, [load_before, load]) = (last.at - first.at, &self.summary.load);
        let cpu = (span.as_millis() >= 10)
            .then(|| 100.0 * last.cpu.saturating_sub(first.cpu).div_duration_f64(span));
        let busy = load.busy_since(load_before, &last.affinity);
        ProcessFigures {
            pid: (*pid).into(),
            span_ns: span.as_nanos() as u64,
            read_at_end: *is_to_the_end,
            cpu_percent: Measured::or_because(cpu, TOO_BRIEF),
            rss_bytes: last.resident_bytes,
            peak_rss_bytes: last.peak_resident_bytes,
            threads: last.threads,
            affinity: last.affinity.clone(),
            affinity_busy_percent: Measured::or_because(busy.map(|share| 100.0 * share), TOO_BRIEF),
            cpu_quota: cpu_quota(first, last),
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
            other: BTreeMap::new(),
        }
    }
}

fn cpu_quota(first: &Vitals, last: &Vitals) -> Option<Measured<CpuQuota>> {
    if last.is_quota_hidden {
        return Some(Measured::unavailable(
            "its cgroup, or one above it, is outside perfx's cgroup namespace or is not mounted there",
        ));
    }
    let (before, now) = first.quota.zip(last.quota)?;
    Some(Measured::Value(CpuQuota {
        cpus: now.cpus,
        throttled_periods: now.throttled_periods.saturating_sub(before.throttled_periods),
        throttled_ns: now.throttled_ns.saturating_sub(before.throttled_ns),
    }))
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
            pid: pid.map(Into::into),
            calls: row.calls,
            errors: row.errors,
            coverage,
            wall_ns: Measured::or_because(row.wall.summary(), NO_CALLS),
        }
    };
    pids.into_iter().map(describe).collect()
}
