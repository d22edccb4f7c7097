//! Decides what a reader of the result must be told.

use std::collections::BTreeMap;

use perfx_results::model::explanation::Omission;
use perfx_results::model::{Lost, Overhead, Warning};

use super::{Facts, Findings};
use crate::cpython::selection::Choice;
use crate::trace::engines::Engine;
use crate::trace::pipeline::compilers;

/// The share of a duration from which perfx's own effect on it earns a warning.
const NOTABLE_INFLATION: f64 = 0.02;
/// Fewer samples than this are chance.
const LEAST_SAMPLES: u64 = 3;

impl Findings<'_> {
    pub(super) fn warnings(&self, functions: &[Facts], overhead: &Overhead, lost: &Lost) -> Vec<Warning> {
        let tally = &self.summary.tally;
        let named = |applies: &dyn Fn(&Facts) -> bool| {
            let names: Vec<String> = functions
                .iter()
                .filter(|facts| applies(facts))
                .map(|facts| facts.entry.name.clone())
                .collect();
            Some(names).filter(|names| !names.is_empty())
        };
        let is_silent = |facts: &Facts| facts.aggregate.all.calls + facts.history.open_call_count == 0;
        // That some of a pattern's matches never run is no news.
        let is_surprising = |facts: &Facts| {
            functions.iter().filter(|other| other.entry.choice == facts.entry.choice).all(is_silent)
        };
        let cost_per_call_ns = overhead.cost_per_call_ns;
        let is_short = |facts: &Facts| {
            facts.aggregate.all.wall.percentile(0.5).is_some_and(|median| median < 2 * cost_per_call_ns)
        };
        let heap_frames = self.engine == Engine::Watch
            && tally.python.is_some_and(|version| version.minor < 11)
            && !functions.iter().any(|facts| matches!(facts.entry.choice, Choice::Native(_)));
        let off_tree = self.collector.aggregates.off_tree;
        let lack_driver = functions.iter().map(|facts| facts.aggregate.explained.lack_gpu_figures()).sum();
        let has_compiled = self.registry.torch_has_compiled == Some(true)
            || functions.iter().any(|facts| facts.aggregate.explained.compiler == Some(compilers::TORCH));
        let general = [
            has_compiled.then_some(Warning::TorchCompiled),
            (lack_driver > 0).then_some(Warning::GpuFiguresMissing { calls: lack_driver }),
            (tally.guard_gaps > 0).then(|| Warning::Censored {
                coverage: tally.armed.cpu_coverage(),
                longest_window_ns: tally.longest_window_ns,
            }),
            (tally.gaps > tally.guard_gaps).then_some(Warning::Stopped),
            (lost.end_not_seen > 0).then_some(Warning::EndsNotSeen { calls: lost.end_not_seen, heap_frames }),
            (lost.ring_buffer_full > 0).then_some(Warning::FellBehind { calls: lost.ring_buffer_full }),
            (lost.table_full > 0).then_some(Warning::TableFull),
            (lost.unexpected_state + lost.unhandled_hits > 0).then_some(Warning::HitsUnaccounted),
            (tally.missed_processes > 0).then_some(Warning::MissedProcesses(tally.missed_processes)),
            self.collector
                .by_test
                .as_ref()
                .is_some_and(|by_test| by_test.has_overflowed)
                .then_some(Warning::TooManyTests),
            self.registry.has_overflowed.then_some(Warning::TooManyFunctions),
            (off_tree > 0).then_some(Warning::TreeTruncated { calls: off_tree }),
            named(&|facts| facts.history.was_replaced).map(Warning::CodeReplaced),
            named(&|facts| facts.history.was_blind && !facts.history.was_replaced).map(Warning::ArmedLate),
            named(&|facts| is_silent(facts) && facts.history.gaps == 0 && is_surprising(facts))
                .map(Warning::NoCalls),
            named(&is_short).map(|functions| Warning::ProbeDominates { functions, cost_per_call_ns }),
        ];
        let copies = functions.iter().filter_map(|facts| self.copy_penalty(facts));
        let mut warnings = self.summary.warnings.clone();
        warnings.extend(general.into_iter().flatten());
        warnings.extend(self.unexplained(functions));
        warnings.extend(copies);
        warnings
    }

    /// One warning for each reason for which calls are not explained.
    fn unexplained(&self, functions: &[Facts]) -> impl Iterator<Item = Warning> {
        // The agent cannot tell whether a process had greenlet once the process has exited.
        let has_greenlets = self.summary.warnings.contains(&Warning::Greenlets);
        let mut totals: BTreeMap<Omission, u64> = BTreeMap::new();
        for (&reason, calls) in functions.iter().flat_map(|facts| &facts.aggregate.explained.omitted_calls) {
            let reason =
                if reason == Omission::Unknown && has_greenlets { Omission::Greenlets } else { reason };
            *totals.entry(reason).or_default() += calls;
        }
        totals.into_iter().map(|(reason, calls)| Warning::Unexplained { calls, reason })
    }

    fn copy_penalty(&self, facts: &Facts) -> Option<Warning> {
        let (samples, prices) = (facts.aggregate.copy_samples, &self.summary.prices);
        let (factor, wall) = (prices.watchpoints?.copy_factor, facts.aggregate.all.wall.summary()?);
        let share = (samples as f64 * prices.copy_sample_ns() / wall.total.max(1) as f64).min(1.0);
        let is_notable = samples >= LEAST_SAMPLES && share >= NOTABLE_INFLATION;
        is_notable.then(|| Warning::CopyPenalty {
            function: facts.entry.name.clone(),
            share,
            samples,
            factor,
        })
    }
}
