//! The rules about calls that have not ended.

use std::cmp::Reverse;

use super::candidate::{BOTTLENECK, Candidate, HUNG_CALL, Stake};
use super::culprit::{Culprit, is_contention};
use super::evidence::OpenCall;
use crate::model::breakdown::Cause;
use crate::text::{count, nanoseconds, percent};

const MIN_AGE_NS: u64 = 1_000_000_000;
/// A call hangs once it is older than this many times the median, and this many times the slow calls that have ended.
const USUAL_FACTORS: [u64; 2] = [20, 2];
/// A function that has never ended, such as a main loop, must have been computing for this long to be reported.
const MIN_BUSY_NS: u64 = 2_000_000_000;

pub fn candidates(open_calls: &[OpenCall]) -> Vec<Candidate> {
    let mut hung: Vec<&OpenCall> = open_calls.iter().filter(|call| is_hung(call)).collect();
    hung.sort_by_key(|call| Reverse(call.age_ns));
    // The calls at one place are one finding, which the oldest leads.
    let mut alike: Vec<(Option<Culprit>, Vec<&OpenCall>)> = Vec::new();
    for call in hung {
        let culprit = whereabouts(call);
        let place =
            |culprit: &Option<Culprit>| culprit.as_ref().and_then(|culprit| culprit.path.last().cloned());
        let is_alike = |(known, calls): &&mut (Option<Culprit>, Vec<&OpenCall>)| {
            place(known) == place(&culprit) && calls[0].subject.function == call.subject.function
        };
        match alike.iter_mut().find(is_alike) {
            Some((_, calls)) => calls.push(call),
            None => alike.push((culprit, vec![call])),
        }
    }
    let mut candidates: Vec<Candidate> =
        alike.into_iter().map(|(culprit, calls)| hung_calls(culprit, &calls)).collect();
    candidates.extend(open_calls.iter().filter(|call| !is_hung(call)).filter_map(busy_without_end));
    candidates
}

fn is_hung(call: &OpenCall) -> bool {
    if let Some(usual_ns) = call.usual_ns {
        let limits =
            usual_ns.into_iter().zip(USUAL_FACTORS).map(|(usual_ns, factor)| usual_ns.saturating_mul(factor));
        return call.age_ns >= limits.fold(MIN_AGE_NS, u64::max);
    }
    if call.subject.unit_of_work.is_some() {
        return call.age_ns >= MIN_AGE_NS;
    }
    // Nothing says how long the function should take, so it must have been stuck in one wait.
    let is_stuck = |cause| matches!(cause, Cause::Lock | Cause::Network | Cause::Disk | Cause::Other);
    call.now.wall_ns >= MIN_AGE_NS
        && call.now.entries.iter().any(|entry| entry.time_ns > 0.0 && is_stuck(entry.cause))
}

/// Returns where a call is now. If it is moving, that is where it has spent most of its time.
fn whereabouts(call: &OpenCall) -> Option<Culprit> {
    let is_waiting = |culprit: &Culprit| !culprit.cause.is_sampled() && !is_contention(culprit.cause);
    let now = Culprit::of(&call.now.entries);
    let has_stayed = 4 * call.now.wall_ns >= call.time.wall_ns;
    now.clone()
        .filter(|now| is_waiting(now) && has_stayed)
        .or_else(|| Culprit::of(&call.time.entries))
        .or(now)
}

fn age(call: &OpenCall) -> String {
    format!("{}{}", if call.is_older { "at least " } else { "" }, nanoseconds(call.age_ns))
}

fn hung_calls(culprit: Option<Culprit>, calls: &[&OpenCall]) -> Candidate {
    let oldest = calls[0];
    let noun = oldest.subject.noun();
    let who = match calls.len() as u64 {
        1 => format!("a {noun} has been open for {}", age(oldest)),
        several => format!("{} are still open, the oldest for {}", count(several, noun), age(oldest)),
    };
    let usual = oldest
        .usual_ns
        .map_or_else(String::new, |[median_ns, _]| format!(" where most take {}", nanoseconds(median_ns)));
    let doing = culprit.as_ref().map_or_else(String::new, |culprit| format!(", {}", culprit.describe()));
    let stake =
        Stake { time_ns: calls.iter().map(|call| call.age_ns as f64).sum(), count: calls.len() as u64 };
    let mut candidate =
        Candidate::new(HUNG_CALL, format!("{who}{usual}{doing}"), Some(oldest.subject), culprit, stake);
    if calls.iter().all(|call| call.view == oldest.view)
        && let Some(view) = oldest.view
    {
        candidate.title = Some(view.to_owned());
    }
    candidate
}

fn busy_without_end(call: &OpenCall) -> Option<Candidate> {
    let culprit = Culprit::of(&call.time.entries)?;
    let share = culprit.time_ns / call.time.wall_ns.max(1) as f64;
    let is_busy = culprit.cause.is_sampled() && !culprit.path.is_empty() && share >= 0.5;
    if call.usual_ns.is_some() || call.time.wall_ns < MIN_BUSY_NS || !is_busy {
        return None;
    }
    let summary = format!(
        "a call has been running for {}, about {} of that {}",
        age(call),
        percent(share),
        culprit.describe()
    );
    let stake = Stake { time_ns: culprit.time_ns, count: 1 };
    Some(Candidate::new(BOTTLENECK, summary, Some(call.subject), Some(culprit), stake))
}
