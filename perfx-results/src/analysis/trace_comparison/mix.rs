//! Tells a change in an entry point's speed from a change in the mix of its routes or tasks.
//!
//! The baseline is standardized: its groups are weighted as those of the current trace are. That gives the times
//! that the current trace would have if no group had changed.

use std::collections::HashMap;

use crate::analysis::statistics;
use crate::model::group::CallGroup;
use crate::model::{Distribution, FunctionResult};

/// The standardized baseline is made of at most this many values.
const MAX_VALUES: f64 = 20_000.0;
/// An estimated group's share of the calls has moved if it differs by this much, and by `MIN_ERRORS` standard
/// errors.
const MIN_SHIFT: f64 = 0.05;
const MIN_ERRORS: f64 = 3.0;

pub fn by_key(function: &FunctionResult) -> HashMap<&str, &CallGroup> {
    function.groups.iter().map(|group| (group.key.as_str(), group)).collect()
}

/// Returns `count` evenly spaced quantiles of values that each come with a share. The shares add up to one.
fn quantiles(mut shares: Vec<(f64, f64)>, count: usize) -> Vec<f64> {
    shares.sort_by(|left, right| left.0.total_cmp(&right.0));
    let mut values = Vec::with_capacity(count);
    let mut reached = 0.0;
    for (value, share) in shares {
        reached += share;
        values.resize(((reached * count as f64).round() as usize).min(count), value);
    }
    values
}

/// Returns the wall times of the baseline's groups in the mix of the current trace. A group that the baseline
/// lacks has its current times. Gives `None` unless both traces have groups.
pub fn standardized_baseline(before: &FunctionResult, now: &FunctionResult) -> Option<Distribution<f64>> {
    if before.groups.is_empty() {
        return None;
    }
    let earlier = by_key(before);
    let all_calls: f64 = now.groups.iter().map(|group| group.calls as f64).sum();
    let mut shares = Vec::new();
    let mut squared_weights = 0.0;
    for group in &now.groups {
        let earlier_wall = earlier.get(group.key.as_str()).and_then(|group| group.wall_ns.value());
        let Some(wall) = earlier_wall.or(group.wall_ns.value()) else { continue };
        let weight_of_a_call = group.calls as f64 / all_calls / wall.count.max(1) as f64;
        let buckets = wall.histogram.values.iter().zip(&wall.histogram.counts);
        shares.extend(buckets.map(|(&value, &calls)| (value as f64, weight_of_a_call * calls as f64)));
        squared_weights += weight_of_a_call.powi(2) * wall.count as f64;
    }
    // This is the effective sample size. It is small if a few calls of the baseline stand for many.
    let count = squared_weights.recip().round().clamp(1.0, MAX_VALUES);
    statistics::distribution(&quantiles(shares, count as usize))
}

/// Returns whether groups that are estimates have other shares of the calls than before.
///
/// The calls with no stack are all in one group, whose own mix is unknown. Standardizing cannot allow for that
/// mix, so a shift among the named groups is taken as a sign that it has changed too.
pub fn have_estimates_shifted(before: &FunctionResult, now: &FunctionResult) -> bool {
    let groups = || before.groups.iter().chain(&now.groups).filter(|group| group.is_named());
    let named_calls = |function: &FunctionResult| -> f64 {
        function.groups.iter().filter(|group| group.is_named()).map(|group| group.calls as f64).sum()
    };
    let totals = [before, now].map(named_calls);
    if !groups().any(|group| group.is_estimate) || totals.contains(&0.0) {
        return false;
    }
    let sides = [before, now].map(by_key);
    groups().any(|group| {
        let calls =
            sides.each_ref().map(|side| side.get(group.key.as_str()).map_or(0.0, |one| one.calls as f64));
        let pooled = (calls[0] + calls[1]) / (totals[0] + totals[1]);
        let error = (pooled * (1.0 - pooled) * (totals[0].recip() + totals[1].recip())).sqrt();
        (calls[1] / totals[1] - calls[0] / totals[0]).abs() > MIN_SHIFT.max(MIN_ERRORS * error)
    })
}
