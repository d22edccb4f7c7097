//! The rules about completed calls: a slow tail, a slow route, and a function that computes for most of a call.

use std::collections::HashMap;

use super::candidate::{BOTTLENECK, Candidate, SLOW_GROUP, Stake, code_for_blocker};
use super::culprit::{Culprit, because, is_contention};
use super::evidence::{Calls, MIN_EXTRA_NS, MIN_TAIL_CALLS, tail_threshold_ns};
use crate::model::blocker::Blocker;
use crate::model::breakdown::{Breakdown, Cause, Entry};
use crate::model::entries::{main_holder, total_ns};
use crate::text::{count, duration, nanoseconds, percent};

/// Fewer calls than make a tail are reported if they are slower by this much.
const NOTABLE_EXTRA_NS: f64 = 1e9;
/// A tail must have this share of all the calls' time, unless its calls are slower by `SLOW_NS`.
const MIN_TAIL_SHARE: f64 = 0.02;
/// A tail with no known cause needs this many calls, which must also be that share of all.
const MIN_REGULAR_CALLS: u64 = 10;
/// Calls that take this long are slow in any case.
const SLOW_NS: f64 = 100e6;
/// Calls that take this long are slow if they also take `SLOW_FACTOR` times as long as the others.
const SLOW_AMONG_OTHERS_NS: f64 = 40e6;
const SLOW_FACTOR: f64 = 5.0;
/// A function that computes for this long in each call is reported, if that is half of the call.
const MIN_HOT_NS: f64 = 8e6;
/// A function that was called only once or twice, such as a script's `main`, must take this long.
const MIN_SINGLE_CALL_NS: f64 = 2e9;

pub fn candidates(calls: &Calls) -> Vec<Candidate> {
    let mut candidates: Vec<Candidate> =
        [slow_throughout(calls), slow_tail(calls)].into_iter().flatten().collect();
    for candidate in &mut candidates {
        candidate.finding.is_estimate |= calls.is_sampled;
    }
    candidates
}

/// Splits entries into those that have a culprit, and those of contention. The waits for the GIL have a culprit if
/// one function in the background held it for most of them.
fn split<'a>(entries: &[Entry<'a>]) -> (Vec<Entry<'a>>, Vec<Entry<'a>>) {
    let for_gil: Vec<Entry> = entries.iter().filter(|entry| entry.cause == Cause::Gil).cloned().collect();
    let has_gil_hog = main_holder(&for_gil).is_some_and(|(holder, _)| holder.is_background);
    entries
        .iter()
        .cloned()
        .partition(|entry| !is_contention(entry.cause) || entry.cause == Cause::Gil && has_gil_hog)
}

fn slow_throughout(calls: &Calls) -> Option<Candidate> {
    let Calls { subject, wall, others_median_ns, all, typical, .. } = calls;
    // The tail has its own rule.
    let usual = if typical.calls > 0 { typical } else { all };
    let (own, contention) = split(&usual.entries);
    let whole_ns = total_ns(&usual.entries).max(1.0);
    let median_ns = wall.median as f64;
    let own_median_ns = median_ns * (1.0 - total_ns(&contention) / whole_ns);
    let stands_out =
        others_median_ns.is_some_and(|others_ns| own_median_ns >= SLOW_FACTOR * others_ns as f64);
    let is_slow = own_median_ns >= SLOW_NS || stands_out && own_median_ns >= SLOW_AMONG_OTHERS_NS;
    let mut culprit = Culprit::of(&own);
    let is_hot = culprit.as_ref().is_some_and(|culprit| {
        let is_most = 2.0 * culprit.time_ns >= total_ns(&own);
        (culprit.cause.is_sampled() && culprit.is_own || culprit.is_gil_hog())
            && is_most
            && median_ns * culprit.time_ns / whole_ns >= MIN_HOT_NS
    });
    if !is_slow && !is_hot {
        if median_ns < SLOW_NS || wall.count < MIN_TAIL_CALLS || 2.0 * total_ns(&contention) < whole_ns {
            return None;
        }
        culprit = Culprit::of(&contention);
    }
    // A script is one call in each of its processes, which may all do different things.
    let is_alone = wall.count < MIN_TAIL_CALLS || subject.is_script();
    if subject.unit_of_work.is_none() && is_alone && !is_notable_alone(median_ns, culprit.as_ref(), whole_ns)
    {
        return None;
    }
    // A generator is suspended while its consumer runs.
    if culprit.as_ref().is_some_and(|culprit| culprit.cause == Cause::Suspended && culprit.path.is_empty())
        && subject.unit_of_work.is_none()
    {
        return None;
    }

    let noun = subject.noun();
    let claim = match *others_median_ns {
        // A short call often has no stack, so the group's other calls may be fast, and not be known as its own.
        Some(others_ns) if subject.is_estimate && stands_out => {
            format!(
                "{} took {} longer than the others",
                count(wall.count, noun),
                duration(median_ns - others_ns as f64)
            )
        }
        Some(others_ns) if stands_out => {
            format!("a {noun} takes {} where others take {}", duration(median_ns), nanoseconds(others_ns))
        }
        _ => format!("a {noun} takes {}", duration(median_ns)),
    };
    let share = culprit.as_ref().map_or(1.0, |culprit| culprit.time_ns / whole_ns);
    let stake = Stake { time_ns: share * median_ns * wall.count as f64, count: wall.count };
    let summary = claim + &because(culprit.as_ref(), whole_ns);
    let code = if is_hot || subject.group.is_none() { BOTTLENECK } else { SLOW_GROUP };
    let code = code_for_blocker(culprit.as_ref()).unwrap_or(code);
    Some(Candidate::new(code, summary, Some(*subject), culprit, stake))
}

/// Returns whether a single long call is worth a finding. It is not if it only paces itself, or waits for input
/// or for workers.
fn is_notable_alone(wall_ns: f64, culprit: Option<&Culprit>, whole_ns: f64) -> bool {
    let is_idle = |cause| {
        matches!(cause, Cause::Sleep | Cause::OtherIo | Cause::Workers | Cause::Suspended | Cause::Lock)
    };
    wall_ns >= MIN_SINGLE_CALL_NS
        && culprit.is_some_and(|culprit| {
            !is_idle(culprit.cause) && !culprit.path.is_empty() && 2.0 * culprit.time_ns >= whole_ns
        })
}

fn slow_tail(calls: &Calls) -> Option<Candidate> {
    let Calls { subject, wall, slow, typical, slow_warm_up_calls, .. } = calls;
    let threshold_ns = tail_threshold_ns(wall);
    let buckets =
        wall.histogram.values.iter().zip(&wall.histogram.counts).filter(|(value, _)| **value >= threshold_ns);
    let (timed, timed_ns) = buckets.fold((0, 0.0), |(calls, sum_ns), (&value, &more)| {
        (calls + more, sum_ns + value as f64 * more as f64)
    });
    let slow_calls = timed.saturating_sub(*slow_warm_up_calls).max(slow.calls);
    let mean_ns =
        if slow.calls > 0 { slow.wall_ns as f64 / slow.calls as f64 } else { timed_ns / timed.max(1) as f64 };
    let extra_ns = mean_ns - wall.median as f64;
    if slow_calls == 0 || slow_calls < MIN_TAIL_CALLS && extra_ns < NOTABLE_EXTRA_NS {
        return None;
    }

    let entries = extra_entries(slow, typical);
    let whole_ns = total_ns(&entries).max(1.0);
    let (own, contention) = split(&entries);
    let own_extra_ns = extra_ns * (1.0 - total_ns(&contention) / whole_ns);
    let is_large =
        own_extra_ns >= SLOW_NS || own_extra_ns * slow_calls as f64 >= MIN_TAIL_SHARE * wall.total as f64;
    let is_own_doing = own_extra_ns >= MIN_EXTRA_NS as f64 && own_extra_ns >= wall.median as f64 && is_large;
    let culprit =
        Culprit::of(if is_own_doing || total_ns(&own) > total_ns(&contention) { &own } else { &contention });
    // With no cause known, a small tail may as well be the machine's doing.
    let is_regular =
        slow_calls >= MIN_REGULAR_CALLS && slow_calls as f64 >= MIN_TAIL_SHARE * wall.count as f64;
    if !(is_own_doing && (culprit.is_some() || is_regular)) && extra_ns < SLOW_NS {
        return None;
    }

    let how_many = count(slow_calls, subject.noun());
    let who = if subject.is_estimate || slow_calls < MIN_TAIL_CALLS || 1_000 * slow_calls < wall.count {
        format!("{how_many} took")
    } else {
        format!("the slowest {} ({how_many}) take", percent(slow_calls as f64 / wall.count as f64))
    };
    let summary = format!("{who} {} longer{}", duration(extra_ns), because(culprit.as_ref(), whole_ns));
    let share = culprit.as_ref().map_or(1.0, |culprit| culprit.time_ns / whole_ns);
    let stake = Stake { time_ns: share * extra_ns * slow_calls as f64, count: slow_calls };
    let code = code_for_blocker(culprit.as_ref()).unwrap_or(SLOW_GROUP);
    Some(Candidate::new(code, summary, Some(*subject), culprit, stake))
}

/// Returns the time that one slow call spends beyond a typical one, at each site.
fn extra_entries<'a>(slow: &Breakdown<'a>, typical: &Breakdown<'a>) -> Vec<Entry<'a>> {
    let key = |entry: &Entry<'a>| (entry.cause, entry.site, entry.blocker.and_then(Blocker::peer));
    let sums = |calls: &Breakdown<'a>| {
        let mut sums: HashMap<_, f64> = HashMap::new();
        for entry in &calls.entries {
            *sums.entry(key(entry)).or_default() += entry.time_ns / calls.calls.max(1) as f64;
        }
        sums
    };
    let [in_slow, in_typical] = [slow, typical].map(sums);
    // The holders at one site share its extra time, since a typical call's holders are seldom the same.
    let extra = |entry: &Entry<'a>| {
        let extra_share = 1.0 - in_typical.get(&key(entry)).unwrap_or(&0.0) / in_slow[&key(entry)];
        Entry { time_ns: extra_share * entry.time_ns / slow.calls.max(1) as f64, ..entry.clone() }
    };
    slow.entries
        .iter()
        .filter(|entry| entry.time_ns > 0.0)
        .map(extra)
        .filter(|entry| entry.time_ns > 0.0)
        .collect()
}
