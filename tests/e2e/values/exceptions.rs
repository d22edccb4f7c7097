//! Errors are counted by the type of their exception, and a kept call says where its exception was raised.

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use super::support::{pythons, trace};
use crate::support::json::{contains_text, items};
use crate::support::schema::assert_fits_the_schema;

#[test]
fn each_type_is_counted_and_has_the_line_that_raised_it() {
    let is_watched = |python: &Python| python.minor >= 11 && !python.is_free_threaded();
    let watched = pythons().into_iter().filter(is_watched).map(|python| ("watch", python));
    for (engine, python) in pythons().into_iter().map(|python| ("hook", python)).chain(watched) {
        let mut workload = Workload::start(&python, "captured_values");
        let mut trace = |name: &str, expression: &str| {
            let tracer =
                Tracer::attach(workload.pid, &format!("--engine {engine} --func captured_values.{name}"));
            let answer = workload.ask(expression);
            (tracer.stop().json(), answer)
        };
        let (result, lines) = trace(
            "raises",
            "captured_values.raise_each(['OrderError', 'KeyError', 'caught', '', 'FileNotFoundError', 'KeyError'])",
        );
        let (of_coroutine, _) = trace("cancelled", "captured_values.cancel()");
        assert_fits_the_schema(&result);
        let function = &result["functions"][0];
        let counts = json!({"KeyError": 2, "FileNotFoundError": 1, "OrderError": 1});
        assert_eq!(
            (&function["exceptions"], &function["errors"]),
            (&counts, &json!(4)),
            "{engine} on {}",
            python.label
        );
        assert_eq!(
            of_coroutine["functions"][0]["exceptions"],
            json!({"CancelledError": 1}),
            "{engine} on {}",
            python.label
        );

        let exception = |class: &str| {
            let raiser = if class == "OrderError" { "check" } else { "raises" };
            json!({"type": class, "function": raiser, "file": function["file"], "line": lines[class]})
        };
        let first: Vec<Value> =
            items(&function["failed_calls"]).iter().map(|call| call["exception"].clone()).collect();
        assert_eq!(
            first,
            ["OrderError", "KeyError", "FileNotFoundError"].map(exception),
            "{engine} on {}",
            python.label
        );
        for call in items(&function["slowest_calls"]) {
            assert_eq!(first.contains(&call["exception"]), call["error"], "{call}");
        }
        assert!(!result.to_string().contains("private"));
        assert_eq!(workload.ask("'exception.__str__' in captured_values.ran"), false);
    }
}

#[test]
fn the_types_are_bounded_and_add_up_to_the_errors() {
    let mut workload = Workload::start(&Python::conda(12), "captured_values");
    let calls = "captured_values.raise_each(['unavailable'] + [f'Error{number}' for number in range(99)])";
    let (result, _) = trace(&mut workload, "--func captured_values.raises", calls);
    let function = &result["functions"][0];
    let counts = function["exceptions"].as_object().unwrap();
    assert_eq!((counts.len(), &counts["(other)"], &function["errors"]), (64, &json!(37), &json!(100)));
    assert_eq!(items(&function["failed_calls"]).len(), 10);
}

#[test]
fn an_engine_that_cannot_read_the_types_says_so() {
    let mut workload = Workload::start(&Python::conda(10), "captured_values");
    for engine in ["watch", "uprobe"] {
        let tracer =
            Tracer::attach(workload.pid, &format!("--engine {engine} --func captured_values.raises"));
        workload.ask("captured_values.raise_each(['KeyError'])");
        let function = &tracer.stop().json()["functions"][0];
        assert_eq!(function["errors"], 1);
        assert!(contains_text(&function["exceptions"]["unavailable"], "--engine hook"), "{function}");
    }
}

#[test]
fn a_forged_traceback_loses_its_line_and_does_no_harm() {
    for python in pythons() {
        let mut workload = Workload::start(&python, "captured_values");
        let selector = "--func captured_values.raises_with_a_forged_traceback";
        let (result, answer) = trace(&mut workload, selector, "captured_values.forge_tracebacks()");
        assert_eq!(answer, "alive");
        assert_eq!(result["functions"][0]["exceptions"], json!({"ValueError": 3}), "{}", python.label);
    }
}
