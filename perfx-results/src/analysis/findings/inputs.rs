//! The rules about a call's input: a value that sets the slow calls apart, and CPU time that grows faster than a size.
//!
//! The user has asked about these values, so such a finding comes first. It takes the place of those that would name
//! only the same line.

use std::cmp::Reverse;

use super::candidate::{BOTTLENECK, Candidate, GROWTH, SLOW_GROUP, Stake};
use super::culprit::{Culprit, because, without_contention};
use super::evidence::{Band, CallsOfValue, Evidence, SizedCalls};
use crate::analysis::live_growth;
use crate::model::breakdown::Entry;
use crate::model::entries::total_ns;
use crate::text::{duration, percent, with_commas};

/// A value's call is slow if it takes this many times the median of the other calls, and also this much longer.
const SLOW_FACTOR: f64 = 3.0;
pub const MIN_VALUE_EXTRA_NS: u64 = 5_000_000;
/// It takes this many slow calls with the value, and this many calls without it.
const MIN_CALLS: u64 = 5;
/// This share of the value's calls must be slow, and this many times the share of the others.
const MIN_SLOW_SHARE: f64 = 0.1;
const MIN_SHARE_RATIO: f64 = 5.0;
/// The value must have this share of all the slow calls.
const MIN_SHARE_OF_SLOW: f64 = 0.2;
/// The accepted chance that some value gets so many of the slow calls by luck.
const MAX_CHANCE: f64 = 1e-4;

/// The models that grow too fast.
const STEEP_MODELS: [&str; 3] = ["O(n^2)", "O(n^3)", "O(2^n)"];
/// The largest calls must compute for this long.
const MIN_LARGEST_NS: f64 = 1e6;
/// Over the last fourfold growth of the size, the time must grow with at least this power of it.
const MIN_EXPONENT: f64 = 1.5;

pub struct InputCandidate {
    pub candidate: Candidate,
    /// The key of the value's group. It is not in the candidate yet, since it is not to be the summary's title.
    pub group: Option<String>,
    /// The other values of the same expression that are slow at the same line.
    pub other_values: Vec<String>,
}

impl InputCandidate {
    /// Returns whether this says all that `other` does.
    pub fn replaces(&self, other: &Candidate) -> bool {
        [SLOW_GROUP, BOTTLENECK].contains(&&*other.finding.code) && is_same_problem(&self.candidate, other)
    }
}

fn is_same_problem(left: &Candidate, right: &Candidate) -> bool {
    let lacks_line = left.finding.path.is_empty() || right.finding.path.is_empty();
    left.has_same_culprit(right) || lacks_line && left.finding.function == right.finding.function
}

pub fn candidates(evidence: &Evidence) -> Vec<InputCandidate> {
    let mut growing: Vec<Candidate> = evidence.sized_calls.iter().filter_map(growth).collect();
    // Of nested functions, the innermost has the least time.
    growing.sort_by_key(|candidate| candidate.finding.time_ns);
    let mut kept: Vec<InputCandidate> = Vec::new();
    for candidate in growing {
        if !kept.iter().any(|known| known.candidate.has_same_culprit(&candidate)) {
            kept.insert(0, InputCandidate { candidate, group: None, other_values: Vec::new() });
        }
    }

    let mut slow: Vec<_> =
        evidence.values.iter().filter_map(|calls| Some((slow_value(calls)?, calls))).collect();
    slow.sort_by_key(|(candidate, calls)| (calls.group.is_none(), Reverse(candidate.finding.time_ns)));
    let mut of_values: Vec<(InputCandidate, &CallsOfValue)> = Vec::new();
    for (candidate, calls) in slow {
        let same = of_values.iter_mut().find(|(known, _)| is_same_problem(&known.candidate, &candidate));
        let Some((known, first)) = same else {
            let input = InputCandidate { candidate, group: calls.group.clone(), other_values: Vec::new() };
            of_values.push((input, calls));
            continue;
        };
        if first.expression == calls.expression && first.subject.function == calls.subject.function {
            known.other_values.push(calls.value.clone());
        }
    }
    kept.extend(of_values.into_iter().map(|(input, _)| input));
    kept
}

fn sum<'a>(bands: impl Iterator<Item = &'a Band>) -> Band {
    bands.fold(Band::default(), |sum, band| Band {
        calls: sum.calls + band.calls,
        wall_ns: sum.wall_ns.saturating_add(band.wall_ns),
    })
}

fn mean_ns(band: Band) -> f64 {
    band.wall_ns as f64 / band.calls as f64
}

/// Returns whether a value with `calls` calls has clearly more than its share of the slow ones. Each pair has the
/// value's number, and then that of the other calls.
fn stands_out(calls: [u64; 2], slow_calls: [u64; 2], value_count: u64) -> bool {
    let [own, others] = calls.map(|calls| calls as f64);
    let [own_slow, others_slow] = slow_calls.map(|calls| calls as f64);
    let expected = own / (own + others);
    let observed = own_slow / (own_slow + others_slow);
    // By Chernoff's bound, this is at most minus the logarithm of the chance of so many.
    let term = |count: f64, ratio: f64| if count > 0.0 { count * ratio.ln() } else { 0.0 };
    let surprise =
        term(own_slow, observed / expected) + term(others_slow, (1.0 - observed) / (1.0 - expected));
    slow_calls[0] >= MIN_CALLS
        && own_slow / own >= MIN_SLOW_SHARE.max(MIN_SHARE_RATIO * others_slow / others)
        && observed >= MIN_SHARE_OF_SLOW
        && surprise >= (value_count as f64 / MAX_CHANCE).ln()
}

/// Finds the culprit in the calls' own doing, unless most of their time is contention.
fn culprit_of(entries: &[Entry]) -> Option<Culprit> {
    let own = without_contention(entries);
    Culprit::of(if 2.0 * total_ns(&own) >= total_ns(entries) { &own } else { entries })
}

fn slow_value(calls: &CallsOfValue) -> Option<Candidate> {
    let CallsOfValue { subject, expression, value, bands, long_calls, .. } = calls;
    let totals = |bands: &[[Band; 2]]| [0, 1].map(|side| sum(bands.iter().map(|pair| &pair[side])));
    let [own, others] = totals(bands);
    if others.calls < MIN_CALLS {
        return None;
    }
    let mut reached = 0;
    let [_, middle] = *bands.iter().find(|[_, band]| {
        reached += band.calls;
        2 * reached >= others.calls
    })?;
    let usual_ns = mean_ns(middle);
    let threshold_ns = (SLOW_FACTOR * usual_ns).max(usual_ns + MIN_VALUE_EXTRA_NS as f64);

    // The other calls may have a tail of their own, so each higher threshold is tried too.
    let starts = (0..bands.len())
        .filter(|&start| bands[start][0].calls > 0 && mean_ns(bands[start][0]) >= threshold_ns);
    let [slow, _] = starts
        .map(|start| totals(&bands[start..]))
        .find(|slow| stands_out([own.calls, others.calls], slow.map(|band| band.calls), calls.value_count))?;

    let noun = subject.noun();
    let share = slow.calls as f64 / own.calls as f64;
    let who = if share >= 0.9 { format!("{noun}s") } else { format!("{} of the {noun}s", percent(share)) };
    let mut summary = format!(
        "{who} with {expression} = {value} take {} where others take {}",
        duration(mean_ns(slow)),
        duration(usual_ns)
    );
    // The lines are those of all the value's long calls, of which the slow ones must be the greater part.
    let is_explained = long_calls.calls > 0 && long_calls.wall_ns / 2 <= slow.wall_ns;
    let culprit = if is_explained { culprit_of(&long_calls.entries) } else { None };
    summary += &because(culprit.as_ref(), total_ns(&long_calls.entries).max(1.0));
    let stake = Stake { time_ns: slow.wall_ns as f64 - usual_ns * slow.calls as f64, count: slow.calls };
    Some(Candidate::new(SLOW_GROUP, summary, Some(*subject), culprit, stake))
}

fn growth(calls: &SizedCalls) -> Option<Candidate> {
    let SizedCalls { subject, expression, time, .. } = calls;
    if calls.points.iter().all(|point| point.time_ns < MIN_LARGEST_NS) {
        return None;
    }
    let complexity = live_growth::estimate(expression, calls.points.clone())?;
    let model = complexity.time.best_model.as_ref()?;
    let smallest = complexity.points.first()?;
    let largest = complexity.points.last()?;
    let lower = complexity.points.iter().rfind(|point| point.n <= largest.n / 4)?;
    let exponent = (largest.time_ns / lower.time_ns).log(largest.n as f64 / lower.n as f64);
    let is_steep = complexity.time.candidates.iter().all(|model| STEEP_MODELS.contains(&model.as_str()));
    if !is_steep || exponent < MIN_EXPONENT || largest.time_ns < MIN_LARGEST_NS {
        return None;
    }

    let on_cpu: Vec<Entry> = time.entries.iter().filter(|entry| entry.cause.is_sampled()).cloned().collect();
    let culprit = Culprit::of(&on_cpu).filter(|culprit| !culprit.path.is_empty());
    let summary = format!(
        "the CPU time grows as {model} with {expression}, from {} at {} to {} at {}{}",
        duration(smallest.time_ns),
        with_commas(smallest.n),
        duration(largest.time_ns),
        with_commas(largest.n),
        culprit.as_ref().map(|culprit| format!(", {}", culprit.describe())).unwrap_or_default()
    );
    let stake = Stake {
        time_ns: calls.cpu_ns as f64,
        count: calls.points.iter().filter_map(|point| point.calls).sum(),
    };
    Some(Candidate::new(GROWTH, summary, Some(*subject), culprit, stake))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stands_out_only_with_far_more_than_its_share_of_the_slow_calls() {
        assert!(stands_out([20, 180], [20, 0], 10));
        assert!(stands_out([900, 100], [900, 1], 2));
        assert!(stands_out([100, 900], [100, 100], 10), "it is one of two slow values");
        assert!(!stands_out([100, 900], [14, 86], 10), "the slow calls are spread over all values");
        assert!(!stands_out([4, 900], [4, 0], 10), "it has too few calls");
        assert!(!stands_out([10, 10], [6, 0], 2), "that may be luck");
        assert!(!stands_out([1_000, 9_000], [8, 0], 10), "hardly any of its calls is slow");
    }
}
