//! Under every engine and on every build, perfx's counts equal the workload's own, and its medians are within
//! 3 % of the workload's clock.

use perfx_tests::depth::Depth;
use perfx_tests::python::Python;
use perfx_tests::workload::Workload;
use serde_json::json;

use crate::support::builds::{builds, builds_at};
use crate::support::ground_truth::{
    MedianRule, PACED_CALLS, QUICK_CALLS, assert_exact_on, find_mismatch, trace_scenario,
};
use crate::support::json::losses;

fn check(module: &str, scenarios: &[(&str, &str)], paced: MedianRule) {
    assert_exact_on(&builds(), module, scenarios, paced);
}

#[test]
fn every_way_to_call_a_function_is_counted_and_timed() {
    let scenarios = [
        ("plain", "plain"),
        ("from_c", "plain"),
        ("from_generators", "plain"),
        ("from_a_signal_handler", "keywords"),
        ("keywords", "keywords"),
        ("failed_binding", "keywords"),
        ("init", "Thing.__init__"),
        ("property", "Thing.size"),
        ("subscript", "Thing.__getitem__"),
        ("method", "Thing.method"),
        ("closures", "outer.inner"),
        ("recursion", "recursive"),
    ];
    check("ways_to_call", &scenarios, MedianRule::Same);
}

/// This test uses every build, whatever the run's `Depth`. The other tests use most builds only in a heavy
/// run.
#[test]
fn plain_calls_and_errors_on_every_build() {
    for (engine, python) in builds_at(Depth::Heavy) {
        let mut workload = Workload::start(&python, "ground_truth ways_to_raise");
        let selector = format!("ways_to_raise.sometimes --engine {engine}");
        let found = find_mismatch(
            &mut workload,
            &selector,
            "ways_to_raise.run_caught_by_the_caller",
            QUICK_CALLS,
            MedianRule::Any,
        );
        assert_eq!(found, None, "{engine} on {}", python.label);
    }
}

#[test]
fn old_and_new_threads_are_counted_and_timed() {
    check(
        "ways_to_call",
        &[("old_threads", "plain"), ("new_threads", "plain"), ("as_a_threads_body", "thread_body")],
        MedianRule::Same,
    );
}

#[test]
fn exceptions_are_counted_as_errors() {
    let scenarios = [
        ("caught_by_the_caller", "sometimes"),
        ("through_c", "sometimes"),
        ("kept_tracebacks", "with_finally"),
        ("handled_inside", "handles"),
        ("bare_raise", "reraises"),
        ("stop_iteration", "Empty.__next__"),
        ("hasattr", "Empty.__getattr__"),
        ("through_recursion", "descends"),
    ];
    check("ways_to_raise", &scenarios, MedianRule::Same);
}

#[test]
fn the_call_that_hits_the_recursion_limit_never_ran() {
    for (engine, python) in builds() {
        let mut workload = Workload::start(&python, "ground_truth ways_to_raise");
        let selector = format!("ways_to_raise.bottomless --engine {engine}");
        let found = find_mismatch(
            &mut workload,
            &selector,
            "ways_to_raise.run_recursion_limit",
            "20",
            MedianRule::Any,
        );
        assert_eq!(found, None, "{engine} on {}", python.label);
    }
}

#[test]
fn other_code_that_touches_the_function_changes_no_count() {
    let scenarios = [
        ("logging", "logs"),
        ("destructors", "cleared"),
        ("new_call_sites", "observed"),
        ("greenlets", "switches"),
    ];
    check("introspection", &scenarios, MedianRule::Same);
    let scenarios =
        [("code_references", "holds_code"), ("under_settrace", "observed"), ("under_cprofile", "observed")];
    check("introspection", &scenarios, MedianRule::NoShorter);
}

#[test]
fn kept_frames_are_exact_except_under_watch_before_3_11_where_they_are_counted_losses() {
    let (exact, older): (Vec<_>, Vec<_>) =
        builds().into_iter().partition(|(engine, python)| *engine != "watch" || python.minor >= 11);
    assert_exact_on(&exact, "introspection", &[("kept_frames", "keeps_frame")], MedianRule::Same);
    for (_, python) in older {
        let mut workload = Workload::start(&python, "ground_truth introspection");
        let (truth, result) = trace_scenario(
            &mut workload,
            "introspection.keeps_frame",
            "introspection.run_kept_frames",
            QUICK_CALLS,
        );
        assert_eq!(losses(&result), [format!("end_not_seen={}", truth["calls"])], "{}", python.label);
        assert_eq!(
            (&result["functions"][0]["calls"], &result["functions"][0]["open_calls"]),
            (&json!(0), &json!([]))
        );
        assert!(result["warnings"].to_string().contains("whose frame something kept"));
    }
}

#[test]
fn calls_in_subinterpreters_are_counted_and_timed() {
    for python in Python::all() {
        let mut workload = Workload::start(python, "ground_truth introspection subinterpreter_calls");
        workload.ask("introspection.start_subinterpreter()");
        for (arguments, rule) in [(QUICK_CALLS, MedianRule::Any), (PACED_CALLS, MedianRule::Same)] {
            let found = find_mismatch(
                &mut workload,
                "subinterpreter_calls.timed",
                "introspection.run_subinterpreters",
                arguments,
                rule,
            );
            assert_eq!(found, None, "{}", python.label);
        }
    }
}
