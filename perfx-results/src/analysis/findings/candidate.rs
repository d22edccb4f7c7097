//! A finding that a rule proposes, before those with the same culprit are folded together.

use super::culprit::{Culprit, is_contention};
use super::evidence::Subject;
use crate::model::blocker::Blocker;
use crate::model::breakdown::{Cause, Place};
use crate::model::finding::Finding;

pub const SLOW_GROUP: &str = "slow_group";
pub const BOTTLENECK: &str = "bottleneck";
pub const LOOP_STALL: &str = "loop_stall";
pub const HUNG_CALL: &str = "hung_call";
pub const SLOW_PEER: &str = "slow_peer";
pub const REPEATED_ROUND_TRIPS: &str = "repeated_round_trips";
pub const GIL_HOLDER: &str = "gil_holder";
pub const LOCK_HOLDER: &str = "lock_holder";
pub const SLOW_WORKER: &str = "slow_worker";
pub const MEMORY_PEAK: &str = "memory_peak";
pub const GROWTH: &str = "growth";

pub struct Candidate {
    /// The summary still lacks its title, its capital and its full stop.
    pub finding: Finding,
    /// What the summary begins with if the finding has no named group.
    pub title: Option<String>,
    pub is_contention: bool,
    /// Whether the finding is about a function that is no entry point, and so may lie inside another.
    may_be_nested: bool,
}

/// The figures of a candidate.
#[derive(Clone, Copy)]
pub struct Stake {
    pub time_ns: f64,
    pub count: u64,
}

impl Candidate {
    pub fn new(
        code: &str,
        summary: String,
        subject: Option<Subject>,
        culprit: Option<Culprit>,
        stake: Stake,
    ) -> Self {
        let cause = culprit.as_ref().map(|culprit| culprit.cause);
        let is_gil_hog = culprit.as_ref().is_some_and(Culprit::is_gil_hog);
        let (path, inside, blocker) =
            culprit.map(|culprit| (culprit.path, culprit.inside, culprit.blocker)).unwrap_or_default();
        let plain_function = subject.filter(|subject| subject.unit_of_work.is_none());
        Self {
            finding: Finding {
                code: code.to_owned(),
                summary,
                function: subject.map(|subject| subject.function.to_owned()),
                group: subject.and_then(|subject| subject.group).map(str::to_owned),
                time_ns: stake.time_ns as u64,
                count: stake.count,
                cause,
                path,
                inside,
                peer: blocker.as_ref().and_then(Blocker::peer).map(str::to_owned),
                holder: blocker.as_ref().and_then(Blocker::holder).cloned(),
                is_estimate: subject.is_some_and(|subject| subject.is_estimate),
                ..Finding::default()
            },
            may_be_nested: plain_function.is_some(),
            title: plain_function.map(|subject| subject.function.to_owned()),
            is_contention: cause.is_some_and(is_contention) && !is_gil_hog,
        }
    }

    /// Of the candidates with the same culprit, the one with the highest precedence is reported. A finding that says
    /// why a line is slow wins over one that only names it. Of nested functions, the innermost has the most calls and
    /// the least time.
    pub fn precedence(&self) -> (u8, i128, i128) {
        let Finding { code, time_ns, count, .. } = &self.finding;
        let rank = match code.as_str() {
            MEMORY_PEAK => 4,
            LOOP_STALL => 3,
            REPEATED_ROUND_TRIPS | GROWTH => 2,
            GIL_HOLDER => 0,
            _ => 1,
        };
        if self.may_be_nested {
            (rank, (*count).into(), -i128::from(*time_ns))
        } else {
            (rank, (*time_ns).into(), 0)
        }
    }

    /// Returns the line that is to blame, and whether its whole function is, as it is for CPU time.
    fn blamed(&self) -> Option<(&Place, bool)> {
        let finding = &self.finding;
        match &finding.holder {
            Some(holder) if finding.code == GIL_HOLDER => Some((holder.path.last()?, true)),
            _ => Some((finding.path.last()?, finding.cause.is_some_and(Cause::is_sampled))),
        }
    }

    /// Returns whether this is a loop of round trips, and the other only the lesser CPU time of the same calls.
    pub fn explains(&self, other: &Self) -> bool {
        let [own, other] = [&self.finding, &other.finding];
        own.code == REPEATED_ROUND_TRIPS
            && (&own.function, &own.group) == (&other.function, &other.group)
            && other.cause.is_some_and(Cause::is_sampled)
            && other.time_ns < own.time_ns
    }

    pub fn has_same_culprit(&self, other: &Self) -> bool {
        if self.is_contention && other.is_contention {
            return self.finding.cause == other.finding.cause;
        }
        let (Some((own, is_whole)), Some((others, is_other_whole))) = (self.blamed(), other.blamed()) else {
            return false;
        };
        // A loop of queries also computes, on the lines around the query.
        let is_loop = [self, other].iter().any(|one| one.finding.code == REPEATED_ROUND_TRIPS);
        let is_any_line = if is_loop { is_whole || is_other_whole } else { is_whole && is_other_whole };
        own.file == others.file && own.function == others.function && (is_any_line || own.line == others.line)
    }
}

/// Returns the code for slow calls whose culprit has a blocker.
pub fn code_for_blocker(culprit: Option<&Culprit>) -> Option<&'static str> {
    let culprit = culprit?;
    Some(match (culprit.blocker.as_ref()?, culprit.cause) {
        (Blocker::Peer(_) | Blocker::File(_), _) => SLOW_PEER,
        (Blocker::Holder(_), Cause::Gil) => GIL_HOLDER,
        (Blocker::Holder(_), Cause::Lock) => LOCK_HOLDER,
        (Blocker::Holder(_), _) => SLOW_WORKER,
    })
}
