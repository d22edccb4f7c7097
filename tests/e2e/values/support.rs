//! What the tests of values share.

use perfx_tests::depth::Depth;
use perfx_tests::python::{MINORS, Python};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::json::losses;
use crate::support::schema::assert_fits_the_schema;

/// Returns an interpreter for each way in which the helper sees a call or an instance stores its attributes, or all
/// of them in a heavy run.
pub fn pythons() -> Vec<Python> {
    let minors = if Depth::current() == Depth::Heavy { MINORS.collect() } else { vec![9, 11, 12, 14] };
    minors.into_iter().map(Python::conda).chain([Python::free_threaded()]).collect()
}

/// Traces a workload under `hook` while it evaluates `expression`. Returns the result and the expression's value.
pub fn trace(workload: &mut Workload, arguments: &str, expression: &str) -> (Value, Value) {
    let tracer = Tracer::attach(workload.pid, &format!("--engine hook {arguments}"));
    let value = workload.ask(expression);
    let result = tracer.stop().json();
    assert_fits_the_schema(&result);
    assert_eq!(losses(&result), [""; 0]);
    (result, value)
}

/// Does the same, but returns every call in place of the result.
pub fn trace_calls(workload: &mut Workload, arguments: &str, expression: &str) -> (Vec<Value>, Value) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("calls.jsonl");
    let (_, value) = trace(workload, &format!("{arguments} --calls {}", path.display()), expression);
    let calls = std::fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    (calls, value)
}
