//! The rule about a call that grows its process.

use super::candidate::Candidate;
use super::evidence::Subject;

/// The growth in the calls of one subject.
pub struct MemoryPeak<'a> {
    pub subject: Subject<'a>,
}

pub fn candidates(_peaks: &[MemoryPeak]) -> Vec<Candidate> {
    Vec::new()
}
