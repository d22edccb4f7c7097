//! The rule about the callbacks that stall an event loop.

use super::candidate::{Candidate, LOOP_STALL, Stake};
use super::culprit::Culprit;
use super::evidence::{Evidence, Stalls};
use crate::model::breakdown::Cause;
use crate::model::finding::LoopStall;
use crate::text::{nanoseconds, with_commas};

/// One stall of this length is a finding.
const LONG_STALL_NS: u64 = 250_000_000;
/// So are this many stalls in one function, if they average this length.
const REPEATED_STALLS: u64 = 3;
const REPEATED_STALL_NS: u64 = 40_000_000;

/// Describes every stall for the result, whether it is a finding or not.
pub fn loop_stalls(all: &[Stalls]) -> Vec<LoopStall> {
    let describe = |stalls: &Stalls| {
        let Culprit { cause, path, inside, .. } = Culprit::of(&stalls.time.entries)?;
        Some(LoopStall {
            path,
            inside,
            cause,
            count: stalls.time.calls,
            total_ns: stalls.time.wall_ns,
            longest_ns: stalls.longest_ns,
        })
    };
    all.iter().filter_map(describe).collect()
}

pub fn candidates(evidence: &Evidence) -> Vec<Candidate> {
    // The time at stake includes the time for which other calls waited for the loop.
    let waited_ns: f64 = evidence.calls.iter().map(|calls| calls.all.time_ns(&[Cause::EventLoop])).sum();
    let stalled_ns: u64 = evidence.stalls.iter().map(|stalls| stalls.time.wall_ns).sum();
    let factor = 1.0 + waited_ns / stalled_ns.max(1) as f64;
    evidence.stalls.iter().filter_map(|stalls| candidate(stalls, factor)).collect()
}

fn candidate(Stalls { time, longest_ns }: &Stalls, factor: f64) -> Option<Candidate> {
    let is_repeated = time.calls >= REPEATED_STALLS && time.wall_ns >= time.calls * REPEATED_STALL_NS;
    if *longest_ns < LONG_STALL_NS && !is_repeated {
        return None;
    }
    let culprit = Culprit::of(&time.entries)?;
    let longest = nanoseconds(*longest_ns);
    let how_long = match time.calls {
        1 => format!("for {longest}"),
        several => format!("{} times, for up to {longest}", with_commas(several)),
    };
    let summary = format!("the event loop was blocked {how_long}, {}", culprit.describe());
    let stake = Stake { time_ns: factor * time.wall_ns as f64, count: time.calls };
    Some(Candidate::new(LOOP_STALL, summary, None, Some(culprit), stake))
}
