//! Merges the findings of several traces, and the stalls of their event loops.

use super::lists::{group_by, largest, sum};
use crate::model::finding::{Finding, LoopStall};

const STALLS_KEPT: usize = 100;
/// This goes after each summary, whose figures are from one trace and not from the sum.
const OF_ONE_TRACE: &str = " (in one of the merged traces)";

/// Keeps the largest findings. Of those with the same code, group and culprit, only the largest counts. Gives
/// `None` if there are none, unless every trace has been searched for some.
pub fn merge_findings(of_each_trace: Vec<Option<Vec<Finding>>>) -> Option<Vec<Finding>> {
    let were_all_searched = of_each_trace.iter().all(Option::is_some);
    let all = largest(of_each_trace.into_iter().flatten().flatten().collect(), usize::MAX, |one| one.time_ns);
    let alike = group_by(all, |one| {
        let function = one.function.clone().filter(|_| one.path.is_empty());
        (one.code.clone(), one.group.clone(), one.path.last().cloned(), function)
    });
    let mut findings: Vec<Finding> =
        alike.into_iter().take(Finding::MAX).map(|mut same| same.swap_remove(0)).collect();
    for finding in &mut findings {
        // A result that is itself a merge has the remark already.
        let summary = finding.summary.trim_end_matches('.').trim_end_matches(OF_ONE_TRACE);
        finding.summary = format!("{summary}{OF_ONE_TRACE}");
    }
    (were_all_searched || !findings.is_empty()).then_some(findings)
}

/// Adds up the stalls at each line. The path and the cause are those of the trace with the most time there.
pub fn merge_stalls(stalls: Vec<LoopStall>) -> Vec<LoopStall> {
    let add = |mut same: Vec<LoopStall>| LoopStall {
        count: sum(&same, |stall| stall.count),
        total_ns: sum(&same, |stall| stall.total_ns),
        longest_ns: same.iter().map(|stall| stall.longest_ns).max().unwrap_or(0),
        ..same.swap_remove(0)
    };
    let stalls = largest(stalls, usize::MAX, |stall| stall.total_ns);
    let by_line = group_by(stalls, |stall| stall.path.last().or(stall.inside.as_ref()).cloned());
    largest(by_line.into_iter().map(add).collect(), STALLS_KEPT, |stall| stall.total_ns)
}
