//! Helpers for the tests of `perfx benchmark`, and of the commands that use its results.

use std::collections::BTreeMap;

use perfx_tests::project::Project;
use perfx_tests::tracer::Finished;
use serde_json::Value;

use crate::support::schema::assert_fits_the_schema;

/// These options keep a benchmark short.
pub const QUICK_BENCHMARK: &str = "--timing-only --iterations 6 --processes 3 --warmup 1";

pub fn benchmark_project() -> Project {
    Project::with(&["benchmarked.py"])
}

/// Runs perfx for a JSON result, and checks it against the schema.
pub fn json_result(project: &Project, arguments: &str) -> Value {
    let result = project.run(&format!("{arguments} --format json")).json();
    assert_fits_the_schema(&result);
    result
}

/// Returns how many calls each process logged, in the order of their pids, and empties the log.
pub fn take_logged_calls(project: &Project) -> Vec<u32> {
    let mut calls: BTreeMap<String, u32> = BTreeMap::new();
    project.read("calls.log").lines().for_each(|pid| *calls.entry(pid.to_owned()).or_default() += 1);
    project.write("calls.log", "");
    calls.into_values().collect()
}

/// Returns a comparison's exit code, its verdicts separated by spaces, and its result.
pub fn comparison_outcome(finished: &Finished) -> (Option<i32>, String, Value) {
    let result: Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
    assert_fits_the_schema(&result);
    let verdicts: Vec<&str> = result["comparisons"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["verdict"].as_str().unwrap())
        .collect();
    (finished.code, verdicts.join(" "), result)
}
