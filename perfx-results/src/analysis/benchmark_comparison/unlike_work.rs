//! Finds the cases in which one side of a comparison was timed for less of the work than the other.

use crate::model::comparison::{Comparison, Verdict};
use crate::model::run::TimedFunction;

/// Returns why the verdict of `row` cannot be trusted. A baseline that did less work casts doubt on a
/// regression, and a current side that did less work on any other verdict.
pub fn doubt(baseline: &TimedFunction, current: &TimedFunction, row: &Comparison) -> Option<String> {
    if row.verdict == Verdict::Regressed {
        Some(format!("the baseline {}", did_less(baseline, current, row, row.ratio)?))
    } else {
        Some(format!("the current side {}", did_less(current, baseline, row, 1.0)?))
    }
}

/// Says how `side` did less than `other`, if that could account for `other` taking `factor` times as much.
fn did_less(side: &TimedFunction, other: &TimedFunction, row: &Comparison, factor: f64) -> Option<String> {
    let own = side.input()?;
    let others = other.input()?;
    if let (Some(lazy_type), None) = (&own.lazy_type, &others.lazy_type)
        && others.cold.is_some()
    {
        return Some(format!("returns a {lazy_type}, whose work was not timed"));
    }
    if own.cold.is_none() && others.cold.is_some() {
        if side.kind == "function" && other.kind == "iterator" {
            return Some("was recorded without consuming its iterator; record it again".to_owned());
        }
        if !own.fresh_args && others.fresh_args {
            return Some("was recorded without fresh arguments; record it again".to_owned());
        }
    }
    let (size, other_size) = own.size.zip(others.size)?;
    let size_ratio = other_size as f64 / size.max(1) as f64;
    let allowed = 1.0 + row.threshold_percent / 100.0;
    if size_ratio > allowed && size_ratio * allowed > factor {
        return Some(format!("had an input of size {size}, and the other one of size {other_size}"));
    }
    None
}
