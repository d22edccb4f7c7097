//! How much of a function's work a trace saw, and so which of its figures are only lower bounds.

use serde::{Serialize, Serializer};

use super::{FunctionResult, ProcessRow};
use crate::text::percent;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Completeness {
    #[default]
    Whole,
    /// Some work went unseen, so counts, totals and maxima are lower bounds.
    Partial,
    /// The probes were disarmed at times, which hides long calls most. Percentiles and means are lower bounds too.
    Censored,
}

impl Completeness {
    pub fn new(work_seen: f64, is_censored: bool) -> Self {
        if is_censored {
            Self::Censored
        } else if work_seen < 1.0 {
            Self::Partial
        } else {
            Self::Whole
        }
    }

    /// The keys, of a function and of its distributions, whose values are lower bounds.
    pub fn lower_bounds(self) -> &'static [&'static str] {
        match self {
            Self::Whole => &[],
            Self::Partial => &["calls", "errors", "total", "max"],
            Self::Censored => &["calls", "errors", "total", "max", "mean", "median", "p90", "p95", "p99"],
        }
    }

    /// Shows a count, a total or a maximum.
    pub fn total(self, figure: String) -> String {
        at_least(self != Self::Whole, figure)
    }

    /// Shows a percentile or a mean.
    pub fn percentile(self, figure: String) -> String {
        at_least(self == Self::Censored, figure)
    }
}

pub fn at_least(is_lower_bound: bool, figure: String) -> String {
    if is_lower_bound { format!("≥{figure}") } else { figure }
}

/// Shows a coverage. Only a complete one reads as 100 %.
pub fn coverage_percent(share: f64) -> String {
    percent(if share < 1.0 { share.min(0.99) } else { share })
}

impl FunctionResult {
    /// The coverage that a reader is shown. A result without `cpu_coverage` has only the share of the time.
    pub fn work_seen(&self) -> f64 {
        self.cpu_coverage.value().copied().unwrap_or(self.coverage)
    }

    pub fn completeness(&self) -> Completeness {
        Completeness::new(self.work_seen(), self.censored.is_some())
    }

    /// A process that was seen throughout has exact figures, whatever was missed in the others.
    pub fn completeness_in(&self, process: &ProcessRow) -> Completeness {
        match process.coverage {
            Some(1.0..) => Completeness::Whole,
            _ => self.completeness(),
        }
    }
}

/// Writes each function with its `lower_bounds`, which follow from its other keys.
pub(super) fn with_lower_bounds<S: Serializer>(
    functions: &[FunctionResult],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Labelled<'a> {
        #[serde(flatten)]
        function: &'a FunctionResult,
        lower_bounds: &'static [&'static str],
    }
    serializer.collect_seq(
        functions
            .iter()
            .map(|function| Labelled { function, lower_bounds: function.completeness().lower_bounds() }),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nearly_complete_coverage_is_not_rounded_up() {
        assert_eq!([0.07, 0.9999, 1.0].map(coverage_percent), ["7.0 %", "99 %", "100 %"]);
    }
}
