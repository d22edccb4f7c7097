//! Keeps a verdict from resting on calls that went unseen while the probes were disarmed.

use crate::model::FunctionResult;
use crate::model::comparison::{Comparison, Verdict};

/// If gaps interrupted more than this share of the calls, the true p99 may be among those untimed calls, and
/// so has no upper bound.
const MAX_CUT_SHARE: f64 = 0.01;
/// A trace counts as an even sample if the share of the work that it saw is at least this many times the
/// share of the time for which its probes were armed.
const MIN_EVENNESS: f64 = 0.5;

/// Returns whether the work was spread about evenly between the gaps and the windows. It was not if a burst
/// of work fell in a gap, or while the overhead guard was admitting no call of the function.
fn is_sampled_evenly(function: &FunctionResult) -> bool {
    let Some(&work_seen) = function.cpu_coverage.value() else { return function.censored.is_none() };
    // The probes of an idle process are never disarmed, which would inflate a plain mean. Each process's
    // coverage is therefore weighted by its number of calls.
    let weighted =
        function.processes.iter().map(|row| row.calls as f64 * row.coverage.unwrap_or(function.coverage));
    let time_seen = weighted.sum::<f64>() / function.calls.max(1) as f64;
    work_seen >= MIN_EVENNESS * time_seen
}

fn has_hidden_tail(function: &FunctionResult) -> bool {
    function.cut_calls() as f64 > MAX_CUT_SHARE * function.calls as f64
}

/// Labels the lower bounds in a comparison, and withholds a verdict that the unseen calls could
/// overturn. A side is `None` if it is not from a trace.
pub fn withhold_if_censored(
    row: &mut Comparison,
    before: Option<&FunctionResult>,
    now: Option<&FunctionResult>,
) {
    row.baseline_is_lower_bound = before.is_some_and(|function| function.censored.is_some());
    row.current_is_lower_bound = now.is_some_and(|function| function.censored.is_some());
    let figures = if row.is_of_round_trips() { "counts" } else { "times" };
    let cause = if row.current_is_lower_bound && row.verdict != Verdict::Regressed {
        format!(
            "the current trace has gaps, so its {figures} are lower bounds and cannot rule out a regression"
        )
    } else if !before.is_none_or(is_sampled_evenly) || !now.is_none_or(is_sampled_evenly) {
        "the gaps in a trace hid work that may differ from the calls that were seen".to_owned()
    } else if before.is_some_and(has_hidden_tail) && row.verdict == Verdict::Regressed {
        format!(
            "gaps cut the baseline's long calls, so its {figures} are lower bounds and cannot show a regression"
        )
    } else {
        return;
    };
    row.withhold(&format!("{cause}. If the overhead guard made the gaps, raise --max-overhead"));
}
