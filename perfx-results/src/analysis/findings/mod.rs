//! Decides what is wrong in a trace, and says so in one sentence each. docs/reference/findings.md has the rules.
//!
//! Each rule proposes *candidates*. A call that only waited for the GIL, a CPU or its event loop suffers from some
//! other code, so such a candidate is reported only if no other is.

mod candidate;
mod culprit;
mod evidence;
mod hung_calls;
mod inputs;
mod memory_peaks;
mod round_trips;
mod slow_calls;
mod stalls;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use self::candidate::{Candidate, LOOP_STALL};
pub use self::evidence::{
    Band, Calls, CallsOfValue, Evidence, MemoryPeak, OpenCall, SizedCalls, Stalls, Subject, tail_threshold_ns,
};
use self::inputs::InputCandidate;
pub use self::inputs::MIN_VALUE_EXTRA_NS;
pub use self::stalls::loop_stalls;
use crate::model::finding::Finding;
use crate::text::capitalized;

/// Returns the findings. Those about the user's values come first, and then those with the most time at stake.
pub fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut candidates = stalls::candidates(evidence);
    candidates.extend(evidence.calls.iter().flat_map(slow_calls::candidates));
    candidates.extend(evidence.calls.iter().flat_map(round_trips::candidates));
    candidates.extend(memory_peaks::candidates(&evidence.memory_peaks));
    candidates.extend(hung_calls::candidates(&evidence.open_calls));
    let of_inputs = inputs::candidates(evidence);
    candidates.retain(|candidate| !of_inputs.iter().any(|input| input.replaces(candidate)));
    if !of_inputs.is_empty() || candidates.iter().any(|candidate| !candidate.is_contention) {
        candidates.retain(|candidate| !candidate.is_contention);
    }
    candidates.sort_by_key(|candidate| Reverse(candidate.precedence()));

    let mut kept: Vec<(Candidate, Vec<String>)> = Vec::new();
    for candidate in candidates {
        match kept
            .iter_mut()
            .find(|(known, _)| known.has_same_culprit(&candidate) || known.explains(&candidate))
        {
            Some((known, other_groups)) => absorb(&mut known.finding, other_groups, candidate.finding),
            None => kept.push((candidate, Vec::new())),
        }
    }
    let mut findings: Vec<Finding> =
        kept.into_iter().map(|(candidate, others)| finish(candidate, &others)).collect();
    findings.sort_by_key(|finding| Reverse(finding.time_ns));
    findings.splice(..0, of_inputs.into_iter().map(finish_input));
    findings.truncate(Finding::MAX);
    findings
}

/// Folds a finding into an earlier one that has the same culprit.
fn absorb(known: &mut Finding, other_groups: &mut Vec<String>, other: Finding) {
    // A finding that says more about the culprit takes the other's place in the order too.
    if known.group == other.group && known.code != LOOP_STALL {
        known.time_ns = known.time_ns.max(other.time_ns);
    }
    let Some(group) = other.group.filter(|key| !key.starts_with('(') || known.code == LOOP_STALL) else {
        return;
    };
    // A stall is found without its route.
    if known.code == LOOP_STALL && known.group.is_none() {
        known.function = other.function;
        known.group = Some(group);
    } else if known.group.as_ref() != Some(&group) && !other_groups.contains(&group) {
        other_groups.push(group);
        if known.code == other.code {
            known.time_ns += other.time_ns;
        }
    }
}

fn finish_input(input: InputCandidate) -> Finding {
    Finding { group: input.group, ..finish(input.candidate, &input.other_values) }
}

fn finish(candidate: Candidate, other_groups: &[String]) -> Finding {
    let mut finding = candidate.finding;
    let also = match other_groups {
        [] => String::new(),
        [only] => format!(", which also slows {only}"),
        several => format!(", which also slows {} and {} more", several[0], several.len() - 1),
    };
    finding.summary =
        match finding.group.as_ref().filter(|key| !key.starts_with('(')).or(candidate.title.as_ref()) {
            Some(title) => format!("{title}: {}{also}.", finding.summary),
            None => capitalized(&format!("{}{also}.", finding.summary)),
        };
    finding
}
