//! Makes one plain line of each finding as it first appears, for a trace that has no full-screen view.

use perfx_results::model::breakdown::{Cause, Place};
use perfx_results::model::finding::Finding;

const MAX_FINDINGS: usize = 20;

/// Returns a finding's sentence, which says so if it is an estimate.
pub fn sentence(finding: &Finding) -> String {
    if finding.is_estimate {
        format!("{} (estimate).", finding.summary.trim_end_matches('.'))
    } else {
        finding.summary.clone()
    }
}

/// What tells a finding from others, while its figures keep changing.
#[derive(PartialEq)]
enum Culprit {
    Place(Place),
    /// A finding without a path is known by its function and its group.
    Subject(Option<String>, Option<String>),
}

impl Culprit {
    fn of(finding: &Finding) -> Self {
        match finding.path.last() {
            // A function's CPU time is spread over its lines, so the heaviest one changes from sample to sample.
            Some(place) if finding.cause.is_some_and(Cause::is_sampled) => {
                Self::Place(Place { line: 0, ..place.clone() })
            }
            Some(place) => Self::Place(place.clone()),
            None => Self::Subject(finding.function.clone(), finding.group.clone()),
        }
    }
}

#[derive(Default)]
pub struct FindingLines {
    /// The code and the culprit of each finding that has had a line.
    seen: Vec<(String, Culprit)>,
}

impl FindingLines {
    pub fn is_full(&self) -> bool {
        self.seen.len() >= MAX_FINDINGS
    }

    /// Returns the lines for those of the `findings` that are new.
    pub fn add(&mut self, findings: &[Finding]) -> Vec<String> {
        let mut lines = Vec::new();
        for finding in findings {
            let identity = (finding.code.clone(), Culprit::of(finding));
            if self.is_full() || self.seen.contains(&identity) {
                continue;
            }
            self.seen.push(identity);
            lines.push(format!("perfx: so far: {}", sentence(finding)));
            if self.is_full() {
                lines.push("perfx: further findings are left to the report".to_owned());
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example(summary: &str, line: u32) -> Finding {
        Finding {
            code: "slow_group".to_owned(),
            summary: summary.to_owned(),
            function: None,
            group: None,
            time_ns: 1,
            count: 1,
            cause: Some(Cause::Sleep),
            path: vec![Place { function: "charge".into(), file: "billing.py".into(), line }],
            inside: None,
            ..Finding::default()
        }
    }

    #[test]
    fn a_finding_has_one_line_however_its_figures_change_and_the_lines_are_bounded() {
        let mut lines = FindingLines::default();
        assert_eq!(lines.add(&[example("First.", 1)]), ["perfx: so far: First."]);
        let estimate = Finding { is_estimate: true, ..example("Second.", 2) };
        assert_eq!(lines.add(&[estimate, example("Again.", 1)]), ["perfx: so far: Second (estimate)."]);

        let computing = |line| Finding { cause: Some(Cause::Compute), ..example("Hot.", line) };
        assert_eq!(lines.add(&[computing(3), computing(4)]).len(), 1);

        let more: Vec<String> = (5..99).flat_map(|line| lines.add(&[example("More.", line)])).collect();
        assert_eq!(more.len(), MAX_FINDINGS - 3 + 1);
        assert!(more.last().unwrap().contains("left to the report"));
    }
}
