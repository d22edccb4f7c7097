//! Keeps a verdict from resting on calls that went unseen while the probes were disarmed.

use crate::model::Completeness;
use crate::model::run::{Comparison, Measurement, Verdict};

/// With a larger share of the calls cut, p99 lies among them and has no upper bound.
const MOST_CUT: f64 = 0.01;
/// The least share of the work, as a part of the share of the time, that evenly spread windows see.
const LEAST_EVENNESS: f64 = 0.5;

impl Measurement {
    pub(super) fn cut_calls(&self) -> u64 {
        self.censored.as_ref().map_or(0, |censored| censored.cut_calls)
    }

    pub(super) fn completeness(&self) -> Completeness {
        Completeness::new(self.work_seen(), self.censored.is_some())
    }

    pub fn work_seen(&self) -> f64 {
        self.cpu_coverage.value().copied().unwrap_or(self.coverage)
    }

    /// Whether the gaps held about their share of the work, and no burst that the windows have missed.
    fn is_sampled_evenly(&self) -> bool {
        if self.censored.is_none() {
            return true;
        }
        // An idle process is always armed, so each process counts as much as it has calls.
        let armed = self.processes.iter().map(|row| row.calls as f64 * row.coverage.unwrap_or(self.coverage));
        let time_seen = armed.sum::<f64>() / self.calls.max(1) as f64;
        self.cpu_coverage.value().is_some_and(|&work_seen| work_seen >= LEAST_EVENNESS * time_seen)
    }

    fn has_hidden_tail(&self) -> bool {
        self.cut_calls() as f64 > MOST_CUT * self.calls as f64
    }
}

/// Labels the lower bounds in a comparison of times, and withholds a verdict that the unseen calls could overturn.
/// A side is `None` if it is a bare number.
pub fn restrict(row: &mut Comparison, before: Option<&Measurement>, now: Option<&Measurement>) {
    row.baseline_is_lower_bound = before.is_some_and(|function| function.censored.is_some());
    row.current_is_lower_bound = now.is_some_and(|function| function.censored.is_some());
    let is_uneven = |side: Option<&Measurement>| side.is_some_and(|function| !function.is_sampled_evenly());
    let cause = if row.current_is_lower_bound && row.verdict != Verdict::Regressed {
        "the current trace has gaps, so its times are lower bounds and cannot rule out a regression"
    } else if is_uneven(before) || is_uneven(now) {
        "the gaps in a trace hid work that may differ from the calls that were seen"
    } else if before.is_some_and(Measurement::has_hidden_tail) && row.verdict == Verdict::Regressed {
        "gaps cut the baseline's long calls, so its times are lower bounds and cannot show a regression"
    } else {
        return;
    };
    row.withhold(&format!("{cause}. If the overhead guard made the gaps, raise --max-overhead"));
}
