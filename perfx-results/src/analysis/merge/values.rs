//! Merges a function's counts of exceptions, and its fits against a size.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::lists::{group_by, sum, take_all};
use crate::analysis::live_growth;
use crate::model::complexity::{Complexity, Point};
use crate::model::value::RaisedException;
use crate::model::{Call, FunctionResult, Keyed, Measured};

/// Adds up the errors of each class. Those of a result that has no classes count as unknown.
pub fn merge_exceptions(same: &[FunctionResult]) -> Measured<Keyed<u64>> {
    if same.iter().all(|one| one.exceptions.value().is_none()) {
        return same[0].exceptions.clone();
    }
    let mut totals: BTreeMap<&str, u64> = BTreeMap::new();
    let mut add = |class, errors: u64| {
        let total = totals.entry(class).or_default();
        *total = total.saturating_add(errors);
    };
    for one in same {
        match one.exceptions.value() {
            Some(classes) => classes.0.iter().for_each(|(class, errors)| add(class, *errors)),
            None if one.errors > 0 => add(RaisedException::UNKNOWN, one.errors),
            None => {}
        }
    }
    let mut other_errors = totals.remove(RaisedException::OTHER).unwrap_or(0);
    let mut classes: Vec<_> =
        totals.into_iter().map(|(class, errors)| (class.to_owned().into(), errors)).collect();
    classes.sort_by_key(|(_, errors)| Reverse(*errors));
    let rarest = classes.split_off(classes.len().min(RaisedException::MAX_CLASSES));
    other_errors = other_errors.saturating_add(sum(&rarest, |(_, errors)| *errors));
    if other_errors > 0 {
        classes.push((RaisedException::OTHER.into(), other_errors));
    }
    Measured::Value(Keyed(classes))
}

/// Keeps the first call that ended in each class of exception.
pub fn merge_failed_calls(same: &mut [FunctionResult]) -> Vec<Call> {
    let all = take_all(same, |one| &mut one.failed_calls);
    let by_class = group_by(all, |call| call.exception.as_ref().map(|exception| exception.class.clone()));
    by_class
        .into_iter()
        .take(FunctionResult::MAX_FAILED_CALLS)
        .map(|mut calls| calls.swap_remove(0))
        .collect()
}

/// Fits the points of all the results together. In each range of sizes, the point with the most calls stands for all.
pub fn merge_complexity(same: &mut [FunctionResult]) -> Option<Measured<Complexity>> {
    let mut all: Vec<_> = same.iter_mut().filter_map(|one| one.complexity.take()).collect();
    let fits: Vec<&Complexity> = all.iter().filter_map(Measured::value).collect();
    let Some(first) = fits.first() else { return all.pop() };
    if fits.iter().any(|fit| fit.workload != first.workload) {
        return Some(Measured::unavailable("the merged traces have different expressions for --size"));
    }
    let points = fits.iter().flat_map(|fit| &fit.points);
    let merge = |in_range: Vec<&Point>| {
        let calls = Some(sum(&in_range, |point| point.calls.unwrap_or(1)));
        Some(Point { calls, ..(*in_range.iter().max_by_key(|point| point.calls)?).clone() })
    };
    let mut merged: Vec<Point> =
        group_by(points, |point| live_growth::range_of(point.n)).into_iter().filter_map(merge).collect();
    merged.sort_by_key(|point| point.n);
    Some(Measured::or_because(live_growth::estimate(&first.workload, merged), "no merged trace has a size"))
}
