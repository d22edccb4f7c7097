//! Finds the functions and lines that account for a regression, from a [`Profile`] of each side.
//! docs/internals/work-and-reasons.md describes the method.

mod attribution;
mod changes;
mod estimate;
mod frames;
mod matching;
mod profile;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::attribution::{Attribution, Line, attribute};
use self::changes::Changes;
use self::estimate::Estimator;
use self::matching::Matching;
pub use self::profile::{Calls, Function, Profile, Weight};
use crate::model::comparison::Comparison;
use crate::model::reason::Reason;

/// Lists every line that answers for a frame, the costliest first.
fn lines_by_cost(profile: &Profile, attributions: &[Attribution]) -> Vec<Line> {
    let mut costs: BTreeMap<Line, f64> = attributions.iter().map(|frame| (frame.line, 0.0)).collect();
    for weight in &profile.weights {
        if let Some(frame) = weight.frame {
            *costs.entry(attributions[frame].line).or_default() += weight.amount;
        }
    }
    let mut lines: Vec<Line> = costs.keys().copied().collect();
    lines.sort_by(|one, other| costs[other].total_cmp(&costs[one]));
    lines
}

/// Explains a regressed `row`. The profiles' weights are samples if the row is of a time, and otherwise
/// instructions. If neither profile has any, the reason has only the calls.
pub fn explain(row: &Comparison, baseline: &Profile, current: &Profile, notes: Vec<String>) -> Reason {
    let mut reason = Reason {
        function: row.function.clone(),
        metric: row.metric.clone(),
        cost: [row.baseline, row.current],
        notes,
        ..Reason::default()
    };
    let profiles = [baseline, current];
    let attributions = profiles.map(attribute);
    let lines = [0, 1].map(|side| lines_by_cost(profiles[side], &attributions[side]));
    let matching = Matching::new(row, profiles, &lines);
    let estimator = Estimator::new(row, profiles, reason.is_of_time());
    let changes = Changes::new(profiles, &attributions, &matching, &estimator);

    reason.calls = changes.calls();
    if profiles.iter().any(|profile| !profile.weights.is_empty()) {
        reason.functions = changes.functions();
        reason.lines = changes.lines();
        reason.frames = frames::frames(profiles, &matching, &estimator);
        if reason.is_of_time() {
            reason.samples = Some(profiles.map(|profile| profile.weights.len() as u64));
        }
    }
    reason.summary = summary::sentence(&reason);
    reason
}
