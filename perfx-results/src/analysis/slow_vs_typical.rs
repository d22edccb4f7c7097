//! Compares a function's slow calls with its typical ones, to find the causes and lines behind the extra
//! time.

use std::cmp::Reverse;

use crate::model::breakdown::{Breakdown, Cause, Entry, Place, located};
use crate::model::explanation::{Contrast, Group, Part};
use crate::text::{count, nanoseconds};

/// The lists leave out a cause or a line that has less than this share of the slow calls' extra time.
const LISTED_SHARE: f64 = 0.02;
/// The summary leaves out a cause that has less than this share of the slow calls' extra time.
const SUMMARY_SHARE: f64 = 0.2;
const LINES_KEPT: usize = 10;

/// Returns where the slow calls spent more time than the typical ones. `slow_name` names the slow calls, as
/// in "the slowest 1 %". Both groups must have calls.
pub fn contrast(slow: &Breakdown, typical: &Breakdown, slow_name: &str) -> Contrast {
    let extra_ns = group(slow).mean_ns.saturating_sub(group(typical).mean_ns);
    let part = |cause: Cause, place: Option<&Place>, time_ns: f64| Part {
        cause,
        place: place.cloned(),
        time_ns: time_ns as u64,
        share: time_ns / extra_ns.max(1) as f64,
        samples: cause.is_sampled().then(|| samples_at(slow, cause, place)),
        peer: None,
        holder: None,
    };
    let mut differences = Vec::new();
    let mut lines = Vec::new();
    for (cause, cause_ns) in extra_by_cause(slow, typical, extra_ns as f64) {
        differences.push(part(cause, None, cause_ns));
        for (place, line_ns) in extra_by_line(slow, typical, cause, cause_ns) {
            lines.push(part(cause, Some(place), line_ns));
        }
    }
    for parts in [&mut differences, &mut lines] {
        parts.retain(|part| part.share >= LISTED_SHARE);
        parts.sort_by_key(|part| Reverse(part.time_ns));
    }
    lines.truncate(LINES_KEPT);

    let mut clauses = vec![format!("{slow_name} took {} longer", nanoseconds(extra_ns))];
    clauses.extend(main_parts(&differences, &lines).into_iter().map(describe));
    Contrast {
        summary: clauses.join("; "),
        slow: group(slow),
        typical: group(typical),
        extra_ns,
        differences,
        lines,
    }
}

fn group(calls: &Breakdown) -> Group {
    Group { calls: calls.calls, min_ns: calls.shortest_ns, mean_ns: calls.wall_ns / calls.calls }
}

/// Counts a cause's samples at one line, or at all lines if `place` is `None`.
fn samples_at(calls: &Breakdown, cause: Cause, place: Option<&Place>) -> u64 {
    let is_there = |entry: &&Entry| {
        entry.cause == cause && (place.is_none() || entry.site.map(|site| &site.place) == place)
    };
    calls.entries.iter().filter(is_there).map(|entry| entry.count).sum()
}

/// Chooses what the summary names: up to two large causes. If one line has at least half of a cause's time,
/// that line is named in place of the whole cause.
fn main_parts<'a>(differences: &'a [Part], lines: &'a [Part]) -> Vec<&'a Part> {
    let mut main = Vec::new();
    for cause in differences.iter().filter(|part| part.share >= SUMMARY_SHARE).take(2) {
        let line = lines.iter().find(|line| line.cause == cause.cause && 2 * line.time_ns >= cause.time_ns);
        main.push(line.unwrap_or(cause));
    }
    main.sort_by_key(|part| Reverse(part.time_ns));
    main
}

fn describe(part: &Part) -> String {
    let samples = part.samples.map_or_else(String::new, |samples| format!(" ({})", count(samples, "sample")));
    format!("{} of that was {}{samples}", nanoseconds(part.time_ns), located(part.cause, part.place.as_ref()))
}

/// Divides one cause's extra time among the lines at which a slow call spent more on that cause than a
/// typical call.
fn extra_by_line<'a>(
    slow: &Breakdown<'a>,
    typical: &Breakdown,
    cause: Cause,
    extra_ns: f64,
) -> Vec<(&'a Place, f64)> {
    let typical_by_line = typical.by_place(cause);
    let mut lines = Vec::new();
    for (place, slow_ns) in slow.by_place(cause) {
        let typical_ns = typical_by_line.get(place).copied().unwrap_or(0.0);
        lines.push((place, slow_ns / slow.calls as f64 - typical_ns / typical.calls as f64));
    }
    fit_within(&mut lines, extra_ns);
    lines
}

/// Divides the extra time among the causes on which a slow call spent more than a typical call.
fn extra_by_cause(slow: &Breakdown, typical: &Breakdown, extra_ns: f64) -> Vec<(Cause, f64)> {
    let extra = |causes: &[Cause]| {
        slow.time_ns(causes) / slow.calls as f64 - typical.time_ns(causes) / typical.calls as f64
    };
    let (mut sampled, mut all): (Vec<_>, Vec<_>) = Cause::ALL
        .into_iter()
        .map(|cause| (cause, extra(&[cause])))
        .partition(|(cause, _)| cause.is_sampled());
    // The difference in total CPU time is exact, and only its split by cause is sampled. The sampled causes
    // are scaled to that difference first, so that their noise does not shrink the waits in the next step.
    fit_within(&mut sampled, extra(&Cause::SAMPLED));
    all.extend(sampled);
    fit_within(&mut all, extra_ns);
    all
}

/// Drops the parts that are no increase, and shrinks the others in proportion if their sum exceeds
/// `whole_ns`. The sum does so when the slow calls spent less on something else, or when sampling noise makes
/// it seem that way.
fn fit_within<T>(parts: &mut Vec<(T, f64)>, whole_ns: f64) {
    parts.retain(|(_, time_ns)| *time_ns > 0.0);
    let sum_ns: f64 = parts.iter().map(|(_, time_ns)| time_ns).sum();
    for (_, time_ns) in parts {
        *time_ns *= (whole_ns / sum_ns).clamp(0.0, 1.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::breakdown;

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
    fn the_parts_add_up_when_the_slow_calls_had_less_of_something() {
        let times = |parts: &[Part]| parts.iter().map(|part| (part.cause, part.time_ns / 1_000)).collect();
        let typical =
            breakdown(10, &[(Cause::Memory, 1, 40), (Cause::Compute, 2, 20), (Cause::Sleep, 3, 50)]);

        // The samples of the one slow call fell in other lines than usual.
        let slow = breakdown(1, &[(Cause::Compute, 4, 6), (Cause::Compute, 5, 2), (Cause::Sleep, 3, 8)]);
        let found = contrast(&slow, &typical, "it");
        let [causes, lines]: [Vec<_>; 2] = [times(&found.differences), times(&found.lines)];
        assert_eq!(found.extra_ns, 5_000_000);
        assert_eq!(causes, [(Cause::Sleep, 3_000), (Cause::Compute, 2_000)]);
        assert_eq!(lines, [(Cause::Sleep, 3_000), (Cause::Compute, 1_500), (Cause::Compute, 500)]);

        // The slow call did not sleep.
        let slow = breakdown(1, &[(Cause::Compute, 2, 16), (Cause::Lock, 6, 10)]);
        assert_eq!(
            contrast(&slow, &typical, "it").summary,
            "it took 15.0 ms longer; 7.50 ms of that was lock wait at app.py:6; \
             7.50 ms of that was computing at app.py:2 (16 samples)"
        );
    }

    #[test]
    fn a_cause_that_is_spread_out_is_given_no_line() {
        let slow = breakdown(1, &[(Cause::Gil, 1, 10), (Cause::Gil, 2, 11), (Cause::Gil, 3, 10)]);
        let found = contrast(&slow, &breakdown(9, &[(Cause::Gil, 1, 9)]), "it");
        assert_eq!(found.summary, "it took 30.0 ms longer; 30.0 ms of that was GIL wait");
    }
}
