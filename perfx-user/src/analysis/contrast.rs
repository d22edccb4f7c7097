//! Names what the slow calls spent that the typical ones did not.

use std::cmp::Reverse;

use crate::model::breakdown::{Breakdown, Cause, Place, located};
use crate::model::explanation::{Contrast, Group, Part};
use crate::text::{count, nanoseconds};

/// A difference that is a smaller share of the whole is left out of the lists, or of the summary.
const LISTED: f64 = 0.02;
const TOLD: f64 = 0.2;
const LINES_KEPT: usize = 10;

/// `which` names the slow calls, as in "the slowest 1 %". Both groups have calls.
pub fn contrast(slow: &Breakdown, typical: &Breakdown, which: &str) -> Contrast {
    let group = |calls: &Breakdown| Group {
        calls: calls.calls,
        min_ns: calls.shortest_ns,
        mean_ns: calls.wall_ns / calls.calls,
    };
    let extra_ns = group(slow).mean_ns.saturating_sub(group(typical).mean_ns);
    let extra =
        |slow_ns: f64, typical_ns: f64| slow_ns / slow.calls as f64 - typical_ns / typical.calls as f64;
    let part = |cause: Cause, place: Option<&Place>, time_ns: f64| {
        let there = slow.entries.iter().filter(|entry| {
            entry.cause == cause
                && place.is_none_or(|place| entry.site.is_some_and(|site| site.place == *place))
        });
        let (share, samples) = (time_ns / extra_ns.max(1) as f64, there.map(|entry| entry.count).sum());
        let samples = cause.is_sampled().then_some(samples);
        (share >= LISTED).then(|| Part {
            cause,
            place: place.cloned(),
            time_ns: time_ns as u64,
            share,
            samples,
        })
    };
    let (mut differences, mut lines) = (Vec::new(), Vec::new());
    for cause in Cause::ALL {
        let of_cause = extra(slow.time_ns(&[cause]), typical.time_ns(&[cause]));
        differences.extend(part(cause, None, of_cause));
        let usual = typical.by_place(cause);
        lines.extend(slow.by_place(cause).into_iter().filter_map(|(place, time_ns)| {
            // Typical calls may be too short for any sample, so a line gets no more than its cause.
            part(cause, Some(place), extra(time_ns, usual.get(place).copied().unwrap_or(0.0)).min(of_cause))
        }));
    }
    for parts in [&mut differences, &mut lines] {
        parts.sort_by_key(|part| Reverse(part.time_ns));
    }
    lines.truncate(LINES_KEPT);

    let main_line = |part| {
        let Part { cause, time_ns, .. }: &Part = part;
        lines.iter().find(|line| line.cause == *cause && 2 * line.time_ns >= *time_ns).unwrap_or(part)
    };
    let mut told: Vec<&Part> =
        differences.iter().filter(|part| part.share >= TOLD).take(2).map(main_line).collect();
    told.sort_by_key(|part| Reverse(part.time_ns));
    let told = told.into_iter().map(|Part { cause, place, time_ns, samples, .. }| {
        let sampled = samples.map_or_else(String::new, |samples| format!(" ({})", count(samples, "sample")));
        format!(
            "; {} of that was {}{sampled}",
            nanoseconds((*time_ns).min(extra_ns)),
            located(*cause, place.as_ref())
        )
    });
    let summary = format!("{which} took {} longer{}", nanoseconds(extra_ns), told.collect::<String>());
    Contrast { summary, slow: group(slow), typical: group(typical), extra_ns, differences, lines }
}

#[cfg(test)]
mod tests {
    use super::super::sketch::breakdown;
    use super::*;

    #[test]
    fn what_all_calls_spend_is_not_blamed() {
        let typical =
            breakdown(10, &[(Cause::Network, 5, 1_000), (Cause::Lock, 31, 10), (Cause::Compute, 9, 10)]);
        let slow = breakdown(2, &[(Cause::Network, 5, 200), (Cause::Lock, 31, 94), (Cause::Compute, 9, 6)]);
        let found = contrast(&slow, &typical, "the slowest 1 %");
        assert_eq!(
            found.summary,
            "the slowest 1 % took 48.0 ms longer; 46.0 ms of that was lock wait at app.py:31"
        );
        let listed: Vec<_> =
            found.differences.iter().map(|part| (part.cause, part.time_ns, part.samples)).collect();
        assert_eq!(listed, [(Cause::Lock, 46_000_000, None), (Cause::Compute, 2_000_000, Some(6))]);
    }

    #[test]
    fn a_cause_that_is_spread_out_is_given_no_line() {
        let slow = breakdown(1, &[(Cause::Gil, 1, 10), (Cause::Gil, 2, 11), (Cause::Gil, 3, 10)]);
        let found = contrast(&slow, &breakdown(9, &[(Cause::Gil, 1, 9)]), "it");
        assert_eq!(found.summary, "it took 30.0 ms longer; 30.0 ms of that was GIL wait");
    }
}
