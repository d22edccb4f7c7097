//! Judges one item of the current result against the same item of the baseline.

use super::item::Item;
use crate::analysis::benchmark_comparison::{self, Design, Rules};
use crate::analysis::regression::{Ratio, drift};
use crate::analysis::trace_comparison::round_trips::{self, CountedSide};
use crate::analysis::trace_comparison::{self, gaps};
use crate::model::comparison::{Comparison, Thresholds, Verdict};
use crate::model::{Distribution, Warning};

/// A benchmark times a fixed piece of reference work to gauge the machine's speed. On a steady machine that
/// time varies by less than this share, so a larger change earns a warning.
const NOTABLE_DRIFT: f64 = 0.05;
/// If the share of the calls that raise or hang grows by more than this, the times are unreliable.
const NOTABLE_RISE_IN_FAILURES: f64 = 0.1;
/// A function with less coverage than this earns a warning.
const FULL_COVERAGE: f64 = 0.99;

pub const BASELINE: &str = "the baseline";
pub const CURRENT: &str = "the current result";

/// The same item in the baseline and in the current result.
pub struct ItemPair<'a> {
    pub before: &'a Item<'a>,
    pub now: &'a Item<'a>,
    /// How many items of the current result have calls. Each is another chance of a false alarm.
    pub items_called: usize,
}

impl ItemPair<'_> {
    /// Returns a warning for each way in which the two items were measured under different conditions.
    pub fn unlike_conditions(&self) -> Vec<Warning> {
        let [before, now] = [self.before.function, self.now.function];
        let mut warnings = Vec::new();
        if let (Some(before), Some(now)) = (before.benchmark(), now.benchmark()) {
            let change = drift(&before.samples, &now.samples) - 1.0;
            if change.abs() > NOTABLE_DRIFT {
                warnings.push(Warning::MachineDrift { function: self.now.label(), change });
            }
        }
        if let (Some(before), Some(now)) = (before.input(), now.input())
            && !before.is_like(now)
        {
            warnings.push(Warning::InputsDiffer { function: self.now.label() });
        }
        if let (Some(before), Some(now)) = (before.as_traced(), now.as_traced())
            && before.work_seen().min(now.work_seen()) < FULL_COVERAGE
            && self.now.test().is_none()
            && self.now.group.is_none()
        {
            let function = self.now.label();
            warnings.push(Warning::PartialCoverage {
                function,
                baseline: before.work_seen(),
                current: now.work_seen(),
            });
        }
        warnings
    }

    /// Warns if more calls raise or hang than before. A call that fails early, or never ends, can only make
    /// the times look good.
    pub fn more_failures(&self) -> Option<Warning> {
        if let [Some(baseline), Some(current)] = [self.before, self.now].map(Item::error_share)
            && current - baseline > NOTABLE_RISE_IN_FAILURES
        {
            return Some(Warning::MoreErrors { function: self.now.label(), baseline, current });
        }
        let [baseline, current] = [self.before, self.now].map(Item::open_share);
        if current - baseline > NOTABLE_RISE_IN_FAILURES {
            return Some(Warning::MoreOpenCalls { function: self.now.label(), baseline, current });
        }
        None
    }

    /// Returns the rows for all the metrics, and a warning for each one that a side lacks.
    pub fn judge_all(&self, thresholds: Thresholds) -> (Vec<Comparison>, Vec<Warning>) {
        let mut rows = Vec::new();
        let mut warnings = Vec::new();
        let (Some(before), Some(now)) = (self.before.function.as_timed(), self.now.function.as_timed())
        else {
            for (metric, threshold) in thresholds.by_metric() {
                match self.judge(metric, threshold) {
                    Ok(more) => rows.extend(more),
                    Err(warning) => warnings.push(warning),
                }
            }
            return (rows, warnings);
        };
        for metric in ["wall_ns", "work", "peak_memory_bytes", "gpu_time_ns", "peak_gpu_memory_bytes"] {
            let side = match [before, now].map(|function| function.metrics.value(metric).is_some()) {
                [true, false] => CURRENT,
                [false, true] => BASELINE,
                _ => continue,
            };
            warnings.push(Warning::MetricMissing { metric, function: self.now.label(), side });
        }
        let rules = Rules { design: Design::SeparateRuns, thresholds, tests: self.items_called };
        (benchmark_comparison::judge(before, now, rules), warnings)
    }

    /// Returns the rows for one metric of two traces, or the warning that it is missing.
    fn judge(&self, metric: &'static str, threshold: f64) -> Result<Vec<Comparison>, Warning> {
        let is_wall_time = metric == "wall_ns";
        let is_censored = self.now.function.as_traced().is_some_and(|function| function.censored.is_some());
        let missing_from = |side| Warning::MetricMissing { metric, function: self.now.label(), side };
        let name = self.now.function.name;
        let mut row = match (self.before.metric(metric), self.now.metric(metric)) {
            (Some(before), Some(now)) if is_wall_time => {
                return Ok(self.judge_wall_time(&before, &now, threshold));
            }
            (Some(before), Some(now)) => {
                Ratio::of_metric(metric, &before, &now).judge(name, metric, threshold)
            }
            // The current trace timed no call. That happens when every call lasts longer than the overhead
            // guard leaves the probes armed. The time is given as a lower bound of zero, and `gaps::withhold_if_censored`
            // makes the row inconclusive.
            (Some(before), None) if is_wall_time && is_censored => {
                let row = Ratio::bare(before.median.max(1.0), 0.0).judge(name, metric, threshold);
                Comparison { interval: None, ..row }
            }
            (Some(_), None) => return Err(missing_from(CURRENT)),
            (None, Some(_)) => return Err(missing_from(BASELINE)),
            (None, None) if is_wall_time => return Err(missing_from("both")),
            (None, None) => return Ok(Vec::new()),
        };
        gaps::withhold_if_censored(&mut row, self.before.function.as_traced(), self.now.function.as_traced());
        Ok(vec![row])
    }

    /// Returns `None` unless both items are from traces.
    pub fn judge_round_trips(
        &self,
        before: &Distribution<f64>,
        now: &Distribution<f64>,
    ) -> Option<Comparison> {
        let before_wall = self.before.metric("wall_ns")?;
        let now_wall = self.now.metric("wall_ns")?;
        let mut row = round_trips::judge(
            CountedSide { side: self.before.trace_side(&before_wall)?, counts: before },
            CountedSide { side: self.now.trace_side(&now_wall)?, counts: now },
        );
        row.test = self.now.test().map(str::to_owned);
        row.group = self.now.group_key().map(str::to_owned);
        row.calls = Some([self.before.calls(), self.now.calls()]);
        // A call that fails may stop before its queries, so the side with more failures looks too good.
        let swapped = ItemPair { before: self.now, now: self.before, ..*self };
        let (doubted, side) =
            if row.verdict == Verdict::Regressed { (&swapped, BASELINE) } else { (self, CURRENT) };
        if row.verdict != Verdict::Inconclusive && doubted.more_failures().is_some() {
            row.withhold(&format!("more calls fail or hang in {side}"));
        }
        Some(row)
    }

    fn judge_wall_time(
        &self,
        before: &Distribution<f64>,
        now: &Distribution<f64>,
        threshold: f64,
    ) -> Vec<Comparison> {
        let median = Ratio::of_calls(before, now).judge(self.now.function.name, "wall_ns", threshold);
        match (self.before.trace_side(before), self.now.trace_side(now)) {
            (Some(before), Some(now)) => trace_comparison::judge(before, now, median, self.items_called),
            _ => vec![median],
        }
    }
}
