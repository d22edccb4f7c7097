//! Gathers what the findings are drawn from, while the trace runs and when it is over.

use std::cmp::Reverse;

use perfx_results::analysis::findings::{self, Calls, Evidence, OpenCall, Subject};
use perfx_results::model::breakdown::Breakdown;
use perfx_results::model::finding::Finding;
use perfx_results::model::origin::Origin;

use super::Collector;
use crate::cpython::CodeKind;
use crate::cpython::frameworks::is_main_loop;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::{CallStats, FunctionStats, LatencyCohorts};
use crate::trace::pipeline::correlate::TimeByLine;
use crate::trace::pipeline::group_keys::GroupLabel;
use crate::trace::pipeline::inspect::SampledCall;
use crate::trace::registry::FunctionEntry;

/// Findings are looked for in this many functions: those with the most time.
const MAX_FUNCTIONS: usize = 256;
/// No rule is about calls that are all shorter than this.
const MIN_LONGEST_NS: u64 = 8_000_000;

impl Collector {
    pub fn findings(&self) -> Vec<Finding> {
        let all = self.registry.functions.iter().zip(&self.aggregates.functions);
        let mut functions: Vec<_> = all.filter(|(entry, _)| !self.is_superseded(entry)).collect();
        functions.sort_by_key(|(_, stats)| Reverse(stats.all.wall.total()));
        let mut calls = Vec::new();
        let mut values = Vec::new();
        let mut sized_calls = Vec::new();
        for &(entry, stats) in functions.iter().take(MAX_FUNCTIONS) {
            values.extend(self.calls_of_values(subject_of(entry), entry, stats));
            sized_calls.extend(self.sized_calls(subject_of(entry), entry, stats));
            calls.extend(self.calls_of_function(entry, stats));
        }
        for (_, callee) in self.aggregates.callees.iter().filter(|_| self.is_plain_script()) {
            let subject =
                Subject { function: &callee.name, unit_of_work: None, group: None, is_estimate: false };
            calls.extend(
                callee.own_calls.as_ref().and_then(|own| self.calls(subject, &own.all, &own.cohorts, false)),
            );
        }
        let subject_of_id = |id: FunctionId| {
            self.registry.functions.get(id.index()).filter(|entry| !self.is_superseded(entry)).map(subject_of)
        };
        findings::find(&Evidence {
            calls,
            values,
            sized_calls,
            open_calls: self.inspector.open_calls.iter().filter_map(|call| self.open_call(call)).collect(),
            stalls: self.inspector.stalls.all(self.symbolizer()),
            memory_peaks: self.memory_peaks.evidence(subject_of_id, self.symbolizer()),
        })
    }

    fn calls_of_function<'a>(&'a self, entry: &'a FunctionEntry, stats: &'a FunctionStats) -> Vec<Calls<'a>> {
        let subject = subject_of(entry);
        if entry.entry_point.is_none() {
            let is_sampled = stats.explained.cohorts.is_empty();
            let cohorts = if is_sampled { &stats.sampled } else { &stats.explained.cohorts };
            // With nothing known of it, a generator's time may all be its consumer's.
            let may_yield = matches!(entry.kind, Some(CodeKind::Generator | CodeKind::AsyncGenerator));
            let calls = self.calls(subject, &stats.all, cohorts, is_sampled);
            return calls.filter(|_| !(may_yield && is_sampled)).into_iter().collect();
        }
        let groups: Vec<_> =
            stats.groups.0.iter().filter(|(key, _)| !GroupLabel::is_connection(key)).collect();
        let mut medians: Vec<_> = groups
            .iter()
            .map(|(key, group)| (group.all.wall.percentile(0.5), group.all.calls, *key))
            .collect();
        medians.sort_unstable();
        let mut all = Vec::new();
        for (key, group) in groups {
            let subject = Subject { group: Some(key), is_estimate: stats.groups.is_estimate(key), ..subject };
            if let Some(calls) = self.calls(subject, &group.all, &group.cohorts, !group.has_explained_call) {
                let others = medians
                    .iter()
                    .filter(|(.., other)| *other != key)
                    .map(|&(median_ns, calls, _)| (median_ns, calls));
                all.push(Calls { others_median_ns: weighted_median(&others.collect::<Vec<_>>()), ..calls });
            }
        }
        all
    }

    fn calls<'a>(
        &'a self,
        subject: Subject<'a>,
        stats: &CallStats,
        cohorts: &LatencyCohorts,
        is_sampled: bool,
    ) -> Option<Calls<'a>> {
        let wall = stats.wall.summary().filter(|wall| wall.max >= MIN_LONGEST_NS)?;
        let ([all, typical, slow], slow_warm_up_calls) =
            cohorts.split_at(self.symbolizer(), findings::tail_threshold_ns(&wall))?;
        let is_sampled = is_sampled && !cohorts.is_empty();
        Some(Calls {
            subject,
            wall,
            others_median_ns: None,
            all,
            slow,
            typical,
            slow_warm_up_calls,
            is_sampled,
        })
    }

    fn open_call<'a>(&'a self, open: &SampledCall) -> Option<OpenCall<'a>> {
        let symbolizer = self.symbolizer();
        let function = open.call.function;
        let (subject, completed) = match self.registry.functions.get(function.index()) {
            Some(entry) if self.is_superseded(entry) || open.is_connection => return None,
            Some(entry) if matches!(entry.kind, Some(CodeKind::Generator | CodeKind::AsyncGenerator)) => {
                return None;
            }
            Some(entry) => {
                (subject_of(entry), self.aggregates.functions.get(function.index()).map(|stats| &stats.all))
            }
            None => {
                let callee = self.aggregates.callees.get(function)?;
                let subject =
                    Subject { function: &callee.name, unit_of_work: None, group: None, is_estimate: false };
                (subject, callee.own_calls.as_ref().map(|own| &own.all))
            }
        };
        let breakdown = |times: Option<TimeByLine>, wall_ns| {
            times.map_or_else(Breakdown::default, |times| times.breakdown(symbolizer, 1, wall_ns))
        };
        let sampled_ns = open.samples.time_ns();
        let last = open.samples.last();
        let last_ns = last.map_or(0, |last| last.time_ns().max(1));
        // A server that waits in its main loop is idle.
        let mut in_library =
            open.stack.iter().rev().take_while(|place| Origin::of(&place.file) != Origin::Application);
        let is_idle = in_library.any(|place| is_main_loop(&place.file, &place.function));
        let now = last.filter(|_| !is_idle || subject.unit_of_work.is_some()).map(|last| {
            let mut times = TimeByLine::default();
            last.add_to(&mut times, last_ns);
            times
        });
        Some(OpenCall {
            subject,
            view: open.samples.view().map(|view| symbolizer.view(view)),
            age_ns: open.age_ns,
            is_older: open.is_older,
            usual_ns: completed.and_then(usual_ns),
            time: breakdown(open.samples.estimate(sampled_ns), sampled_ns),
            now: breakdown(now, last_ns),
        })
    }
}

/// Returns the median, and the time of the slow calls that are known to end. In a long trace, a rare slow route lies
/// beyond the 99th percentile.
fn usual_ns(stats: &CallStats) -> Option<[u64; 2]> {
    let third_slowest = (stats.calls as f64 - 2.5) / stats.calls as f64;
    Some([stats.wall.percentile(0.5)?, stats.wall.percentile(third_slowest.max(0.99))?])
}

fn subject_of(entry: &FunctionEntry) -> Subject<'_> {
    let unit_of_work = entry.entry_point.map(|row| row.protocol.unit_of_work());
    Subject { function: &entry.name, unit_of_work, group: None, is_estimate: false }
}

/// Returns the value in the middle of sorted values, each of which counts as many times as its weight says.
fn weighted_median(sorted: &[(Option<u64>, u64)]) -> Option<u64> {
    let mut left = sorted.iter().map(|(_, weight)| weight).sum::<u64>().div_ceil(2);
    sorted
        .iter()
        .find(|(_, weight)| {
            left = left.saturating_sub(*weight);
            left == 0
        })?
        .0
}
