//! The findings with which the report of a trace opens.

use super::code_path;
use super::elements::{FindingList, ListedFinding};
use crate::model::Trace;
use crate::model::breakdown;
use crate::model::finding::Finding;
use crate::report::plain_summary::plain_summary;
use crate::text::nanoseconds;

/// Returns the findings that a report shows. A file can hold more than perfx writes.
pub fn shown(trace: &Trace) -> &[Finding] {
    let findings = trace.findings.as_deref().unwrap_or_default();
    &findings[..findings.len().min(Finding::MAX)]
}

/// Gives `None` for a result of an earlier perfx, which did not look for findings. `anchor_of` gives the
/// section that has a finding's evidence.
pub fn list(trace: &Trace, anchor_of: impl Fn(&Finding) -> Option<String>) -> Option<FindingList> {
    trace.findings.as_ref()?;
    let listed = |finding: &Finding| ListedFinding {
        summary: finding.summary.trim_end_matches('.').into(),
        path: code_path::of_lines(&finding.path, finding.inside.as_ref()),
        is_estimate: finding.is_estimate,
        time: nanoseconds(finding.time_ns),
        hue: finding.cause.map_or("second", breakdown::key),
        link: anchor_of(finding),
    };
    let items = shown(trace).iter().map(listed).collect();
    Some(FindingList { items, plain_summary: plain_summary(trace).into() })
}
