//! A finding that a rule proposes, before those with the same culprit are folded together.

use super::culprit::{Culprit, is_contention};
use super::evidence::Subject;
use crate::model::breakdown::Cause;
use crate::model::finding::Finding;

pub const SLOW_GROUP: &str = "slow_group";
pub const BOTTLENECK: &str = "bottleneck";
pub const LOOP_STALL: &str = "loop_stall";
pub const HUNG_CALL: &str = "hung_call";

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
        let (path, inside) = culprit.map(|culprit| (culprit.path, culprit.inside)).unwrap_or_default();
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
                is_estimate: subject.is_some_and(|subject| subject.is_estimate),
            },
            may_be_nested: plain_function.is_some(),
            title: plain_function.map(|subject| subject.function.to_owned()),
            is_contention: cause.is_some_and(is_contention),
        }
    }

    /// Of the candidates with the same culprit, the one with the highest precedence is reported. A stall says more
    /// than a slow call does. Of nested functions, the innermost has the most calls and the least time.
    pub fn precedence(&self) -> (bool, i128, i128) {
        let Finding { code, time_ns, count, .. } = &self.finding;
        if self.may_be_nested {
            (code == LOOP_STALL, (*count).into(), -i128::from(*time_ns))
        } else {
            (code == LOOP_STALL, (*time_ns).into(), 0)
        }
    }

    pub fn has_same_culprit(&self, other: &Self) -> bool {
        if self.is_contention && other.is_contention {
            return self.finding.cause == other.finding.cause;
        }
        let (Some(own), Some(others)) = (self.finding.path.last(), other.finding.path.last()) else {
            return false;
        };
        let is_on_cpu = [self, other].iter().all(|one| one.finding.cause.is_some_and(Cause::is_sampled));
        own.file == others.file && own.function == others.function && (is_on_cpu || own.line == others.line)
    }
}
