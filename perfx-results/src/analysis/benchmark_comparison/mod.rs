//! Judges every figure of one benchmark against the same benchmark's baseline.

mod figures;
#[cfg(test)]
mod tests;
mod unlike_work;

pub use self::figures::Design;
use self::figures::Pair;
use super::statistics::TAIL;
use crate::model::comparison::{Comparison, FIRST_CALL, Thresholds, Verdict};
use crate::model::run::TimedFunction;

/// The chance that a run with several comparisons reports any regression in code that has not changed.
const FALSE_ALARM_CHANCE: f64 = 0.02;

/// A first call is timed only once in each process, so a smaller change in percent cannot be told from noise.
const MIN_FIRST_CALL_THRESHOLD: f64 = 50.0;

#[derive(Clone, Copy)]
pub struct Rules {
    pub design: Design,
    pub thresholds: Thresholds,
    /// How many chances of a false alarm the whole run has: its number of comparisons between two benchmarks,
    /// times how often each may be judged before it is decided.
    pub tests: usize,
}

/// Returns a row for each figure that both sides have.
pub fn judge(baseline: &TimedFunction, current: &TimedFunction, rules: Rules) -> Vec<Comparison> {
    let pair = Pair { baseline, current, design: rules.design };
    let speeds = pair.speeds(TAIL);
    // Bonferroni's correction shares the chance among the tests. One test alone has its 95 % interval.
    let tests = rules.tests * speeds.len();
    let chance = if tests > 1 { FALSE_ALARM_CHANCE / tests as f64 } else { TAIL };

    let mut rows = Vec::new();

    for ((metric, ratio), (_, strict)) in speeds.into_iter().zip(pair.speeds(chance)) {
        let least_threshold = if metric == FIRST_CALL { MIN_FIRST_CALL_THRESHOLD } else { 0.0 };
        let threshold = rules.thresholds.runtime.max(least_threshold);
        let mut row = ratio.judge(&current.name, metric, threshold);
        if metric.ends_with("work") && row.verdict == Verdict::Inconclusive {
            row.add_note("the count differs between processes; seed any random input, or gate the time");
        }
        match row.verdict {
            verdict if verdict == strict.verdict(threshold) => {}
            Verdict::Regressed => row.withhold("in so many comparisons, chance could explain this one"),
            Verdict::Improved => row.verdict = Verdict::Unchanged,
            Verdict::Unchanged | Verdict::Inconclusive => {}
        }
        rows.push(row);
    }
    for (metric, ratio) in pair.memory() {
        rows.push(ratio.judge(&current.name, metric, rules.thresholds.memory));
    }
    for (metric, ratio) in pair.gpu() {
        rows.push(ratio.judge(&current.name, metric, rules.thresholds.gpu));
    }
    for row in &mut rows {
        if let Some(reason) = unlike_work::doubt(baseline, current, row) {
            row.withhold(&reason);
        }
    }
    rows
}

/// Returns whether more rounds could still change a verdict on the time or the work.
pub fn is_undecided(baseline: &TimedFunction, current: &TimedFunction, rules: Rules) -> bool {
    let is_open = |row: &Comparison| match row.verdict {
        Verdict::Inconclusive => unlike_work::doubt(baseline, current, row).is_none(),
        Verdict::Unchanged => row.ratio * (1.0 + row.threshold_percent / 100.0) < 1.0,
        Verdict::Regressed | Verdict::Improved => false,
    };
    judge(baseline, current, rules).iter().filter(|row| row.is_of_time_or_work()).any(is_open)
}
