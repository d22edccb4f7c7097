//! The rule about a call that grows its process.

use super::candidate::{Candidate, MEMORY_PEAK, Stake};
use super::culprit::{Culprit, because};
use super::evidence::MemoryPeak;
use crate::model::breakdown::{Cause, Entry};
use crate::text::{bytes, count};

pub fn candidates(peaks: &[MemoryPeak]) -> Vec<Candidate> {
    peaks.iter().filter_map(candidate).collect()
}

fn candidate(peak: &MemoryPeak) -> Option<Candidate> {
    // The culprit is found as for time, with a site's share of the bytes in place of its time.
    let entry =
        |&(site, bytes): &(_, f64)| Entry::new(Cause::Memory, Some(site), bytes / peak.bytes as f64, 1);
    let culprit = Culprit::of(&peak.bytes_by_site.iter().map(entry).collect::<Vec<_>>())?;

    let calls = count(peak.calls, peak.subject.noun());
    let size = format!("{}about {}", if peak.calls > 1 { "up to " } else { "" }, bytes(peak.bytes as f64));
    let claim = if peak.may_overlap {
        format!("the process grew by {size} during {calls}")
    } else {
        format!("{calls} grew the process by {size}")
    };
    let summary = claim + &because(Some(&culprit), 1.0);
    let stake = Stake { time_ns: peak.time_ns as f64, count: peak.calls };
    let mut candidate = Candidate::new(MEMORY_PEAK, summary, Some(peak.subject), Some(culprit), stake);
    candidate.finding.bytes = Some(peak.bytes);
    candidate.finding.is_estimate = true;
    Some(candidate)
}
