//! Each warning in a result has a stable code, at the same index in `warning_codes`.

use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use serde_json::{Value, json};

use crate::support::json::items;
use crate::support::processes::start_service;
use crate::support::schema::{assert_fits_the_schema, read_json};

/// Returns the code of the first warning that contains `text`.
fn code_of<'a>(result: &'a Value, text: &str) -> &'a Value {
    assert_fits_the_schema(result);
    let index = items(&result["warnings"]).iter().position(|warning| warning.to_string().contains(text));
    &result["warning_codes"][index.unwrap_or_else(|| panic!("no {text:?} in {}", result["warnings"]))]
}

#[test]
fn a_trace_without_calls_and_a_target_that_exits_have_their_codes() {
    let mut workload = start_service();
    let idle = Tracer::attach(workload.pid, "--func service.nap").stop().json();
    assert_eq!(code_of(&idle, "no call of service.nap"), "no_calls");

    let tracer = Tracer::attach(workload.pid, "--func service.nap");
    workload.send("service.repeat(service.nap, 40, 0.001), sys.exit()");
    assert_eq!(code_of(&tracer.wait().json(), "ended during the trace"), "process_ended");
}

#[test]
fn a_warning_from_a_release_without_codes_is_merged_with_the_code_unknown() {
    let project = Project::with(&[]);
    for run in ["first", "second"] {
        let mut result = read_json("tests/samples/trace-v1.json");
        result["run_id"] = run.into();
        result["warnings"] = json!([format!("a warning of the {run} run")]);
        project.write(&format!("{run}.json"), result.to_string());
    }
    let merged = project.run("merge first.json second.json --format json").json();
    for text in ["of the first run", "of the second run"] {
        assert_eq!(code_of(&merged, text), "unknown");
    }
}
