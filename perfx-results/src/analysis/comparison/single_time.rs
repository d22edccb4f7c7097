//! Compares a result with a file that holds only one wall time.

use super::results::Verdicts;
use crate::analysis::regression::Ratio;
use crate::analysis::trace_comparison::gaps;
use crate::error::{Error, Result};
use crate::model::function_view::FunctionView;
use crate::model::{Report, Warning};

/// A file that can be compared. It is either a result, or a baseline file of the unrelated `perfx` package on
/// PyPI, which holds only one wall time.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Report(&'a Report),
    WallTime(f64),
}

/// Compares two files, at least one of which holds only one wall time. A single time has no spread, so the
/// threshold alone decides the verdict.
pub fn compare_by_threshold(
    baseline: Operand,
    current: Operand,
    threshold: impl Fn(&str) -> f64,
) -> Result<Verdicts> {
    let (before, baseline_ns) = only_median(baseline)?;
    let (now, current_ns) = only_median(current)?;
    let name = now.or(before).map_or("the function", |function| function.name);
    let mut row = Ratio::bare(baseline_ns.max(1e-3), current_ns).judge(name, "wall_ns", threshold(name));
    let [before, now] = [before, now].map(|function| function?.as_traced());
    gaps::withhold_if_censored(&mut row, before, now);
    Ok(Verdicts { comparisons: vec![row], warnings: [Warning::ThresholdOnly].into_iter().collect() })
}

/// Returns the one time that a file stands for, and its function if it has one.
fn only_median(operand: Operand<'_>) -> Result<(Option<FunctionView<'_>>, f64)> {
    let report = match operand {
        Operand::WallTime(time_ns) => return Ok((None, time_ns)),
        Operand::Report(report) => report,
    };
    if report.kind().is_comparable()
        && let [function] = report.functions()[..]
        && let Some(wall) = function.metric("wall_ns")
    {
        return Ok((Some(function), wall.median));
    }
    Err(Error::refusal(
        "a wall_time_ns can be matched only with a benchmark or a trace of one function that was called",
        "write one with `perfx baseline mod.fn`",
    ))
}
