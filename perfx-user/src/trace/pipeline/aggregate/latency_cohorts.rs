//! Keeps one function's time by cause and line in *cohorts*, which are groups of calls that took about
//! equally long. The groups are kept apart so that slow calls can be compared with typical ones: which calls
//! count as slow is known only when the trace ends.

use perfx_results::analysis::histogram::buckets;
use perfx_results::model::breakdown::Breakdown;

use crate::trace::pipeline::correlate::TimeByLine;
use crate::trace::pipeline::fast_map::FastMap;
use crate::trace::pipeline::symbolize::Symbolizer;

/// With this many bits, the wall times in one cohort are within 3 % of each other.
const SIGNIFICANT_BITS: u32 = 6;
/// Without `--slower-than`, it takes this many calls to tell slow ones from typical ones.
const MIN_CALLS: u64 = 10;
/// A slow call takes at least this many times as long as a typical one.
const MIN_SLOWDOWN: f64 = 1.1;
/// A process's first call is a usual one if this many calls are the first, and none is not.
const MIN_USUAL_FIRST_CALLS: u64 = 3;
/// So it is if more than this many are, and they are most of the calls.
const MAX_WARM_UP_CALLS: u64 = 128;

/// The order of the fields sorts the cohorts from the fastest to the slowest.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CohortKey {
    /// Whether the calls took longer than `--slower-than`.
    pub is_over_limit: bool,
    /// The lowest wall time that falls in the cohort.
    pub lower_bound_ns: u64,
    pub is_warm_up: bool,
}

impl CohortKey {
    pub fn new(wall_ns: u64, is_over_limit: bool) -> Self {
        let lower_bound_ns = wall_ns & !(buckets::width(wall_ns, SIGNIFICANT_BITS) - 1);
        Self { is_over_limit, lower_bound_ns, is_warm_up: false }
    }
}

#[derive(Default)]
struct Cohort {
    calls: u64,
    wall_ns: u64,
    shortest_ns: u64,
    times: TimeByLine,
}

#[derive(Default)]
pub struct LatencyCohorts {
    cohorts: FastMap<CohortKey, Cohort>,
}

impl LatencyCohorts {
    /// Adds a call. Each pair of a cause and a line that is new to the cohort uses up one of `free_entries`.
    /// Once none is left, time at a new line is recorded under its cause, without the line.
    pub fn add(&mut self, key: CohortKey, wall_ns: u64, times: &TimeByLine, free_entries: &mut usize) {
        let cohort = self.cohorts.entry(key).or_default();
        cohort.shortest_ns = if cohort.calls == 0 { wall_ns } else { cohort.shortest_ns.min(wall_ns) };
        cohort.calls += 1;
        cohort.wall_ns = cohort.wall_ns.saturating_add(wall_ns);
        if times.is_empty() {
            return;
        }
        let entries_before = cohort.times.len();
        cohort.times.merge(times, entries_before + *free_entries);
        *free_entries = free_entries.saturating_sub(cohort.times.len() - entries_before);
    }

    /// Returns the cohorts whose keys are wanted, from the fastest to the slowest.
    fn sorted(&self, is_wanted: impl Fn(&CohortKey) -> bool) -> Vec<&Cohort> {
        let mut wanted: Vec<_> = self.cohorts.iter().filter(|(key, _)| is_wanted(key)).collect();
        wanted.sort_unstable_by_key(|&(key, _)| key);
        wanted.into_iter().map(|(_, cohort)| cohort).collect()
    }

    /// Returns the breakdown of all calls.
    pub fn whole<'a>(&self, symbolizer: &'a Symbolizer) -> Breakdown<'a> {
        breakdown(symbolizer, &self.sorted(|_| true))
    }

    /// Returns the breakdown of the calls that were not warm-up.
    pub fn after_warm_up<'a>(&self, symbolizer: &'a Symbolizer) -> Breakdown<'a> {
        breakdown(symbolizer, &self.sorted(|key| !key.is_warm_up))
    }

    /// Returns the breakdowns of the calls after warm-up: of all, of those below a wall time, and of the others. The
    /// last item is the number of warm-up calls from that time on.
    ///
    /// Returns `None` if the trace has hardly got past warm-up. Where each call has a process of its own, none is
    /// warm-up.
    pub fn split_at<'a>(
        &self,
        symbolizer: &'a Symbolizer,
        wall_ns: u64,
    ) -> Option<([Breakdown<'a>; 3], u64)> {
        let [first, later] = [true, false].map(|wanted| calls(&self.sorted(|key| key.is_warm_up == wanted)));
        let is_usual =
            first >= later && (first > MAX_WARM_UP_CALLS || later == 0 && first >= MIN_USUAL_FIRST_CALLS);
        if first >= later.max(1) && !is_usual {
            return None;
        }
        let lower_bound_ns = CohortKey::new(wall_ns, false).lower_bound_ns;
        let is_slow = |key: &CohortKey| key.lower_bound_ns >= lower_bound_ns;
        let counts = |key: &CohortKey| is_usual || !key.is_warm_up;
        let parts = [
            self.sorted(counts),
            self.sorted(|key| counts(key) && !is_slow(key)),
            self.sorted(|key| counts(key) && is_slow(key)),
        ];
        let slow_warm_up_calls = calls(&self.sorted(|key| !counts(key) && is_slow(key)));
        Some((parts.map(|cohorts| breakdown(symbolizer, &cohorts)), slow_warm_up_calls))
    }

    pub fn is_empty(&self) -> bool {
        self.cohorts.is_empty()
    }

    /// Returns the breakdowns of the slow calls and of the middle half of the others, or the reason why
    /// the calls cannot be divided so.
    ///
    /// If the trace `has_limit` from `--slower-than`, the slow calls are those over it. Otherwise they
    /// are those from the 99th percentile up that are clearly slower than a typical one.
    pub fn slow_and_typical<'a>(
        &self,
        symbolizer: &'a Symbolizer,
        has_limit: bool,
    ) -> Result<[Breakdown<'a>; 2], &'static str> {
        let all = self.sorted(|_| true);
        let first_slow = if has_limit {
            self.cohorts.keys().filter(|key| !key.is_over_limit).count()
        } else {
            first_outlier(&all)?
        };
        match all.split_at(first_slow) {
            (_, []) => Err("no call was over --slower-than"),
            ([], _) => Err("every call was over --slower-than"),
            (others, slow) => Ok([breakdown(symbolizer, slow), breakdown(symbolizer, middle_half(others))]),
        }
    }
}

/// Returns the index of the first cohort from the 99th percentile up that is clearly slower than the
/// middle half of those below it.
fn first_outlier(cohorts: &[&Cohort]) -> Result<usize, &'static str> {
    if calls(cohorts) < MIN_CALLS {
        return Err("it takes ten calls, or --slower-than");
    }
    for index in index_at_quantile(cohorts, 0.99).max(1)..cohorts.len() {
        if mean_ns(&cohorts[index..=index]) >= MIN_SLOWDOWN * mean_ns(middle_half(&cohorts[..index])) {
            return Ok(index);
        }
    }
    Err("no call took 10 % longer than a typical one")
}

fn calls(cohorts: &[&Cohort]) -> u64 {
    cohorts.iter().map(|cohort| cohort.calls).sum()
}

fn mean_ns(cohorts: &[&Cohort]) -> f64 {
    cohorts.iter().map(|cohort| cohort.wall_ns as f64).sum::<f64>() / calls(cohorts) as f64
}

/// Returns the index of the cohort that holds a quantile of the calls.
fn index_at_quantile(cohorts: &[&Cohort], quantile: f64) -> usize {
    let counts = cohorts.iter().map(|cohort| cohort.calls).enumerate();
    buckets::at_quantile(counts, calls(cohorts), quantile).unwrap_or(0)
}

fn middle_half<'a, 'b>(cohorts: &'a [&'b Cohort]) -> &'a [&'b Cohort] {
    &cohorts[index_at_quantile(cohorts, 0.25)..=index_at_quantile(cohorts, 0.75)]
}

fn breakdown<'a>(symbolizer: &'a Symbolizer, cohorts: &[&Cohort]) -> Breakdown<'a> {
    let mut times = TimeByLine::default();
    let mut wall_ns = 0_u64;
    for cohort in cohorts {
        times.merge(&cohort.times, usize::MAX);
        wall_ns = wall_ns.saturating_add(cohort.wall_ns);
    }
    Breakdown {
        shortest_ns: cohorts.first().map_or(0, |cohort| cohort.shortest_ns),
        ..times.breakdown(symbolizer, calls(cohorts), wall_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::registry::Registry;

    /// Returns the number of calls and the shortest wall time, of the slow group and of the typical
    /// one.
    fn groups(walls: impl Iterator<Item = u64>, limit: Option<u64>) -> Result<[(u64, u64); 2], &'static str> {
        let mut cohorts = LatencyCohorts::default();
        for wall_ns in walls {
            let key = CohortKey::new(wall_ns, limit.is_some_and(|limit| wall_ns > limit));
            cohorts.add(key, wall_ns, &TimeByLine::default(), &mut 0);
        }
        let symbolizer = Symbolizer::new(Registry::default());
        Ok(cohorts
            .slow_and_typical(&symbolizer, limit.is_some())?
            .map(|group| (group.calls, group.shortest_ns)))
    }

    #[test]
    fn first_calls_are_warm_up_unless_each_call_has_its_own_process() {
        let judged_calls = |first: usize, later: usize| {
            let mut cohorts = LatencyCohorts::default();
            for index in 0..first + later {
                let key = CohortKey { is_warm_up: index < first, ..CohortKey::new(1_000, false) };
                cohorts.add(key, 1_000, &TimeByLine::default(), &mut 0);
            }
            let symbolizer = Symbolizer::new(Registry::default());
            cohorts.split_at(&symbolizer, 2_000).map(|([all, ..], _)| all.calls)
        };
        assert_eq!(judged_calls(4, 20), Some(20));
        assert_eq!([judged_calls(4, 1), judged_calls(1, 0)], [None; 2]);
        assert_eq!([judged_calls(5, 0), judged_calls(256, 10)], [Some(5), Some(266)]);
    }

    #[test]
    fn calls_of_one_length_have_no_slow_group_even_if_they_fall_in_two_cohorts() {
        // A cohort ends at 150.995 ms.
        let uniform = || (0..200).map(|index| 150_100_000 + index * 10_000);
        assert_eq!(groups(uniform(), None), Err("no call took 10 % longer than a typical one"));
        assert_eq!(groups(uniform().chain([400_000_000]), None).unwrap()[0], (1, 400_000_000));
    }

    #[test]
    fn the_slow_calls_begin_at_the_99th_percentile_or_at_the_limit() {
        let walls = || (1..=40).cycle().take(200).chain([1_000, 2_000, 3_000, 4_000]);
        assert_eq!(groups(walls(), None), Ok([(3, 2_000), (105, 11)]));
        assert_eq!(groups(walls(), Some(999)), Ok([(4, 1_000), (105, 10)]));
        assert!(
            [groups(walls(), Some(0)), groups(walls(), Some(4_000)), groups(1..10, None)]
                .iter()
                .all(Result::is_err)
        );
    }
}
