//! Fuzzes `report`, `baseline`, `compare` and `merge`, by reading, rendering, comparing and merging mutated
//! results.

use std::fs;

use clap::ValueEnum;
use perfx_results::analysis::comparison::{self, RoundTrips, Verdicts};
use perfx_results::analysis::merge::Merger;
use perfx_results::error::Result;
use perfx_results::model::comparison::Thresholds;
use perfx_results::model::run::Run;
use perfx_results::model::{ComparisonRun, Environment, Report};
use perfx_results::report::ReportFormat;
use serde_json::Value;

use super::{ResultFile, Store};
use crate::fuzz::{self, Rng};

fn render(report: &Report, formats: &[ReportFormat]) {
    for format in formats {
        let _may_refuse = format.render(report, true);
    }
}

fn parse(json: &Value) -> Report {
    Report::from_json(json, None).unwrap()
}

fn with_run_id(json: &Value, run_id: &str) -> Value {
    let mut copy = json.clone();
    copy["run_id"] = run_id.into();
    copy
}

fn merge(reports: [Report; 2]) -> Result<ResultFile> {
    let mut merger = Merger::default();
    for report in reports {
        merger.add(report)?;
    }
    ResultFile::round_trip(merger.finish().unwrap(), "the merged result")
}

fn compare_and_merge(random: &mut Rng, reports: [Report; 2]) {
    let format = [*fuzz::pick(random, ReportFormat::value_variants())];
    let thresholds = |_: &str| Thresholds { runtime: 10.0, memory: 10.0, gpu: 10.0 };
    if let Ok(Verdicts { comparisons, warnings }) =
        comparison::compare(&reports[0], &reports[1], thresholds, RoundTrips::Advisory)
    {
        let run = Run { warnings, ..Run::new(Environment::default()) };
        render(&Report::Comparison(ComparisonRun { run, comparisons }), &format);
    }
    if let Ok(merged) = merge(reports) {
        render(&merged.report, &format);
    }
}

fn fuzz_sample(name: &str, cases: u64) {
    let sample =
        ResultFile::read(&perfx_tests::paths::root().join(format!("tests/samples/{name}.json"))).unwrap();
    let function = sample.report.functions().first().map_or("", |function| function.name);
    let valid = sample.original_json.as_ref().unwrap();
    let another_run = with_run_id(valid, "another");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(format!("result-1-{}.json", uuid::Uuid::nil().simple()));
    fuzz::run(cases, |random| {
        fs::write(&path, fuzz::json(random, &another_run)).unwrap();
        if random.u8(..4) == 0 {
            let _may_refuse = Store::locate(Some(folder.path())).latest(function, |_, _| true);
        }
        let Ok(file) = ResultFile::read(&path) else { return false };
        render(&file.report, ReportFormat::value_variants());
        let mutated = file.original_json.unwrap();
        // Two huge numbers can overflow where one does not, so the mutated result is also compared and merged
        // with a copy of itself.
        let copy = with_run_id(&mutated, "a third");
        let pairs = [[valid, &mutated], [&mutated, valid], [&mutated, &copy]];
        let pair = *fuzz::pick(random, &pairs);
        compare_and_merge(random, pair.map(parse));
        true
    });
}

#[test]
fn fuzz_traces() {
    fuzz_sample("seed-for-fuzzing", 50);
}

#[test]
fn fuzz_other_results() {
    for kind in ["benchmark", "comparison", "complexity", "overhead"] {
        fuzz_sample(&format!("{kind}-v1"), 30);
    }
}
