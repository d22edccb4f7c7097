//! One function's time by cause and line, kept apart by how long the calls took. Which calls are
//! the slow ones is known only at the end.

use std::collections::BTreeMap;

use perfx_common::calls::CallEvent;
use perfx_results::model::breakdown::Breakdown;

use super::buckets;
use super::ledger::Times;
use super::sites::Sites;

/// A cohort's calls are then within 3 % of each other.
const SIGNIFICANT_BITS: u32 = 6;
const LEAST_CALLS: u64 = 10;
/// A call that takes less than this many times as long as a typical one is not slow.
const LEAST_SLOWDOWN: f64 = 1.1;

#[derive(Default)]
struct Cohort {
    calls: u64,
    wall_ns: u64,
    shortest_ns: u64,
    times: Times,
}

#[derive(Default)]
pub struct Cohorts {
    /// By whether they are over `--slower-than`, by their lowest wall time, and by whether they are warm-up.
    cohorts: BTreeMap<(bool, u64, bool), Cohort>,
}

impl Cohorts {
    /// `room` is how many more lines all functions together may keep.
    pub fn add(
        &mut self,
        call: &CallEvent,
        times: &Times,
        (is_over_limit, is_warm_up): (bool, bool),
        room: &mut usize,
    ) {
        let lowest_ns = call.wall_ns & !(buckets::width(call.wall_ns, SIGNIFICANT_BITS) - 1);
        let cohort = self.cohorts.entry((is_over_limit, lowest_ns, is_warm_up)).or_default();
        cohort.shortest_ns =
            if cohort.calls == 0 { call.wall_ns } else { cohort.shortest_ns.min(call.wall_ns) };
        (cohort.calls, cohort.wall_ns) = (cohort.calls + 1, cohort.wall_ns.saturating_add(call.wall_ns));
        let before = cohort.times.len();
        cohort.times.merge(times, before + *room);
        *room = room.saturating_sub(cohort.times.len() - before);
    }

    pub fn whole<'a>(&self, sites: &'a Sites) -> Breakdown<'a> {
        sum(sites, &self.cohorts.values().collect::<Vec<_>>())
    }

    pub fn after_warm_up<'a>(&self, sites: &'a Sites) -> Breakdown<'a> {
        sum(
            sites,
            &self
                .cohorts
                .iter()
                .filter(|((.., is_warm_up), _)| !is_warm_up)
                .map(|(_, cohort)| cohort)
                .collect::<Vec<_>>(),
        )
    }

    /// The slow calls, and the middle half of the others. If there `is_a_limit`, the slow ones are
    /// those over it. Otherwise they are those from the 99th percentile up that are clearly slower.
    pub fn slow_and_typical<'a>(
        &self,
        sites: &'a Sites,
        is_a_limit: bool,
    ) -> Result<[Breakdown<'a>; 2], &'static str> {
        let all: Vec<&Cohort> = self.cohorts.values().collect();
        let first_slow = if is_a_limit {
            self.cohorts.keys().filter(|(is_over, ..)| !is_over).count()
        } else if calls(&all) < LEAST_CALLS {
            return Err("it takes ten calls, or --slower-than");
        } else {
            let is_slow = |&index: &usize| {
                mean_ns(&all[index..=index]) >= LEAST_SLOWDOWN * mean_ns(middle_half(&all[..index]))
            };
            let first = (holding(&all, 0.99).max(1)..all.len()).find(is_slow);
            first.ok_or("no call took 10 % longer than a typical one")?
        };
        match all.split_at(first_slow) {
            (_, []) => Err("no call was over --slower-than"),
            ([], _) => Err("every call was over --slower-than"),
            (others, slow) => Ok([sum(sites, slow), sum(sites, middle_half(others))]),
        }
    }
}

fn calls(cohorts: &[&Cohort]) -> u64 {
    cohorts.iter().map(|cohort| cohort.calls).sum()
}

fn mean_ns(cohorts: &[&Cohort]) -> f64 {
    cohorts.iter().map(|cohort| cohort.wall_ns as f64).sum::<f64>() / calls(cohorts) as f64
}

/// The index of the cohort that holds a quantile of the calls.
fn holding(cohorts: &[&Cohort], quantile: f64) -> usize {
    let counts = cohorts.iter().map(|cohort| cohort.calls).enumerate();
    buckets::holding(counts, calls(cohorts), quantile).unwrap_or(0)
}

fn middle_half<'a, 'b>(cohorts: &'a [&'b Cohort]) -> &'a [&'b Cohort] {
    &cohorts[holding(cohorts, 0.25)..=holding(cohorts, 0.75)]
}

fn sum<'a>(sites: &'a Sites, cohorts: &[&Cohort]) -> Breakdown<'a> {
    let (mut times, mut calls, mut wall_ns) = (Times::default(), 0, 0_u64);
    for cohort in cohorts {
        times.merge(&cohort.times, usize::MAX);
        (calls, wall_ns) = (calls + cohort.calls, wall_ns.saturating_add(cohort.wall_ns));
    }
    Breakdown {
        shortest_ns: cohorts.first().map_or(0, |cohort| cohort.shortest_ns),
        ..times.breakdown(sites, calls, wall_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::registry::Registry;

    /// The number of slow and of typical calls, and the shortest of each.
    fn groups(walls: impl Iterator<Item = u64>, limit: Option<u64>) -> Result<[(u64, u64); 2], &'static str> {
        let (mut cohorts, sites) = (Cohorts::default(), Sites::new(Registry::default()));
        for wall_ns in walls {
            let call = CallEvent { wall_ns, ..CallEvent::default() };
            cohorts.add(
                &call,
                &Times::default(),
                (limit.is_some_and(|limit| wall_ns > limit), false),
                &mut 0,
            );
        }
        Ok(cohorts.slow_and_typical(&sites, limit.is_some())?.map(|group| (group.calls, group.shortest_ns)))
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
