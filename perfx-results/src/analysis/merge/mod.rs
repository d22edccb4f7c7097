//! Combines traces, or benchmarks, of the same code from several workers or hosts.

mod checks;
mod distributions;
mod explanations;
mod findings;
mod groups;
mod lists;
mod stacks;
mod sums;
mod values;

use std::collections::BTreeSet;
use std::io;
use std::mem::take;

use serde::Serialize;

use self::checks::MergeChecks;
use crate::error::Result;
use crate::model::run::Run;
use crate::model::{Report, Trace, WarningList};

/// Takes results one at a time, so that a thousand hosts' files need not be in memory together.
#[derive(Default)]
pub struct Merger {
    checks: MergeChecks,
    /// The ids of the original runs. An input that is itself a merge adds its `merged_from`, and not its own
    /// id.
    run_ids: BTreeSet<String>,
    warnings: WarningList,
    // Only one of these two sums is ever filled, since `checks` refuses a mix of kinds.
    traces: RunningSum<Trace>,
    benchmarks: RunningSum<Run>,
}

impl Merger {
    /// Takes another result, or refuses it if it is unlike the earlier ones.
    pub fn add(&mut self, report: Report) -> Result<()> {
        let warnings = self.checks.check(&report)?;
        self.warnings.extend(warnings);
        if report.merged_from().is_empty() {
            self.run_ids.insert(report.run_id().to_owned());
        }
        self.run_ids.extend(report.merged_from().iter().cloned());
        match report {
            Report::Trace(mut trace) => {
                self.warnings.append(take(&mut trace.warnings));
                self.traces.push(trace, sums::add_traces);
            }
            Report::Benchmark(mut run) => {
                self.warnings.append(take(&mut run.warnings));
                self.benchmarks.push(run, sums::add_benchmarks);
            }
            // These kinds cannot be merged. `checks` lets one through only as the first result, and refuses
            // the second, so that its error can name both kinds.
            Report::Complexity(_) | Report::Comparison(_) | Report::Overhead(_) => {}
        }
        Ok(())
    }

    /// Returns the merged result, or `None` if no trace or benchmark was added.
    pub fn finish(self) -> Option<Report> {
        let run_id = uuid::Uuid::new_v4().to_string();
        let merged_from = self.run_ids.into_iter().collect();
        let mut warnings = self.warnings;
        warnings.remove_repetitions();
        if let Some(trace) = self.traces.finish(sums::add_traces) {
            return Some(Report::Trace(Trace { run_id, merged_from, warnings, ..trace }));
        }
        let run = self.benchmarks.finish(sums::add_benchmarks)?;
        Some(Report::Benchmark(Run { run_id, merged_from, warnings, ..run }))
    }
}

/// Adds up results in batches, so that the total work is linear in their size.
///
/// Each addition costs time in proportion to the size of the sum so far. New results are therefore held back
/// until their combined size reaches that of the sum.
struct RunningSum<T> {
    /// The sum so far, followed by the results that are not in it yet.
    results: Vec<T>,
    sum_size: usize,
    waiting_size: usize,
}

impl<T> Default for RunningSum<T> {
    fn default() -> Self {
        Self { results: Vec::new(), sum_size: 0, waiting_size: 0 }
    }
}

impl<T: Serialize> RunningSum<T> {
    fn push(&mut self, result: T, add: fn(Vec<T>) -> T) {
        self.waiting_size += json_size(&result);
        self.results.push(result);
        if self.waiting_size >= self.sum_size {
            self.add_up(add);
            self.sum_size = json_size(&self.results);
            self.waiting_size = 0;
        }
    }

    fn add_up(&mut self, add: fn(Vec<T>) -> T) {
        if self.results.len() > 1 {
            self.results = vec![add(take(&mut self.results))];
        }
    }

    fn finish(mut self, add: fn(Vec<T>) -> T) -> Option<T> {
        self.add_up(add);
        self.results.pop()
    }
}

/// Returns the length of a value's JSON, as a measure of the work that merging the value takes.
fn json_size(value: &impl Serialize) -> usize {
    struct ByteCounter(usize);

    impl io::Write for ByteCounter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = ByteCounter(0);
    // Writing to the counter cannot fail, and neither can serializing a result.
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn add(merger: &mut Merger, id: usize, change: impl FnOnce(&mut Value)) -> Result<()> {
        let mut json: Value = include_str!("../../../../tests/samples/trace-v1.json").parse().unwrap();
        json["run_id"] = id.to_string().into();
        change(&mut json);
        merger.add(Report::from_json(&json, None).unwrap())
    }

    #[test]
    fn the_work_of_a_merge_grows_linearly() {
        let mut merger = Merger::default();
        let mut copied = 0;
        add(&mut merger, 0, |_| ()).unwrap();
        let one = merger.traces.sum_size;
        for id in 1..300 {
            add(&mut merger, id, |_| ()).unwrap();
            if merger.traces.waiting_size == 0 {
                copied += merger.traces.sum_size;
            }
        }
        assert!(copied < 2 * 300 * one, "{copied} bytes, for results of {one}");
        let merged = merger.finish().unwrap();
        assert_eq!(merged.functions()[0].calls, 300);
        assert_eq!(merged.merged_from().len(), 300);
    }

    #[test]
    fn warnings_keep_their_codes_beside_those_of_a_result_without_codes() {
        let mut merger = Merger::default();
        add(&mut merger, 0, |json| json["warnings"] = json!(["old"])).unwrap();
        let with_codes = |json: &mut Value| {
            json["environment"]["cpu"] = "another".into();
            json["warnings"] = json!(["new"]);
            json["warning_codes"] = json!(["table_full"]);
        };
        add(&mut merger, 1, with_codes).unwrap();
        add(&mut merger, 2, with_codes).unwrap();
        let merged = merger.finish().unwrap();
        assert_eq!(merged.warnings().codes(), ["unknown", "environments_differ", "table_full"]);
        assert_eq!([&merged.warnings()[0], &merged.warnings()[2]], ["old", "new"]);
    }

    #[test]
    fn a_function_is_the_same_in_another_installation_but_not_in_another_project() {
        let can_merge = |places: [(&str, u32); 2]| {
            let mut merger = Merger::default();
            places.into_iter().enumerate().all(|(id, (file, line))| {
                let place = |json: &mut Value| {
                    let function = &mut json["functions"][0];
                    function["file"] = file.into();
                    function["line"] = line.into();
                };
                add(&mut merger, id, place).is_ok()
            })
        };
        assert!(can_merge([("/a/lib/python3.11/site-packages/m.py", 1), ("/b/dist-packages/m.py", 1)]));
        assert!(can_merge([("/usr/lib/python3.11/m.py", 1), ("/opt/lib/python3.12/m.py", 1)]));
        assert!(!can_merge([("/a/m.py", 1), ("/b/m.py", 1)]));
        assert!(!can_merge([("/a/m.py", 1), ("/a/m.py", 2)]));
    }
}
