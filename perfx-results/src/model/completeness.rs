//! How much of a function's work a trace saw, and so which of its figures are only lower bounds.

use crate::text::percent;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Completeness {
    /// All the work was seen, so every figure is exact.
    #[default]
    Whole,
    /// Some work went unseen, so counts, totals and maxima are lower bounds.
    Partial,
    /// The probes were disarmed at times, and long calls are the likeliest to have been missed. Percentiles
    /// and means are therefore lower bounds too.
    Censored,
}

impl Completeness {
    /// Returns how complete a function's figures are. `work_seen` is the share of the work during which the
    /// function was being traced.
    pub fn new(work_seen: f64, is_censored: bool) -> Self {
        if is_censored {
            Self::Censored
        } else if work_seen < 1.0 {
            Self::Partial
        } else {
            Self::Whole
        }
    }

    /// The JSON keys whose values are only lower bounds, in a function's result and in its distributions.
    pub fn lower_bounds(self) -> &'static [&'static str] {
        match self {
            Self::Whole => &[],
            Self::Partial => &["calls", "errors", "total", "max"],
            Self::Censored => &["calls", "errors", "total", "max", "mean", "median", "p90", "p95", "p99"],
        }
    }

    /// Marks a count, a total or a maximum with `≥` if it is a lower bound.
    pub fn total(self, figure: String) -> String {
        at_least(self != Self::Whole, figure)
    }

    /// Marks a percentile or a mean with `≥` if it is a lower bound.
    pub fn percentile(self, figure: String) -> String {
        at_least(self == Self::Censored, figure)
    }
}

pub fn at_least(is_lower_bound: bool, figure: String) -> String {
    if is_lower_bound { format!("≥{figure}") } else { figure }
}

/// Formats a coverage as a percentage. Only a complete coverage reads as 100 %.
pub fn coverage_percent(share: f64) -> String {
    percent(if share < 1.0 { share.min(0.99) } else { share })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nearly_complete_coverage_is_not_rounded_up() {
        assert_eq!([0.07, 0.9999, 1.0].map(coverage_percent), ["7.0 %", "99 %", "100 %"]);
    }
}
